// Takes the edges through their layers again, and the gradient back. For the weights' gradients it leaves each later
// layer's input in `hidden`, and the gradient of each layer's output in `grad_p` and `grads`. On the way forward, a
// lane parks the GELU's slopes where that gradient will go. The matrices are the layers' weights, then their
// transposes.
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

extern "C" __global__ void __launch_bounds__(THREADS, 1)
    edge_layers_backward(T* grad_e, T* grad_q, T* grad_p, T* hidden, T* grads, float* parts, const T* grad_y,
                         WARPKILN_EDGE_PARAMETERS) {
  follow_earlier_kernels();
  const auto graph = WARPKILN_GRAPH;
  const i64 plane = i64{residues} * neighbours * C;
  const auto grads_of = [=](int layer) { return layer == 0 ? grad_p : grads + (layer - 1) * plane; };
  VectorSums::clear();
  const Layers layers(weights, biases, norm_weight, norm_bias, GIVEN || grad_e != nullptr ? PRODUCTS : PRODUCTS + 1);

  graph.for_each_residue([&](u32 residue) {
    ColumnSums own_sums;
#pragma unroll 1
    for (u32 first = 0; first < neighbours; first += 16) {
      const Edges edges = graph.edges(residue, first);
      if (UPDATES) prefetch_rows<C>(grad_y, edges.own);
      Values values;
      const auto current = [&](int at) { return values[at]; };
      run_layers(values, layers, graph, edges, [&](int layer) {
        write_rows(grads_of(layer), edges.own, [&](int at) {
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

      Rows band;
#pragma unroll 1
      for (int layer = LAYERS - 1; layer > 0; --layer) {
        write_rows(grads_of(layer), edges.own, current);
        VectorSums::add(layer - 1, sum_columns(current));
        Product::chain(band.steps, values);
        const RowPieces slopes(grads_of(layer - 1), edges.own);
        layers.multiply<true>(values, band, layer);
        slopes.for_each([&](int at, float slope) { values[at] *= slope; });
      }
      write_rows(grad_p, edges.own, current);
      if constexpr (!GIVEN) {
        own_sums.add(current);
        if (grad_e == nullptr) continue;
        Product::chain(band.steps, values);
        layers.multiply<true>(values, band, 0);
        if (UPDATES) read_rows(grad_e, edges.own, [&](int at, float residual) { values[at] += residual; });
        write_rows(grad_e, edges.own, current);
      }
    }
    if (grad_q != nullptr && residue < residues) own_sums.store(grad_q + i64{residue} * C);
  });
  VectorSums::store(parts);
}
