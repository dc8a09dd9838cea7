// The end of a triangle op, with n = LN(x):
//
//   multiply:   y = x + dropout * sigmoid(n g^T + b) * (LN(t) p^T + b), where t is [channel, row] over the padded grid
//   attention:  y = x + (sigmoid(n g^T + b) * o) w^T + b
#pragma once

#include "pair/pair_stages/pairs.cuh"

using Operand = Band<T, CLOSING_WIDTH, PADDED_CLOSING, CLOSING != CLOSING_multiply>;

struct Closing {
  using Contracted = Tile<T, PADDED_CLOSING, kWarpgroupRows>;
  using Output = StreamPieces<Y_T, COLUMNS>;
  static constexpr bool kMultiplies = CLOSING == CLOSING_multiply;
  static constexpr int kTilesOfO = WARPGROUPS <= 2 && GATE_TILES > 1 ? 2 : 1;
  /// The registers hold t or x, but not both. So the values come first, and wait in the buffer for their gates.
  static constexpr bool kValuesFirst = VALUES_FIRST;
  /// Something else needs the buffer too, so t can be asked for only when its round starts.
  static constexpr bool kSharesBuffer = OPENING == OPENING_multiply || kValuesFirst;

  const PairWalk& walk;
  Y_T* y;
  const X_T* x;
  const T* operand;
  const float* gate_biases;
  const float* value_biases;
  const T* dropout;
  GridStrides dropout_strides;
  i64 dropout_channel_stride;
  float eps;
  OutputPieces<T, CLOSING_WIDTH, COLUMNS> o[kTilesOfO];

  /// Starts to bring t into the warpgroup's buffer.
  WARPKILN_INLINE void request(u32 row) const {
    if (row >= walk.grid.rows) return;
    load_tile_async<kWarpgroupThreads>(Contracted{walk.buffer()},
                                       Window<const T>{operand + row, walk.grid.rows, CLOSING_WIDTH, kWarpgroupRows},
                                       threadIdx.x % kWarpgroupThreads);
    commit_async_copies();
  }

  WARPKILN_INLINE void prefetch(u32 row, LaneRowNumbers pairs) const {
    if constexpr (!kMultiplies && !LOADS_EARLY) prefetch_rows<CLOSING_WIDTH>(operand, pairs);
    if constexpr (kMultiplies && kSharesBuffer) {
#pragma unroll
      for (int first = 0; first < CLOSING_WIDTH; first += kWarpgroupThreads) {
        if (const int channel = first + threadIdx.x % kWarpgroupThreads;
            row < walk.grid.rows && channel < CLOSING_WIDTH)
          prefetch_to_l2(operand + i64{channel} * walk.grid.rows + row);
      }
    }
  }

  /// Starts to load the first tiles of o.
  WARPKILN_INLINE void load_o(LaneRowNumbers pairs) {
#pragma unroll
    for (int tile = 0; tile < kTilesOfO && !kMultiplies; ++tile) {
      o[tile] = {pairs, tile * COLUMNS};
      o[tile].load_residual(operand);
    }
  }

  /// Leaves the result in `held`, or if the rows are too wide for that, in y. With `IS_LAST`, it
  /// also looks ahead, which may change the original of `loaded`.
  template <bool IS_LAST, class Ahead>
  WARPKILN_INLINE void run(Held& held, const Loaded loaded, Weights& weights, u32 row, Ahead ahead) {
    constexpr bool kLooksAheadFirst = HOLDS && (kMultiplies || !LOADS_EARLY);
    if constexpr (IS_LAST && kLooksAheadFirst) ahead.prefetch();
    Operand values;
    if constexpr (kMultiplies) {
      make_gates(held, loaded, weights);
      take_contraction(values, row);
    } else {
      gate_attention(values, loaded, weights);
      if constexpr (IS_LAST && !kLooksAheadFirst) ahead.prefetch();
    }
#pragma unroll
    for (int tile = 0; tile < VALUE_TILES; ++tile) {
      Output out{{loaded.rows, tile * COLUMNS}};
      if constexpr (RESIDUAL && !KEEPS_X) out.load_residual(reinterpret_cast<const Y_T*>(x));
      Sums<COLUMNS>& results = reinterpret_cast<Sums<COLUMNS>*>(held)[HOLDS ? tile : 0];
      Sums<COLUMNS> sums;
      weights.multiply<ValueTile>(sums, values.steps, [&] {
        if constexpr (kMultiplies) open_gates(results, tile);
      });
      if (IS_LAST && !HOLDS && tile == VALUE_TILES - 1) ahead.load();
      if constexpr (CLOSING_BIASED) add_biases(sums, value_biases, tile * COLUMNS);
      if constexpr (DROPOUT) drop(sums, out, row);
#pragma unroll
      for (int index = 0; index < COLUMNS / 2; ++index) {
        const int whole = tile * COLUMNS / 2 + index;
        const float gate = kMultiplies ? results[index] : 1.0F;
        results[index] = !RESIDUAL ? gate * sums[index]
                                   : fmaf(gate, sums[index], KEEPS_X ? loaded.loaded(whole) : out.loaded(index));
      }
      if constexpr (!HOLDS) out.store(y, results);
    }
  }

  /// Takes the place of `run` with `kValuesFirst`.
  template <class Ahead>
  WARPKILN_INLINE void run_values_first(LaneRowNumbers pairs, Weights& weights, u32 row, Ahead ahead) const {
    constexpr int kSize = Piece<T>::kSize;
    constexpr int kPieces = COLUMNS / 2 / kSize;
    const auto waiting = [&](int tile, int piece) -> Piece<T>& {
      const int place = (tile * kPieces + piece) * kWarpgroupThreads + threadIdx.x % kWarpgroupThreads;
      return shared_at<Piece<T>>(walk.buffer() + place * sizeof(Piece<T>));
    };
    Operand values;
    take_contraction(values, row);
#pragma unroll 1
    for (int tile = 0; tile < VALUE_TILES; ++tile) {
      Sums<COLUMNS> sums;
      weights.multiply<ValueTile>(sums, values.steps);
      if constexpr (CLOSING_BIASED) add_biases(sums, value_biases, tile * COLUMNS);
      if constexpr (DROPOUT) drop(sums, Output{{pairs, tile * COLUMNS}}, row);
#pragma unroll
      for (int piece = 0; piece < kPieces; ++piece)
        waiting(tile, piece) = Piece<T>::of([&](int index) { return sums[piece * kSize + index]; });
    }
    Loaded loaded{{pairs, 0}};
    loaded.load_residual(x);
    Normed normed;
    normalise_x(normed, loaded);
#pragma unroll 1
    for (int tile = 0; tile < GATE_TILES; ++tile) {
      if (tile == GATE_TILES - 2) ahead.prefetch();
      Output out{{pairs, tile * COLUMNS}};
      if constexpr (RESIDUAL) out.load_residual(reinterpret_cast<const Y_T*>(x));
      Sums<COLUMNS> results;
      weights.multiply<RowTile>(results, normed.steps);
      open_gates(results, tile);
      // Seeming to depend on the product, the residual is not unpacked, and so waited for, before that starts.
      const u32 zero = __float_as_uint(results[0]) & blockIdx.y;
#pragma unroll
      for (int piece = 0; piece < kPieces; ++piece) {
        const Piece<T> own = waiting(tile, piece);
#pragma unroll
        for (int index = piece * kSize; index < (piece + 1) * kSize; ++index)
          results[index] = fmaf(results[index], own[index % kSize], RESIDUAL ? out.loaded(index, zero) : 0.0F);
      }
      out.store(y, results);
    }
    ahead.load();
  }

 private:
  WARPKILN_INLINE void open_gates(Sums<COLUMNS>& gates, int tile) const {
    if constexpr (CLOSING_BIASED) add_biases(gates, gate_biases, tile * COLUMNS);
#pragma unroll
    for (float& gate : gates) gate = sigmoid(gate);
  }

  WARPKILN_INLINE void normalise_x(Normed& normed, const Loaded& loaded) const {
    normalise(
        normed, [&](int sum, u32 zero) { return loaded.loaded(sum, zero); }, NormOf::closing, eps);
  }

  /// Leaves the gates' logits in `held`.
  WARPKILN_INLINE void make_gates(Held& held, const Loaded& loaded, Weights& weights) const {
    Normed normed;
    normalise_x(normed, loaded);
#pragma unroll
    for (int tile = 0; tile < GATE_TILES; ++tile)
      weights.multiply<RowTile>(reinterpret_cast<Sums<COLUMNS>*>(held)[tile], normed.steps);
  }

  WARPKILN_INLINE void take_contraction(Operand& values, u32 row) const {
    wait_async_copies<0>();
    walk.sync_warpgroup();
#pragma unroll
    for (int step = 0; step < Operand::kSteps; ++step)
      load_fragment<true>(values.steps[step], Contracted{walk.buffer()}, walk.warp_row, step);
    walk.sync_warpgroup();
    if constexpr (!kSharesBuffer) request(row + walk.row_step);
    values.normalise<NormKind::layer, AFFINE>(PairWalk::table(NormOf::operand), eps);
    values.ready_for<Product>();
  }

  WARPKILN_INLINE void gate_attention(Operand& values, const Loaded& loaded, Weights& weights) {
    using Steps = Fragment[COLUMNS / Product::kStepDepth];
    if constexpr (!LOADS_EARLY) load_o(loaded.rows);
    Normed normed;
    normalise_x(normed, loaded);
#pragma unroll
    for (int tile = 0; tile < GATE_TILES; ++tile) {
      Sums<COLUMNS> gated;
      weights.multiply<RowTile>(gated, normed.steps);
      open_gates(gated, tile);
      auto& own = o[tile % kTilesOfO];
#pragma unroll
      for (int index = 0; index < COLUMNS / 2; ++index) gated[index] *= own.loaded(index);
      own.first_column += kTilesOfO * COLUMNS;
      if (tile + kTilesOfO < GATE_TILES) own.load_residual(operand);
      Product::chain(reinterpret_cast<Steps*>(values.steps)[tile], gated);
    }
  }

  WARPKILN_INLINE void drop(Sums<COLUMNS>& sums, const Output& out, u32 row) const {
#pragma unroll
    for (int piece = 0; piece < Output::kCount; ++piece) {
      if (!out.exists(piece)) continue;
      const T* scales = dropout + walk.at(row, piece % 2).offset(dropout_strides);
#pragma unroll
      for (int index = 0; index < Piece<Y_T>::kSize; ++index) {
        sums[sum_index<Y_T>(piece / 2, piece % 2, index)] *=
            float(scales[(out.column(piece) + index) * dropout_channel_stride]);
      }
    }
  }
};
