// y = factor(scale) * norm(x) + shift, where the samples share the rows of the scale and the shift.
//
// The lanes of a shared row hold up to SAMPLES of its samples. With X_IS_READY, they read and norm those while the
// launches before are still making the scale and the shift.
#include "device/launch_order.cuh"
#include "diffusion/modulation.cuh"

extern "C" __global__ void __launch_bounds__(THREADS)
    modulate_rows(T* y, T* x, T* scale, T* shift, i64 stride, float eps, u32 rows, u32 samples, u32 length) {
  const u32 groups = ceil_div(samples, SAMPLES);
  const u32 shared_row = Rows::own_row() / groups;
  const u32 first_sample = Rows::own_row() % groups * SAMPLES;
  const u32 count = shared_row < rows / samples ? samples - first_sample : 0;
  const u32 first_row = Samples{samples, length}.row_of(shared_row, first_sample);
  if constexpr (X_IS_READY) {
    forget_cached_lines();
  } else {
    Rows::prefetch(x, first_row, count > 0);
    follow_earlier_kernels();
  }

  Rows::Share values[SAMPLES];
#pragma unroll
  for (u32 sample = 0; sample < SAMPLES; ++sample) {
    Rows::read(values[sample], x, first_row + sample * length, sample < count);
  }
#pragma unroll
  for (int sample = 0; sample < SAMPLES && NORM != NORM_none; ++sample) {
    Rows::normalise<NORM == NORM_layer>(values[sample], eps);
    // Or the norm would be put off until after the wait.
#pragma unroll
    for (float& value : values[sample]) asm volatile("" : "+f"(value));
  }
  if constexpr (X_IS_READY) follow_earlier_kernels();

  Rows::Share factors;
  Rows::Share shifts;
  Rows::read(factors, scale, shared_row, count > 0, stride);
  Rows::read(shifts, shift, shared_row, SHIFTED && count > 0, stride);
#pragma unroll
  for (float& factor : factors) factor = factor_and_slope(factor).x;
#pragma unroll
  for (u32 sample = 0; sample < SAMPLES; ++sample) {
#pragma unroll
    for (int element = 0; element < Rows::kElements; ++element) {
      values[sample][element] = fmaf(factors[element], values[sample][element], shifts[element]);
    }
    Rows::write(values[sample], y, first_row + sample * length, sample < count);
  }
}
