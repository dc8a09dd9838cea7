// Turns the channel pairs (i, i + HALF) of each head, after an RMS norm if NORMED: (lo cos - hi sin, hi cos + lo sin).
// BACKWARD, `in` is grad_y, which it turns the other way and takes back through the norm of x.
//
// A thread makes 16 bytes, and LANES neighbours a head.
#include "device/piece.cuh"
#include "device/row_grid.cuh"

using namespace warpkiln;
using Values = Piece<T>;

constexpr u32 kBlocksInWave = 1024;

/// The channel that `channel` is paired with; itself past the pairs.
WARPKILN_INLINE int partner_of(int channel) {
  return channel < HALF ? channel + HALF : channel < 2 * HALF ? channel - HALF : channel;
}

WARPKILN_INLINE Values load_partners(const T* head, int first) {
  if constexpr (HALF % Values::kSize == 0) return Values::load(head + partner_of(first));
  return Values::of([&](int index) { return float(head[partner_of(first + index)]); });
}

/// A table's entry for each channel of a piece. Past the pairs they mean nothing.
struct alignas(Values::kSize * sizeof(TABLE_T) < 16 ? 8 : 16) Entries {
  TABLE_T of[Values::kSize];
};

WARPKILN_INLINE Entries load_entries(const TABLE_T* row, i64 stride, int first) {
  if constexpr (ALIGNED_TABLES && HALF % Values::kSize == 0) {
    return *reinterpret_cast<const Entries*>(row + first % HALF);
  } else {
    Entries entries;
#pragma unroll
    for (int index = 0; index < Values::kSize; ++index) entries.of[index] = row[(first + index) % HALF * stride];
    return entries;
  }
}

/// The mean of the products over a head. The whole warp must call it.
template <class Left>
WARPKILN_INLINE float mean_product(const Left& left, const Values& right) {
  float sum = 0;
#pragma unroll
  for (int index = 0; index < Values::kSize; ++index) sum = fmaf(left[index], right[index], sum);
  return sum_over_lanes<LANES>(sum) * (1.0F / D);
}

extern "C" __global__ void __launch_bounds__(THREADS)
    rotate_heads(T* out, const T* in, i64 in_sample_stride, i64 in_row_stride, i64 in_head_stride, const T* x,
                 i64 x_sample_stride, i64 x_row_stride, i64 x_head_stride, const TABLE_T* cos, i64 cos_batch_stride,
                 i64 cos_row_stride, i64 cos_pair_stride, const TABLE_T* sin, i64 sin_batch_stride, i64 sin_row_stride,
                 i64 sin_pair_stride, float eps, u32 heads, u32 samples, u32 length) {
  // What the kernel before touched last is the likeliest to be in L2.
  const u32 head = (BACKWARD ? gridDim.x - 1 - blockIdx.x : blockIdx.x) * (THREADS / LANES) + threadIdx.x / LANES;
  const int first = threadIdx.x % LANES * Values::kSize;
  const GridPlace place = RowGrid{heads, length, H, length, H}.at(head);
  const bool exists = place.exists && first < D;
  in += place.offset({in_sample_stride, in_row_stride, in_head_stride});
  x += place.offset({x_sample_stride, x_row_stride, x_head_stride});
  if (blockIdx.x < kBlocksInWave && exists && threadIdx.x % 2 == 0) {
    prefetch_to_l2(in + first);
    if (NORMED && BACKWARD) prefetch_to_l2(x + first);
  }
  follow_earlier_kernels();
  const auto own = Values::load_if(exists, in + first);
  const auto partners = exists ? load_partners(in, first) : Values{};
  const auto unnormed = BACKWARD ? Values::load_if(NORMED && exists, x + first) : own;

  cos += place.batch / samples * cos_batch_stride + place.outer * cos_row_stride;
  sin += place.batch / samples * sin_batch_stride + place.outer * sin_row_stride;
  const Entries cosines = exists ? load_entries(cos, cos_pair_stride, first) : Entries{};
  const Entries sines = exists ? load_entries(sin, sin_pair_stride, first) : Entries{};
  float turned[Values::kSize];
#pragma unroll
  for (int index = 0; index < Values::kSize; ++index) {
    const int channel = first + index;
    const float crossed = ((channel < HALF) == BACKWARD ? partners[index] : -partners[index]) * float(sines.of[index]);
    turned[index] = channel < 2 * HALF ? fmaf(own[index], cosines.of[index], crossed) : own[index];
  }

  const float rstd = NORMED ? rsqrtf(mean_product(unnormed, unnormed) + eps) : 1.0F;
  const float along = NORMED && BACKWARD ? mean_product(turned, unnormed) * rstd * rstd : 0.0F;
  const auto result = Values::of([&](int index) {
    return rstd * (NORMED && BACKWARD ? fmaf(-along, unnormed[index], turned[index]) : turned[index]);
  });
  if (exists) result.store(out + i64{head} * D + first);
}
