// Writes one head's bias for one pair of tokens: the projection itself, and a masked copy for each sample.
#pragma once

#include "device/row_grid.cuh"

using namespace warpkiln;

struct LogitStrides {
  i64 layer;
  i64 head;
  GridStrides grid;

  /// Columns count the heads of all layers.
  WARPKILN_INLINE i64 of_column(int column) const { return column / HEADS * layer + column % HEADS * head; }
};

struct LogitWriter {
  T* y;
  LogitStrides y_strides;  // Its batch counts samples too.
  T* projection;
  LogitStrides projection_strides;
  const MASK_T* mask;
  i64 mask_batch_stride;
  i64 mask_sample_stride;
  i64 mask_key_stride;
  float inf;
  int samples;

  /// For columns `first`, `first + step` and so on up to `end`. `projected(column)` gives each.
  template <class Projected>
  WARPKILN_INLINE void write(GridPlace place, int first, int step, int end, Projected projected) const {
    constexpr float kLowest = is_same<T, f16> ? -65504.0F : is_same<T, bf16> ? -3.3895314e38F : -3.4028235e38F;
    if (!place.exists) return;
    if (projection != nullptr) {
      T* target = projection + place.offset(projection_strides.grid);
      for (int column = first; column < end; column += step) {
        target[projection_strides.of_column(column)] = projected(column);
      }
    }
#pragma unroll 1
    for (int sample = 0; sample < samples; ++sample) {
      const float keep =
          MASKED ? float(mask[place.offset({mask_batch_stride, 0, mask_key_stride}) + sample * mask_sample_stride]) : 1;
      const float penalty = keep == 1 ? 0.0F : inf * (1 - keep);
      T* target = y + GridPlace{place.batch * samples + sample, place.outer, place.inner}.offset(y_strides.grid);
#pragma unroll 8
      for (int column = first; column < end; column += step) {
        const float logit = BASE_2 ? kLog2E * projected(column) : projected(column) - penalty;
        target[y_strides.of_column(column)] = logit < kLowest ? kLowest : logit;
      }
    }
  }
};

#define WARPKILN_LOGIT_PARAMETERS                                                                          \
  T *y, i64 y_layer_stride, i64 y_head_stride, i64 y_batch_stride, i64 y_outer_stride, i64 y_inner_stride, \
      T *projection, i64 projection_layer_stride, i64 projection_head_stride, i64 projection_batch_stride, \
      i64 projection_outer_stride, i64 projection_inner_stride, const MASK_T *mask, i64 mask_batch_stride, \
      i64 mask_sample_stride, i64 mask_key_stride, float inf, int samples

#define WARPKILN_LOGIT_WRITER                                                                         \
  LogitWriter {                                                                                       \
    y, {y_layer_stride, y_head_stride, {y_batch_stride, y_outer_stride, y_inner_stride}}, projection, \
        {projection_layer_stride,                                                                     \
         projection_head_stride,                                                                      \
         {projection_batch_stride, projection_outer_stride, projection_inner_stride}},                \
        mask, mask_batch_stride, mask_sample_stride, mask_key_stride, inf, samples                    \
  }
