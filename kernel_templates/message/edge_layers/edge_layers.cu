// ProteinMPNN's layers on the edges, which never leave registers. They end in a masked sum over each residue's
// neighbours or, with UPDATES, in a residual and a layer norm.
#include "message/edge_layers.cuh"

extern "C" __global__ void __launch_bounds__(THREADS, 1)
    edge_layers(T* y, const T* e, const T* q, const T* r, const T* dropout, const INDEX_T* index,
                i64 index_batch_stride, i64 index_outer_stride, i64 index_inner_stride, const MASK_T* mask,
                i64 mask_batch_stride, i64 mask_outer_stride, i64 mask_inner_stride, const T* weights,
                const float* biases, const PARAM_T* norm_weight, const PARAM_T* norm_bias, float eps, float factor,
                u32 residues, u32 length, u32 neighbours) {
  follow_earlier_kernels();
  const GridStrides index_strides{index_batch_stride, index_outer_stride, index_inner_stride};
  const GridStrides mask_strides{mask_batch_stride, mask_outer_stride, mask_inner_stride};
  const Graph graph{index, index_strides, UPDATES ? nullptr : mask, mask_strides, residues, length, neighbours};
  const Layers layers(weights, biases, norm_weight, norm_bias);

  graph.for_each_residue([&](u32 residue) {
    ColumnSums message;
#pragma unroll 1
    for (u32 first = 0; first < neighbours; first += 16) {
      const Edges edges = graph.edges(residue, first);
      prefetch_rows<C>(e, graph.rows_after(residue, first));
      if (UPDATES && dropout != nullptr) prefetch_rows<C>(dropout, edges.own);
      Values values;
      run_layers(values, layers, edges, e, q, r, [&](int) {
#pragma unroll
        for (float& value : values) value = gelu(value).value;
      });
      if constexpr (UPDATES) {
        apply_dropout(values, dropout, edges.own);
        add_and_normalise(values, e, edges.own, eps);
        for_each_value([&](int at, int, int column) {
          values[at] = fmaf(values[at], Layers::gain(column), Layers::shift(column));
        });
        write_rows(y, edges.own, [&](int at) { return values[at]; });
      } else {
        message.add([&](int at) { return factor * edges.mask[half_of(at)] * gelu(values[at]).value; });
      }
    }
    if (!UPDATES && residue < residues) message.store(y + i64{residue} * C);
  });
}
