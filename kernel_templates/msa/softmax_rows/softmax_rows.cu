// Forward: out = softmax(logits - inf (1 - mask)) along the keys. Backward, out is the gradient of the logits, from
// that of the softmax in `slices` parts [batch, head, slice, query, key]. A warp takes one row, which stays in L1.
#include "device/row_grid.cuh"

using namespace warpkiln;

template <class Term>
WARPKILN_INLINE float sum_over_keys(int keys, Term term) {
  float sum = 0;
#pragma unroll 4
  for (int key = lane_id(); key < keys; key += 32) sum += term(key);
  return sum_over_lanes<32>(sum);
}

template <class Term>
WARPKILN_INLINE float largest_over_keys(int keys, Term term) {
  float largest = -infinity();
#pragma unroll 4
  for (int key = lane_id(); key < keys; key += 32) largest = fmaxf(largest, term(key));
#pragma unroll
  for (int distance = 1; distance < 32; distance *= 2)
    largest = fmaxf(largest, __shfl_xor_sync(~0U, largest, distance));
  return largest;
}

extern "C" __global__ void __launch_bounds__(32 * WARPS, 8)
    softmax_rows(OUT_T* out, i64 out_stride, const T* logits, i64 batch_stride, i64 head_stride, i64 query_stride,
                 i64 key_stride, const MASK_T* mask, i64 mask_batch_stride, i64 mask_query_stride, i64 mask_key_stride,
                 float inf, const float* parts, i64 part_stride, int slices, u32 rows, u32 heads, u32 tokens) {
  follow_earlier_kernels();
  const u32 row = blockIdx.x * WARPS + threadIdx.x / 32;
  const GridPlace place = RowGrid{rows, heads, tokens, heads, tokens}.at(row);
  if (!place.exists) return;
  logits += place.offset({batch_stride, head_stride, query_stride});
  mask += place.offset({mask_batch_stride, 0, mask_query_stride});

  // Softmax ignores the penalty that all keys share, and without it a fully masked row keeps its precision.
  const auto keep = [&](int key) { return float(mask[key * mask_key_stride]); };
  const float most_kept = MASKED ? largest_over_keys(tokens, keep) : 1.0F;
  const auto logit = [&](int key) {
    const float plain = logits[key * key_stride];
    return MASKED && keep(key) != most_kept ? plain - inf * (most_kept - keep(key)) : plain;
  };
  const float largest = largest_over_keys(tokens, logit);
  const float shift = largest == -infinity() ? 0.0F : largest;
  const auto odds = [&](int key) { return fast_exp2(kLog2E * (logit(key) - shift)); };
  const float total = sum_over_keys(tokens, odds);
  const float share = total == 0 ? 0.0F : 1 / total;

  const auto gradient = [&](int key) {
    const float* first = parts + (i64{row / tokens} * slices * tokens + place.inner) * part_stride + key;
    float sum = 0;
#pragma unroll 4
    for (int slice = 0; slice < slices; ++slice) sum += first[i64{slice} * tokens * part_stride];
    return sum;
  };
  const float mean = BACKWARD ? share * sum_over_keys(tokens, [&](int key) { return odds(key) * gradient(key); }) : 0;
#pragma unroll 4
  for (int key = lane_id(); key < tokens; key += 32) {
    out[row * out_stride + key] = share * odds(key) * (BACKWARD ? gradient(key) - mean : 1.0F);
  }
}
