#include <warpkiln/gemm.cuh>

// After the core, so that a precompiled header for it would have to take in the core, which reads the constants.
#include <cuda_fp16.h>

struct Mix {
  float diagonal;

  __device__ float operator()(float sum, float gate, float row_scale, int m, float bias, int n, float residual) const {
    return gate * (row_scale * sum + bias) + residual + (m == n + 1 ? diagonal : 0.0F);
  }
};

WARPKILN_GEMM_KERNEL(every_input, const T* gate, const T* row_scale, const float* bias, const T* residual,
                     float diagonal) {
  using namespace warpkiln;
  gemm(y, x, w, rows, Mix{diagonal}, per_element(gate), per_row(row_scale), row_index(), per_column(bias),
       column_index(), per_element(residual));
}
