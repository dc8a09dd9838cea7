// The end of a triangle op, with n = LN(x):
//
//   multiply:   y = x + dropout * sigmoid(n g^T + b) * (LN(t) p^T + b), where t is [channel, row] over the padded grid
//   attention:  y = x + (sigmoid(n g^T + b) * o) w^T + b
#pragma once

#include "pair/pair_stages/pairs.cuh"

using Operand = Band<T, CLOSING_WIDTH, PADDED_CLOSING, CLOSING != CLOSING_multiply>;

struct Closing {
  using Contracted = Tile<T, PADDED_CLOSING, kWarpgroupRows>;
  using Output = OutputPieces<Y_T, C, COLUMNS>;
  static constexpr bool kMultiplies = CLOSING == CLOSING_multiply;
  static constexpr int kUnrolled = HOLDS ? PADDED_C / COLUMNS : 1;
  /// The opening then needs the buffer too, so t can be asked for only when its round starts.
  static constexpr bool kSharesBuffer = OPENING == OPENING_multiply;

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

  /// Starts to bring t into the warpgroup's buffer.
  WARPKILN_INLINE void request(u32 row) const {
    if (row >= walk.grid.rows) return;
    load_tile_async<kWarpgroupThreads>(Contracted{walk.buffer()},
                                       Window<const T>{operand + row, walk.grid.rows, CLOSING_WIDTH, kWarpgroupRows},
                                       threadIdx.x % kWarpgroupThreads);
    commit_async_copies();
  }

  WARPKILN_INLINE void prefetch(u32 row, LaneRowNumbers pairs) const {
    if constexpr (!kMultiplies) prefetch_rows<CLOSING_WIDTH>(operand, pairs);
    if constexpr (kMultiplies && kSharesBuffer) {
      const int channel = threadIdx.x % kWarpgroupThreads;
      if (row < walk.grid.rows && channel < CLOSING_WIDTH)
        prefetch_to_l2(operand + i64{channel} * walk.grid.rows + row);
    }
  }

  /// Leaves the result in `held`, or if the rows are too wide for that, in y.
  WARPKILN_INLINE void run(Held& held, const Loaded& loaded, Weights& weights, u32 row) const {
    Operand values;
    if constexpr (kMultiplies) {
      make_gates(held, loaded, weights);
      take_contraction(values, row);
    } else {
      gate_attention(values, loaded, weights);
    }
#pragma unroll kUnrolled
    for (int tile = 0; tile < VALUE_TILES; ++tile) {
      Output out{loaded.rows, tile * COLUMNS};
      Output gates = out;
      if constexpr (RESIDUAL && !KEEPS_X) out.load_residual(reinterpret_cast<const Y_T*>(x));
      if constexpr (kMultiplies && !HOLDS) gates.load_residual(y);
      Sums<COLUMNS> sums;
      weights.multiply<ValueTile>(sums, values.steps);
      if constexpr (CLOSING_BIASED) add_biases(sums, value_biases, tile * COLUMNS);
      if constexpr (DROPOUT) drop(sums, out, row);
#pragma unroll
      for (int index = 0; index < COLUMNS / 2; ++index) {
        const int whole = HOLDS * tile * COLUMNS / 2 + index;
        const float gate = !kMultiplies ? 1.0F : HOLDS ? held[whole] : gates.loaded(index);
        held[whole] = !RESIDUAL ? gate * sums[index]
                                : fmaf(gate, sums[index], KEEPS_X ? loaded.loaded(whole) : out.loaded(index));
      }
      if constexpr (!HOLDS) out.store<false>(y, C, reinterpret_cast<const Sums<COLUMNS>&>(held));
    }
  }

 private:
  WARPKILN_INLINE void make_gate(Sums<COLUMNS>& gates, const Normed& normed, Weights& weights, int tile) const {
    weights.multiply<RowTile>(gates, normed.steps);
    if constexpr (CLOSING_BIASED) add_biases(gates, gate_biases, tile * COLUMNS);
#pragma unroll
    for (float& gate : gates) gate = sigmoid(gate);
  }

  WARPKILN_INLINE void normalise_x(Normed& normed, const Loaded& loaded) const {
    normalise(
        normed, [&](int sum, u32 zero) { return loaded.loaded(sum, zero); }, NormOf::closing, eps);
  }

  /// Gates that the registers cannot hold wait in y, which L2 keeps for that long.
  WARPKILN_INLINE void make_gates(Held& held, const Loaded& loaded, Weights& weights) const {
    Normed normed;
    normalise_x(normed, loaded);
#pragma unroll kUnrolled
    for (int tile = 0; tile < GATE_TILES; ++tile) {
      Sums<COLUMNS>& gates = reinterpret_cast<Sums<COLUMNS>*>(held)[HOLDS ? tile : 0];
      make_gate(gates, normed, weights, tile);
      if constexpr (!HOLDS) Output{loaded.rows, tile * COLUMNS}.store<false>(y, C, gates);
    }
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

  WARPKILN_INLINE void gate_attention(Operand& values, const Loaded& loaded, Weights& weights) const {
    using Steps = Fragment[COLUMNS / Product::kStepDepth];
    OutputPieces<T, CLOSING_WIDTH, COLUMNS> o[2] = {{loaded.rows, 0}, {loaded.rows, 0}};
    o[0].load_residual(operand);
    Normed normed;
    normalise_x(normed, loaded);
#pragma unroll
    for (int tile = 0; tile < GATE_TILES; ++tile) {
      o[(tile + 1) % 2].first_column = (tile + 1) * COLUMNS;
      if (tile + 1 < GATE_TILES) o[(tile + 1) % 2].load_residual(operand);
      Sums<COLUMNS> gated;
      make_gate(gated, normed, weights, tile);
#pragma unroll
      for (int index = 0; index < COLUMNS / 2; ++index) gated[index] *= o[tile % 2].loaded(index);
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
