// GPU memory, as any host has it already. Nothing here is Warpkiln's.
#pragma once

#include <algorithm>
#include <bit>
#include <span>
#include <vector>

#include "driver.hpp"

/// The bytes in all arrays.
struct DeviceBytes {
  static inline std::size_t now = 0;
  static inline std::size_t peak = 0;
};

template <class T>
class DeviceArray {
 public:
  /// Every byte starts as 0xFF, so a float that no kernel wrote is a NaN.
  explicit DeviceArray(std::size_t count) : bytes_(count * sizeof(T)) {
    if (bytes_ == 0) return;
    check(cuMemAlloc(&address_, bytes_));
    DeviceBytes::peak = std::max(DeviceBytes::peak, DeviceBytes::now += bytes_);
    check(cuMemsetD8Async(address_, 0xFF, bytes_, nullptr));
  }

  DeviceArray(std::size_t count, const std::vector<T>& block) : DeviceArray(count) { fill(block); }

  DeviceArray(const DeviceArray&) = delete;
  DeviceArray& operator=(const DeviceArray&) = delete;
  ~DeviceArray() {
    if (address_ != 0) cuMemFree(address_);
    DeviceBytes::now -= bytes_;
  }

  T* data() const { return std::bit_cast<T*>(address_); }
  std::size_t bytes() const { return bytes_; }

  void write(std::size_t first, std::span<const T> values) const {
    check(cuMemcpyHtoD(address_ + first * sizeof(T), values.data(), values.size_bytes()));
  }

  /// Repeats `block` to the end. The copying is done on the GPU, so gigabytes take milliseconds.
  void fill(std::span<const T> block) const {
    if (bytes_ == 0) return;
    write(0, block.first(std::min(block.size(), bytes_ / sizeof(T))));
    for (std::size_t filled = block.size_bytes(); filled < bytes_; filled *= 2) {
      check(cuMemcpyDtoDAsync(address_ + filled, address_, std::min(filled, bytes_ - filled), nullptr));
    }
  }

  /// `count` elements from `first` on, `stride` apart.
  std::vector<T> read(std::size_t first, std::size_t count, std::size_t stride = 1) const {
    std::vector<T> values(count);
    const std::size_t run = stride == 1 ? count : 1;
    for (std::size_t index = 0; index < count; index += run) {
      check(cuMemcpyDtoH(&values[index], address_ + (first + index * stride) * sizeof(T), run * sizeof(T)));
    }
    return values;
  }

 private:
  std::size_t bytes_;
  CUdeviceptr address_ = 0;
};
