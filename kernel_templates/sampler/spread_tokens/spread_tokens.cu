// y[sample, atom] = base[sample, atom] + x[sample, token[atom]]. A thread takes four channels.
#include "device/numeric.cuh"

using namespace warpkiln;

extern "C" __global__ void __launch_bounds__(THREADS)
    spread_tokens(float4* y, const float4* x, const float4* base, const INDEX_T* token, i64 batch_stride,
                  i64 atom_stride, u32 atoms, u32 length, u32 samples, u32 rows) {
  follow_earlier_kernels();
  const i64 piece = i64{blockIdx.x} * THREADS + threadIdx.x;
  if (piece >= i64{rows} * (C / 4)) return;
  const u32 row = piece / (C / 4);
  const i64 sample = row / atoms;
  const i64 own = token[sample / samples * batch_stride + row % atoms * atom_stride];
  const float4 value = own >= 0 && own < length ? x[(sample * length + own) * (C / 4) + piece % (C / 4)] : float4{};
  const float4 added = base[piece];
  y[piece] = {value.x + added.x, value.y + added.y, value.z + added.z, value.w + added.w};
}
