// y[layer, batch, head, query, key] = z[batch, query, key, layer, head]. A block turns one query's tile of keys by
// channels in shared memory, so that both sides move whole sectors.
#include "device/numeric.cuh"

using namespace warpkiln;

extern "C" __global__ void __launch_bounds__(THREADS)
    turn_bias(T* y, i64 y_layer_stride, i64 y_batch_stride, i64 y_head_stride, i64 y_query_stride, i64 y_key_stride,
              const T* z, i64 z_batch_stride, i64 z_query_stride, i64 z_key_stride, i64 z_layer_stride,
              i64 z_head_stride, u32 queries, u32 keys, u32 layers, u32 heads) {
  __shared__ T tile[SIDE][SIDE + 2];
  follow_earlier_kernels();
  const u32 channels = layers * heads;
  const u32 first_key = blockIdx.y * SIDE;
  const u32 first_channel = blockIdx.z * SIDE;
  const u32 across = threadIdx.x % SIDE;
  z += blockIdx.x / queries * z_batch_stride + blockIdx.x % queries * z_query_stride;
  y += blockIdx.x / queries * y_batch_stride + blockIdx.x % queries * y_query_stride;
  if (const u32 channel = first_channel + across; channel < channels) {
    z += channel / heads * z_layer_stride + channel % heads * z_head_stride;
#pragma unroll 8
    for (u32 key = threadIdx.x / SIDE; key < min(SIDE, keys - first_key); key += THREADS / SIDE)
      tile[key][across] = z[(first_key + key) * z_key_stride];
  }
  __syncthreads();
  if (first_key + across >= keys) return;
  for (u32 own = threadIdx.x / SIDE; own < min(SIDE, channels - first_channel); own += THREADS / SIDE) {
    const u32 channel = first_channel + own;
    y[channel / heads * y_layer_stride + channel % heads * y_head_stride + (first_key + across) * y_key_stride] =
        tile[across][own];
  }
}
