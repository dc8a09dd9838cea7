// Readies up to four weight matrices, of any strides, for the matrix cores in one launch: converts them to T, rounds or
// splits them for TF32, pads them with zeros and reorders them. Their biases become fp32, in the same order.
//
// The first may have a norm's weights folded in, w' = w gamma and b' = b + w beta. Its rows then come in layers of
// `layer_rows`, each with its own gamma and beta. A warp makes one packed row; blockIdx.y picks the matrix.
#include "device/band/lane_order.cuh"

using namespace warpkiln;

// The bits of `form`.
inline constexpr int kDepthInLaneOrder = 1;
inline constexpr int kOutputInLaneOrder = 2;
inline constexpr int kPaired = 4;  // Each group of rows is followed by room for a group of another matrix.
inline constexpr int kRounded = 8;

struct Job {
  const SOURCE* source;
  i64 row_stride;
  i64 column_stride;
  const SOURCE* bias;
  T* packed;
  float* packed_bias;
  int pitch;
  int low_offset;  // If not zero, what rounding loses is written this far on.
  int rows;
  int columns;
  int padded_rows;
  int padded_columns;
  int form;
};

#define WARPKILN_JOB_PARAMETERS(n)                                                                             \
  const SOURCE *source##n, i64 row_stride##n, i64 column_stride##n, const SOURCE *bias##n, T *packed##n,       \
      float *packed_bias##n, int pitch##n, int low_offset##n, int rows##n, int columns##n, int padded_rows##n, \
      int padded_columns##n, int form##n
#define WARPKILN_JOB(n)                                                                                               \
  Job {                                                                                                               \
    source##n, row_stride##n, column_stride##n, bias##n, packed##n, packed_bias##n, pitch##n, low_offset##n, rows##n, \
        columns##n, padded_rows##n, padded_columns##n, form##n                                                        \
  }

extern "C" __global__ void __launch_bounds__(32 * WARPS)
    pack_weights(WARPKILN_JOB_PARAMETERS(0), WARPKILN_JOB_PARAMETERS(1), WARPKILN_JOB_PARAMETERS(2),
                 WARPKILN_JOB_PARAMETERS(3), const SOURCE* gamma, const SOURCE* beta, int layer_rows,
                 i64 layer_stride) {
  constexpr int kBatch = 8;  // Loads in flight.
  const Job job = blockIdx.y == 0   ? WARPKILN_JOB(0)
                  : blockIdx.y == 1 ? WARPKILN_JOB(1)
                  : blockIdx.y == 2 ? WARPKILN_JOB(2)
                                    : WARPKILN_JOB(3);
  const int position = blockIdx.x * WARPS + threadIdx.x / 32;
  if (position >= job.padded_rows) return;
  const int row = job.form & kOutputInLaneOrder ? column_at_output<T>(position) : position;
  const int packed_row = position + (job.form & kPaired ? position / kGroupColumns<T> * kGroupColumns<T> : 0);
  const bool folds = blockIdx.y == 0 && layer_rows > 0;
  const int layer = folds ? row / layer_rows : 0;
  const SOURCE* source = job.source + layer * layer_stride + (row - layer * layer_rows) * job.row_stride;

  float shift = lane_id() == 0 && job.bias != nullptr && row < job.rows ? float(job.bias[row]) : 0.0F;
  for (int first = lane_id(); first < job.padded_columns; first += 32 * kBatch) {
    float weights[kBatch] = {};
#pragma unroll
    for (int index = 0; index < kBatch; ++index) {
      const int k = first + 32 * index;
      const int column = job.form & kDepthInLaneOrder ? column_at_depth<T>(k) : k;
      const bool exists = row < job.rows && column < job.columns;
      const auto read = [&](bool wanted, const SOURCE* from, i64 offset, SOURCE otherwise) {
        return float(exists && wanted ? from[offset] : otherwise);
      };
      const float weight = read(true, source, column * job.column_stride, 0.0F);
      shift += folds ? weight * read(beta != nullptr, beta, layer * job.columns + column, 0.0F) : 0.0F;
      weights[index] = weight * read(folds && gamma != nullptr, gamma, layer * job.columns + column, 1.0F);
    }
#pragma unroll
    for (int index = 0; index < kBatch && first + 32 * index < job.padded_columns; ++index) {
      T* target = job.packed + packed_row * job.pitch + first + 32 * index;
      *target = sizeof(T) == 4 && job.form & kRounded ? round_to_tf32(weights[index]) : weights[index];
      if (sizeof(T) == 4 && job.low_offset != 0) target[job.low_offset] = tf32_remainder(weights[index]);
    }
  }
  shift = sum_over_lanes<32>(shift);
  if (lane_id() == 0 && job.packed_bias != nullptr) job.packed_bias[packed_row] = shift;
}
