// For rows r sorted by group g:
//
//   out[r, n] = scale * sum_k a[r, k] b[g][n, k], and zero for the rows that no group has; or, with OUTER,
//   out[piece][m, n] = sum_r a[r, m] b[r, n] over the rows of each piece, which grouped_sums then adds up.
//
// blockIdx.y and z count the slots of pieces. A piece is one plain matrix product, whose tiles blockIdx.x counts.
#define WARPKILN_SM80_INSTRUCTIONS

#include "device/gemm/portable.cuh"
#include "polynomial/grouped_matmul/fma_tile.cuh"
#include "polynomial/grouped_matmul/pieces.cuh"

namespace warpkiln {

constexpr bool kTransposedB = OUTER || TRANSPOSED_B;

/// The epilogue.
struct Scaled {
  using Row = const OUT_T*;
  using Column = int;

  OUT_T* out;
  i64 stride;
  MATH scale;

  WARPKILN_INLINE MATH finished(MATH sum, Row row, Column n) const {
    return ADDS ? scale * sum + static_cast<MATH>(row[n]) : scale * sum;
  }
  WARPKILN_INLINE Row row(int /*batch*/, int m) const { return out + m * stride; }
  WARPKILN_INLINE Column column(int n) const { return n; }
  WARPKILN_INLINE void operator()(float (&sums)[1], Row row, Column n) const { sums[0] = finished(sums[0], row, n); }
};

constexpr Precision kPrecision = PRECISION == PRECISION_native ? Precision::native
                                 : PRECISION == PRECISION_tf32 ? Precision::tf32
                                 : PRECISION == PRECISION_ieee ? Precision::ieee
                                                               : Precision::tf32x3;

template <class T>
struct PieceProduct : Gemm<T, kPrecision, OUTER, kTransposedB, true> {
  using Output = OUT_T;
};

template <class A, class B, class Math = MATH>
WARPKILN_INLINE void multiply(GemmSize size, Matrices<const A> a, Matrices<const B> b, Scaled result) {
  if constexpr (PRECISION == PRECISION_general) {
    using Loop = FmaTile<Math>;
    static_assert(Loop::kThreads == THREADS && Loop::kSide == BLOCK_M && Loop::kSide == BLOCK_N);
    const u32 tiles_across = ceil_div(size.columns, BLOCK_N);
    Loop::run(FmaOperand<A, OUTER>{a.data, a.stride, size.rows},
              FmaOperand<B, kTransposedB>{b.data, b.stride, size.columns}, blockIdx.x / tiles_across * BLOCK_M,
              blockIdx.x % tiles_across * BLOCK_N, size.depth, [&](int m, int n, MATH sum) {
                result.out[m * result.stride + n] = static_cast<OUT_T>(result.finished(sum, result.row(0, m), n));
              });
  } else {
    // Plain multiplies wait on shared memory, where a lane's columns cost twice as much to read as its rows,
    // unless only b is transposed.
    constexpr int kWarpRows = kPrecision == Precision::ieee && BLOCK_N == 128 && (OUTER || !TRANSPOSED_B) ? 64 : 32;
    using Loop = PortableGemm<PieceProduct<A>, BLOCK_M, BLOCK_N, kWarpRows, 16 * BLOCK_N / kWarpRows, STAGES>;
    static_assert(Loop::kThreads == THREADS && Loop::shared_bytes(1 << 20) == SHARED_BYTES);
    // The core takes the slot for a batch index, which batch strides of zero ignore.
    Loop::run(size, {{a}, {b}, {result.out, result.stride}}, NoPrologue(), result);
  }
}

}  // namespace warpkiln

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_AN_SM)
    grouped_matmul(OUT_T* out, const A_T* a, const B_T* b, const INDEX_T* ends, long long out_stride,
                   long long a_stride, long long b_stride, int rows, int groups, int slice, int slots, int a_width,
                   int columns, double scale) {
  using namespace warpkiln;
  follow_earlier_kernels();
  const int slot = blockIdx.z * gridDim.y + blockIdx.y;
  if (slot >= slots) return;
  const GroupPiece piece = GroupPieces<INDEX_T, GROUPED>{ends, groups, rows, OUTER ? slice : BLOCK_M}.at(slot);
  const bool has_group = piece.group < groups;
  if (piece.rows <= 0 || (!has_group && (OUTER || ADDS))) return;

  const Matrices<const A_T> own_a{a + piece.first_row * a_stride, a_stride};
  if constexpr (OUTER) {
    multiply({a_width, columns, piece.rows, slots}, own_a,
             Matrices<const B_T>{b + piece.first_row * b_stride, b_stride},
             {out + slot * out_stride, columns, static_cast<MATH>(scale)});
  } else {
    multiply({piece.rows, columns, has_group ? a_width : 0, slots}, own_a,
             Matrices<const B_T>{b + piece.group * b_stride, TRANSPOSED_B ? columns : a_width},
             {out + piece.first_row * out_stride, out_stride, static_cast<MATH>(scale)});
  }
}
