// The 16 bytes that one thread moves at a time.
#pragma once

#include "device/numeric.cuh"

namespace warpkiln {

template <class T>
struct alignas(16) Piece {
  static constexpr int kSize = 16 / sizeof(T);
  static constexpr int kPerWord = 4 / sizeof(T);

  u32 words[4];

  static WARPKILN_INLINE Piece load(const T* address) { return *reinterpret_cast<const Piece*>(address); }
  static WARPKILN_INLINE Piece load_if(bool wanted, const T* address) { return wanted ? load(address) : Piece{}; }

  /// From `element(index)`.
  template <class Element>
  static WARPKILN_INLINE Piece of(Element element) {
    Piece piece;
#pragma unroll
    for (int word = 0; word < 4; ++word) {
      if constexpr (sizeof(T) == 4) {
        piece.words[word] = __float_as_uint(element(word));
      } else {
        piece.words[word] = pack_pair<T>(element(2 * word), element(2 * word + 1));
      }
    }
    return piece;
  }

  WARPKILN_INLINE float operator[](int index) const { return unpack<T>(words[index / kPerWord], index % kPerWord); }

  /// To global memory. The compiler sometimes splits a plain assignment into four.
  WARPKILN_INLINE void store(T* address) const {
    asm volatile("st.global.v4.b32 [%0], {%1,%2,%3,%4};" ::"l"(__cvta_generic_to_global(address)), "r"(words[0]),
                 "r"(words[1]), "r"(words[2]), "r"(words[3])
                 : "memory");
  }

  /// With no branch, so that it may stand between a `wgmma` and its wait.
  WARPKILN_INLINE void store_if(bool wanted, T* address) const {
    asm volatile("{ .reg .pred p; setp.ne.u32 p, %5, 0; @p st.global.v4.b32 [%0], {%1,%2,%3,%4}; }"
                 :
                 : "l"(__cvta_generic_to_global(address)), "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3]),
                   "r"(u32{wanted})
                 : "memory");
  }
};

WARPKILN_INLINE void prefetch_to_l1(const void* address) { asm volatile("prefetch.global.L1 [%0];" ::"l"(address)); }
WARPKILN_INLINE void prefetch_to_l2(const void* address) { asm volatile("prefetch.global.L2 [%0];" ::"l"(address)); }

}  // namespace warpkiln
