// From sums in registers to a finished tile in shared memory, and on to the output.
#pragma once

#include "device/gemm/fragments.cuh"

namespace warpkiln {

/// Leaves the outputs in `sums`. `first_column` is that of the warp's sums in the whole output.
template <class G, int COUNT, class Epilogue>
WARPKILN_INLINE void apply_epilogue(float (&sums)[kEpilogueValues<G>][COUNT], const Epilogue& epilogue,
                                    const LaneRows<Epilogue>& lane, int first_column, int column_count) {
  float row_sums[COUNT / 8][2] = {};
#pragma unroll
  for (int pair = 0; pair < COUNT / 2; ++pair) {
    const int n = first_column + 8 * (pair / 2) + 2 * (lane_id() % 4) + pair % 2;
    const auto column = epilogue.column(min(n, column_count - 1));
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int index = 4 * (pair / 2) + 2 * half + pair % 2;
      float values[kEpilogueValues<G>];
#pragma unroll
      for (int value = 0; value < kEpilogueInputs<G>; ++value) values[value] = sums[value][index];
      if constexpr (G::kRowSums) {
        const float term = epilogue(values, lane.rows[half], column);
        row_sums[pair / 4][half] += n < column_count ? term : 0.0F;
      } else {
        epilogue(values, lane.rows[half], column);
      }
#pragma unroll
      for (int output = 0; output < G::kOutputs; ++output) sums[output][index] = values[output];
    }
  }
  if constexpr (G::kRowSums) {
#pragma unroll
    for (int run = 0; run < COUNT / 4; ++run) {
      const int half = run % 2;
      const int column = first_column + 16 * (run / 2);
      const float total = quad_sum(row_sums[run / 2][half]);
      if (lane_id() % 4 == 0 && 8 * half < lane.rows_left && column < column_count) {
        epilogue.take_row_sum(lane.rows[half], column, total);
      }
    }
  }
}

/// Writes a warp's results at (`row`, `column`) of the output tile, which is transposed if the output is.
template <bool TRANSPOSED, class OutputTile, int COUNT>
WARPKILN_INLINE void stage_output(OutputTile tile, const float (&results)[COUNT], int row, int column) {
  using T = typename OutputTile::Element;
  if constexpr (sizeof(T) == 2) {
    const int first_row = row + 8 * (lane_id() / 8 % 2);
#pragma unroll
    for (int first = 0; first < COUNT; first += 8) {
      u32 words[4];
#pragma unroll
      for (int word = 0; word < 4; ++word) {
        words[word] = pack_pair<T>(results[first + 2 * word], results[first + 2 * word + 1]);
      }
      const int first_column = column + 2 * first + 8 * (lane_id() / 16);
      store_matrices<TRANSPOSED>(TRANSPOSED ? tile.at(first_column + lane_id() % 8, first_row)
                                            : tile.at(first_row + lane_id() % 8, first_column),
                                 words);
    }
  } else {
#pragma unroll
    for (int index = 0; index < COUNT; index += 2) {
      const int own_row = row + lane_id() / 4 + 4 * (index % 4);
      const int own_column = column + 8 * (index / 4) + 2 * (lane_id() % 4);
      if constexpr (TRANSPOSED) {
        shared_at<float>(tile.at(own_column, own_row)) = results[index];
        shared_at<float>(tile.at(own_column + 1, own_row)) = results[index + 1];
      } else {
        shared_at<float2>(tile.at(own_row, own_column)) = {results[index], results[index + 1]};
      }
    }
  }
}

/// Stages each output of `sums` in its own tile.
template <class G, class OutputTile, int COUNT>
WARPKILN_INLINE void stage_results(OutputTile tiles, const float (&sums)[kEpilogueValues<G>][COUNT], int row,
                                   int column) {
#pragma unroll
  for (int output = 0; output < G::kOutputs; ++output) {
    stage_output<G::kTransposedOutput>(tiles[output], sums[output], row, column);
  }
}

/// Copies the staged tiles to (`row`, `column`) of the outputs.
template <class G, int THREADS, class OutputTile>
WARPKILN_INLINE void store_results(const Matrices<typename G::Output> (&out)[kOutputTensors<G>], OutputTile tiles,
                                   GemmSize size, int batch, int row, int column, int thread) {
#pragma unroll
  for (int output = 0; output < G::kOutputs; ++output) {
    const OutputPlace<G> place(batch, output);
    const auto window =
        oriented_window<G::kTransposedOutput>(out[place.tensor], place.matrix, row, column, size.rows, size.columns);
    if constexpr (G::kTransposedOutput && !G::kAlignedOutput) {
      store_whole_sectors<THREADS>(window, tiles[output], thread, row == 0);
    } else {
      store_tile<THREADS, G::kAlignedOutput>(window, tiles[output], thread);
    }
  }
}

}  // namespace warpkiln
