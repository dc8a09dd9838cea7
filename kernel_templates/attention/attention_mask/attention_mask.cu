// Packs a [batch, row, key] mask of any type and strides for the attention core. A warp takes one row.
//
// To replace by, it is a bit or a term for each key. To add, it is log2(e) inf (mask - 1) less the row's largest, which
// changes no softmax and keeps a wholly masked row from losing its logits to rounding.
#include "device/attention/problem.cuh"
#include "device/launch_order.cuh"

using namespace warpkiln;

extern "C" __global__ void __launch_bounds__(32 * WARPS)
    attention_mask(u32* packed, const MASK_T* mask, i64 batch_stride, i64 row_stride, i64 key_stride, float inf,
                   int batch, int rows, int keys, u32 independent) {
  const InTurn in_turn(independent);
  constexpr int kBatch = 8;  // Loads in flight.
  const i64 row = i64{blockIdx.x} * WARPS + threadIdx.x / 32;
  if (row >= i64{batch} * rows) return;
  const MASK_T* own = mask + row / rows * batch_stride + row % rows * row_stride;
  const int pitch = (ceil_div(keys, kMaskPitch) + (FORM == FORM_terms)) * kMaskPitch;
  const auto keep = [&](int key) { return float(own[min(key, keys - 1) * key_stride]); };

  float most = -infinity();
  if constexpr (FORM == FORM_additive) {
#pragma unroll 8
    for (int key = lane_id(); key < keys; key += 32) most = fmaxf(most, keep(key));
#pragma unroll
    for (int distance = 1; distance < 32; distance *= 2) most = fmaxf(most, __shfl_xor_sync(~0U, most, distance));
  }
  for (int first = 0; first < pitch; first += 32 * kBatch) {
    float kept[kBatch];
#pragma unroll
    for (int index = 0; index < kBatch; ++index) kept[index] = keep(first + 32 * index + lane_id());
#pragma unroll
    for (int index = 0; index < kBatch && first + 32 * index < pitch; ++index) {
      const i64 key = row * pitch + first + 32 * index + lane_id();
      if constexpr (FORM == FORM_additive) {
        packed[key] = __float_as_uint(kept[index] == most ? 0.0F : kLog2E * (inf * (kept[index] - most)));
      } else if constexpr (FORM == FORM_terms) {
        reinterpret_cast<bf16*>(packed)[key] = kept[index] != 0 && key - row * pitch < keys ? 0.0F : kMaskTerm;
      } else {
        const u32 bits = __ballot_sync(~0U, kept[index] != 0);
        if (lane_id() == 0) packed[key / 32] = bits;
      }
    }
  }
}
