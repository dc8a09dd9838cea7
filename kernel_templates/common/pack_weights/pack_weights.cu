// Readies up to six weight matrices, of any strides, for the matrix cores in one launch: converts them to T, rounds or
// splits them for TF32, pads them with zeros and reorders them. Their biases become fp32, in the same order.
//
// The first may have a norm's weights folded in, w' = w gamma and b' = b + w beta. Its rows then come in layers of
// `layer_rows`, each with its own gamma and beta. A warp makes one packed row; blockIdx.y picks the matrix.
#include "device/band/lane_order.cuh"
#include "device/tile.cuh"

using namespace warpkiln;

// The bits of `form`.
inline constexpr int kDepthInLaneOrder = 1;
inline constexpr int kOutputInLaneOrder = 2;
inline constexpr int kPaired = 4;  // Each group of rows is followed by room for a group of another matrix.
inline constexpr int kRounded = 8;
inline constexpr int kSplit = 16;       // What rounding loses goes into a second matrix.
inline constexpr int kDepthOfF32 = 32;  // The lane order is that of f32 rows, whatever T is.
inline constexpr int kOutputOfF32 = 64;
inline constexpr int kTileStrideUnit = 128;  // The bits from here on count the kibibytes from one tile to the next.

inline constexpr int kTileRows = 128 / sizeof(T);  // At most, of a tile as wide as its matrix.

/// Two numbers in one argument, since a launch has only so many.
struct Extent {
  int rows;
  int columns;

  WARPKILN_INLINE Extent(u64 both) : rows(both >> 32), columns(u32(both)) {}
};

struct Job {
  const SOURCE* source;
  i64 row_stride;
  i64 column_stride;
  const SOURCE* bias;
  T* packed;
  float* packed_bias;
  Extent size;
  Extent padded;
  Extent whole;  // Of the packed matrix that this is a part of, or of one of its tiles.
  int form;

  WARPKILN_INLINE int row_at(int position) const {
    if (form & kOutputOfF32) return column_at_output<float>(position);
    return form & kOutputInLaneOrder ? column_at_output<T>(position) : position;
  }
  WARPKILN_INLINE int column_at(int position) const {
    if (form & kDepthOfF32) return column_at_depth<T, float>(position);
    return form & kDepthInLaneOrder ? column_at_depth<T>(position) : position;
  }
  /// Tiles are laid out as in shared memory, and follow each other either down the matrix or across it.
  WARPKILN_INLINE int offset(int row, int column) const {
    if (form < kTileStrideUnit) return row * whole.columns + column;
    const bool is_narrow = whole.columns * sizeof(T) == 64;
    const int tile = is_narrow ? column / kGroupColumns<T> : row / kTileRows;
    const u32 within = is_narrow
                           ? Tile<T, kTileRows, 1, 64>{0}.at(row, column % kGroupColumns<T>)
                           : Tile<T, 0, 1>{u32(column / kTileRows * whole.rows * 128)}.at(row % kTileRows, column);
    return (tile * (form / kTileStrideUnit) * 1024 + within) / sizeof(T);
  }
  WARPKILN_INLINE int packed_row(int position) const {
    return position + (form & kPaired ? position / kGroupColumns<T> * kGroupColumns<T> : 0);
  }
  WARPKILN_INLINE float bias_of(int row) const { return bias != nullptr && row < size.rows ? float(bias[row]) : 0.0F; }
  WARPKILN_INLINE float rounded(float weight) const {
    return sizeof(T) == 4 && form & kRounded ? round_to_tf32(weight) : weight;
  }
  WARPKILN_INLINE bool is_split() const { return sizeof(T) == 4 && form & kSplit; }
  WARPKILN_INLINE int plane() const { return whole.rows * whole.columns; }
  /// If the source is dense, either way round.
  WARPKILN_INLINE void prefetch() const {
    constexpr int kLine = 128 / sizeof(SOURCE);
    if (!(column_stride == 1 && row_stride == size.columns) && !(row_stride == 1 && column_stride == size.rows)) return;
#pragma unroll 1
    for (int at = (blockIdx.x * 32 * WARPS + threadIdx.x) * kLine; at < size.rows * size.columns;
         at += gridDim.x * 32 * WARPS * kLine) {
      prefetch_to_l2(source + at);
    }
  }
  WARPKILN_INLINE bool packs_whole_pieces() const {
    return (reinterpret_cast<u64>(packed) | padded.columns * sizeof(T) | whole.columns * sizeof(T)) % 16 == 0;
  }
};

inline constexpr int kSide = 32;

/// Writes a square of which each lane has one row. It passes through shared memory, so that lanes write whole sectors.
template <class Weight>
WARPKILN_INLINE void store_square(const Job& job, T* matrix, int first_position, int first_column, Weight weight) {
  constexpr int kPieces = kSide / Piece<T>::kSize;
  __shared__ Piece<T> squares[WARPS][kSide][kPieces + 1];
  auto& square = squares[threadIdx.x / 32];
#pragma unroll
  for (int piece = 0; piece < kPieces; ++piece) {
    square[lane_id()][piece] = Piece<T>::of([&](int index) { return weight(piece * Piece<T>::kSize + index); });
  }
  __syncwarp();
  const int column = first_column + lane_id() % kPieces * Piece<T>::kSize;
#pragma unroll
  for (int pass = 0; pass < kPieces; ++pass) {
    const int row = (32 * pass + lane_id()) / kPieces;
    if (first_position + row >= job.padded.rows || column >= job.padded.columns) continue;
    const Piece<T> piece = square[row][lane_id() % kPieces];
    piece.store(matrix + job.offset(job.packed_row(first_position + row), column));
  }
  __syncwarp();
}

/// For a source whose columns are contiguous, as a transposed matrix's are: a warp takes a square at a time.
WARPKILN_INLINE void pack_by_columns(const Job& job) {
  const int down = ceil_div(job.padded.rows, kSide);
  const int squares = down * ceil_div(job.padded.columns, kSide);
  for (int square = threadIdx.x / 32 * gridDim.x + blockIdx.x; square < squares; square += gridDim.x * WARPS) {
    const int first_position = square % down * kSide;
    const int first_column = square / down * kSide;
    const int position = first_position + lane_id();
    const int row = job.row_at(position);
    const SOURCE* source = job.source + min(row, job.size.rows - 1);
    float weights[kSide];
#pragma unroll
    for (int index = 0; index < kSide; ++index) {
      weights[index] = source[min(first_column + job.column_at(index), job.size.columns - 1) * job.column_stride];
    }
#pragma unroll
    for (int index = 0; index < kSide; ++index) {
      if (row >= job.size.rows || first_column + job.column_at(index) >= job.size.columns) weights[index] = 0;
    }
    store_square(job, job.packed, first_position, first_column, [&](int index) { return job.rounded(weights[index]); });
    if (job.is_split()) {
      store_square(job, job.packed + job.plane(), first_position, first_column,
                   [&](int index) { return tf32_remainder(weights[index]); });
    }
    if (first_column == 0 && position < job.padded.rows && job.packed_bias != nullptr) {
      job.packed_bias[job.packed_row(position)] = job.bias_of(row);
    }
  }
}

#define WARPKILN_JOB_PARAMETERS(n)                                                                       \
  const SOURCE *source##n, i64 row_stride##n, i64 column_stride##n, const SOURCE *bias##n, T *packed##n, \
      float *packed_bias##n, u64 size##n, u64 padded##n, u64 whole##n, int form##n
#define WARPKILN_JOB(n)                                                                                           \
  Job {                                                                                                           \
    source##n, row_stride##n, column_stride##n, bias##n, packed##n, packed_bias##n, size##n, padded##n, whole##n, \
        form##n                                                                                                   \
  }

extern "C" __global__ void __launch_bounds__(32 * WARPS)
    pack_weights(WARPKILN_JOB_PARAMETERS(0), WARPKILN_JOB_PARAMETERS(1), WARPKILN_JOB_PARAMETERS(2),
                 WARPKILN_JOB_PARAMETERS(3), WARPKILN_JOB_PARAMETERS(4), WARPKILN_JOB_PARAMETERS(5),
                 const SOURCE* gamma, const SOURCE* beta, int layer_rows, i64 layer_stride) {
  constexpr int kBatch = 12;  // Loads in flight.
  const Job job = blockIdx.y == 0   ? WARPKILN_JOB(0)
                  : blockIdx.y == 1 ? WARPKILN_JOB(1)
                  : blockIdx.y == 2 ? WARPKILN_JOB(2)
                  : blockIdx.y == 3 ? WARPKILN_JOB(3)
                  : blockIdx.y == 4 ? WARPKILN_JOB(4)
                                    : WARPKILN_JOB(5);
  const bool folds = blockIdx.y == 0 && layer_rows > 0;
  if (!folds) job.prefetch();
  follow_earlier_kernels();
  if (job.row_stride == 1 && !folds && job.packs_whole_pieces()) return pack_by_columns(job);
  const int position = blockIdx.x * WARPS + threadIdx.x / 32;
  if (position >= job.padded.rows) return;
  const int row = job.row_at(position);
  const int packed_row = job.packed_row(position);
  const int source_row = min(row, job.size.rows - 1);
  const int layer = folds ? source_row / layer_rows : 0;
  const SOURCE* source = job.source + layer * layer_stride + (source_row - layer * layer_rows) * job.row_stride;

  float shift = lane_id() == 0 ? job.bias_of(row) : 0.0F;
  for (int first = lane_id(); first < job.padded.columns; first += 32 * kBatch) {
    const auto column_of = [&](int index) { return job.column_at(first + 32 * index); };
    // Reads past the edge are clamped, not skipped, so that none waits for another.
    const auto read = [&](const SOURCE* from, i64 stride, int index) {
      return float(from[min(column_of(index), job.size.columns - 1) * stride]);
    };
    float weights[kBatch];
    float scales[kBatch];
    float shifts[kBatch];
#pragma unroll
    for (int index = 0; index < kBatch; ++index) {
      weights[index] = read(source, job.column_stride, index);
      scales[index] = folds && gamma != nullptr ? read(gamma + layer * job.size.columns, 1, index) : 1.0F;
      shifts[index] = folds && beta != nullptr ? read(beta + layer * job.size.columns, 1, index) : 0.0F;
    }
#pragma unroll
    for (int index = 0; index < kBatch; ++index) {
      const bool exists = row < job.size.rows && column_of(index) < job.size.columns;
      shift += exists && folds ? weights[index] * shifts[index] : 0.0F;
      weights[index] = exists ? weights[index] * scales[index] : 0.0F;
    }
#pragma unroll
    for (int index = 0; index < kBatch && first + 32 * index < job.padded.columns; ++index) {
      T* target = job.packed + job.offset(packed_row, first + 32 * index);
      *target = job.rounded(weights[index]);
      if (job.is_split()) target[job.plane()] = tf32_remainder(weights[index]);
    }
  }
  shift = sum_over_lanes<32>(shift);
  if (lane_id() == 0 && job.packed_bias != nullptr) job.packed_bias[packed_row] = shift;
}
