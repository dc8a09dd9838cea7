// The gradients of attention within windows, in two passes that each own what they sum. With p the softmax:
//
//   grad_t = p (grad_o v^T - delta), delta = grad_o . o
//   grad_q = scale grad_t k;  grad_k = scale grad_t^T q;  grad_v = p^T grad_o;  grad_bias = the sum of grad_t over rows
//
// The pass over queries comes first, and leaves each query's statistics for the pass over keys. To sum the bias's
// gradient, one thread block takes all the rows in turn.
#include "atoms/windows.cuh"
#include "device/attention/sweep.cuh"

struct WindowGradients {
  Heads<const T> o;
  Heads<const T> grad_o;
  const float2* saved;
  QueryStatistics* statistics;
  Heads<T> first;          // grad_q or grad_k; either of these may be null.
  Heads<T> second;         // grad_v
  Heads<float> bias_sums;  // Over the rows so far. In fp32 it is grad_bias itself.
  Heads<BIAS_T> grad_bias;
};

/// The reverse of `read_places`.
template <class Element>
WARPKILN_INLINE void write_places(const Heads<Element>& matrix, const Shape::Logits& values, const Own& own,
                                  int first_key) {
#pragma unroll
  for (int index = 0; index < kTile / 2; index += 2) {
    Element* target = own.address(matrix, half_of_sum(index)) + place_of_sum(own, first_key, index);
    if constexpr (kWholeTiles) {
      struct alignas(2 * sizeof(Element)) Pair {
        Element elements[2];
      };
      if (has_place(own, first_key, index)) *reinterpret_cast<Pair*>(target) = {{values[index], values[index + 1]}};
    } else {
      if (has_place(own, first_key, index)) target[0] = values[index];
      if (has_place(own, first_key, index + 1)) target[1] = values[index + 1];
    }
  }
}

WARPKILN_INLINE void store_scaled(const Own& own, const Heads<T>& target, Shape::Channels& sums, float scale) {
#pragma unroll
  for (float& sum : sums) sum *= scale;
  if (target.data != nullptr) own.store(target, sums);
}

/// grad_o . o for one of a lane's two queries.
WARPKILN_INLINE float find_delta(const Shape::Tokens& o, const Shape::Tokens& grad_o, int half) {
  float delta = 0;
#pragma unroll
  for (int side = 0; side < sizeof(o) / 8; ++side) {
    const int word = side % 2 * 2 + half;
#pragma unroll
    for (int index = 0; index < Piece<T>::kPerWord; ++index) {
      delta += unpack<T>(o[side / 2][word], index) * unpack<T>(grad_o[side / 2][word], index);
    }
  }
  return quad_sum(delta);
}

WARPKILN_INLINE void pass_over_queries(const WindowInputs& inputs, const WindowGradients& gradients,
                                       const WindowItem& item) {
  const Own own = item.tokens();
  Shape::Tokens queries;
  Shape::Tokens o;
  Shape::Tokens grad_o;
  float2 saved[2];
  own.load(queries, inputs.q);
  own.load(o, gradients.o);
  own.load(grad_o, gradients.grad_o);
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    saved[half] = own.exists(half) ? gradients.saved[own.query(inputs.size, half)] : float2{};
  }
  const auto sweep = sweep_of_keys(inputs, item);

  QueryStatistics statistics[2];
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const float delta = find_delta(o, grad_o, half);
    const float share = fast_exp2(-saved[half].y);
    statistics[half] = {saved[half].x, share, delta, share * delta};
    if (own.exists(half) && lane_id() % 4 == 0) gradients.statistics[own.query(inputs.size, half)] = statistics[half];
  }
  Own::ready(queries);
  Own::ready(grad_o);

  Shape::Channels grad_q = {};
  sweep.run([&](const WindowTile<u32>& tile) {
    Shape::Logits logits;
    Shape::Logits grad_logits;
    find_logits(logits, inputs, own, queries, tile);
    Product::start(grad_logits, grad_o, tile.second, false);
#pragma unroll
    for (int index = 0; index < kTile / 2; ++index) {
      const QueryStatistics& query = statistics[half_of_sum(index)];
      grad_logits[index] =
          fast_exp2(logits[index] - query.maximum) * fmaf(grad_logits[index], query.share, -query.shared_delta);
    }
    Shape::Logits bias_sums = {};
    if (SUMS_BIAS && item.index.row > 0) read_places(bias_sums, gradients.bias_sums, own, tile.first_token);
    Shape::Weights weights;
    Product::chain(weights, grad_logits);
    Product::start<true>(grad_q, weights, tile.first, true);
    if constexpr (SUMS_BIAS) {
#pragma unroll
      for (int index = 0; index < kTile / 2; ++index) bias_sums[index] += grad_logits[index];
      if (sizeof(BIAS_T) == 4 || item.index.row + 1 < inputs.size.rows) {
        write_places(gradients.bias_sums, bias_sums, own, tile.first_token);
      } else {
        write_places(gradients.grad_bias, bias_sums, own, tile.first_token);
      }
    }
  });
  store_scaled(own, gradients.first, grad_q, inputs.scale);
}

WARPKILN_INLINE void pass_over_keys(const WindowInputs& inputs, const WindowGradients& gradients,
                                    const WindowItem& item) {
  const Own own = item.tokens();
  const int length = inputs.size.queries;
  Shape::Tokens keys;
  Shape::Tokens values;
  own.load(keys, inputs.k);
  own.load(values, inputs.v);
  const QueryStatistics* of_head = gradients.statistics + Own{item.index, 0, length}.query(inputs.size, 0);
  const auto statistics_of = [=](int query) { return query < length ? of_head[query] : QueryStatistics{}; };
  const WindowSweep<true, decltype(statistics_of)> sweep(item, length, inputs.q, gradients.grad_o, statistics_of);
  const bool kept[2] = {inputs.keeps(item.index.batch, own.upper), inputs.keeps(item.index.batch, own.upper + 8)};
  Own::ready(keys);
  Own::ready(values);

  Shape::Channels grad_k = {};
  Shape::Channels grad_v = {};
  sweep.run([&](const WindowTile<QueryStatistics>& tile) {
    Shape::Logits bias;  // Minus infinity where the key is not seen.
#pragma unroll
    for (int index = 0; index < kTile / 2; ++index) {
      const int query = tile.first_token + column_of_sum(index);
      const int place = own.upper + 8 * half_of_sum(index) - first_key_of(kWholeTiles ? tile.first_token : query);
      const bool seen = kept[half_of_sum(index)] && query < length && is_in_window(place);
      bias[index] = seen ? inputs.bias_at(item.index, query, place) : -infinity();
    }
    Shape::Logits shares;
    Shape::Logits grad_logits;
    Product::start(shares, keys, tile.first, false);
    Product::start(grad_logits, values, tile.second, false);
#pragma unroll
    for (int index = 0; index < kTile / 2; ++index) {
      const QueryStatistics query = tile.note(column_of_sum(index));
      const float logit = fmaf(shares[index], inputs.scale * kLog2E, bias[index] * kLog2E);
      shares[index] = fast_exp2(logit - query.maximum) * query.share;
      grad_logits[index] = shares[index] * (grad_logits[index] - query.delta);
    }
    Shape::Weights weights;
    Product::chain(weights, shares);
    Product::start<true>(grad_v, weights, tile.second, true);
    Product::chain(weights, grad_logits);
    Product::start<true>(grad_k, weights, tile.first, true);
  });
  store_scaled(own, gradients.first, grad_k, inputs.scale);
  store_scaled(own, gradients.second, grad_v, 1);
}

/// With no rows, the bias's gradient is an empty sum.
WARPKILN_INLINE void clear_bias_gradient(const Heads<BIAS_T>& grad_bias, const WindowItem& item) {
  BIAS_T* first = grad_bias.at(item.index, item.block.begin);
  for (int at = threadIdx.x; at < (item.block.end - item.block.begin) * WINDOW; at += THREADS) first[at] = 0.0F;
}

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS)
    attend_windows_backward(WARPKILN_WINDOW_PARAMETERS, WARPKILN_HEADS_PARAMETERS(const T, o),
                            WARPKILN_HEADS_PARAMETERS(const T, grad_o), const float2* saved,
                            QueryStatistics* statistics, WARPKILN_HEADS_PARAMETERS(T, first),
                            WARPKILN_HEADS_PARAMETERS(T, second), float* bias_sums, BIAS_T* grad_bias) {
  follow_earlier_kernels();
  const auto inputs = WARPKILN_WINDOW_INPUTS;
  const i64 head = i64{length} * WINDOW;
  const WindowGradients gradients{WARPKILN_HEADS(o),
                                  WARPKILN_HEADS(grad_o),
                                  saved,
                                  statistics,
                                  WARPKILN_HEADS(first),
                                  WARPKILN_HEADS(second),
                                  {bias_sums, heads * head, 0, head, WINDOW},
                                  {grad_bias, heads * head, 0, head, WINDOW}};
  WindowItem item(SUMS_BIAS ? 1 : rows, heads, length);
  if constexpr (OWNS_KEYS) {
    pass_over_keys(inputs, gradients, item);
  } else if constexpr (SUMS_BIAS) {
    if (rows == 0) clear_bias_gradient(gradients.grad_bias, item);
#pragma unroll 1
    for (; item.index.row < rows; ++item.index.row) {
      pass_over_queries(inputs, gradients, item);
      __syncthreads();
    }
  } else {
    pass_over_queries(inputs, gradients, item);
  }
}
