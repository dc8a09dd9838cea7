// Attention's gradients on any GPU, in three passes that each own what they sum, so that none needs atomics.
#pragma once

#include "device/attention/gradient_rows.cuh"

namespace warpkiln {

/// `weigh_logits`, from the products q k^T and with the mask.
template <class S>
WARPKILN_INLINE void to_logit_gradients(typename S::Logits& sums, typename S::Logits& grads,
                                        const typename S::Logits& bias, float scale, const TileMask<S>& mask,
                                        const QueryStatistics (&queries)[2]) {
  mask.add_terms(sums, scale, bias);
  shift_logits<S>(sums, queries);
  weigh_logits<S>(sums, grads, queries);
  mask.replace_masked(grads, 0);
  mask.replace_absent(grads, 0);
}

template <class S, int ROWS, int STAGES>
struct QueriesPass {
  using Loop = Sweep<S, ROWS, STAGES, false>;
  using Product = typename S::Product;
  using Row = QueryRow<S>;
  static constexpr int kSharedBytes = Loop::kSharedBytes;

  static WARPKILN_INLINE void run(const typename S::Inputs& inputs, const AttentionGradients<S>& gradients) {
    Loop loop(inputs, inputs.k, inputs.v);
    for (u32 number = blockIdx.x; number < loop.items(); number += gridDim.x) {
      const auto item = loop.item(number);
      Row rows[ROWS];
      typename S::Tokens o[ROWS];
#pragma unroll
      for (int row = 0; row < ROWS; ++row) request(rows[row], o[row], loop.tokens(item, row), inputs, gradients);
      const auto next = loop.item_again(number + gridDim.x);
#pragma unroll
      for (int row = 0; row < ROWS; ++row) prefetch(loop.tokens(next, row), inputs, gradients);
#pragma unroll
      for (int row = 0; row < ROWS; ++row) rows[row].open(o[row]);

#pragma unroll 1
      for (int key = 0; key < inputs.size.keys; key += S::kTile) {
        TileMask<S> masks[ROWS];
#pragma unroll
        for (int row = 0; row < ROWS; ++row) masks[row] = {rows[row].mask, key};
        loop.load_ahead();
        const auto stage = loop.acquire();
#pragma unroll
        for (int row = 0; row < ROWS; ++row) {
          typename S::Logits sums;
          typename S::Logits grads;
          typename S::Logits bias;
          Product::start(sums, rows[row].q, stage.first(row), false);
          Product::start(grads, rows[row].grad_o, stage.second(row), false);
          read_bias<S, false>(bias, stage.bias(), loop.warp_token);
          Product::finish(sums, grads);
          to_logit_gradients<S>(sums, grads, bias, inputs.scale, masks[row], rows[row].queries);
          masks[row].replace_masked(sums, 0);
          masks[row].replace_absent(sums, 0);
          rows[row].start_sums(sums, grads, stage.first(row));
        }
#pragma unroll
        for (Row& row : rows) Product::finish(row.grad_q, row.weighted_keys);
        loop.release();
      }

      const auto finished = loop.item_again(number);
#pragma unroll
      for (int row = 0; row < ROWS; ++row) rows[row].close(loop.tokens(finished, row), inputs, gradients);
    }
  }

 private:
  /// Starts all of a row's loads.
  static WARPKILN_INLINE void request(Row& row, typename S::Tokens& o, const OwnTokens<S>& own,
                                      const typename S::Inputs& inputs, const AttentionGradients<S>& gradients) {
    own.load(row.q, inputs.q);
    own.load(row.grad_o, gradients.grad_o);
    own.load(o, gradients.o);
    row.request(own, inputs, gradients);
  }

  static WARPKILN_INLINE void prefetch(const OwnTokens<S>& own, const typename S::Inputs& inputs,
                                       const AttentionGradients<S>& gradients) {
    own.prefetch(inputs.q);
    own.prefetch(gradients.o);
    own.prefetch(gradients.grad_o);
    Row::prefetch(own, inputs.size, gradients);
  }
};

template <class S, int ROWS, int STAGES>
struct KeysPass {
  using Loop = Sweep<S, ROWS, STAGES, true>;
  using Product = typename S::Product;
  using Row = KeyRow<S>;
  static constexpr int kSharedBytes = Loop::kSharedBytes;

  static WARPKILN_INLINE void run(const typename S::Inputs& inputs, const AttentionGradients<S>& gradients) {
    Loop loop(inputs, inputs.q, gradients.grad_o, gradients.streamed_statistics);
    for (u32 number = blockIdx.x; number < loop.items(); number += gridDim.x) {
      const auto item = loop.item(number);
      const auto next = loop.item(number + gridDim.x);
      Row rows[ROWS];
#pragma unroll
      for (int row = 0; row < ROWS; ++row) {
        open(rows[row], loop.tokens(item, row), inputs);
        loop.tokens(next, row).prefetch(inputs.k);
        loop.tokens(next, row).prefetch(inputs.v);
      }

#pragma unroll 1
      for (int query = 0; query < inputs.size.queries; query += S::kTile) {
        loop.load_ahead();
        const auto stage = loop.acquire();
#pragma unroll
        for (int row = 0; row < ROWS; ++row) meet(rows[row], stage, row, loop.warp_token, inputs.scale);
#pragma unroll
        for (Row& row : rows) Product::finish(row.grad_k, row.grad_v);
        loop.release();
      }

      const auto finished = loop.item_again(number);
#pragma unroll
      for (int row = 0; row < ROWS; ++row) rows[row].close(loop.tokens(finished, row), inputs.scale, gradients);
    }
  }

 private:
  static WARPKILN_INLINE void open(Row& row, const OwnTokens<S>& own, const typename S::Inputs& inputs) {
    own.load(row.k, inputs.k);
    own.load(row.v, inputs.v);
    row.read_mask(own, inputs);
    own.ready(row.k);
    own.ready(row.v);
  }

  static WARPKILN_INLINE void meet(Row& row, typename Loop::Stage stage, int position, int warp_token, float scale) {
    typename S::Logits sums;
    typename S::Logits grads;
    typename S::Logits bias;
    Product::start(sums, row.k, stage.first(position), false);
    Product::start(grads, row.v, stage.second(position), false);
    Product::finish(sums, grads);
    read_bias<S, true>(bias, stage.bias(), warp_token);
    row.weigh(sums, grads, bias, scale, stage.statistics(position));
    row.start_sums(sums, grads, stage.first(position), stage.second(position));
  }
};

/// A block owns one tile of the bias, and streams one slice of the rows past it. `parts` is
/// [slice, batch, head, query, key] in fp32, with the keys padded to a multiple of 8.
template <class S, int STAGES>
struct BiasPass {
  using T = typename S::Element;
  using Product = typename S::Product;
  using Queries = SnugTile<T, S::kOwn, S::kPadded>;
  using Keys = typename S::Streamed;
  static constexpr int kStatisticsOffset = 2 * Queries::kBytes + 2 * Keys::kBytes;
  static constexpr int kStageBytes = kStatisticsOffset + StatisticsTile<S::kOwn>::kBytes;
  using Stages = Ring<STAGES, kStageBytes, S::kThreads, S::kWgmma>;
  static constexpr int kSharedBytes = Stages::kBytes;

  static WARPKILN_INLINE void run(const typename S::Inputs& inputs, const AttentionGradients<S>& gradients,
                                  float* parts, int slices) {
    const AttentionSize& size = inputs.size;
    u32 number = blockIdx.x;
    const int first_key = take_index(number, ceil_div(size.keys, S::kTile)) * S::kTile;
    const int first_query = take_index(number, ceil_div(size.queries, S::kOwn)) * S::kOwn;
    const int head = take_index(number, size.heads);
    const int batch = take_index(number, size.batch);
    const int begin = i64{size.rows} * number / slices;
    const int end = i64{size.rows} * (number + 1) / slices;

    Stages ring({u32(begin), u32(end)});
    const auto load_ahead = [&] {
      ring.fill(kStageBytes, [&](Count& rows, u32 stage, Barrier arrived) {
        load_stage(stage, inputs, gradients, {batch, int(rows.next++), head}, first_query, first_key, arrived);
      });
    };
#pragma unroll 1
    for (int stage = 0; stage < Stages::kAhead; ++stage) load_ahead();

    const int warp_token = 16 * warp_id();
    const int upper = first_query + warp_token + lane_id() / 4;
    typename S::Logits bias;
#pragma unroll
    for (int index = 0; index < S::kTile / 2; ++index) {
      const int query = min(upper + 8 * half_of_sum(index), size.queries - 1);
      const int key = min(first_key + column_of_sum(index), size.keys - 1);
      bias[index] = begin < end ? S::in_base_2(inputs.bias.at({batch, 0, head}, query)[key]) : 0.0F;
    }

    typename S::Logits total = {};
#pragma unroll 1
    for (int row = begin; row < end; ++row) {
      const TileMask<S> mask(inputs.masks.of({batch, row, head}, size), first_key);
      load_ahead();
      const u32 stage = ring.acquire();
      typename S::Tokens own[2];
      typename S::Logits sums[2];
      QueryStatistics queries[2];
#pragma unroll
      for (int side = 0; side < 2; ++side) {
#pragma unroll
        for (int step = 0; step < sizeof(own[0]) / sizeof(Fragment); ++step) {
          load_fragment<false>(own[side][step], Queries{stage}[side], warp_token, step);
        }
        OwnTokens<S>::ready(own[side]);
        queries[side] = shared_at<QueryStatistics>(stage + kStatisticsOffset + 16 * (upper - first_query + 8 * side));
      }
      Product::start(sums[0], own[0], keys_of(stage), false);
      Product::start(sums[1], own[1], keys_of(stage)[1], false);
      Product::finish(sums[0], sums[1]);
      to_logit_gradients<S>(sums[0], sums[1], bias, inputs.scale, mask, queries);
      ring.release();
#pragma unroll
      for (int index = 0; index < S::kTile / 2; ++index) total[index] += sums[1][index];
    }

    const int pitch = ceil_div(size.keys, 8) * 8;
    float* matrix = parts + ((i64{number} * size.batch + batch) * size.heads + head) * size.queries * pitch;
#pragma unroll
    for (int index = 0; index < S::kTile / 2; index += 2) {
      const int query = upper + 8 * half_of_sum(index);
      const int key = first_key + column_of_sum(index);
      if (query >= size.queries || key >= pitch) continue;
      *reinterpret_cast<float2*>(matrix + i64{query} * pitch + key) = {total[index], total[index + 1]};
    }
  }

 private:
  static WARPKILN_INLINE Keys keys_of(u32 stage) { return {Queries{stage}[2].address}; }

  static WARPKILN_INLINE void load_stage(u32 stage, const typename S::Inputs& inputs,
                                         const AttentionGradients<S>& gradients, HeadIndex index, int first_query,
                                         int first_key, Barrier arrived) {
    const TokenCorner queries{inputs.size.queries, S::kWidth};
    const TokenCorner keys{inputs.size.keys, S::kWidth};
    load_tokens<S>(Queries{stage}, inputs.q, index, {first_query, 0}, queries, arrived);
    load_tokens<S>(Queries{stage}[1], gradients.grad_o, index, {first_query, 0}, queries, arrived);
    load_tokens<S>(keys_of(stage), inputs.k, index, {first_key, 0}, keys, arrived);
    load_tokens<S>(keys_of(stage)[1], inputs.v, index, {first_key, 0}, keys, arrived);
    load_tokens<S>(StatisticsTile<S::kOwn>{stage + kStatisticsOffset}, gradients.streamed_statistics, index,
                   {first_query, 0}, {queries.token, 4}, arrived);
  }
};

}  // namespace warpkiln
