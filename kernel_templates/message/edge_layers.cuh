// What the layers on a graph's edges and their backward share. A warp takes one residue at a time, and its edges in
// bands of sixteen, so a sum over neighbours never leaves the warp.
#pragma once

#include "common/band_values.cuh"
#include "device/band/panel.cuh"
#include "message/edge_index.cuh"
#include "message/gelu.cuh"

using Product = Multiplier<T, static_cast<Precision>(PRECISION), WGMMA, true>;
using Rows = Band<T, C, PADDED_C>;

/// With GIVEN, the first layer's output p is an input, and that layer has no matrix.
inline constexpr int kFirstLayer = GIVEN ? 1 : 0;

/// The weights stay in shared memory if they all fit. If not, the whole block fetches the next matrix as soon as it is
/// done with one. They are used in a cycle: up through the layers, and then down as far as `last`.
class Layers {
  using Matrix = SnugTile<T, PADDED_C, PADDED_C>;
  static constexpr int kBiases = (RESIDENT ? MATRICES : 1) * Matrix::kBytes;
  static constexpr int kNorm = kBiases + 4 * PRODUCTS * PADDED_C;

 public:
  static constexpr int kBytes = kNorm + 8 * PADDED_C;

  /// Synchronises the block.
  WARPKILN_INLINE Layers(const T* weights, const float* biases, const PARAM_T* norm_weight, const PARAM_T* norm_bias,
                         int last)
      : weights_(weights), last_(last) {
#pragma unroll 1
    for (int matrix = 0; matrix < (RESIDENT ? MATRICES : 1); ++matrix) fetch(matrix);
    for (int at = threadIdx.x; at < PRODUCTS * PADDED_C; at += THREADS) number(kBiases, at) = biases[at];
    for (int column = threadIdx.x; UPDATES && column < PADDED_C; column += THREADS) {
      number(kNorm, column) = norm_weight != nullptr && column < C ? float(norm_weight[column]) : 1.0F;
      number(kNorm, PADDED_C + column) = norm_bias != nullptr && column < C ? float(norm_bias[column]) : 0.0F;
    }
    wait();
  }

  WARPKILN_INLINE ~Layers() { wait_async_copies<0>(); }

  /// values += band w^T for the layer's weights w, or values = band w if `BACK`.
  template <bool BACK = false>
  WARPKILN_INLINE void multiply(Values& values, const Rows& band, int layer) const {
    const int matrix = (BACK ? PRODUCTS : 0) + layer - kFirstLayer;
    if constexpr (!RESIDENT) wait();
    Matrix tile = place_of(matrix);
    asm volatile("" : "+r"(tile.address));  // Or its steps' addresses are kept in registers from one use to the next.
    if constexpr (!WGMMA) __syncwarp();     // Or the tile is read long before its turn, which spills.
    Product::start(values, band.steps, tile, !BACK);
    Product::finish(values);
    if constexpr (RESIDENT) return;
    __syncthreads();
    fetch(matrix == last_ ? 0 : BACK ? matrix - 1 : matrix == PRODUCTS - 1 ? MATRICES - 1 : matrix + 1);
  }

  static WARPKILN_INLINE void set_to_bias(Values& values, int layer) {
#pragma unroll
    for (int at = 0; at < PADDED_C / 2; at += 4) {
      const int column = (layer - kFirstLayer) * PADDED_C + 2 * at + lane_id() % 4 * 2;
      const auto pair = shared_at<float2>(shared_base() + kBiases + 4 * column);
      values[at] = values[at + 2] = pair.x;
      values[at + 1] = values[at + 3] = pair.y;
    }
  }

  static WARPKILN_INLINE float gain(int column) { return number(kNorm, column); }
  static WARPKILN_INLINE float shift(int column) { return number(kNorm, PADDED_C + column); }

 private:
  static WARPKILN_INLINE float& number(int table, int at) { return shared_at<float>(shared_base() + table + 4 * at); }
  static WARPKILN_INLINE Matrix place_of(int matrix) { return Matrix{shared_base()}[RESIDENT ? matrix : 0]; }

  WARPKILN_INLINE void fetch(int matrix) const {
    load_whole_tile_async<THREADS>(place_of(matrix), weights_ + matrix * PADDED_C * PADDED_C, PADDED_C, threadIdx.x);
    commit_async_copies();
  }

  static WARPKILN_INLINE void wait() {
    wait_async_copies<0>();
    if constexpr (WGMMA) fence_async_proxy();
    __syncthreads();
  }

  const T* weights_;
  int last_;
};

/// A lane's two edges: their rows of e, q and r, and their masks. An edge that does not exist has no rows, and mask 0.
struct Edges {
  LaneRowNumbers own;
  LaneRowNumbers residue;
  LaneRowNumbers neighbour;
  float mask[2];
};

struct Graph {
  const T* p;
  const T* e;
  const T* q;
  const T* r;
  const T* dropout;
  EdgeIndex<INDEX_T> index;
  const MASK_T* mask;
  GridStrides mask_strides;
  u32 residues;  // Of the whole batch.

  static WARPKILN_INLINE u32 residue_step() { return gridDim.x * WARPGROUPS * 4; }

  /// Warps that must multiply together go on together, so `visit` may get residues past the end.
  template <class Visit>
  WARPKILN_INLINE void for_each_residue(Visit visit) const {
    const u32 lead = warp_id() / 4 * gridDim.x * 4;
    const u32 end = RESIDENT ? residues : residues + lead;
    for (u32 first = lead + blockIdx.x * 4; first < end; first += residue_step()) visit(first + warp_id() % 4);
  }

  WARPKILN_INLINE LaneRowNumbers rows(u32 residue, u32 first) const {
    const u32 start = residue * index.neighbours;
    return LaneRowNumbers::from(start + first, residue < residues ? start + index.neighbours : 0);
  }

  WARPKILN_INLINE LaneRowNumbers rows_after(u32 residue, u32 first) const {
    return first + 16 < index.neighbours ? rows(residue, first + 16) : rows(residue + residue_step(), 0);
  }

  /// Also asks L2 for what these edges need late, and the next ones first.
  WARPKILN_INLINE Edges edges(u32 residue, u32 first) const {
    Edges edges{rows(residue, first), {{-1, -1}}, {{-1, -1}}, {0, 0}};
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      if (edges.own.of[half] < 0) continue;
      const GridPlace place{residue / index.length, residue % index.length, first + lane_id() / 4 + 8 * half};
      edges.residue.of[half] = residue;
      if constexpr (!GIVEN) edges.neighbour.of[half] = index.neighbour_at(place);
      edges.mask[half] = !UPDATES && mask != nullptr ? float(mask[place.offset(mask_strides)]) : 1.0F;
    }
    prefetch_rows<C>(GIVEN ? p : e, rows_after(residue, first));
    if (UPDATES && GIVEN) prefetch_rows<C>(e, edges.own);
    if (UPDATES && dropout != nullptr) prefetch_rows<C>(dropout, edges.own);
    return edges;
  }
};

#define WARPKILN_EDGE_PARAMETERS                                                                                   \
  const T *p, const T *e, const T *q, const T *r, const T *dropout, WARPKILN_INDEX_PARAMETERS, const MASK_T *mask, \
      i64 mask_batch_stride, i64 mask_outer_stride, i64 mask_inner_stride, const T *weights, const float *biases,  \
      const PARAM_T *norm_weight, const PARAM_T *norm_bias, float eps, float factor, u32 residues

#define WARPKILN_GRAPH                                                                                             \
  Graph {                                                                                                          \
    p, e, q, r, dropout, WARPKILN_INDEX, mask, {mask_batch_stride, mask_outer_stride, mask_inner_stride}, residues \
  }

/// Takes the edges to the last layer's output. Between layers, `activate(layer)` applies the GELU to `values`.
template <class Activate>
WARPKILN_INLINE void run_layers(Values& values, const Layers& layers, const Graph& graph, const Edges& edges,
                                Activate activate) {
  Rows band;
  const auto take = [&](int at, float element) { values[at] = element; };
  if constexpr (GIVEN) {
    read_rows(graph.p, edges.own, take);
  } else {
    band.load(graph.e, edges.own);
    read_rows(graph.q, edges.residue, take);
    read_rows(graph.r, edges.neighbour, [&](int at, float element) { values[at] += element; });
    band.ready_for<Product>();
    layers.multiply(values, band, 0);
  }
#pragma unroll 1
  for (int layer = 1; layer < LAYERS; ++layer) {
    activate(layer - 1);
    Product::chain(band.steps, values);
    Layers::set_to_bias(values, layer);
    layers.multiply(values, band, layer);
  }
}

WARPKILN_INLINE void apply_dropout(Values& values, const T* dropout, LaneRowNumbers rows) {
  if (dropout != nullptr) read_rows(dropout, rows, [&](int at, float element) { values[at] *= element; });
}

WARPKILN_INLINE float2 add_and_normalise(Values& values, const T* e, LaneRowNumbers rows, float eps) {
  read_rows(e, rows, [&](int at, float element) { values[at] += element; });
  return normalise_rows(values, rows, eps);
}
