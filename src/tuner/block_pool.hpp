#pragma once

#include <map>

#include "cuda/resources.hpp"

namespace warpkiln::detail {

/// Keeps small blocks of device memory for reuse, since the driver allocates slowly, and for one process at a time.
class BlockPool {
 public:
  /// They take their memory from this pool, which must outlive it.
  TuneOptions options();

 private:
  std::multimap<std::size_t, DeviceBuffer> idle_;  // By size.
  std::map<void*, DeviceBuffer> lent_;
};

}  // namespace warpkiln::detail
