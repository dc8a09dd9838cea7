// out[i] = a[i] b[i]^T as a problem for the GEMM core, with the output's rows and columns in groups that have strides
// of their own, so that a change of layout costs no pass. With A_GROUP or B_GROUP, an operand's fastest axis is in
// such groups too.
//
// The core is told of a batch of single tiles. That leaves their order to TileOrder, which suits matrices far larger
// than L2, and lets the epilogue know where a tile lies before it sees a column.
#pragma once

#include "device/gemm/epilogue.cuh"

namespace warpkiln {

// The manifests list the precisions in the order of the enumeration.
struct ScatterMatmul : Gemm<T, static_cast<Precision>(PRECISION), TRANSPOSED_A, TRANSPOSED_B, true> {
  using Output = OUT_T;
  static constexpr int kRowBytesA = A_ROW_BYTES;
  static constexpr int kRowBytesB = B_ROW_BYTES;
  static constexpr bool kAlignedOutput = false;  // So that threads store it, and not TMA.
  static constexpr int kStagedColumns = STAGED_N;
};

struct TilePlace {
  u32 output;  // Counts the slices of each matrix too.
  u32 matrix;
  u32 row;
  u32 column;
  int k;
};

/// Goes down panels of PANEL tiles, so that the blocks that run together share both operands in L2.
struct TileOrder {
  int rows;
  int columns;
  u32 slices;
  int slice;

  WARPKILN_INLINE TilePlace at(u32 tile) const {
    const u32 down = ceil_div(u32(rows), TILE_M);
    const u32 across = ceil_div(u32(columns), BLOCK_N);
    u32 panel = take_index(tile, down * across);
    u32 row = take_index(panel, down * PANEL);
    const u32 column = panel * PANEL + take_index(row, min(u32{PANEL}, across - panel * PANEL));
    return {tile, SPLIT_DEPTH ? tile / slices : tile, row * TILE_M, column * BLOCK_N,
            SPLIT_DEPTH ? int(tile % slices) * slice : 0};
  }
};

struct ScatterEpilogue {
  TileOrder order;
  const float* scales;
  i64 matrix_stride;
  i64 row_group_stride;
  float addend;
  float least;

  struct Row {
    float scale;
    const float* scales;  // From the tile's first group of columns on.
    u32 skew;             // Columns of that group before the tile.
    u32 last_group;
  };
  using Column = u32;

  WARPKILN_INLINE Row row(int tile, int m) const {
    const TilePlace place = order.at(tile);
    const float* own =
        scales + place.matrix * matrix_stride + min(place.row + m, order.rows - 1U) / ROW_GROUP * row_group_stride;
    const u32 group = place.column / COLUMN_GROUP;
    return {EPILOGUE == EPILOGUE_scale_rows ? *own : 1.0F, own + group,
            BLOCK_N % COLUMN_GROUP == 0 ? 0 : place.column % COLUMN_GROUP, (order.columns - 1U) / COLUMN_GROUP - group};
  }
  /// Groups are multiples of 8, and saying so lets a lane load each scale once.
  WARPKILN_INLINE Column column(int n) const { return n & ~7; }

  WARPKILN_INLINE void operator()(float (&sums)[1], Row row, Column column) const {
    if constexpr (EPILOGUE == EPILOGUE_reciprocal) {
      sums[0] = fast_reciprocal(fmaxf(sums[0] + addend, least));
    } else if constexpr (EPILOGUE == EPILOGUE_scale_rows) {
      sums[0] *= row.scale;
    } else if constexpr (EPILOGUE == EPILOGUE_scale_groups) {
      sums[0] *= row.scales[min((row.skew + column) / COLUMN_GROUP, row.last_group)];
    }
  }
};

struct ScatteredOutput {
  TileOrder order;
  OUT_T* data;
  u32 heads;  // Matrices are numbered [batch, head].
  i64 batch_stride;
  i64 head_stride;
  i64 row_group_stride;
  i64 row_stride;
  i64 column_group_stride;
};

/// The core's own, for this kind of output. Rows are written up to a multiple of 16 bytes.
template <class G, int THREADS, class Staged>
WARPKILN_INLINE void store_results(const ScatteredOutput& out, Staged staged, GemmSize /*size*/, int tile,
                                   int first_row, int first_column, u32 thread) {
  constexpr int kAcross = Staged::kBlockColumns / Staged::kPieceColumns;
  static_assert(Staged::kRows % (THREADS / kAcross) == 0);
  const TilePlace place = out.order.at(tile);
  OUT_T* matrix = out.data + place.output / out.heads * out.batch_stride + place.output % out.heads * out.head_stride;
  const auto store = [&](bool whole) {
#pragma unroll
    for (int pass = 0; pass < Staged::kRows; pass += THREADS / kAcross) {
      const u32 own_row = pass + thread / kAcross;
      const u32 row = place.row + first_row + own_row;
      OUT_T* target = matrix + row / ROW_GROUP * out.row_group_stride + row % ROW_GROUP * out.row_stride;
#pragma unroll
      for (int block = 0; block < Staged::kBlocks; ++block) {
        const u32 own_column = block * Staged::kBlockColumns + thread % kAcross * Staged::kPieceColumns;
        const u32 column = place.column + first_column + own_column;
        const i64 offset = column / COLUMN_GROUP * out.column_group_stride + column % COLUMN_GROUP;
        const auto piece = shared_at<uint4>(staged.at(own_row, own_column));
        if (whole || (row < out.order.rows && column < out.order.columns))
          *reinterpret_cast<uint4*>(target + offset) = piece;
      }
    }
  };
  // Without a branch for each piece, their loads overlap.
  if (place.row + first_row + Staged::kRows <= out.order.rows &&
      place.column + first_column + Staged::kColumns <= out.order.columns) {
    store(true);
  } else {
    store(false);
  }
}

}  // namespace warpkiln

#define WARPKILN_SCATTER_PARAMETERS                                                                                  \
  i64 a_batch_stride, i64 a_head_stride, i64 a_group_stride, i64 a_stride, i64 b_batch_stride, i64 b_head_stride,    \
      i64 b_group_stride, i64 b_stride, u32 operand_heads, OUT_T *out, u32 heads, i64 out_batch_stride,              \
      i64 out_head_stride, i64 out_row_group_stride, i64 out_row_stride, i64 out_column_group_stride,                \
      const float *scales, i64 scale_matrix_stride, i64 scale_row_group_stride, float addend, float least, int rows, \
      int columns, int depth, u32 slices, int slice, int tiles

#define WARPKILN_SCATTERED_OUTPUT(order)                                                        \
  ScatteredOutput {                                                                             \
    order, out, heads, out_batch_stride, out_head_stride, out_row_group_stride, out_row_stride, \
        out_column_group_stride                                                                 \
  }

#define WARPKILN_SCATTER_EPILOGUE(order) \
  ScatterEpilogue { order, scales, scale_matrix_stride, scale_row_group_stride, addend, least }
