// With n = norm(x), r its scale and g = grad_y * factor(scale): grad_x = r (g - mean(g) - n mean(g n)).
// The lanes that hold a shared row visit its samples in order, and sum grad_y n and grad_y for the gradients of the
// scale and the shift. grad_x may be null, or x.
#include "diffusion/modulation.cuh"

extern "C" __global__ void __launch_bounds__(THREADS)
    modulate_rows_backward(T* grad_x, T* grad_scale, T* grad_shift, i64 grad_stride, T* x, T* grad_y, T* scale,
                           i64 stride, float eps, u32 shared_rows, u32 samples, u32 length) {
  const u32 shared_row = Rows::own_row();
  const bool exists = shared_row < shared_rows;
  const auto prefetch = [&](u32 sample) {
    const u32 row = Samples{samples, length}.row_of(shared_row, sample);
    Rows::prefetch(x, row, exists && sample < samples);
    Rows::prefetch(grad_y, row, exists && sample < samples);
  };
  prefetch(0);
  follow_earlier_kernels();
  Rows::Share factors;
  Rows::read(factors, scale, shared_row, exists, stride);
#pragma unroll
  for (float& factor : factors) factor = factor_and_slope(factor).x;

  Rows::Share of_scale = {};
  Rows::Share of_shift = {};
#pragma unroll 1
  for (u32 sample = 0; sample < samples; ++sample) {
    const u32 row = Samples{samples, length}.row_of(shared_row, sample);
    Rows::Share normed;
    Rows::Share grads;
    Rows::read(normed, x, row, exists);
    Rows::read(grads, grad_y, row, exists);
    prefetch(sample + 1);
    const float rstd = NORM == NORM_none ? 1.0F : Rows::normalise<NORM == NORM_layer>(normed, eps).y;
#pragma unroll
    for (int element = 0; element < Rows::kElements; ++element) {
      of_scale[element] = fmaf(grads[element], normed[element], of_scale[element]);
      of_shift[element] += grads[element];
      grads[element] *= factors[element];
    }
    if constexpr (NORM != NORM_none) {
      const float mean = NORM == NORM_layer ? Rows::mean_of([&](int element) { return grads[element]; }) : 0.0F;
      const float along = Rows::mean_of([&](int element) { return grads[element] * normed[element]; });
#pragma unroll
      for (int element = 0; element < Rows::kElements; ++element) {
        grads[element] = rstd * (grads[element] - fmaf(normed[element], along, mean));
      }
    }
    Rows::write(grads, grad_x, row, exists && grad_x != nullptr);
  }

  Rows::Share scales;  // Read again, since wide rows have no room to keep them.
  Rows::read(scales, scale, shared_row, exists, stride);
#pragma unroll
  for (int element = 0; element < Rows::kElements; ++element) of_scale[element] *= factor_and_slope(scales[element]).y;
  const auto write_sums = [&](Rows::Share& sums, T* out) {
    Rows::write(sums, out, shared_row, exists, grad_stride);
    if constexpr (REMAINDERS) {
#pragma unroll
      for (int element = 0; element < Rows::kElements; ++element) sums[element] -= float(T(sums[element]));
      Rows::write(sums, out, shared_rows + shared_row, exists, grad_stride);
    }
  };
  write_sums(of_scale, grad_scale);
  if constexpr (SHIFTED) write_sums(of_shift, grad_shift);
}
