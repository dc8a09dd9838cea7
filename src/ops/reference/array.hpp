#pragma once

#include <cstdint>
#include <memory>
#include <vector>

/// Float64 arrays on the CPU with reverse-mode gradients, which the ops' references are written in.
namespace warpkiln::detail::reference {

using Indices = std::vector<std::int64_t>;

std::int64_t product_of(const Indices& sizes);
/// `first`, `first + 1` and so on.
Indices run_of(std::int64_t count, std::int64_t first = 0);

/// A shared handle to contiguous values and their gradient, both zero at first. A null one is an absent input.
class Array {
 public:
  Array() = default;
  explicit Array(Indices shape);

  explicit operator bool() const { return storage_ != nullptr; }
  const Indices& shape() const { return shape_; }
  std::int64_t size() const { return product_of(shape_); }
  /// The last axis, and all the others together.
  std::int64_t columns() const { return shape_.back(); }
  std::int64_t rows() const { return product_of({shape_.begin(), shape_.end() - 1}); }

  /// Null if absent. Memory is found on first use, so ask before starting threads.
  double* values() const;
  double* gradient() const;

  /// These share the memory.
  Array reshaped(Indices shape) const;
  Array with_last_axis() const;

 private:
  struct Storage;

  Indices shape_;
  std::shared_ptr<Storage> storage_;
};

}  // namespace warpkiln::detail::reference
