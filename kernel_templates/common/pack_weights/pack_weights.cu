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
/// That memory is kept small, since the kernel that starts beside this one inherits its split of shared memory and L1.
template <class Weight>
WARPKILN_INLINE void store_square(const Job& job, T* matrix, int first_position, int first_column, Weight weight) {
  constexpr int kPieces = 4;
  constexpr int kSize = Piece<T>::kSize;
  __shared__ Piece<T> strips[WARPS][kSide][kPieces + 1];
  auto& strip = strips[threadIdx.x / 32];
#pragma unroll
  for (int first = 0; first < kSide; first += kPieces * kSize) {
#pragma unroll
    for (int piece = 0; piece < kPieces; ++piece)
      strip[lane_id()][piece] = Piece<T>::of([&](int index) { return weight(first + piece * kSize + index); });
    __syncwarp();
    const int column = first_column + first + lane_id() % kPieces * kSize;
#pragma unroll
    for (int pass = 0; pass < kPieces; ++pass) {
      const int row = (32 * pass + lane_id()) / kPieces;
      if (first_position + row >= job.padded.rows || column >= job.padded.columns) continue;
      const Piece<T> piece = strip[row][lane_id() % kPieces];
      piece.store(matrix + job.offset(job.packed_row(first_position + row), column));
    }
    __syncwarp();
  }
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

/// A norm's weights, of which either may be null.
struct FoldedNorm {
  const SOURCE* gamma;
  const SOURCE* beta;
  int layer_rows;  // Zero if nothing is folded.
  i64 layer_stride;
};

/// A warp's packed row, in which a lane has every 32nd column. The kernel is all latency, so the constructor works out
/// what it can while the earlier kernels still run.
class PackedRow {
  static constexpr int kBatch = 12;  // Loads in flight.

 public:
  WARPKILN_INLINE PackedRow(const Job& job, const FoldedNorm& norm, int position)
      : job_(job),
        row_(job.row_at(position)),
        packed_row_(job.packed_row(position)),
        column_(job.column_at(lane_id())) {
    const int source_row = min(row_, job.size.rows - 1);
    const int layer = norm.layer_rows > 0 ? source_row / norm.layer_rows : 0;
    source_ = job.source + layer * norm.layer_stride + (source_row - layer * norm.layer_rows) * job.row_stride;
    if (norm.layer_rows > 0 && norm.gamma != nullptr) gamma_ = norm.gamma + layer * job.size.columns;
    if (norm.layer_rows > 0 && norm.beta != nullptr) beta_ = norm.beta + layer * job.size.columns;
    // Every layout repeats after 64 columns.
    offsets_[0] = job.offset(packed_row_, lane_id());
    offsets_[1] = job.offset(packed_row_, lane_id() + 32);
    period_ = job.offset(packed_row_, lane_id() + 64) - offsets_[0];

    const int line = min(lane_id() * int{128 / sizeof(SOURCE)}, job.size.columns - 1);
    prefetch_to_l2(source_ + line * job.column_stride);
    if (gamma_ != nullptr) prefetch_to_l2(gamma_ + line);
    if (beta_ != nullptr) prefetch_to_l2(beta_ + line);
    if (job.bias != nullptr) prefetch_to_l2(job.bias + source_row);
  }

  WARPKILN_INLINE void pack() const {
    float shift = lane_id() == 0 ? job_.bias_of(row_) : 0.0F;
    if (job_.padded.columns <= 4 * 32) {
      shift += pack_batch<4>(0);
    } else {
#pragma unroll 1
      for (int first = 0; first < job_.padded.columns; first += 32 * kBatch) shift += pack_batch<kBatch>(first);
    }
    if (beta_ != nullptr) shift = sum_over_lanes<32>(shift);
    if (lane_id() == 0 && job_.packed_bias != nullptr) job_.packed_bias[packed_row_] = shift;
  }

 private:
  /// Returns this lane's share of w beta.
  template <int COUNT>
  WARPKILN_INLINE float pack_batch(int first) const {
    float weights[COUNT];
    float scales[COUNT];
    float shifts[COUNT];
#pragma unroll
    for (int index = 0; index < COUNT; ++index) {
      // Reads past the edge are clamped, not skipped, so that none waits for another.
      const int column = min(first + 32 * index + column_, job_.size.columns - 1);
      weights[index] = float(source_[column * job_.column_stride]);
      scales[index] = gamma_ != nullptr ? float(gamma_[column]) : 1.0F;
      shifts[index] = beta_ != nullptr ? float(beta_[column]) : 0.0F;
    }
    float shift = 0;
#pragma unroll
    for (int index = 0; index < COUNT; ++index) {
      const bool exists = row_ < job_.size.rows && first + 32 * index + column_ < job_.size.columns;
      shift += exists && beta_ != nullptr ? weights[index] * shifts[index] : 0.0F;
      const float weight = exists ? weights[index] * scales[index] : 0.0F;
      T* target = job_.packed + offsets_[index % 2] + (first / 64 + index / 2) * period_;
      if (first + 32 * index + lane_id() >= job_.padded.columns) continue;
      *target = job_.rounded(weight);
      if (job_.is_split()) target[job_.plane()] = tf32_remainder(weight);
    }
    return shift;
  }

  const Job& job_;
  int row_;
  int packed_row_;
  int column_;  // Lane orders move a column only within its 32.
  const SOURCE* source_;
  const SOURCE* gamma_ = nullptr;
  const SOURCE* beta_ = nullptr;
  int offsets_[2];
  int period_;
};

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
  const Job job = blockIdx.y == 0   ? WARPKILN_JOB(0)
                  : blockIdx.y == 1 ? WARPKILN_JOB(1)
                  : blockIdx.y == 2 ? WARPKILN_JOB(2)
                  : blockIdx.y == 3 ? WARPKILN_JOB(3)
                  : blockIdx.y == 4 ? WARPKILN_JOB(4)
                                    : WARPKILN_JOB(5);
  const FoldedNorm norm{gamma, beta, blockIdx.y == 0 ? layer_rows : 0, layer_stride};
  if (job.row_stride == 1 && norm.layer_rows == 0 && job.packs_whole_pieces()) {
    job.prefetch();
    follow_earlier_kernels();
    return pack_by_columns(job);
  }
  const int position = blockIdx.x * WARPS + threadIdx.x / 32;
  const PackedRow row(job, norm, position);
  follow_earlier_kernels();
  if (position < job.padded.rows) row.pack();
}
