// Stores each row of a stack of matrices as a fraction of its length, and notes that length. A warp takes one row.
//
// The columns are first multiplied by a norm's weight, or by the bounds of the rows that make their inputs. A layer is
// written as blocks of columns, in groups of 32 rows: either a plain matrix, or the image of tiles in shared memory.
#include "blocks/ranges.cuh"
#include "device/band/lane_order.cuh"

using namespace warpkiln;

/// The column of a product's sums that `Multiplier::chain` puts at position `k` of the depth.
WARPKILN_INLINE u32 chained_column(u32 k) { return sizeof(T) == 4 ? k / 8 * 8 + k % 4 * 2 + k / 4 % 2 : k; }

extern "C" __global__ void __launch_bounds__(THREADS)
    pack_scaled(T* packed, float* lengths, float* sums, const SOURCE* source, const SOURCE* gains,
                const float* input_lengths, i64 layer_stride, i64 part_stride, i64 row_stride, i64 column_stride,
                u32 parts, u32 rows, u32 columns, u32 input_factors, i64 lengths_stride, i64 packed_layer_stride,
                i64 packed_block_stride, i64 packed_group_stride, i64 packed_plane_stride, u32 block_columns,
                u32 is_tiled, u32 rows_in_lane_order, u32 depth_in_lane_order) {
  follow_earlier_kernels();
  const u32 layer = blockIdx.y;
  const u32 position = blockIdx.x * (THREADS / 32) + threadIdx.x / 32;
  if (position >= parts * rows) return;
  const u32 row = rows_in_lane_order != 0 ? column_at_output<f16>(position) : position;
  const SOURCE* own = source + layer * layer_stride + row / rows * part_stride + row % rows * row_stride;
  const auto value_at = [&](u32 column) {
    double value = float(own[column * column_stride]);
    if (gains != nullptr) value *= float(gains[(i64{layer} * parts + row / rows) * columns + column]);
    for (u32 factor = 0; factor < input_factors; ++factor)
      value *= weight_bound(input_lengths[layer * lengths_stride + factor * columns + column]);
    return value;
  };

  double squares = 0;
  double sum = 0;
  for (u32 column = lane_id(); column < columns; column += 32) {
    const double value = value_at(column);
    squares += value * value;
    sum += value;
  }
  for (int distance = 1; distance < 32; distance *= 2) {
    squares += __shfl_xor_sync(~0U, squares, distance);
    sum += __shfl_xor_sync(~0U, sum, distance);
  }
  const auto length = static_cast<float>(sqrt(squares));
  lengths[layer * lengths_stride + row] = length;
  if (sums != nullptr) sums[layer * lengths_stride + row] = static_cast<float>(sum);

  const double factor = kStoredLength / weight_bound(length);
  T* const target = packed + layer * packed_layer_stride + position / 32 * packed_group_stride;
  const u32 swizzle = is_tiled != 0 ? position % 8 * block_columns * sizeof(T) / 128 * Piece<T>::kSize : 0;
  for (u32 k = lane_id(); k < columns; k += 32) {
    const u32 summed = is_tiled != 0 ? chained_column(k) : k;
    const auto value =
        static_cast<float>(factor * value_at(depth_in_lane_order != 0 ? column_at_output<f16>(summed) : summed));
    T* const place = target + k / block_columns * packed_block_stride + position % 32 * block_columns +
                     (k % block_columns ^ swizzle);
    *place = FORM == FORM_plain ? value : round_to_tf32(value);
    if constexpr (FORM == FORM_tf32x3) place[packed_plane_stride] = tf32_remainder(value);
  }
}
