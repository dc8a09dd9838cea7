// What adaptive_gemm reads, in one launch: normed = weight * LN(cond), and the mean and scale of each row of x.
// A warp takes one row of both.
#include "diffusion/matrix_rows.cuh"

using namespace warpkiln;
using Rows = MatrixRows<T, C, 32, THREADS>;
using CondRows = MatrixRows<T, K, 32, THREADS>;

extern "C" __global__ void __launch_bounds__(THREADS)
    adaptive_inputs(T* normed, float2* moments, T* cond, T* x, const PARAM_T* weight, float eps, u32 rows) {
  follow_earlier_kernels();
  const u32 row = Rows::own_row();
  const bool exists = row < rows;
  CondRows::Share conditions;
  Rows::Share values;
  CondRows::read(conditions, cond, row, exists);
  Rows::read(values, x, row, exists);
  const CondRows::Vector weights{shared_base()};
  weights.fill(weight, 1);
  __syncthreads();

  CondRows::normalise<true>(conditions, eps);
#pragma unroll
  for (int element = 0; element < CondRows::kElements; ++element) conditions[element] *= weights[element];
  CondRows::write(conditions, normed, row, exists);
  const float2 own = Rows::normalise<true>(values, eps);
  if (exists && lane_id() == 0) moments[row] = own;
}
