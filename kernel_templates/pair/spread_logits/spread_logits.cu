// y[head, u, v] = source[head, u, v] - inf (1 - mask[v]), from a projection in any layout. A thread takes one pair.
#include "pair/logits.cuh"

extern "C" __global__ void __launch_bounds__(THREADS)
    spread_logits(WARPKILN_LOGIT_PARAMETERS, const T* source, i64 source_batch_stride, i64 source_outer_stride,
                  i64 source_inner_stride, i64 source_column_stride, u32 rows, u32 outer, u32 inner) {
  follow_earlier_kernels();
  const LogitWriter writer = WARPKILN_LOGIT_WRITER;
  const GridPlace place = RowGrid{rows, outer, inner, outer, inner}.at(blockIdx.x * THREADS + threadIdx.x);
  const T* own = source + place.offset({source_batch_stride, source_outer_stride, source_inner_stride});
  writer.write(place, 0, 1, N, [&](int column) { return float(own[column * source_column_stride]); });
}
