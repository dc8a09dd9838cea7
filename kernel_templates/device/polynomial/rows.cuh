// Rows of a polynomial's operands in global memory. MATH is the type that they are worked on in.
#pragma once

#include "device/polynomial/widened.cuh"

namespace warpkiln::polynomial {

struct Operand {
  void* data;
  i64 stride;

  template <class T>
  WARPKILN_INLINE T* row(i64 number) const {
    return static_cast<T*>(data) + number * stride;
  }
};

/// The same pointer, but the compiler cannot see into it. Otherwise it adds each constant offset to the lane's own
/// ahead of the loop, in two registers apiece, where the instruction would have taken it for nothing.
template <class T>
WARPKILN_INLINE T* sealed(T* pointer) {
  asm("" : "+l"(pointer));
  __builtin_assume(__isGlobal(pointer));
  return pointer;
}

/// If it `STREAMS`, no other load will want what one brings in.
template <class T, bool STREAMS>
struct Input {
  const T* row;

  WARPKILN_INLINE Input(Operand operand, i64 number) : row(operand.row<const T>(number)) {}

  WARPKILN_INLINE MATH read(int lane_offset, int loop_offset, int offset) const {
    const T* at = sealed(row + lane_offset) + loop_offset + offset;
    if constexpr (sizeof(T) == 2) {
      return unpack<T>(load(&at->bits), 0);
    } else {
      return static_cast<MATH>(load(at));
    }
  }

 private:
  template <class Word>
  static WARPKILN_INLINE Word load(const Word* at) {
    return STREAMS ? __ldcs(at) : __ldg(at);
  }
};

enum class Write { store, add, atomic };

template <class T, Write WRITE>
struct Output {
  T* row;
  int first;

  WARPKILN_INLINE Output(Operand operand, i64 number, int offset) : row(operand.row<T>(number)), first(offset) {}

  WARPKILN_INLINE void write(int lane_offset, int offset, MATH value) const {
    T* at = sealed(row + lane_offset) + first + offset;
    if constexpr (WRITE == Write::atomic) {
      atomicAdd(at, value);
    } else if constexpr (sizeof(T) > 2 && WRITE == Write::store) {
      __stcs(at, static_cast<T>(value));
    } else {
      put<WRITE == Write::add>(at, value);
    }
  }
};

/// The `LANES` lanes numbered `lane` ask L2 for elements [BEGIN, END) of a row, unless that would crowd it.
template <class T, int BEGIN, int END, int LANES>
WARPKILN_INLINE void prefetch(Operand operand, i64 number, int lane) {
  constexpr int kLine = 128 / sizeof(T);
  constexpr int kLines = ceil_div(END - BEGIN, kLine);
  if constexpr (kLines <= 4 * LANES) {
    const T* first = operand.row<const T>(number) + BEGIN + lane * kLine;
#pragma unroll
    for (int line = 0; line < kLines; line += LANES) {
      if (line + lane < kLines) asm volatile("prefetch.global.L2 [%0];" ::"l"(first + line * kLine));
    }
  }
}

/// Sums of what lasts for a run would otherwise be lifted out of the loop over its rows, at a register each.
WARPKILN_INLINE void forbid_hoisting(float& value) { asm volatile("" : "+f"(value)); }
WARPKILN_INLINE void forbid_hoisting(double& value) { asm volatile("" : "+d"(value)); }

WARPKILN_INLINE MATH not_a_number() { return __uint_as_float(0x7FC00000U); }

}  // namespace warpkiln::polynomial
