// The softmax of a forward pass, a tile of keys at a time. Any shift of the logits gives the same softmax, so the
// maximum is raised only when the weights grow too large for it.
#pragma once

#include "attention/shape.cuh"
#include "device/attention/online_softmax.cuh"

struct LazySoftmax : OnlineSoftmax<Shape> {
  /// Turns a tile's products into weights. `EXACT` is for a maximum that is an output.
  template <bool EXACT>
  WARPKILN_INLINE void take(Shape::Weights& weights, Shape::Logits& logits, const Shape::Logits& bias, float scale,
                            const TileMask<Shape>& mask, bool first_tile) {
    float2 added;
    bool raise = true;
    if (!EXACT && !first_tile && mask.is_whole()) {
      // One straight run, so that the rest of the arithmetic fills the gaps between exponentials.
      asm volatile("");
      mask.add_terms(logits, scale, bias);
      mask.replace_masked(logits, kMaskedLogit);
      raise = are_too_large(added = weigh(weights, logits));
    } else {
      mask.add_terms(logits, scale, bias);
      mask.replace_masked(logits, kMaskedLogit);
      mask.replace_absent(logits, -infinity());
    }
    if (raise) {
      raise_maximum(logits);
      added = weigh(weights, logits);
    }
    add_sums(added);
  }

  /// The same for products that started from the bias, and need only `factor` to be logits.
  WARPKILN_INLINE void take_biased(Shape::Weights& weights, Shape::Logits& products, float factor,
                                   const TileMask<Shape>& mask, bool first_tile) {
    float2 added;
    const bool is_plain = mask.keeps_all();
    bool raise = true;
    if (is_plain && !first_tile) raise = are_too_large(added = weigh(weights, products, factor));
    if (raise) {
#pragma unroll
      for (float& product : products) product *= factor;
      if (!is_plain) {
        mask.replace_masked(products, kMaskedLogit);
        mask.replace_absent(products, -infinity());
      }
      raise_maximum(products);
      added = weigh(weights, products);
    }
    add_sums(added);
  }

 private:
  static WARPKILN_INLINE bool are_too_large(float2 sums) { return __any_sync(~0U, !(sums.x + sums.y <= 4096)); }

  WARPKILN_INLINE float2 weigh(Shape::Weights& weights, const Shape::Logits& logits, float factor = 1) const {
    Shape::Logits powers;
    const float2 added = exponentiate(powers, logits, factor);
    Product::chain(weights, powers);
    return added;
  }
};
