// For each layer, the factor and the bias of each column of the three products that make its modulation, and the unit
// in which its shifts are stored. A block takes one layer.
#include "blocks/ranges.cuh"

using namespace warpkiln;

/// The rows of cond have one bound, so it is part of the factor.
WARPKILN_INLINE void write_columns(float2* affine, const float* lengths, const PARAM_T* biases, u32 count,
                                   float factor) {
  for (u32 own = threadIdx.x; own < count; own += THREADS) {
    const i64 column = i64{blockIdx.x} * count + own;
    affine[column] = {product_factor(lengths[column]) * factor, biases != nullptr ? float(biases[column]) : 0.0F};
  }
}

extern "C" __global__ void __launch_bounds__(THREADS)
    modulation_columns(float* ranges, float2* of_scales, float2* of_shifts, float2* of_gates,
                       const float* scale_lengths, const float* shift_lengths, const float* gate_lengths,
                       const PARAM_T* b_scale, const PARAM_T* b_gate, u32 norm_columns, u32 gate_columns, u32 depth) {
  follow_earlier_kernels();
  const float cond_bound = sqrtf(depth);
  float longest = kLeastBound;
  for (u32 own = threadIdx.x; own < norm_columns; own += THREADS)
    longest = fmaxf(longest, shift_lengths[i64{blockIdx.x} * norm_columns + own]);
  const float range = block_maximum<THREADS>(longest) * cond_bound / kStoredElement;
  ranges[blockIdx.x] = range;
  write_columns(of_scales, scale_lengths, b_scale, norm_columns, cond_bound);
  write_columns(of_shifts, shift_lengths, nullptr, norm_columns, cond_bound / range);
  write_columns(of_gates, gate_lengths, b_gate, gate_columns, cond_bound);
}
