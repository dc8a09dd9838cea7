// o = sigmoid(gate) * softmax(scale q k^T + bias, masked) v, for the few rows that the samples of a structure make.
//
// A block takes ITEMS runs of queries at a time, each of one head. The bias is what the products start from, which
// spares its registers. The ring's first stage holds the queries, each later one a tile of keys, and the last the
// gates. Every stage has a part for each item. The launches that follow read none of these, so L2 is told to drop them
// first, and keeps more of the residual stream.
#include "attention/softmax.cuh"
#include "device/fed_ring.cuh"

using Stages = FedRing<STAGES, ITEMS * PART_BYTES, ITEMS * WARPGROUPS>;
using Tokens = Tile<T, TILE, 64>;
using OwnTile = Tile<T, Shape::kOwn, 64>;
using BiasTile = SnugTile<BIAS_T, Shape::kOwn, TILE>;
static_assert(Stages::kBytes == SHARED_BYTES && BiasTile::kBytes + 2 * Tokens::kBytes == PART_BYTES,
              "the manifest disagrees with the core");

struct KeyStage {
  u32 address;

  WARPKILN_INLINE Tokens keys() const { return {address}; }
  WARPKILN_INLINE Tokens values() const { return keys()[1]; }
  WARPKILN_INLINE BiasTile bias() const { return {keys()[2].address}; }
};

WARPKILN_INLINE u32 item_count(AttentionSize size) {
  return size.batch * size.rows * size.heads * ceil_div(size.queries, Shape::kOwn);
}

/// Calls `visit` with the number of the first item of each of this block's turns.
template <class Visit>
WARPKILN_INLINE void for_each_turn(AttentionSize size, Visit visit) {
#pragma unroll 1
  for (u32 first = blockIdx.x * ITEMS; first < item_count(size); first += gridDim.x * ITEMS) visit(first);
}

/// A block with one item too many does the last one twice.
WARPKILN_INLINE SweepItem item_of(AttentionSize size, u32 number) {
  const u32 tiles = ceil_div(size.queries, Shape::kOwn);
  number = min(number, item_count(size) - 1);
  const int tile = take_index(number, tiles);
  const int row = take_index(number, size.rows);
  const int head = take_index(number, size.heads);
  return {{int(number), row, head}, tile * Shape::kOwn};
}

WARPKILN_INLINE void feed_own(Stages& ring, const Heads<const T>& heads, const SweepItem (&items)[ITEMS]) {
  const auto [stage, arrived] = ring.claim(ITEMS * OwnTile::kBytes);
#pragma unroll
  for (int part = 0; part < ITEMS; ++part)
    load_tokens<Shape, true>(OwnTile{stage + part * PART_BYTES}, heads, items[part].index, {items[part].first_token, 0},
                             {}, arrived);
}

WARPKILN_INLINE void feed(Stages& ring, const Shape::Inputs& in, const Heads<const T>& gates, u32 first) {
  SweepItem items[ITEMS];
#pragma unroll
  for (int part = 0; part < ITEMS; ++part) items[part] = item_of(in.size, first + part);
  const auto load_bias = [&](u32 address, Barrier arrived, int key) {
#pragma unroll
    for (int part = 0; part < ITEMS; ++part) {
      const auto [index, first_query] = items[part];
      load_tokens<Shape, true>(KeyStage{address + part * PART_BYTES}.bias(), in.bias, {index.batch, 0, index.head},
                               {first_query, key}, {}, arrived);
    }
  };
  // The launch just before never writes the bias, so an empty ring need not wait for it.
  const int early_keys = first == blockIdx.x * ITEMS ? min(in.size.keys, (STAGES - 1) * TILE) : 0;
#pragma unroll 1
  for (int key = 0; key < early_keys; key += TILE) {
    const auto [address, arrived] = Stages::unused(1 + key / TILE);
    load_bias(address, arrived, key);
  }
  follow_earlier_kernels();
  feed_own(ring, in.q, items);
#pragma unroll 1
  for (int key = 0; key < in.size.keys; key += TILE) {
    const auto [address, arrived] = ring.claim(ITEMS * PART_BYTES);
    if (key >= early_keys) load_bias(address, arrived, key);
#pragma unroll
    for (int part = 0; part < ITEMS; ++part) {
      const KeyStage stage{address + part * PART_BYTES};
      load_tokens<Shape, true>(stage.keys(), in.k, items[part].index, {key, 0}, {}, arrived);
      load_tokens<Shape, true>(stage.values(), in.v, items[part].index, {key, 0}, {}, arrived);
    }
  }
  feed_own(ring, gates, items);
}

WARPKILN_INLINE void attend(Stages& ring, const Shape::Inputs& in, const Heads<T>& o, const float* scale_factor,
                            u32 first) {
  const int part = warp_id() / (4 * WARPGROUPS);
  const int warp_row = warp_id() % (4 * WARPGROUPS) * 16;
  const auto acquire = [&] { return ring.acquire() + part * PART_BYTES; };
  const SweepItem item = item_of(in.size, first + part);
  follow_earlier_kernels();
  const float scale = in.scale * *scale_factor;
  const Shape::Mask mask = in.masks.of(item.index, in.size);
  const float bias_factor = fast_reciprocal(scale);
  Shape::Tokens queries;
  const OwnTile own_queries{acquire()};
#pragma unroll
  for (int step = 0; step < D / 16; ++step) load_fragment<false>(queries[step], own_queries, warp_row, step);
  fence_async_proxy();
  ring.release();

  LazySoftmax softmax;
  Shape::Logits logits;
  Shape::Weights weights;
  const auto start_logits = [&](KeyStage stage) {
    // The manifest says that the bias is in base 2 only so that it is read as it is.
    read_bias<Shape, false>(logits, stage.bias(), warp_row);
#pragma unroll
    for (int index = 0; index < TILE / 2; ++index) logits[index] *= bias_factor;
    Product::start(logits, queries, stage.keys(), true);
  };
  TileMask<Shape> tile_mask(mask, 0);
  KeyStage stage{acquire()};
  start_logits(stage);
  Product::finish(logits);
#pragma unroll 1
  for (int key = TILE;; key += TILE) {
    softmax.take_biased(weights, logits, scale * kLog2E, tile_mask, key == TILE);
    if (key >= in.size.keys) break;
    tile_mask = {mask, key};
    const KeyStage last = stage;
    stage = {acquire()};
    Product::start<true>(softmax.weighted, weights, last.values(), true);
    start_logits(stage);
    Product::finish<1>(softmax.weighted);
    ring.release(1);
    Product::finish(logits);
  }
  const OwnTile gates{acquire()};
  Product::start<true>(softmax.weighted, weights, stage.values(), true);
  Shape::Channels open;
#pragma unroll
  for (int step = 0; step < D / 16; ++step) {
    Fragment words;
    load_fragment<false>(words, gates, warp_row, step);
#pragma unroll
    for (int index = 0; index < 8; ++index) open[8 * step + index] = sigmoid(unpack<T>(words[index / 2], index % 2));
  }
  Product::finish(softmax.weighted);
  fence_async_proxy();
  ring.release(1);
  ring.release();
  softmax.close();
#pragma unroll
  for (int index = 0; index < D / 2; ++index) softmax.weighted[index] *= open[index];
  Own{item.index, item.first_token + warp_row + lane_id() / 4, in.size.queries}.store(o, softmax.weighted);
}

extern "C" __global__ void __launch_bounds__(THREADS, 1)
    sample_attention(const __grid_constant__ TensorMap q_map, const __grid_constant__ TensorMap gate_map,
                     WARPKILN_ATTENTION_PARAMETERS, WARPKILN_HEADS_PARAMETERS(T, o),
                     WARPKILN_HEADS_PARAMETERS(const T, gate), const float* scale_factor) {
  if (threadIdx.x == THREADS - 1) {
    prefetch_map(q_map);
    prefetch_map(bias_map);
    prefetch_map(k_map);
    prefetch_map(v_map);
    prefetch_map(gate_map);
  }
  Stages ring;
  const auto in = WARPKILN_ATTENTION_INPUTS(&q_map);
  Stages::run(
      [&] { for_each_turn(in.size, [&](u32 first) { feed(ring, in, WARPKILN_HEADS(gate, &gate_map), first); }); },
      [&] { for_each_turn(in.size, [&](u32 first) { attend(ring, in, WARPKILN_HEADS(o), scale_factor, first); }); });
}
