#include <warpkiln/gemm.cuh>

// The tanh form of GELU, on the GPU's own instruction: the tensor cores wait while an epilogue runs.
__device__ float gelu(float value) {
  float slope;
  asm("tanh.approx.f32 %0, %1;" : "=f"(slope) : "f"(value * fmaf(0.0356774081F * value, value, 0.7978845608F)));
  return fmaf(0.5F * value, slope, 0.5F * value);
}

WARPKILN_GEMM_KERNEL(gemm_epilogue, const float* bias, const T* residual) {
  const auto epilogue = [](float sum, float bias, float residual) { return gelu(sum + bias) + residual; };
  warpkiln::gemm(y, x, w, rows, epilogue, warpkiln::per_column(bias), warpkiln::per_element(residual));
}
