// For each layer of a stack, the factor and the bias that turn each column of its products into what is stored next.
// Columns are numbered as `LayerColumns` says. A block takes one layer.
#include "blocks/layer_columns.cuh"
#include "blocks/ranges.cuh"

using namespace warpkiln;
using Columns = LayerColumns<C, HIDDEN, FACTORS>;

extern "C" __global__ void __launch_bounds__(THREADS)
    block_columns(float2* affine, float* factors, float* logit_factors, const float* lengths, const PARAM_T* b_q,
                  const float* ranges, i64 range_stride) {
  follow_earlier_kernels();
  const int layer = blockIdx.x;
  lengths += layer * Columns::kCount;
  const auto bias_of = [&](int column) { return b_q != nullptr ? float(b_q[layer * C + column]) : 0.0F; };
  // Keys are mixed, so they cannot have a bound each. This one holds for every row.
  const float rows_bound = normed_bound<C>(sqrtf(C) * kLargestF16 * fabsf(ranges[layer * range_stride]));
  float queries_bound = kLeastBound;
  float keys_bound = kLeastBound;
  for (int column = threadIdx.x; column < C; column += THREADS) {
    queries_bound = fmaxf(queries_bound, lengths[Columns::kQ + column] * rows_bound + fabsf(bias_of(column)));
    keys_bound = fmaxf(keys_bound, lengths[Columns::kK + column] * rows_bound);
  }
  const float query_unit = block_maximum<THREADS>(queries_bound) / kStoredElement;
  const float key_unit = block_maximum<THREADS>(keys_bound) / kStoredElement;
  logit_factors[layer] = query_unit * key_unit;

  for (int column = threadIdx.x; column < Columns::kCount; column += THREADS) {
    float2 terms{product_factor(lengths[column]), 0};
    if (column < Columns::kK) {
      terms = {terms.x / query_unit, bias_of(column) / query_unit};
    } else if (column < Columns::kV) {
      terms.x /= key_unit;
    } else if (column < Columns::kG) {
      terms.x = product_factor(1) * kStoredElement / rows_bound;  // The bound of its weights is folded into w_o.
    } else if (column >= Columns::kO && column < Columns::kA) {
      terms.x *= kStoredLength / kStoredElement * rows_bound;
    } else if (column >= Columns::kS) {
      terms.x *= kStoredLength / kStoredElement;
    }
    affine[layer * Columns::kCount + column] = terms;
    factors[layer * Columns::kCount + column] = terms.x;
  }
}
