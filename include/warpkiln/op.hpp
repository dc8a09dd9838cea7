#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string_view>

#include "warpkiln/export.h"
#include "warpkiln/kernel.hpp"
#include "warpkiln/params.hpp"
#include "warpkiln/tensor.hpp"

namespace warpkiln {

namespace detail {
class OpBinder;
class BoundOp;
}  // namespace detail

struct NamedTensor {
  std::string_view name;
  Tensor tensor;
};

/// Device memory that the host lends to an op, aligned to 256 bytes.
struct Memory {
  void* data = nullptr;
  std::size_t bytes = 0;
};

/// An op bound to its tensors and to one plan, with its kernels loaded. It can run any number of times.
class WARPKILN_API Call {
 public:
  /// Scratch memory that `run` needs; often zero.
  std::size_t workspace_bytes() const noexcept;
  void run(Stream stream, Memory workspace = {}) const;

  /// Optional: pack the weights once, and pass them to `run_prepared` of any call with the same weights. The
  /// packing may differ between GPUs and versions, so do not store it.
  std::size_t prepared_bytes() const noexcept;
  void prepare(Stream stream, Memory prepared) const;
  void run_prepared(Stream stream, Memory prepared, Memory workspace = {}) const;

 private:
  friend class Op;
  explicit Call(std::shared_ptr<const detail::BoundOp> bound) : bound_(std::move(bound)) {}

  std::shared_ptr<const detail::BoundOp> bound_;
};

/// An op of the kernel library with its attributes fixed.
class WARPKILN_API Op {
 public:
  /// Reads sizes, dtypes and flags from the tensors, and plans for the GPU of `stream`, where it will first run.
  /// Null data is enough to ask for `workspace_bytes`.
  Call bind(Stream stream, List<NamedTensor> tensors) const;

  /// The length of a tensor's rows, where the attributes decide it: how many weights a tensor product has, say.
  std::int64_t width(std::string_view tensor) const;
  /// For the equivariant ops: runs on tensors in host memory, on the CPU's threads. It needs no GPU and no compiler.
  void run_on_cpu(List<NamedTensor> tensors) const;

 private:
  friend class Runtime;
  explicit Op(std::shared_ptr<detail::OpBinder> binder) : binder_(std::move(binder)) {}

  std::shared_ptr<detail::OpBinder> binder_;
};

}  // namespace warpkiln
