// What a warp sums for its 16 tokens of one row in a pass of attention's backward. With p the softmax:
//
//   grad_t = p (grad_o v^T - delta), delta = grad_o . o, and zero where a logit was replaced
//   grad_q = scale grad_t k;  grad_k = scale grad_t^T q;  grad_v = p^T grad_o;  grad_bias = the sum of grad_t over rows
//
// The pass over queries comes first, and leaves each query's statistics for the others. Since o was rounded, its delta
// is a little too small or large, by just what its grad_t sums to. The others get the corrected delta, and grad_q is
// corrected by that sum times the mean key, p k. Otherwise whatever the keys have in common would swamp it.
#pragma once

#include "device/attention/logits.cuh"
#include "device/attention/sweep.cuh"

namespace warpkiln {

template <class S>
struct AttentionGradients {
  using T = typename S::Element;

  Heads<const T> o;
  Heads<const T> grad_o;
  const float2* saved;
  QueryStatistics* statistics;
  Heads<const float> streamed_statistics;
  Heads<T> first;   // grad_q or grad_k; either of these may be null.
  Heads<T> second;  // grad_v
};

/// For a warp that owns queries.
template <class S>
WARPKILN_INLINE void shift_logits(typename S::Logits& logits, const QueryStatistics (&queries)[2]) {
#pragma unroll
  for (int index = 0; index < S::kTile / 2; ++index) logits[index] -= queries[half_of_sum(index)].maximum;
}

/// Turns those `logits` into p times the softmax's sum, and `grads` from grad_o v^T into grad_t.
template <class S>
WARPKILN_INLINE void weigh_logits(typename S::Logits& logits, typename S::Logits& grads,
                                  const QueryStatistics (&queries)[2]) {
#pragma unroll
  for (int index = 0; index < S::kTile / 2; ++index) {
    const QueryStatistics& query = queries[half_of_sum(index)];
    logits[index] = fast_exp2(logits[index]);
    grads[index] = logits[index] * fmaf(grads[index], query.share, -query.shared_delta);
  }
}

template <class S>
struct QueryRow {
  using T = typename S::Element;
  using Product = typename S::Product;

  typename S::Tokens q;
  typename S::Tokens grad_o;
  QueryStatistics queries[2];
  float delta[2] = {};
  float shortfall[2] = {};  // Of delta: this lane's part.
  typename S::Mask mask;
  typename S::Channels grad_q = {};
  typename S::Channels weighted_keys = {};

  static WARPKILN_INLINE void prefetch(const OwnTokens<S>& own, AttentionSize size,
                                       const AttentionGradients<S>& gradients) {
    if (own.exists(lane_id() % 2)) prefetch_to_l2(gradients.saved + own.query(size, lane_id() % 2));
  }

  /// Until `open`, `share` holds the log of the sum.
  WARPKILN_INLINE void request(const OwnTokens<S>& own, const typename S::Inputs& inputs,
                               const AttentionGradients<S>& gradients) {
    mask = inputs.masks.of(own.index, inputs.size);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float2 saved = own.exists(half) ? gradients.saved[own.query(inputs.size, half)] : float2{};
      queries[half] = {saved.x, saved.y};
    }
  }

  WARPKILN_INLINE void open(const typename S::Tokens& o) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      float product = 0;
#pragma unroll
      for (int side = 0; side < sizeof(o) / 8; ++side) {
        const auto element = [&](const typename S::Tokens& tokens, int index) {
          return unpack<T>(tokens[side / 2][side % 2 * 2 + half], index);
        };
#pragma unroll
        for (int index = 0; index < Piece<T>::kPerWord; ++index) product += element(o, index) * element(grad_o, index);
      }
      delta[half] = quad_sum(product);
      const float share = fast_exp2(-queries[half].share);
      queries[half] = {queries[half].maximum, share, 0, share * delta[half]};
    }
    OwnTokens<S>::ready(q);
    OwnTokens<S>::ready(grad_o);
  }

  /// `powers` are p times the softmax's sum, and `grads` are grad_t.
  WARPKILN_INLINE void start_sums(const typename S::Logits& powers, const typename S::Logits& grads,
                                  typename S::Streamed keys) {
#pragma unroll
    for (int index = 0; index < S::kTile / 2; ++index) shortfall[half_of_sum(index)] += grads[index];
    typename S::Weights weights;
    typename S::Weights grad_logits;
    Product::chain(weights, powers);
    Product::chain(grad_logits, grads);
    Product::template start<true>(weighted_keys, weights, keys, true);
    Product::template start<true>(grad_q, grad_logits, keys, true);
  }

  WARPKILN_INLINE void close(const OwnTokens<S>& own, const typename S::Inputs& inputs,
                             const AttentionGradients<S>& gradients) {
    float correction[2];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      QueryStatistics& query = queries[half];
      const float missing = quad_sum(shortfall[half]);
      const float exact = delta[half] + missing;
      correction[half] = -missing * query.share;
      query = {query.maximum, query.share, exact, query.share * exact};
      if (own.exists(half) && lane_id() % 4 == 0) gradients.statistics[own.query(inputs.size, half)] = query;
    }
#pragma unroll
    for (int index = 0; index < S::kPadded / 2; ++index) {
      grad_q[index] = inputs.scale * fmaf(correction[half_of_sum(index)], weighted_keys[index], grad_q[index]);
    }
    if (gradients.first.data != nullptr) own.store(gradients.first, grad_q);
  }
};

/// Queries that do not exist have zeros for grad_o and delta, and so add nothing.
template <class S>
struct KeyRow {
  using Product = typename S::Product;

  typename S::Tokens k;
  typename S::Tokens v;
  bool present[2];
  bool kept[2];
  float term[2];
  typename S::Channels grad_k = {};
  typename S::Channels grad_v = {};

  WARPKILN_INLINE void read_mask(const OwnTokens<S>& own, const typename S::Inputs& inputs) {
    const auto mask = inputs.masks.of(own.index, inputs.size);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int key = own.upper + 8 * half;
      present[half] = key < mask.limit;
      kept[half] = present[half] && (mask.kept(key) >> key % 32 & 1) != 0;
      term[half] = S::kMasking == Masking::add && present[half] ? mask.term(key) : 0.0F;
    }
  }

  /// Turns `sums` from k q^T into p, and `grads` from v grad_o^T into grad_t, which is not yet zero unless `kept`.
  WARPKILN_INLINE void weigh(typename S::Logits& sums, typename S::Logits& grads, const typename S::Logits& bias,
                             float scale, u32 statistics) const {
    u32 first = statistics + 16 * column_of_sum(0);
    asm("" : "+r"(first));  // Or each column's address takes a register.
#pragma unroll
    for (int index = 0; index < S::kTile / 2; ++index) {
      const auto words = shared_at<Piece<float>>(first + 16 * (index / 4 * 8 + index % 2));
      const QueryStatistics query{words[0], words[1], words[2]};
      float logit = fmaf(sums[index], scale * kLog2E, bias[index]);
      if constexpr (S::kMasking == Masking::add) logit += term[half_of_sum(index)];
      if constexpr (S::kMasking == Masking::replace) logit = kept[half_of_sum(index)] ? logit : kMaskedLogit;
      sums[index] = fast_exp2(logit - query.maximum) * query.share;
      grads[index] = sums[index] * (grads[index] - query.delta);
    }
  }

  WARPKILN_INLINE void start_sums(const typename S::Logits& sums, const typename S::Logits& grads,
                                  typename S::Streamed q, typename S::Streamed grad_o) {
    typename S::Weights weights;
    typename S::Weights grad_logits;
    Product::chain(weights, sums);
    Product::chain(grad_logits, grads);
    Product::template start<true>(grad_v, weights, grad_o, true);
    Product::template start<true>(grad_k, grad_logits, q, true);
  }

  WARPKILN_INLINE void finish(float scale) {
#pragma unroll
    for (int index = 0; index < S::kPadded / 2; ++index) {
      grad_k[index] = kept[half_of_sum(index)] ? scale * grad_k[index] : 0.0F;
      grad_v[index] = present[half_of_sum(index)] ? grad_v[index] : 0.0F;
    }
  }

  WARPKILN_INLINE void close(const OwnTokens<S>& own, float scale, const AttentionGradients<S>& gradients) {
    finish(scale);
    if (gradients.first.data != nullptr) own.store(gradients.first, grad_k);
    if (gradients.second.data != nullptr) own.store(gradients.second, grad_v);
  }
};

}  // namespace warpkiln
