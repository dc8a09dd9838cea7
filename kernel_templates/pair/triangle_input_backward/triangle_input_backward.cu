// The backward of triangle_input for the rows from `begin` to `end`, from the gradient of its output, [channel, row].
// For the weights' gradients it writes n = LN(x) and `grads`, which both start at `begin`. A row of `grads` gets the
// gradients of the gates' logits and of the values, N of each, and then a copy of that of the output's gate. All three
// go back through their weights and the norm. A block's row of `parts` has its sums for the norm's weight and bias.
#include "common/band_sums.cuh"
#include "pair/turned_channels.cuh"

constexpr int kChunks = PADDED_N / CHUNK;
constexpr int kGradsStride = 2 * N + C;

using Product = Multiplier<T, Precision::native, true, true>;
using Rows = Band<T, C, PADDED_C>;
using Weights = Tile<T, 2 * CHUNK, PADDED_C>;
using GateWeights = Tile<T, PADDED_C, PADDED_C>;
using Incoming = TurnedChannels<T, CHUNK>;
using NormSums = BlockSums<2, SUMS_OFFSET>;

/// A warpgroup's chunks of the incoming gradient, band after band.
struct IncomingRing {
  Incoming stages;
  const T* grad_out;
  u32 rows;
  u32 end;
  u32 row;
  u32 row_step;
  u32 loaded = 0;

  /// Into the stage that was read last, which all of the warpgroup must be done with.
  WARPKILN_INLINE void load_next() {
    const int channel = loaded % kChunks * CHUNK;
    const int place = SWAPPED ? (channel + N / 2) % N : channel;
    if (row < end) stages[loaded % STAGES].start_loading({grad_out + i64{place} * rows + row, rows, N - channel});
    commit_async_copies();
    if (++loaded % kChunks == 0) row += row_step;
  }
  WARPKILN_INLINE Incoming oldest() const { return stages[loaded % STAGES]; }
};

extern "C" __global__ void __launch_bounds__(THREADS, 1)
    triangle_input_backward(T* grad_x, T* grads, T* n, float* parts, const T* grad_out, const T* grad_out_gate,
                            const T* residual, const T* x, const T* weights, const float* biases, const T* gate_weights,
                            const PARAM_T* norm_weight, const PARAM_T* norm_bias, const MASK_T* mask,
                            i64 mask_batch_stride, i64 mask_outer_stride, i64 mask_inner_stride, float eps, u32 rows,
                            u32 length, u32 padded_length, u32 begin, u32 end) {
  const PanelWalk<2 * PADDED_N, 2 * PADDED_N, 2 * CHUNK, WARPGROUPS> walk;
  const RowGrid grid{rows, length, length, padded_length, padded_length};
  const Weights panel{shared_base()};
  const GateWeights gate_panel{panel[kChunks].address};
  const Incoming stages{gate_panel[1].address};
  const u32 panel_biases = stages[WARPGROUPS * STAGES].tile.address;
  const NormTable table{panel_biases + 8 * PADDED_N};
  const auto mask_of = [&](u32 row, int half) {
    return mask + walk.place(grid, row, half).offset({mask_batch_stride, mask_outer_stride, mask_inner_stride});
  };
  const auto prefetch_band = [&](u32 row) {
    if (row >= end) return;
    const LaneRowNumbers own = walk.unpadded(grid, row);
    prefetch_rows<C>(x, own);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      prefetch_row<C>(LaneRowNumbers::from(row + walk.warp_row, rows).address<C>(grad_out_gate, half));
      if (MASKED && own.of[half] >= 0) prefetch_to_l2(mask_of(row, half));
    }
  };

  follow_earlier_kernels();
  walk.load_weights(panel, weights);
  load_whole_tile_async<THREADS>(gate_panel, gate_weights, PADDED_C, threadIdx.x);
  IncomingRing ring{stages[walk.warpgroup * STAGES], grad_out, rows, end, begin + walk.first_row, walk.row_step};
#pragma unroll 1
  for (int stage = 1; stage < STAGES; ++stage) ring.load_next();
  prefetch_band(begin + walk.first_row);
  if constexpr (BIASED) walk.load_biases(panel_biases, biases);
  if constexpr (AFFINE) Rows::fill_table<THREADS>(table, norm_weight, norm_bias);
  NormSums::clear();
  walk.wait_for_panel<true>();

  for (u32 row = begin + walk.first_row; row < end; row += walk.row_step) {
    const LaneRowNumbers own = walk.unpadded(grid, row);
    const auto in_slab = LaneRowNumbers::from(row - begin + walk.warp_row, end - begin);
    Rows band;
    Rows grad_gate;
    band.load(x, own);
    grad_gate.load(grad_out_gate + i64{begin} * C, in_slab);
    float keep[2];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      keep[half] = own.of[half] < 0 ? 0.0F : MASKED ? float(*mask_of(row, half)) : 1.0F;
    }
    band.normalise<NormKind::layer, AFFINE>(table, eps);
    band.store(n, in_slab);
    grad_gate.store<kGradsStride>(grads + 2 * N, in_slab);
    Values grad_n;
    Product::start<true>(grad_n, grad_gate.steps, gate_panel, false);
    Product::finish(grad_n);

#pragma unroll 1
    for (int chunk = 0; chunk < kChunks; ++chunk) {
      wait_async_copies<STAGES - 2>();
      walk.sync_warpgroup();
      ring.load_next();
      prefetch_rows<C>(x, own);  // Or it leaves L2 before it is read again.
      if (RESIDUAL && chunk == kChunks - 1) prefetch_rows<C>(residual, own);
      Sums<2 * CHUNK> factors;
      Band<T, CHUNK, CHUNK> incoming;
      Product::start(factors, band.steps, panel[chunk], false);
      ring.oldest().read(incoming.steps, walk.warp_row);
      Product::finish(factors);
      if constexpr (BIASED) walk.add_biases(factors, panel_biases, chunk);
      Sums<CHUNK> grad_gates;
      Sums<CHUNK> grad_values;
      incoming.unpack_to(grad_values);
#pragma unroll
      for (int index = 0; index < CHUNK / 2; ++index) {
        float& gate = factors[gate_index<T>(index)];
        float& value = factors[value_index<T>(index)];
        const auto [open, shut] = sigmoid_and_complement(gate);
        grad_values[index] = masked_by(keep[half_of(index)], grad_values[index] * open);
        gate = grad_gates[index] = grad_values[index] * value * shut;
        value = grad_values[index];
      }
      const OutputPieces<T, N, CHUNK> out{in_slab, chunk * CHUNK};
      out.store<false>(grads, kGradsStride, grad_gates);
      out.store<false>(grads + N, kGradsStride, grad_values);
      Fragment fragments[2 * CHUNK / Product::kStepDepth];
      Product::chain(fragments, factors);
      Product::start<true>(grad_n, fragments, panel[chunk], true);
      Product::finish(grad_n);
    }

    prefetch_band(row + walk.row_step);
    Values values;
    read_rows(x, own, [&](int at, float element) { values[at] = element; });
    const RowPieces passed_on(residual, RESIDUAL ? own : LaneRowNumbers{{-1, -1}});
    NormSums::undo_norm<AFFINE>(values, own, eps, grad_n, table);
    if constexpr (RESIDUAL) passed_on.for_each([&](int at, float element) { values[at] += element; });
    if (grad_x != nullptr) write_rows(grad_x, own, [&](int at) { return values[at]; });
  }
  walk.sync_warpgroup();  // Or racecheck loses track of a warpgroup that has long been waiting at the next barrier.
  NormSums::store(parts);
}
