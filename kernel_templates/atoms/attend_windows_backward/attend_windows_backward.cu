// The gradients of attention within windows, in two passes that each own what they sum. With p the softmax:
//
//   grad_t = p (grad_o v^T - delta), delta = the sum of p grad_o v^T over keys
//   grad_q = scale grad_t k;  grad_k = scale grad_t^T q;  grad_v = p^T grad_o;  grad_bias = the sum of grad_t over rows
//
// The pass over queries comes first, and leaves each query's statistics for the pass over keys. It goes through the
// keys twice: to find delta, and then to use it. The shorter way to delta, grad_o . o, has the rounding error of o,
// which swamps grad_t where the values have a common offset. To sum the bias's gradient, one thread block takes all the
// rows.
#include "atoms/windows.cuh"
#include "device/attention/sweep.cuh"

constexpr int kRun = SPAN % 32 == 0 && ROW_BYTES <= (SUMS_BIAS ? 64 : 128) ? 32 : 16;

struct WindowGradients {
  Heads<const T> grad_o;
  const float2* saved;
  QueryStatistics* statistics;
  Heads<T> first;          // grad_q or grad_k; either of these may be null.
  Heads<T> second;         // grad_v
  Heads<float> bias_sums;  // Over the rows so far, unless ONE_CHUNK. In fp32 it is grad_bias itself.
  Heads<BIAS_T> grad_bias;
};

/// A warp's part of a matrix [query, place].
template <class Element>
WARPKILN_INLINE void write_places(const Heads<Element>& matrix, const Pairs& values, const Places& places) {
  struct alignas(2 * sizeof(Element)) Pair {
    Element elements[2];
  };
#pragma unroll
  for (int index = 0; index < SPAN / 2; index += 2) {
    Element* target = places.own.address(matrix, half_of_sum(index)) + places.of(index);
    if constexpr (kSharedWindow) {
      if (places.has(index)) *reinterpret_cast<Pair*>(target) = {{values[index], values[index + 1]}};
    } else {
      if (places.has(index)) target[0] = values[index];
      if (places.has(index + 1)) target[1] = values[index + 1];
    }
  }
}

/// Also clears the sums.
WARPKILN_INLINE void store_scaled(const Own& own, const Heads<T>& target, Shape::Channels& sums, float scale) {
#pragma unroll
  for (float& sum : sums) sum *= scale;
  if (target.data != nullptr) own.store(target, sums);
#pragma unroll
  for (float& sum : sums) sum = 0;
}

/// What a lane's query has gathered from the keys so far, with e its unnormalised softmax.
struct DeltaSums {
  float weights;   // Of e.
  float weighted;  // Of e grad_o v^T.
};

/// Of a lane's two queries. Also leaves their statistics for the pass over keys.
WARPKILN_INLINE void find_deltas(QueryStatistics (&statistics)[2], const DeltaSums (&sums)[2],
                                 const WindowGradients& gradients, const Own& own, AttentionSize size) {
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    QueryStatistics& query = statistics[half];
    const float weights = quad_sum(sums[half].weights);
    query.share = weights == 0 ? 0.0F : __frcp_rn(weights);
    query.delta = quad_sum(sums[half].weighted) * query.share;
    query.shared_delta = query.share * query.delta;
    if (own.exists(half) && lane_id() % 4 == 0) gradients.statistics[own.query(size, half)] = query;
  }
}

WARPKILN_INLINE void pass_over_queries(const WindowInputs& inputs, const WindowGradients& gradients,
                                       const WindowSweep& sweep) {
  Pairs bias;
  Pairs bias_sums;
  Shape::Channels grad_q = {};
  const auto load = [&](Stage stage, Turn turn) {
    sweep.load_own(stage.own(0), inputs.q, turn);
    sweep.load_own(stage.own(1), gradients.grad_o, turn);
    sweep.load_other(stage.other(0), inputs.k, turn);
    sweep.load_other(stage.other(1), inputs.v, turn);
    const Own own = sweep.tokens(turn.row);
    if (own.exists(lane_id() % 2)) prefetch_to_l2(gradients.saved + own.query(inputs.size, lane_id() % 2));
  };
  const auto read_bias = [&](Turn turn) {
    read_query_bias(bias, inputs, sweep, turn);
    const Places places(sweep, turn);
#pragma unroll
    for (int index = 0; index < SPAN / 2; ++index) {
      const bool begun = SUMS_BIAS && !ONE_CHUNK && turn.row > 0 && places.has(index);
      bias_sums[index] = begun ? places.own.address(gradients.bias_sums, half_of_sum(index))[places.of(index)] : 0.0F;
    }
  };
  QueryStatistics statistics[2];
  DeltaSums delta_sums[2];
  sweep.run<ONE_CHUNK ? 1 : 2>(load, read_bias, [&](Stage stage, Turn turn) {
    if (ONE_CHUNK || (turn.lap == 0 && turn.chunk == 0)) {
      const Own own = sweep.tokens(turn.row);
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        statistics[half].maximum = own.exists(half) ? gradients.saved[own.query(inputs.size, half)].x : 0.0F;
        delta_sums[half] = {};
      }
    }
    OwnOperand queries(stage.own(0));
    OwnOperand grad_o(stage.own(1));
    const auto keys_from = [&](int first) { return from_row(stage.other(0), afresh(sweep.shift) + first); };
    const auto meet_keys = [&](Sums<kRun>& weights, Sums<kRun>& grad_shares, int first) {
      queries.multiply(weights, keys_from(first));
      grad_o.multiply(grad_shares, keys_from(first)[1]);
#pragma unroll
      for (int index = 0; index < kRun / 2; ++index) {
        const float logit = fmaf(weights[index], inputs.scale * kLog2E, bias[first / 2 + index]);
        weights[index] = fast_exp2(logit - statistics[half_of_sum(index)].maximum);
      }
    };
    if (ONE_CHUNK || turn.lap == 0) {
      sweep.for_each_run<kRun>(turn, [&](int first) {
        Sums<kRun> weights;
        Sums<kRun> grad_shares;
        meet_keys(weights, grad_shares, first);
#pragma unroll
        for (int index = 0; index < kRun / 2; ++index) {
          DeltaSums& sums = delta_sums[half_of_sum(index)];
          sums.weights += weights[index];
          sums.weighted = fmaf(weights[index], grad_shares[index], sums.weighted);
        }
      });
      if (sweep.ends_row(turn)) find_deltas(statistics, delta_sums, gradients, sweep.tokens(turn.row), inputs.size);
      if (!ONE_CHUNK) return;
    }
    sweep.for_each_run<kRun>(turn, [&](int first) {
      Sums<kRun> weights;
      Sums<kRun> grad_logits;
      meet_keys(weights, grad_logits, first);
#pragma unroll
      for (int index = 0; index < kRun / 2; ++index) {
        const QueryStatistics& query = statistics[half_of_sum(index)];
        grad_logits[index] = weights[index] * fmaf(grad_logits[index], query.share, -query.shared_delta);
        bias_sums[first / 2 + index] += grad_logits[index];
      }
      add_weighted(grad_q, grad_logits, keys_from(first));
    });
    if (sweep.ends_row(turn)) store_scaled(sweep.tokens(turn.row), gradients.first, grad_q, inputs.scale);
    if constexpr (SUMS_BIAS && !ONE_CHUNK) {
      if (sizeof(BIAS_T) == 4 || turn.row + 1 < sweep.end_row) {
        write_places(gradients.bias_sums, bias_sums, Places(sweep, turn));
      } else {
        write_places(gradients.grad_bias, bias_sums, Places(sweep, turn));
      }
    }
  });
  if (SUMS_BIAS && ONE_CHUNK && sweep.end_row > 0) write_places(gradients.grad_bias, bias_sums, Places(sweep, {0, 0}));
}

WARPKILN_INLINE void pass_over_keys(const WindowInputs& inputs, const WindowGradients& gradients,
                                    const WindowSweep& sweep) {
  Pairs bias;
  Shape::Channels grad_k = {};
  Shape::Channels grad_v = {};
  const auto load = [&](Stage stage, Turn turn) {
    sweep.load_own(stage.own(0), inputs.k, turn);
    sweep.load_own(stage.own(1), inputs.v, turn);
    sweep.load_other(stage.other(0), inputs.q, turn);
    sweep.load_other(stage.other(1), gradients.grad_o, turn);
    const QueryStatistics* of_head = gradients.statistics + Own{sweep.head_of(turn), 0, 0}.query(inputs.size, 0);
    for (int at = threadIdx.x; at < OtherTile::kRows; at += THREADS) {
      const u32 query = sweep.first_staged(turn) + at;
      copy_async(stage.note(at), of_head + (query < sweep.length ? query : 0), query < sweep.length ? 16 : 0);
    }
  };
  const auto read_bias = [&](Turn turn) {
    const int upper = sweep.tokens(0).upper;
    const bool kept[2] = {inputs.keeps(sweep.index.batch, upper), inputs.keeps(sweep.index.batch, upper + 8)};
    const int first = sweep.first_met(turn);
#pragma unroll
    for (int column = 0; column < SPAN / 4; ++column) {
      const int index = column / 2 * 4 + column % 2;
      const int query = first + column_of_sum(index);
      const int place = upper - (kSharedWindow ? first + column * 4 / BLOCK * BLOCK - kReach : first_key_of(query));
      const BIAS_T* address = inputs.bias.at(sweep.index, query) + place * inputs.bias_place_stride;
      const bool exists = u32(query) < sweep.length;
      bias[index] = read_bias_if(exists && is_in_window(place), address);
      bias[index + 2] = read_bias_if(exists && is_in_window(place + 8), address + 8 * inputs.bias_place_stride);
    }
#pragma unroll
    for (int index = 0; index < SPAN / 2; ++index) bias[index] = kept[half_of_sum(index)] ? bias[index] : -infinity();
  };
  sweep.run(load, read_bias, [&](Stage stage, Turn turn) {
    OwnOperand keys(stage.own(0));
    OwnOperand values(stage.own(1));
    sweep.for_each_run<kRun>(turn, [&](int first) {
      const OtherTile queries = from_row(stage.other(0), sweep.shift + first);
      Sums<kRun> shares;
      Sums<kRun> grad_logits;
      keys.multiply(shares, queries);
      values.multiply(grad_logits, queries[1]);
#pragma unroll
      for (int index = 0; index < kRun / 2; ++index) {
        const auto query = shared_at<QueryStatistics>(stage.note(sweep.shift + first + column_of_sum(index)));
        const float logit = fmaf(shares[index], inputs.scale * kLog2E, bias[first / 2 + index]);
        shares[index] = fast_exp2(logit - query.maximum) * query.share;
        grad_logits[index] = shares[index] * (grad_logits[index] - query.delta);
      }
      add_weighted(grad_v, shares, queries[1]);
      add_weighted(grad_k, grad_logits, queries);
    });
    if (!sweep.ends_row(turn)) return;
    store_scaled(sweep.tokens(turn.row), gradients.first, grad_k, inputs.scale);
    store_scaled(sweep.tokens(turn.row), gradients.second, grad_v, 1);
  });
}

/// With no rows, the bias's gradient is an empty sum.
WARPKILN_INLINE void clear_bias_gradient(const Heads<BIAS_T>& grad_bias, const WindowSweep& sweep) {
  BIAS_T* first = grad_bias.at(sweep.index, sweep.first_own);
  for (int at = threadIdx.x; at < min(kOwn, sweep.length - sweep.first_own) * WINDOW; at += THREADS) first[at] = 0.0F;
}

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS)
    attend_windows_backward(WARPKILN_WINDOW_PARAMETERS, WARPKILN_HEADS_PARAMETERS(const T, grad_o), const float2* saved,
                            QueryStatistics* statistics, WARPKILN_HEADS_PARAMETERS(T, first),
                            WARPKILN_HEADS_PARAMETERS(T, second), float* bias_sums, BIAS_T* grad_bias) {
  follow_earlier_kernels();
  const auto inputs = WARPKILN_WINDOW_INPUTS;
  const i64 head = i64{length} * WINDOW;
  const WindowGradients gradients{WARPKILN_HEADS(grad_o),
                                  saved,
                                  statistics,
                                  WARPKILN_HEADS(first),
                                  WARPKILN_HEADS(second),
                                  {bias_sums, heads * head, 0, head, WINDOW},
                                  {grad_bias, heads * head, 0, head, WINDOW}};
  const WindowSweep sweep(inputs.size, run);
  if (SUMS_BIAS && rows == 0) clear_bias_gradient(gradients.grad_bias, sweep);
  if constexpr (OWNS_KEYS) {
    pass_over_keys(inputs, gradients, sweep);
  } else {
    pass_over_queries(inputs, gradients, sweep);
  }
}
