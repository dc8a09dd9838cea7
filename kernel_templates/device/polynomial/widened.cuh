// Writing a result of either width to storage of any.
#pragma once

#include "device/numeric.cuh"

namespace warpkiln {

/// The 16-bit types convert through float alone.
template <class T>
using Widened = Either<sizeof(T) == 2, float, T>;

template <bool ADDS, class T, class Math>
WARPKILN_INLINE void put(T* at, Math value) {
  if constexpr (ADDS) {
    *at = static_cast<Widened<T>>(value + static_cast<Widened<T>>(*at));
  } else {
    *at = static_cast<Widened<T>>(value);
  }
}

}  // namespace warpkiln
