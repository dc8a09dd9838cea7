// y = factor(scale) * norm(x) + shift, where the samples share the rows of the scale and the shift.
#include "diffusion/modulation.cuh"

/// A few pieces of a lane's scale and shift. All at once would take so many registers that a grid which fits the GPU
/// would need a second wave.
struct Modulators {
  static constexpr int kPieces = 2;
  static constexpr int kElements = kPieces * Rows::kPiece;
  Piece<T> scales[kPieces];
  Piece<T> shifts[kPieces];

  WARPKILN_INLINE Modulators(const T* scale, const T* shift, int first) {
#pragma unroll
    for (int piece = 0; piece < kPieces; ++piece) {
      const int element = first + piece * Rows::kPiece;
      scales[piece] = Piece<T>::load_if(Rows::holds(element), scale + Rows::channel_of(element));
      shifts[piece] = Piece<T>::load_if(SHIFTED && Rows::holds(element), shift + Rows::channel_of(element));
    }
  }
};

/// The scale and the shift are still being made, by launches that leave the memory idle but room for few of these
/// blocks. So where all of x fits in L2, the first blocks ask for it all.
WARPKILN_INLINE void prefetch_input(const T* x, u32 rows, u32 own_row, bool exists) {
  constexpr u32 kFirstBlocks = 256;
  constexpr u32 kMostBytes = 16 << 20;
  constexpr u32 kLine = 128 / sizeof(T);
  if (gridDim.x <= kFirstBlocks || rows > kMostBytes / (C * sizeof(T))) return Rows::prefetch(x, own_row, exists);
  if (blockIdx.x >= kFirstBlocks) return;
  for (u32 at = (blockIdx.x * THREADS + threadIdx.x) * kLine; at < rows * C; at += kFirstBlocks * THREADS * kLine) {
    prefetch_to_l2(x + at);
  }
}

extern "C" __global__ void __launch_bounds__(THREADS)
    modulate_rows(T* y, T* x, T* scale, T* shift, i64 stride, float eps, u32 rows, u32 samples, u32 length) {
  // The samples of a shared row are neighbours, which find it in L1.
  const bool exists = Rows::own_row() < rows;
  const u32 place = min(Rows::own_row(), rows - 1);
  const u32 shared_row = place / samples;
  const u32 row = Samples{samples, length}.row_of(shared_row, place % samples);
  prefetch_input(x, rows, row, exists);
  follow_earlier_kernels();
  scale += shared_row * stride;
  shift += shared_row * stride;
  Rows::Share values;
  Rows::read(values, x, row, exists);
  Modulators next(scale, shift, 0);
  if constexpr (NORM != NORM_none) Rows::normalise<NORM == NORM_layer>(values, eps);
#pragma unroll
  for (int first = 0; first < Rows::kElements; first += Modulators::kElements) {
    const Modulators now = next;
    if (first + Modulators::kElements < Rows::kElements) next = {scale, shift, first + Modulators::kElements};
#pragma unroll
    for (int piece = 0; piece < Modulators::kPieces; ++piece) {
      const int element = first + piece * Rows::kPiece;
      if (element >= Rows::kElements) break;
      const auto result = Piece<T>::of([&](int index) {
        return fmaf(factor_and_slope(now.scales[piece][index]).x, values[element + index], now.shifts[piece][index]);
      });
      if (exists && Rows::holds(element)) result.store(y + i64{row} * C + Rows::channel_of(element));
    }
  }
}
