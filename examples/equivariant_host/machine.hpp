// Where arrays live and ops run. The layer is written once for the CPU and the GPU.
#pragma once

#include <cstring>
#include <memory>
#include <vector>
#include <warpkiln/warpkiln.hpp>

using Bytes = std::vector<std::byte>;
using Tensors = warpkiln::List<warpkiln::NamedTensor>;

class Machine {
 public:
  virtual ~Machine() = default;
  virtual std::shared_ptr<void> copy_in(const Bytes& bytes) = 0;
  virtual Bytes copy_out(const std::shared_ptr<void>& memory, std::size_t bytes) = 0;
  virtual void run(const warpkiln::Op& op, Tensors tensors) = 0;
};

class Cpu final : public Machine {
 public:
  std::shared_ptr<void> copy_in(const Bytes& bytes) override {
    const auto copy = std::make_shared<Bytes>(bytes);
    return {copy, copy->data()};
  }
  Bytes copy_out(const std::shared_ptr<void>& memory, std::size_t bytes) override {
    const auto* first = static_cast<const std::byte*>(memory.get());
    return {first, first + bytes};
  }
  void run(const warpkiln::Op& op, Tensors tensors) override { op.run_on_cpu(tensors); }
};

/// Defined by gpu.cpp, or by no_gpu.cpp for machines that have no driver.
std::unique_ptr<Machine> make_gpu();

/// A matrix, or a vector of indices, in a machine's memory.
template <class T>
class Array {
 public:
  /// With a `width` of zero it is a vector.
  template <class Source>
  Array(Machine& machine, const std::vector<Source>& values, std::int64_t width = 0)
      : machine_(machine), count_(values.size()), width_(width) {
    const std::vector<T> converted(values.begin(), values.end());
    const auto bytes = std::as_bytes(std::span(converted));
    memory_ = machine.copy_in({bytes.begin(), bytes.end()});
  }
  Array(Machine& machine, std::int64_t rows, std::int64_t width)
      : Array(machine, std::vector<T>(static_cast<std::size_t>(rows * width)), width) {}

  std::int64_t rows() const { return static_cast<std::int64_t>(count_) / std::max<std::int64_t>(width_, 1); }
  Array zeros_like() const { return {machine_, rows(), width_}; }

  operator warpkiln::Tensor() const {
    const warpkiln::DType dtype = std::is_integral_v<T> ? warpkiln::i64
                                  : sizeof(T) == 8      ? warpkiln::f64
                                                        : warpkiln::f32;
    if (width_ == 0) return {memory_.get(), dtype, {rows()}};
    return {memory_.get(), dtype, {rows(), width_}};
  }

  std::vector<double> read() const {
    std::vector<T> values(count_);
    const Bytes bytes = machine_.copy_out(memory_, count_ * sizeof(T));
    if (count_ > 0) std::memcpy(values.data(), bytes.data(), bytes.size());
    return {values.begin(), values.end()};
  }

 private:
  Machine& machine_;
  std::size_t count_;
  std::int64_t width_;
  std::shared_ptr<void> memory_;
};
