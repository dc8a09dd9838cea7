// A softmax that seldom looks for its maximum. Any shift of the logits gives the same result, so a warp keeps the one
// that it has for as long as its weights stay in range.
#pragma once

#include "attention/shape.cuh"
#include "device/attention/online_softmax.cuh"

struct LateSoftmax : OnlineSoftmax<Shape, true> {
  /// While a query has met only masked keys, which then count, no shift will do.
  enum Shift { zero, kept, unknown };
  Shift shift = is_same<T, f16> ? zero : unknown;

  WARPKILN_INLINE LateSoftmax() { maximum[0] = maximum[1] = 0; }

  /// With no shift and no check. `weights` are not written before `free_weights` returns.
  template <class FreeWeights>
  static WARPKILN_INLINE void take_unshifted(Shape::Weights& weights, Shape::Logits& products,
                                             const Shape::Logits& bias, float scale, FreeWeights free_weights) {
    constexpr int kEarly = 8;
#pragma unroll
    for (int index = 0; index < TILE / 2; ++index) {
      if (index == kEarly) {
        pin_registers(reinterpret_cast<float(&)[kEarly]>(products));
        free_weights();
      }
      products[index] = fast_exp2(fmaf(products[index], scale * kLog2E, bias[index]));
    }
    Product::chain(weights, products);
  }

  /// Whether the lane's queries can do with what `take_unshifted` gave them. bf16 has the range of f32.
  WARPKILN_INLINE bool needed_no_shift() {
    const auto is_in_range = [](float total) { return total >= 0x1p-60F && total <= 0x1p60F; };
    return is_in_range(sum_by_product(0)) && is_in_range(sum_by_product(1));
  }

  /// The products include the tile's `terms`.
  WARPKILN_INLINE void take(Shape::Weights& weights, Shape::Logits& products, const Shape::Logits& bias, float scale,
                            u32 terms, bool first, int keys_left) {
    pin_registers(products);
    if (is_same<T, f16> && shift == zero) {
      if (try_weights<false>(weights, products, bias, scale, first)) return;
    } else if (shift == kept) {
      if (try_weights<true>(weights, products, bias, opaque(scale), false)) return;
    }
    if (first) maximum[0] = maximum[1] = kNoKey;
    const TileMask<Shape> mask(terms, keys_left);
    mask.add_terms(products, opaque(scale), bias);
    if (!mask.keeps_all()) {
      asm volatile("");
      mask.replace_masked(products, kMaskedLogit);
      mask.replace_absent(products, -infinity());
    }
    raise_maximum(products);
    exponentiate(products, products);
    Product::chain(weights, products);
    shift = __all_sync(~0U, fminf(maximum[0], maximum[1]) > kMaskedLogit / 2) ? kept : unknown;
  }

  /// Takes `count` masked keys, whose values add up to `values`.
  WARPKILN_INLINE void take_masked(const Shape::Channels& values, int count, bool first) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      if (first) maximum[half] = kNoKey;
      raise_to(half, fmaxf(maximum[half], kMaskedLogit));
      const float weight = fast_exp2(kMaskedLogit - maximum[half]);
      sum_by_product(half) += weight * count;
#pragma unroll
      for (int place = 0; place < PADDED_D / 4; ++place) {
        const int index = place / 2 * 4 + 2 * half + place % 2;
        weighted[index] = fmaf(weight, values[index], weighted[index]);
      }
    }
  }

 private:
  template <bool SHIFTED>
  WARPKILN_INLINE bool try_weights(Shape::Weights& weights, const Shape::Logits& products, const Shape::Logits& bias,
                                   float scale, bool need_some) const {
    Shape::Logits powers;
#pragma unroll
    for (int index = 0; index < TILE / 2; ++index) {
      const float logit = fmaf(products[index], scale * kLog2E, bias[index]);
      powers[index] = fast_exp2(SHIFTED ? logit - maximum[half_of_sum(index)] : logit);
    }
    Product::chain(weights, powers);
    return are_in_range(weights, need_some);
  }

  /// Whether all of the warp's weights can be summed without overflow; and with `need_some`, whether each query also
  /// has some that are far from underflow in f16.
  static WARPKILN_INLINE bool are_in_range(const Shape::Weights& weights, bool need_some) {
    // Added to a weight's bits, these set its top bit from infinity on in f16 or 2^60 in bf16, and from 2^-8 on.
    constexpr u32 kTooLarge = 0x10001 * (0x8000 - (is_same<T, f16> ? 0x7C00 : (127 + 60) << 7));
    constexpr u32 kLargeEnough = 0x10001 * (0x8000 - ((15 - 8) << 10));
    u32 largest[2] = {};
#pragma unroll
    for (int word = 0; word < TILE / 4; ++word)
      asm("max.u16x2 %0, %0, %1;" : "+r"(largest[word % 2]) : "r"(weights[word / 4][word % 4]));
    u32 faults = (largest[0] + kTooLarge) | (largest[1] + kTooLarge);
    if (need_some) faults |= ~((largest[0] + kLargeEnough) & (largest[1] + kLargeEnough));
    return __all_sync(~0U, (faults & 0x80008000) == 0);
  }

  /// Or the logits of the first try are kept, in registers that are needed.
  static WARPKILN_INLINE float opaque(float value) {
    asm volatile("" : "+f"(value));
    return value;
  }
};
