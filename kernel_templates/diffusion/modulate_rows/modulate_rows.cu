// y = factor(scale) * norm(x) + shift, where the samples share the rows of the scale and the shift.
#include "diffusion/modulation.cuh"

extern "C" __global__ void __launch_bounds__(THREADS)
    modulate_rows(T* y, T* x, T* scale, T* shift, i64 stride, float eps, u32 rows, u32 samples, u32 length) {
  // The samples of a shared row are neighbours, which find it in L1.
  const bool exists = Rows::own_row() < rows;
  const u32 shared_row = ORDER ? Rows::own_row() / samples : Samples{samples, length}.shared_row(Rows::own_row());
  const u32 row = ORDER ? Samples{samples, length}.row_of(shared_row, Rows::own_row() % samples) : Rows::own_row();
  // The scale and the shift are still being made, by launches that leave the memory idle.
  if (EARLY) Rows::prefetch(x, row, exists);
  follow_earlier_kernels();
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
