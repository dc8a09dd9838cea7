// What the GEMM core computes, whichever main loop runs it:
//
//   out[m, n] = epilogue(sum_k prologue(A_0[m, k]) B_0[n, k], ..., sum_k prologue(A_p[m, k]) B_p[n, k])
//
// for each matrix of a batch. The products have an A each, or share one.
//
// A prologue changes A on its way to the multipliers:
//   Row row(int batch, int m)                   what it needs of a row, when A is streamed
//   Row row(int batch, int m, RowElements all)  the same when whole rows are at hand, so that a norm costs no pass
//   float operator()(float a, Row, int k)
// An epilogue turns the sums of an element, in place, into its outputs:
//   Row row(int batch, int m)                   called before the products, which hide its loads
//   Column column(int n)
//   void operator()(float (&sums)[PRODUCTS], Row, Column)
// With kOperands, the elements of that many other matrices follow the sums. Their rows are 16-byte aligned:
//   const Element* operand(Row, int index)
// With kPrefetchesColumns it is told early of every 32nd column:
//   void prefetch_column(int n)
// With kRowSums it returns a term instead, and is handed the total of each run of 16 columns:
//   void take_row_sum(Row, int first_column, float total)
// Both are only ever asked about rows and columns that exist.
#pragma once

#include "device/tile.cuh"

namespace warpkiln {

/// `tf32` needs B rounded already, and `tf32x3` each B as two matrices of its batch: high parts, then low parts.
/// A raw B, which a transposed one always is, is taken as it is; in fp32, by the portable loop, or for `tf32` by a
/// tensor map that rounds.
enum class Precision { native, tf32, tf32x3, ieee };

struct GemmSize {
  int rows;
  int columns;
  int depth;
  int batch = 1;
  int slice = 0;  // With kSplitDepth: the depth of each, a whole number of chunks.
};

/// A problem derives from this and replaces what differs. A transposed operand has k as its outer axis; a
/// transposed B in fp32 needs the portable loop, or for `tf32` the streamed one.
template <class T, Precision PRECISION, bool TRANSPOSED_A = false, bool TRANSPOSED_B = false, bool RAW_B = false>
struct Gemm {
  using Element = T;
  using Output = T;
  static constexpr int kProducts = 1;
  static constexpr int kInputs = 1;  // 1, or kProducts.
  static constexpr int kOperands = 0;
  static constexpr int kOutputs = 1;
  /// Each output is a tensor of its own. Otherwise they follow each other in the batch of one.
  static constexpr bool kSeparateOutputs = false;
  static constexpr bool kTransposedOutput = false;
  static constexpr bool kAlignedOutput = true;
  /// If not zero, the streamed loop stages an unaligned output this many columns at a time. It must have one product.
  static constexpr int kStagedColumns = 0;
  static constexpr bool kRowSums = false;
  static constexpr bool kPrefetchesColumns = false;
  /// B is small, and likely to be in no cache.
  static constexpr bool kPrefetchesB = false;
  /// The launch just before does not write B, so the streamed loop starts loading it before that has ended.
  static constexpr bool kEarlyB = false;
  /// B is far larger than A, so blocks that run together share that instead. There must be no batch.
  static constexpr bool kRowsFirst = false;
  /// The blocks of a cluster make tiles side by side, and so share A rather than B.
  static constexpr bool kClusterSharesA = false;
  /// The operands have no batch; each output of the batch sums one slice of the depth.
  static constexpr bool kSplitDepth = false;

  static constexpr Precision kPrecision = PRECISION;
  static constexpr int kRowBytesA = 128;  // Of the tiles' blocks, which TMA fills from contiguous runs.
  static constexpr int kRowBytesB = 128;
  static constexpr bool kTransposedA = TRANSPOSED_A;
  static constexpr bool kTransposedB = TRANSPOSED_B;
  static constexpr bool kRawB = RAW_B || TRANSPOSED_B;
  static constexpr int kPlanes = PRECISION == Precision::tf32x3 && !kRawB ? 2 : 1;
  // The depth is walked in chunks of 128 bytes, each of four steps of the matrix instruction.
  static constexpr int kChunkSteps = 4;
  static constexpr int kStepDepth = 32 / sizeof(T);
  static constexpr int kChunkDepth = kChunkSteps * kStepDepth;
};

template <class G>
constexpr int kEpilogueInputs = G::kProducts + G::kOperands;
template <class G>
constexpr int kEpilogueValues = G::kOutputs > kEpilogueInputs<G> ? G::kOutputs : kEpilogueInputs<G>;
template <class G>
constexpr int kOutputTensors = G::kSeparateOutputs ? G::kOutputs : 1;

/// Which of those tensors an output goes to, and which matrix of its batch.
template <class G>
struct OutputPlace {
  int tensor;
  int matrix;

  WARPKILN_INLINE OutputPlace(int batch, int output)
      : tensor(G::kSeparateOutputs ? output : 0), matrix(G::kSeparateOutputs ? batch : batch * G::kOutputs + output) {}
};

/// What one matrix of the output's batch reads of the operands.
template <class G>
struct DepthRange {
  int batch;
  int begin;
  int end;

  WARPKILN_INLINE DepthRange(GemmSize size, int output_batch)
      : batch(G::kSplitDepth ? 0 : output_batch),
        begin(G::kSplitDepth ? output_batch * size.slice : 0),
        end(G::kSplitDepth ? begin + min(size.slice, size.depth - begin) : size.depth) {}
};

struct NoEpilogue {
  struct Row {};
  struct Column {};
  WARPKILN_INLINE Row row(int /*batch*/, int /*m*/) const { return {}; }
  WARPKILN_INLINE Column column(int /*n*/) const { return {}; }
  WARPKILN_INLINE void operator()(float (&/*sums*/)[1], Row, Column) const {}
};

struct NoPrologue {
  struct Row {};
  template <class... Anything>
  WARPKILN_INLINE Row row(Anything...) const {
    return {};
  }
  WARPKILN_INLINE float operator()(float a, Row, int) const { return a; }
};

template <class T, int ROWS, int COLUMNS, bool TRANSPOSED, int ROW_BYTES = 128>
using OrientedTile = Tile<T, TRANSPOSED ? COLUMNS : ROWS, TRANSPOSED ? ROWS : COLUMNS, ROW_BYTES>;

/// One chunk of `ROWS` rows of A, of `COLUMNS` rows of B, and a finished tile, each as it lies in global memory.
template <class G, int ROWS>
using TileA = OrientedTile<typename G::Element, ROWS, G::kChunkDepth, G::kTransposedA, G::kRowBytesA>;
template <class G, int COLUMNS>
using TileB = OrientedTile<typename G::Element, COLUMNS, G::kChunkDepth, G::kTransposedB, G::kRowBytesB>;
template <class G, int ROWS, int COLUMNS>
using TileOut = OrientedTile<typename G::Output, ROWS, COLUMNS, G::kTransposedOutput>;

/// How far apart tiles of `ROWS` rows start. They overlap where the output is transposed and unaligned, as it is for
/// any odd row count: making some rows twice costs far less than writing parts of sectors.
template <class G, int ROWS>
constexpr int kRowPitch = ROWS - (G::kTransposedOutput && !G::kAlignedOutput ? kSectorColumns<typename G::Output> : 0);

template <bool TRANSPOSED, class T>
WARPKILN_INLINE Window<T> oriented_window(Matrices<T> matrices, int batch, int row, int column, int rows, int columns) {
  return TRANSPOSED ? matrices.window(batch, column, row, columns, rows)
                    : matrices.window(batch, row, column, rows, columns);
}

}  // namespace warpkiln
