// LN(cond) as it is stored, with the mean and the deviation from which a product of the row itself follows.
// A warp takes one row.
#include "blocks/ranges.cuh"
#include "diffusion/matrix_rows.cuh"

using namespace warpkiln;
using Rows = MatrixRows<float, C, 32, THREADS>;

extern "C" __global__ void __launch_bounds__(THREADS)
    condition_rows(T* normed, float* means, float* deviations, float* cond, float eps, u32 rows) {
  follow_earlier_kernels();
  const u32 row = Rows::own_row();
  if (row >= rows) return;
  Rows::Share values;
  Rows::read(values, cond, row, true);
  const float2 moments = Rows::normalise<true>(values, eps);
  means[row] = moments.x;
  deviations[row] = 1 / moments.y;
#pragma unroll
  for (int index = 0; index < Rows::kElements; ++index) {
    if (Rows::holds(index)) normed[i64{row} * C + Rows::channel_of(index)] = values[index] * (kStoredLength / sqrtf(C));
  }
}
