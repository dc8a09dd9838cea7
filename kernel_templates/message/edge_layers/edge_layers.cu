// ProteinMPNN's layers on the edges, which never leave registers. They end in a masked sum over each residue's
// neighbours or, with UPDATES, in a residual and a layer norm.
#include "message/edge_layers.cuh"

extern "C" __global__ void __launch_bounds__(THREADS, 1) edge_layers(T* y, WARPKILN_EDGE_PARAMETERS) {
  follow_earlier_kernels();
  const auto graph = WARPKILN_GRAPH;
  const Layers layers(weights, biases, norm_weight, norm_bias, PRODUCTS - 1);

  graph.for_each_residue([&](u32 residue) {
    ColumnSums message;
#pragma unroll 1
    for (u32 first = 0; first < neighbours; first += 16) {
      const Edges edges = graph.edges(residue, first);
      Values values;
      run_layers(values, layers, graph, edges, [&](int) {
      // By index: with a range loop here, the compiler keeps `values` in local memory.
#pragma unroll
        for (int at = 0; at < PADDED_C / 2; ++at) values[at] = gelu(values[at]).value;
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
