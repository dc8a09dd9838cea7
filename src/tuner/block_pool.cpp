#include "tuner/block_pool.hpp"

#include <bit>

namespace warpkiln::detail {

TuneOptions BlockPool::options() {
  static constexpr std::size_t kLargestKept = std::size_t{32} << 20;
  TuneOptions pooled;
  pooled.allocate = [this](std::size_t wanted) {
    const std::size_t bytes = wanted <= kLargestKept ? std::bit_ceil(wanted) : wanted;
    auto kept = idle_.extract(bytes);
    DeviceBuffer block = kept ? std::move(kept.mapped()) : DeviceBuffer(bytes, {});
    void* const address = block.memory().data;
    lent_.emplace(address, std::move(block));
    return address;
  };
  pooled.release = [this](void* address) {
    DeviceBuffer block = std::move(lent_.extract(address).mapped());
    if (const std::size_t bytes = block.bytes(); bytes <= kLargestKept) idle_.emplace(bytes, std::move(block));
  };
  return pooled;
}

}  // namespace warpkiln::detail
