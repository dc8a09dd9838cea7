// Takes the edges through their layers again, and the gradient back. For the weights' gradients it leaves each later
// layer's input in `hidden`, and the gradient of each layer's output in `grads`. On the way forward, a lane parks the
// GELU's slopes where that gradient will go. The matrices are the layers' weights, then their transposes.
#include "message/edge_layers.cuh"

/// Each warp's own sums for the gradients of the biases, then of the norm's weight and bias.
struct VectorSums {
  static constexpr int kWarps = THREADS / 32;
  static constexpr int kNormWeight = LAYERS - 1;

  static WARPKILN_INLINE float& at(int warp, int vector, int column) {
    return shared_at<float>(shared_base() + Layers::kBytes + 4 * ((warp * VECTORS + vector) * PADDED_C + column));
  }

  static WARPKILN_INLINE void clear() {
    for (int column = threadIdx.x; column < kWarps * VECTORS * PADDED_C; column += THREADS) at(0, 0, column) = 0;
  }

  static WARPKILN_INLINE void add(int vector, const ColumnSums& sums) {
#pragma unroll
    for (int own = 0; own < ColumnSums::kCount; ++own) {
      at(threadIdx.x / 32, vector, ColumnSums::first_column() + own) += sums.of[own];
    }
  }

  static WARPKILN_INLINE void store(float* parts) {
    __syncthreads();
    for (int place = threadIdx.x; place < VECTORS * C; place += THREADS) {
      float sum = 0;
#pragma unroll
      for (int warp = 0; warp < kWarps; ++warp) sum += at(warp, place / C, place % C);
      parts[blockIdx.x * VECTORS * C + place] = sum;
    }
  }
};

template <class Term>
WARPKILN_INLINE ColumnSums sum_columns(Term term) {
  ColumnSums sums;
  sums.add(term);
  return sums;
}

/// Turns the normalised rows into the gradient of the norm's input.
WARPKILN_INLINE void undo_norm(Values& values, float2 scale, const T* grad_y, LaneRowNumbers rows) {
  Values grads;
  read_rows(grad_y, rows, [&](int at, float element) { grads[at] = element; });
  VectorSums::add(VectorSums::kNormWeight, sum_columns([&](int at) { return grads[at] * values[at]; }));
  VectorSums::add(VectorSums::kNormWeight + 1, sum_columns([&](int at) { return grads[at]; }));
  for_each_value([&](int at, int, int column) { grads[at] *= Layers::gain(column); });
  const RowMeans mean([&](int at, int) { return grads[at]; });
  const RowMeans along([&](int at, int) { return grads[at] * values[at]; });
  for_each_value([&](int at, int half, int) {
    values[at] = (half == 0 ? scale.x : scale.y) * (grads[at] - mean.of[half] - values[at] * along.of[half]);
  });
}

WARPKILN_INLINE void add_atomically(float* matrix, LaneRowNumbers rows, const Values& values) {
#pragma unroll
  for (int run = 0; run < PADDED_C / 8; ++run) {
    const int half = run % 2;
    const int group = run / 2 * 4 / kPieceSize;
    const int first = run / 2 * 4 % kPieceSize;
    if (rows.of[half] < 0 || !has_group(group)) continue;
    float* to = rows.address<C>(matrix, half) + piece_column<T>(group) + first;
    const auto value = [&](int index) { return values[sum_index<T>(group, half, first + index)]; };
#if __CUDA_ARCH__ >= 900 && !defined(WARPKILN_SM80_INSTRUCTIONS)
    asm volatile("red.global.add.v4.f32 [%0], {%1,%2,%3,%4};" ::"l"(to), "f"(value(0)), "f"(value(1)), "f"(value(2)),
                 "f"(value(3)));
#else
#pragma unroll
    for (int index = 0; index < 4; ++index) atomicAdd(to + index, value(index));
#endif
  }
}

extern "C" __global__ void __launch_bounds__(THREADS, 1)
    edge_layers_backward(T* grad_e, T* grad_q, float* r_sums, T* hidden, T* grads, float* parts, const T* grad_y,
                         const T* e, const T* q, const T* r, const T* dropout, const INDEX_T* index,
                         i64 index_batch_stride, i64 index_outer_stride, i64 index_inner_stride, const MASK_T* mask,
                         i64 mask_batch_stride, i64 mask_outer_stride, i64 mask_inner_stride, const T* weights,
                         const float* biases, const PARAM_T* norm_weight, const PARAM_T* norm_bias, float eps,
                         float factor, u32 residues, u32 length, u32 neighbours) {
  follow_earlier_kernels();
  const GridStrides index_strides{index_batch_stride, index_outer_stride, index_inner_stride};
  const GridStrides mask_strides{mask_batch_stride, mask_outer_stride, mask_inner_stride};
  const Graph graph{index, index_strides, UPDATES ? nullptr : mask, mask_strides, residues, length, neighbours};
  const i64 plane = i64{residues} * neighbours * C;
  VectorSums::clear();
  const Layers layers(weights, biases, norm_weight, norm_bias);

  graph.for_each_residue([&](u32 residue) {
    ColumnSums own_sums;
#pragma unroll 1
    for (u32 first = 0; first < neighbours; first += 16) {
      const Edges edges = graph.edges(residue, first);
      prefetch_rows<C>(e, graph.rows_after(residue, first));
      if (UPDATES) prefetch_rows<C>(grad_y, edges.own);
      if (UPDATES && dropout != nullptr) prefetch_rows<C>(dropout, edges.own);
      Values values;
      const auto current = [&](int at) { return values[at]; };
      run_layers(values, layers, edges, e, q, r, [&](int layer) {
        write_rows(grads + layer * plane, edges.own, [&](int at) {
          const Gelu result = gelu(values[at]);
          values[at] = result.value;
          return result.slope;
        });
        write_rows(hidden + layer * plane, edges.own, current);
      });

      if constexpr (UPDATES) {
        apply_dropout(values, dropout, edges.own);
        undo_norm(values, add_and_normalise(values, e, edges.own, eps), grad_y, edges.own);
        if (grad_e != nullptr) write_rows(grad_e, edges.own, current);
        apply_dropout(values, dropout, edges.own);
      } else {
        read_rows(grad_y, edges.residue, [&](int at, float element) {
          values[at] = factor * edges.mask[half_of(at)] * element * gelu(values[at]).slope;
        });
      }

#pragma unroll 1
      for (int layer = LAYERS - 1; layer >= 0; --layer) {
        write_rows(grads + layer * plane, edges.own, current);
        const ColumnSums sums = sum_columns(current);
        if (layer > 0) {
          VectorSums::add(layer - 1, sums);
        } else {
#pragma unroll
          for (int own = 0; own < ColumnSums::kCount; ++own) own_sums.of[own] += sums.of[own];
          if (r_sums != nullptr) add_atomically(r_sums, edges.neighbour, values);
          if (grad_e == nullptr) break;
        }
        Rows band;
        Product::chain(band.steps, values);
#pragma unroll
        for (float& value : values) value = 0;
        layers.multiply(values, band, LAYERS + layer);
        if (layer > 0) {
          read_rows(grads + (layer - 1) * plane, edges.own, [&](int at, float slope) { values[at] *= slope; });
        } else {
          if (UPDATES) read_rows(grad_e, edges.own, [&](int at, float residual) { values[at] += residual; });
          write_rows(grad_e, edges.own, current);
        }
      }
    }
    if (grad_q != nullptr && residue < residues) own_sums.store(grad_q + i64{residue} * C);
  });
  VectorSums::store(parts);
}
