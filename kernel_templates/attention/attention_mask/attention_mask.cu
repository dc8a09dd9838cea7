// Packs a [batch, row, key] mask of any type and strides for the attention core. A block takes WARPS rows.
//
// To replace by, it is a bit or a term for each key. To add, it is log2(e) inf (mask - 1) less the row's largest, which
// changes no softmax and keeps a wholly masked row from losing its logits to rounding.
#include "device/attention/problem.cuh"
#include "device/launch_order.cuh"

using namespace warpkiln;

constexpr int kBatch = 8;  // Loads in flight.

struct MaskRow {
  const MASK_T* first;
  i64 key_stride;
  int keys;

  WARPKILN_INLINE float operator[](int key) const { return float(first[min(key, keys - 1) * key_stride]); }
};

WARPKILN_INLINE void pack_bits_or_addends(u32* packed, i64 row, MaskRow own, float inf) {
  const int pitch = ceil_div(own.keys, kMaskPitch) * kMaskPitch;
  float most = -infinity();
  if constexpr (FORM == FORM_additive) {
#pragma unroll 8
    for (int key = lane_id(); key < own.keys; key += 32) most = fmaxf(most, own[key]);
#pragma unroll
    for (int distance = 1; distance < 32; distance *= 2) most = fmaxf(most, __shfl_xor_sync(~0U, most, distance));
  }
  for (int first = 0; first < pitch; first += 32 * kBatch) {
    float kept[kBatch];
#pragma unroll
    for (int index = 0; index < kBatch; ++index) kept[index] = own[first + 32 * index + lane_id()];
#pragma unroll
    for (int index = 0; index < kBatch && first + 32 * index < pitch; ++index) {
      const i64 key = row * pitch + first + 32 * index + lane_id();
      if constexpr (FORM == FORM_additive) {
        packed[key] = __float_as_uint(kept[index] == most ? 0.0F : kLog2E * (inf * (kept[index] - most)));
      } else {
        const u32 bits = __ballot_sync(~0U, kept[index] != 0);
        if (lane_id() == 0) packed[key / 32] = bits;
      }
    }
  }
}

/// The 32 threads of a row may lie in any warps. `place` is the row's in the block, and `share` the thread's in the
/// row.
WARPKILN_INLINE void pack_terms(TermsRow<u32> out, MaskRow own, int place, int share) {
  __shared__ int kept_runs[WARPS];
  if (share == 0) kept_runs[place] = 0;
  __syncthreads();
  int end_of_kept = 0;
  for (int first = 2 * share; first < out.runs * kMaskPitch; first += kBatch * kMaskPitch) {
    float kept[2 * kBatch];
#pragma unroll
    for (int index = 0; index < 2 * kBatch; ++index) kept[index] = own[first + index / 2 * kMaskPitch + index % 2];
#pragma unroll
    for (int key = first, run = 0; run < kBatch && key < out.runs * kMaskPitch; ++run, key += kMaskPitch) {
      const bool both[] = {kept[2 * run] != 0 && key < own.keys, kept[2 * run + 1] != 0 && key + 1 < own.keys};
      *out.terms(key) = pack_pair<bf16>(both[0] ? 0 : kMaskTerm, both[1] ? 0 : kMaskTerm);
      if (both[0] || both[1]) end_of_kept = key + 1;
    }
  }
  atomicMax(&kept_runs[place], ceil_div(end_of_kept, kMaskPitch));
  __syncthreads();
  (&out.kept_runs())[share] = share == 0 ? kept_runs[place] : 0;
}

extern "C" __global__ void __launch_bounds__(32 * WARPS)
    attention_mask(u32* packed, const MASK_T* mask, i64 batch_stride, i64 row_stride, i64 key_stride, float inf,
                   int batch, int rows, int keys, u32 independent) {
  const InTurn in_turn(independent);
  // Neighbouring lanes follow whichever axis is contiguous.
  const bool lanes_take_rows = FORM == FORM_terms && row_stride == 1;
  const int place = lanes_take_rows ? threadIdx.x % WARPS : threadIdx.x / 32;
  // The last row is made again in the place of any past it.
  const i64 row = min(i64{blockIdx.x} * WARPS + place, i64{batch} * rows - 1);
  const MaskRow own{mask + row / rows * batch_stride + row % rows * row_stride, key_stride, keys};
  if constexpr (FORM == FORM_terms) {
    pack_terms({packed, row, keys}, own, place, lanes_take_rows ? threadIdx.x / WARPS : lane_id());
  } else {
    pack_bits_or_addends(packed, row, own, inf);
  }
}
