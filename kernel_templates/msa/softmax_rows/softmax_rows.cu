// Forward: out = softmax(logits - inf (1 - mask)) along the keys. Backward, out is the gradient of the logits, from
// that of the softmax in `slices` parts [batch, head, slice, query, key].
//
// A warp takes one row, a span of keys at a time. A row of one span is read once, and a longer one for each pass.
#include "device/row_grid.cuh"

using namespace warpkiln;

constexpr int kOwnKeys = 12;
constexpr int kSpan = 32 * kOwnKeys;

/// A lane's share of a span.
template <class Element>
struct Span {
  Element of[kOwnKeys];

  WARPKILN_INLINE void load(const Element* row, i64 stride, int first, int keys) {
    row += (first + lane_id()) * stride;
#pragma unroll
    for (int own = 0; own < kOwnKeys; ++own, row += 32 * stride) {
      of[own] = first + 32 * own + lane_id() < keys ? *row : Element();
    }
  }
};

struct Row {
  const T* logits;
  i64 key_stride;
  const MASK_T* mask;
  i64 mask_key_stride;
  const float* parts;
  i64 slice_stride;
  int slices;
  int keys;
  Span<T> plain;
  Span<MASK_T> keeps;
  Span<float> gradients;

  WARPKILN_INLINE void load(int first, bool with_gradients) {
    plain.load(logits, key_stride, first, keys);
    if constexpr (MASKED) keeps.load(mask, mask_key_stride, first, keys);
    if (!with_gradients) return;
    gradients = {};
#pragma unroll 1
    for (int slice = 0; slice < slices; ++slice) {
      Span<float> part;
      part.load(parts + slice * slice_stride, 1, first, keys);
#pragma unroll
      for (int own = 0; own < kOwnKeys; ++own) gradients.of[own] += part.of[own];
    }
  }

  /// Calls `visit(own, key)` for this lane's keys.
  template <bool WITH_GRADIENTS, class Visit>
  WARPKILN_INLINE void for_each_key(Visit visit) {
#pragma unroll 1
    for (int first = 0; first < keys; first += kSpan) {
      if (keys > kSpan) load(first, WITH_GRADIENTS);
#pragma unroll
      for (int own = 0; own < kOwnKeys; ++own) {
        if (const int key = first + 32 * own + lane_id(); key < keys) visit(own, key);
      }
    }
  }

  template <class Term>
  WARPKILN_INLINE float largest_of(Term term) {
    float largest = -infinity();
    for_each_key<false>([&](int own, int /*key*/) { largest = fmaxf(largest, term(own)); });
#pragma unroll
    for (int distance = 1; distance < 32; distance *= 2) {
      largest = fmaxf(largest, __shfl_xor_sync(~0U, largest, distance));
    }
    return largest;
  }
};

extern "C" __global__ void __launch_bounds__(32 * WARPS, MASKED && sizeof(MASK_T) == 8 ? 4
                                                         : MASKED && BACKWARD          ? 5
                                                                                       : 6)
    softmax_rows(OUT_T* out, i64 out_stride, const T* logits, i64 batch_stride, i64 head_stride, i64 query_stride,
                 i64 key_stride, const MASK_T* mask, i64 mask_batch_stride, i64 mask_query_stride, i64 mask_key_stride,
                 float inf, const float* parts, i64 part_stride, int slices, u32 rows, u32 heads, u32 tokens) {
  follow_earlier_kernels();
  const u32 number = blockIdx.x * WARPS + threadIdx.x / 32;
  const GridPlace place = RowGrid{rows, heads, tokens, heads, tokens}.at(number);
  if (!place.exists) return;
  Row row{logits + place.offset({batch_stride, head_stride, query_stride}),
          key_stride,
          mask + place.offset({mask_batch_stride, 0, mask_query_stride}),
          mask_key_stride,
          parts + (i64{number / tokens} * slices * tokens + place.inner) * part_stride,
          tokens * part_stride,
          slices,
          int(tokens)};
  if (tokens <= kSpan) row.load(0, BACKWARD);

  // Softmax ignores the penalty that all keys share, and without it a fully masked row keeps its precision.
  const auto keep = [&](int own) { return float(row.keeps.of[own]); };
  const float most_kept = MASKED ? row.largest_of(keep) : 1.0F;
  const auto logit = [&](int own) {
    const float plain = row.plain.of[own];
    return MASKED && keep(own) != most_kept ? plain - inf * (most_kept - keep(own)) : plain;
  };
  const float largest = row.largest_of(logit);
  const float shift = largest == -infinity() ? 0.0F : largest;
  const auto odds = [&](int own) { return fast_exp2(kLog2E * (logit(own) - shift)); };

  float total = 0;
  float weighted = 0;
  row.for_each_key<BACKWARD>([&](int own, int /*key*/) {
    total += odds(own);
    if constexpr (BACKWARD) weighted = fmaf(odds(own), row.gradients.of[own], weighted);
  });
  total = sum_over_lanes<32>(total);
  const float share = total == 0 ? 0.0F : 1 / total;
  const float mean = BACKWARD ? share * sum_over_lanes<32>(weighted) : 0.0F;
  row.for_each_key<BACKWARD>([&](int own, int key) {
    out[number * out_stride + key] = share * odds(own) * (BACKWARD ? row.gradients.of[own] - mean : 1.0F);
  });
}
