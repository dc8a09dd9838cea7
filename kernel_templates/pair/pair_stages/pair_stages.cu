// All that the pair stack does to one pair at a time. It has up to four stages, and the pairs stay in registers from
// one to the next: the closing of a triangle op, the transition, the logits of the single track, and the opening of
// the next triangle op. y may be x, and q may be the attention's o.
#include "device/band/raw_weights.cuh"
#include "pair/pair_stages/closing.cuh"
#include "pair/pair_stages/opening.cuh"
#include "pair/transition_forward.cuh"

inline constexpr bool kCloses = CLOSING != CLOSING_none;
inline constexpr bool kUpdates = kCloses || CHUNKS > 0;
inline constexpr bool kOpens = OPENING != OPENING_none;

/// Fills the image from the gates and values of the one stage of a multiplication, where the caller has them.
WARPKILN_INLINE void load_raw(const T* gates, const T* values) {
  const RowTile first{shared_base()};
  if constexpr (kCloses) {
    const auto rows_of = [](const T* matrix, int width) {
      return [=](int column) {
        const int channel = column_at_output<T>(column);
        return channel < C ? matrix + channel * width : nullptr;
      };
    };
    load_raw_weights<C, true, PADDED_C, THREADS>(first, rows_of(gates, C));
    load_raw_weights<CLOSING_WIDTH, false, PADDED_C, THREADS>(ValueTile{first[GATE_TILES].address},
                                                              rows_of(values, CLOSING_WIDTH));
  } else if constexpr (kOpens) {
    load_raw_weights<C, true, OPENING_TILES * COLUMNS, THREADS>(first, [&](u32 column) {
      const u32 channel = column / COLUMNS * (COLUMNS / 2) + column % (COLUMNS / 2);
      return channel < 2 * OPENING_WIDTH ? (column % COLUMNS < COLUMNS / 2 ? gates : values) + channel * C : nullptr;
    });
  }
}

#define WARPKILN_NORM_PARAMETERS(name) const PARAM_T *name##_norm_weight, const PARAM_T *name##_norm_bias
#define WARPKILN_NORM(Rows, name, exists) \
  NormParameters<Rows, NormOf::name, exists>(name##_norm_weight, name##_norm_bias, image)
#define WARPKILN_GRID_PARAMETERS(name) i64 name##_batch_stride, i64 name##_outer_stride, i64 name##_inner_stride
#define WARPKILN_GRID_STRIDES(name) \
  GridStrides { name##_batch_stride, name##_outer_stride, name##_inner_stride }

extern "C" __global__ void __launch_bounds__(THREADS, 1)
    pair_stages(Y_T* y, const X_T* x, const T* image, const T* raw_gates, const T* raw_values, u32 weights_are_old,
                const T* operand, const float* gate_biases, const float* value_biases, const T* dropout,
                WARPKILN_GRID_PARAMETERS(dropout), i64 dropout_channel_stride, T* logits, i64 logits_head_stride,
                WARPKILN_GRID_PARAMETERS(logits), const float* logit_biases, T* ab, const float* opening_biases,
                const MASK_T* mask, WARPKILN_GRID_PARAMETERS(mask), T* q, T* k, T* v, T* bias, i64 bias_head_stride,
                WARPKILN_GRID_PARAMETERS(bias), WARPKILN_NORM_PARAMETERS(closing), WARPKILN_NORM_PARAMETERS(operand),
                WARPKILN_NORM_PARAMETERS(transition), WARPKILN_NORM_PARAMETERS(logits),
                WARPKILN_NORM_PARAMETERS(opening), float eps, u32 rows, u32 length, u32 padded_length) {
  const PairWalk walk({rows, length, length, padded_length, padded_length});
  Closing closing{
      walk, y, x, operand, gate_biases, value_biases, dropout, WARPKILN_GRID_STRIDES(dropout), dropout_channel_stride,
      eps};
  MultiplyOpening multiply{walk, ab, opening_biases};
  const AttentionOpening attention{walk, q, k, v, {bias, bias_head_stride, WARPKILN_GRID_STRIDES(bias)}};

  LaneRowNumbers next = walk.pairs(walk.first_row);
  Loaded loaded{{next, 0}};
  MASK_T kept[2];
  const auto load_pairs = [&](u32 row) {
    loaded.rows = next;
    if constexpr (!Closing::kValuesFirst) loaded.load_residual(x);
    if constexpr (kCloses && LOADS_EARLY) closing.load_o(next);
#pragma unroll
    for (int half = 0; half < 2 && MASKED; ++half)
      kept[half] = mask[next.of[half] >= 0 ? walk.at(row, half).offset(WARPKILN_GRID_STRIDES(mask)) : 0];
  };
  const bool is_raw = TAKES_RAW && raw_gates != nullptr;
  const auto load_weights = [&] {
    if constexpr (TAKES_RAW) {
      if (is_raw) return load_raw(raw_gates, raw_values);
    }
    Weights::load_whole(image);
  };

  prefetch_pairs(x, next);
  if (is_raw) {
    prefetch_matrix<THREADS>(raw_gates, C * (kCloses ? C : 2 * OPENING_WIDTH));
    prefetch_matrix<THREADS>(raw_values, C * (kCloses ? CLOSING_WIDTH : 2 * OPENING_WIDTH));
  }
  if (weights_are_old == 0) follow_earlier_kernels();
  if (weights_are_old == 0) prefetch_pairs(x, walk.pairs(walk.first_row + walk.row_step));
  load_weights();
  Weights weights(image, ceil_div(rows - blockIdx.x * kWarpgroupRows, walk.row_step));
  if (weights_are_old != 0) follow_earlier_kernels();
  load_pairs(walk.first_row);
  if constexpr (kCloses) closing.prefetch(walk.first_row, next);
  if constexpr (Closing::kMultiplies && !Closing::kSharesBuffer) closing.request(walk.first_row);
  if constexpr (AFFINE) {
    fill_tables(WARPKILN_NORM(Normed, closing, kCloses), WARPKILN_NORM(Operand, operand, Closing::kMultiplies),
                WARPKILN_NORM(Normed, transition, (CHUNKS > 0)), WARPKILN_NORM(Normed, logits, (LOGITS > 0)),
                WARPKILN_NORM(Normed, opening, kOpens));
  }
  walk.wait_for_panel<WGMMA>();

  // Where the weights stream, a warpgroup with no rows left still takes its turns at the ring.
  const u32 end = STAGES == 0 ? rows : rows + walk.warpgroup * gridDim.x * kWarpgroupRows;
  for (u32 row = walk.first_row; row < end; row += walk.row_step) {
    const LaneRowNumbers own = loaded.rows;
    const auto keep_of = [&](int half) { return own.of[half] < 0 ? 0.0F : MASKED ? float(kept[half]) : 1.0F; };
    // The next pairs are either loaded before the opening, or brought into L2 and loaded after the last product.
    const Lookahead ahead{[&] {
                            next = walk.pairs(row + walk.row_step);
                            LOADS_EARLY ? load_pairs(row + walk.row_step) : prefetch_pairs(x, next);
                            if constexpr (kCloses) closing.prefetch(row + walk.row_step, next);
                          },
                          [&] {
                            if constexpr (!LOADS_EARLY) load_pairs(row + walk.row_step);
                          }};
    Held held = {};
    const auto element = [&](int sum, u32 zero) { return kUpdates ? held[sum] : loaded.loaded(sum, zero); };
    Normed normed;
    weights.start_round();

    if constexpr (Closing::kMultiplies && Closing::kSharesBuffer) {
      walk.sync_warpgroup();
      closing.request(row);
    }
    if constexpr (Closing::kValuesFirst) {
      closing.run_values_first(own, weights, row, ahead);
    } else if constexpr (kCloses) {
      closing.run<CHUNKS == 0 && !kOpens>(held, loaded, weights, row, ahead);
    }
    if constexpr (!kOpens && (CHUNKS > 0 || !kCloses)) ahead.prefetch();

    constexpr bool kLoadsInTransition = CHUNKS > 0 && LOGITS == 0 && !kOpens && sizeof(X_T) == sizeof(T);
    // The matrix cores truncate as they add, which only the error of 16-bit products hides. A transition alone has
    // no registers to start from x if there are three warpgroups.
    constexpr bool kAddsLate = RESIDUAL && CHUNKS > 0 && (sizeof(T) == 4 || (!kCloses && WARPGROUPS > 2));
    if constexpr (CHUNKS > 0) {
#pragma unroll
      for (int sum = 0; sum < sizeof(Held) / 4 && !kCloses; ++sum) held[sum] = loaded.loaded(sum);
      normalise(normed, element, NormOf::transition, eps);
#pragma unroll
      for (int sum = 0; sum < sizeof(Held) / 4 && (!RESIDUAL || kAddsLate); ++sum) held[sum] = 0;
      add_transition<Product, COLUMNS / 2, CHUNKS>(
          held, normed, weights,
          [&] {
            if constexpr (kLoadsInTransition) ahead.load();
          },
          [](int, const Sums<COLUMNS>&, const Sums<COLUMNS / 2>&) {});
    }
    if constexpr (kUpdates && HOLDS) {
      StreamPieces<Y_T, 2 * sizeof(Held) / 4> out{{own, 0}};
      if constexpr (kAddsLate) out.load_residual(reinterpret_cast<const Y_T*>(x));
#pragma unroll
      for (int sum = 0; sum < sizeof(Held) / 4 && kAddsLate; ++sum) held[sum] += out.loaded(sum);
      out.store(y, held);
    }

    if constexpr (LOGITS > 0 || kOpens) {
      const RowMoments moments = Normed::moments_of<NormKind::layer>(element, eps);
      if constexpr (LOGITS > 0) {
        set_normed(normed, element, moments, NormOf::logits);
        Logits{logits, logits_head_stride, WARPKILN_GRID_STRIDES(logits)}.make<LOGITS>(
            walk, normed, weights, row, [&](Sums<16>& sums) {
              if constexpr (LOGITS_BIASED) add_biases(sums, logit_biases, 0);
            });
      }
      if constexpr (kOpens) set_normed(normed, element, moments, NormOf::opening);
    }
    if constexpr (OPENING == OPENING_multiply) multiply.run(normed, weights, row, {keep_of(0), keep_of(1)}, ahead);
    if constexpr (OPENING == OPENING_attention) attention.run(normed, weights, row, own, ahead);
    if constexpr (!kOpens && !kLoadsInTransition && (HOLDS || !kCloses)) ahead.load();
  }
}
