// The keys and values that the blocks of an atom stack share, and one window's attention to them.
//
// They lie as [sample, head, row], a row holding one atom's key and then its value. Rows are swizzled in global memory
// already, so that any run of them can be copied into shared memory as it is. Zeros stand before and after the atoms.
#pragma once

#include "blocks/modulation_rows.cuh"
#include "device/band/multiplier.cuh"

namespace warpkiln {

inline constexpr int kHeadWidth = 32;
inline constexpr int kWindowQueries = 32;
inline constexpr int kWindowKeys = 128;
inline constexpr int kRowsBeforeAtoms = 48;

template <class T>
struct KeyRows {
  static constexpr int kRowBytes = 2 * kHeadWidth * sizeof(T);

  /// Within a row. Lane order has `ldmatrix` read rows 0, 1, 8, 9, 16, 17, 24 and 25 together, which this keeps apart.
  static WARPKILN_INLINE u32 byte_of(u32 row, u32 column) {
    return column * u32{sizeof(T)} ^ ((row & 1) | (row >> 2 & 6)) << 4;
  }
};

/// The keys or the values of one window, as a tile for a `Multiplier`. The keys come in lane order, so that a lane's
/// logits meet whole pieces of the bias.
template <class T, int FIRST_COLUMN>
struct WindowTile {
  using Element = T;
  static constexpr int kPieceColumns = 16 / sizeof(T);

  u32 address;    // Of the window's first key.
  u32 first_row;  // Its number in global memory.

  WARPKILN_INLINE u32 at(u32 position, u32 column) const {
    const u32 within = (position & 1) | (position & 6) << 2 | (position & 24) >> 2;
    return address + within * KeyRows<T>::kRowBytes + KeyRows<T>::byte_of(first_row + within, FIRST_COLUMN + column) +
           (position & ~31U) * KeyRows<T>::kRowBytes;
  }
  WARPKILN_INLINE u32 near(u32 row, u32 column, u32 down, u32 across) const { return at(row + down, column + across); }
};

/// The weights of softmax(factor q k^T + bias) for a warp's 16 queries, and what each of a lane's rows of them must
/// still be multiplied by: zero for a query with no key. The bias is what the products start from, which frees its
/// registers.
template <class Product, class Bias, int STEPS>
WARPKILN_INLINE float2 weigh_window(Fragment (&weights)[kWindowKeys / Product::kStepDepth], const Fragment (&q)[STEPS],
                                    WindowTile<typename Product::Element, 0> keys,
                                    const LaneMatrix<Bias, kWindowKeys>& bias, u32 kept, float factor) {
  const float bias_factor = fast_reciprocal(factor);
  Sums<kWindowKeys> logits;
#pragma unroll
  for (int index = 0; index < kWindowKeys / 2; ++index) logits[index] = bias[index] * bias_factor;
  Product::start(logits, q, keys, true);
  if (__any_sync(~0U, kept != ~0U)) {
    asm volatile("" : "+r"(kept));  // Keeps this a branch, which few windows take.
#pragma unroll
    for (int index = 0; index < kWindowKeys / 2; ++index)
      logits[index] = (kept >> (index / 4 * 2 + index % 2) & 1) != 0 ? logits[index] : -infinity();
  }

  float shares[2];
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const auto logit = [&](int place) -> float& { return logits[place / 2 * 4 + 2 * half + place % 2]; };
    float highest[2] = {logit(0), logit(1)};
#pragma unroll
    for (int place = 2; place < kWindowKeys / 4; ++place) highest[place % 2] = fmaxf(highest[place % 2], logit(place));
    float maximum = fmaxf(highest[0], highest[1]);
    maximum = fmaxf(maximum, __shfl_xor_sync(~0U, maximum, 1));
    maximum = fmaxf(maximum, __shfl_xor_sync(~0U, maximum, 2));
    const float shift = maximum == -infinity() ? 0.0F : maximum * (factor * kLog2E);
#pragma unroll
    for (int place = 0; place < kWindowKeys / 4; ++place)
      logit(place) = fast_exp2(fmaf(logit(place), factor * kLog2E, -shift));
    const float sum = sum_in_row<kWindowKeys>(half, [&](int index) { return logits[index]; });
    shares[half] = sum == 0 ? 0.0F : fast_reciprocal(sum);
  }
  Product::chain(weights, logits);
  return {shares[0], shares[1]};
}

}  // namespace warpkiln
