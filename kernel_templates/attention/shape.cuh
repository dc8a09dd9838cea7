// The attention templates' constants and common parameters, as the core takes them.
#pragma once

#include "device/attention/logits.cuh"
#include "device/attention/sweep.cuh"

using namespace warpkiln;

// The manifests list precisions and maskings in the order of the enumerations.
using Shape = AttentionShape<T, BIAS_T, BIAS_IN_BASE_2, static_cast<Precision>(PRECISION), WGMMA,
                             static_cast<Masking>(MASKING), D, PADDED_D, TILE, WARPGROUPS>;
using Product = Shape::Product;
using Own = OwnTokens<Shape>;

#define WARPKILN_ATTENTION_PARAMETERS                                                                             \
  const __grid_constant__ TensorMap k_map, const __grid_constant__ TensorMap v_map,                               \
      const __grid_constant__ TensorMap bias_map, WARPKILN_HEADS_PARAMETERS(const T, q),                          \
      WARPKILN_HEADS_PARAMETERS(const T, k), WARPKILN_HEADS_PARAMETERS(const T, v), const BIAS_T *bias,           \
      i64 bias_batch_stride, i64 bias_head_stride, i64 bias_query_stride, const int *mask, i64 mask_batch_stride, \
      i64 mask_row_stride, float scale, int batch, int rows, int heads, int queries, int keys

#define WARPKILN_ATTENTION_INPUTS(q_map)                                                       \
  Shape::Inputs {                                                                              \
    WARPKILN_HEADS(q, q_map), WARPKILN_HEADS(k, &k_map), WARPKILN_HEADS(v, &v_map),            \
        {bias, bias_batch_stride, 0, bias_head_stride, bias_query_stride, &bias_map},          \
        {mask, mask_batch_stride, mask_row_stride}, {batch, rows, heads, queries, keys}, scale \
  }
