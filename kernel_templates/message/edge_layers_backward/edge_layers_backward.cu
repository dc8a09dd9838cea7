// Takes the edges through their layers again, and the gradient back. For the weights' gradients it leaves each later
// layer's input in `hidden`, and the gradient of each layer's output in `grad_p` and `grads`. On the way forward, a
// lane parks the GELU's slopes where that gradient will go. The matrices are the layers' weights, then their
// transposes.
#include "common/band_sums.cuh"
#include "message/edge_layers.cuh"

/// For the gradients of the biases, then of the norm's weight and bias.
using VectorSums = BlockSums<VECTORS, Layers::kBytes>;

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
        const float2 scale = add_and_normalise(values, e, edges.own, eps);
        Values incoming;
        read_rows(grad_y, edges.own, [&](int at, float element) { incoming[at] = element; });
        VectorSums::undo_norm(values, scale, incoming, [](int, int column) { return Layers::gain(column); });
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
