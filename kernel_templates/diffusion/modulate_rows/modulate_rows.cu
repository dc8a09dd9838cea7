// y = factor(scale) * norm(x) + shift, where the samples share the rows of the scale and the shift.
#include "diffusion/modulation.cuh"

extern "C" __global__ void __launch_bounds__(THREADS)
    modulate_rows(T* y, T* x, T* scale, T* shift, i64 stride, float eps, u32 rows, u32 samples, u32 length) {
  const u32 row = Rows::own_row();
  // The scale and the shift are still being made, by launches that leave the memory idle.
  for (int column = threadIdx.x % LANES * (128 / sizeof(T)); column < C && row < rows;
       column += LANES * 128 / sizeof(T)) {
    prefetch_to_l2(x + i64{row} * C + column);
  }
  follow_earlier_kernels();
  const u32 shared_row = Samples{samples, length}.shared_row(row);
  const bool exists = row < rows;
  Rows::Share values;
  Rows::Share scales;
  Rows::Share shifts;
  Rows::read(values, x, row, exists);
  Rows::read(scales, scale, shared_row, exists, stride);
  Rows::read(shifts, shift, shared_row, SHIFTED && exists, stride);
  if constexpr (NORM != NORM_none) Rows::normalise<NORM == NORM_layer>(values, eps);
#pragma unroll
  for (int element = 0; element < Rows::kElements; ++element) {
    values[element] = fmaf(factor_and_slope(scales[element]).x, values[element], shifts[element]);
  }
  Rows::write(values, y, row, exists);
}
