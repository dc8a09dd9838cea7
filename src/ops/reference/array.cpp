#include "ops/reference/array.hpp"

#include <sys/mman.h>

#include <bit>
#include <cstdlib>
#include <functional>
#include <numeric>

#include "base/fail.hpp"

namespace warpkiln::detail::reference {
namespace {

/// Unlike a vector's, large memory is first touched by the threads that fill it, and in huge pages.
class Zeros {
 public:
  double* get(std::int64_t count) {
    constexpr std::size_t kHugePage = std::size_t{2} << 20;
    if (memory_) return memory_.get();
    const std::size_t bytes = static_cast<std::size_t>(count + 1) * sizeof(double);
    memory_.reset(static_cast<double*>(std::calloc(bytes, 1)));  // NOLINT(*-no-malloc)
    if (!memory_) reject("the float64 reference found no {} bytes of memory; check a smaller problem", bytes);
    if (bytes > 4 * kHugePage) {
      const std::size_t skipped = kHugePage - std::bit_cast<std::uintptr_t>(memory_.get()) % kHugePage;
      madvise(memory_.get() + skipped / sizeof(double), bytes - skipped, MADV_HUGEPAGE);
    }
    return memory_.get();
  }

 private:
  struct Free {
    void operator()(double* memory) const { std::free(memory); }  // NOLINT(*-no-malloc)
  };
  std::unique_ptr<double, Free> memory_;
};

}  // namespace

struct Array::Storage {
  Zeros values;
  Zeros gradient;
};

std::int64_t product_of(const Indices& sizes) {
  return std::accumulate(sizes.begin(), sizes.end(), std::int64_t{1}, std::multiplies<>());
}

Indices run_of(std::int64_t count, std::int64_t first) {
  Indices run(static_cast<std::size_t>(count));
  std::iota(run.begin(), run.end(), first);
  return run;
}

Array::Array(Indices shape) : shape_(std::move(shape)), storage_(std::make_shared<Storage>()) {}

double* Array::values() const { return storage_ ? storage_->values.get(size()) : nullptr; }

double* Array::gradient() const { return storage_ ? storage_->gradient.get(size()) : nullptr; }

Array Array::reshaped(Indices shape) const {
  Array view = *this;
  view.shape_ = std::move(shape);
  return view;
}

Array Array::with_last_axis() const {
  Array view = *this;
  view.shape_.push_back(1);
  return view;
}

}  // namespace warpkiln::detail::reference
