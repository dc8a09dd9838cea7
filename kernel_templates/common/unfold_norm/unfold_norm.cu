// With a norm's weights folded into a projection's, w' = w gamma and b' = b + w beta, turns the gradients of w' and b'
// into those of w, b, gamma and beta. Any output may be null. A thread takes one column of one layer.
#include "device/launch_order.cuh"
#include "device/numeric.cuh"

using namespace warpkiln;

extern "C" __global__ void __launch_bounds__(THREADS)
    unfold_norm(T* grad_w, T* grad_b, T* grad_gamma, T* grad_beta, const float* grad_folded_w,
                const float* grad_folded_b, const T* w, i64 layer_stride, i64 row_stride, i64 column_stride,
                const T* gamma, const T* beta, int layer_rows, int columns, u32 independent) {
  const InTurn in_turn(independent);
  const int layer = blockIdx.y;
  const int column = blockIdx.x * THREADS + threadIdx.x;
  if (column >= columns) return;
  const int own = layer * columns + column;
  const float scale = gamma != nullptr ? float(gamma[own]) : 1.0F;
  const float shift = beta != nullptr ? float(beta[own]) : 0.0F;

  float through_scale = 0;
  float through_shift = 0;
#pragma unroll 4
  for (int head = 0; head < layer_rows; ++head) {
    const int row = layer * layer_rows + head;
    const float weight = w[layer * layer_stride + head * row_stride + column * column_stride];
    const float of_weight = grad_folded_w[row * columns + column];
    const float of_bias = grad_folded_b[row];
    through_scale += of_weight * weight;
    through_shift += of_bias * weight;
    if (grad_w != nullptr) grad_w[row * columns + column] = of_weight * scale + of_bias * shift;
    if (grad_b != nullptr && column == 0) grad_b[row] = of_bias;
  }
  if (grad_gamma != nullptr) grad_gamma[own] = through_scale;
  if (grad_beta != nullptr) grad_beta[own] = through_shift;
}
