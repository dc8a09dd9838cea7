// y = x + gate * update, and then normed = scale * LN(y) + shift as it is stored, with its bound. Without an update, y
// is x and is not written. A warp takes one row.
#include "blocks/modulation_rows.cuh"

using namespace warpkiln;

constexpr int kPieces = ceil_div(C, 256);
using Share = float[8 * kPieces];

WARPKILN_INLINE int column_of(int piece) { return 256 * piece + 8 * lane_id(); }

/// Columns past the end are zero.
template <class Element>
WARPKILN_INLINE void read(Share& share, const Element* row) {
#pragma unroll
  for (int piece = 0; piece < kPieces; ++piece) {
    Eight<Element> eight{};
    if (column_of(piece) < C) eight.load(row + column_of(piece));
#pragma unroll
    for (int index = 0; index < 8; ++index) share[8 * piece + index] = eight[index];
  }
}

template <class Element>
WARPKILN_INLINE void write(const Share& share, Element* row) {
#pragma unroll
  for (int piece = 0; piece < kPieces; ++piece) {
    if (column_of(piece) < C)
      Eight<Element>::store(row + column_of(piece), [&](int index) { return share[8 * piece + index]; });
  }
}

template <class Term>
WARPKILN_INLINE float row_sum(Term term) {
  float sum = 0;
#pragma unroll
  for (int index = 0; index < 8 * kPieces; ++index) sum += column_of(index / 8) < C ? term(index) : 0.0F;
  return sum_over_lanes<32>(sum);
}

extern "C" __global__ void __launch_bounds__(THREADS)
    residual_norm(float* y, T* normed, float* bounds, const float* x, const float* update,
                  WARPKILN_MODULATION_PARAMETERS, u32 rows) {
  follow_earlier_kernels();
  const u32 row = blockIdx.x * (THREADS / 32) + threadIdx.x / 32;
  if (row >= rows) return;
  const i64 shared_row = Samples{samples, length}.shared_row(row);
  Share values;
  Share scale;
  Share shift;
  read(values, x + i64{row} * C);
  read(scale, scales + shared_row * norm_stride);
  read(shift, shifts + shared_row * norm_stride);
  if constexpr (UPDATED) {
    Share added;
    Share gate;
    read(added, update + i64{row} * C);
    read(gate, gates + shared_row * gate_stride);
#pragma unroll
    for (int index = 0; index < 8 * kPieces; ++index) values[index] = fmaf(gate[index], added[index], values[index]);
    write(values, y + i64{row} * C);
  }

  const float mean = row_sum([&](int index) { return values[index]; }) / C;
#pragma unroll
  for (int index = 0; index < 8 * kPieces; ++index) values[index] -= mean;
  const RowNorm<C> norm(row_sum([&](int index) { return values[index] * values[index]; }),
                        row_sum([&](int index) { return shift[index] * shift[index]; }), *range, eps);
#pragma unroll
  for (int index = 0; index < 8 * kPieces; ++index)
    values[index] = norm.stored(values[index], scale[index], shift[index]);
  write(values, normed + i64{row} * C);
  bounds[row] = norm.bound;
}
