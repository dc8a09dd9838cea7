// o = softmax(scale q k^T + bias, masked) v in 16 bits, with as little as can be between the exponentials.
//
// The matrix cores add the mask and sum the weights. An item is some tiles of 64 queries in some rows of one head: its
// first stage holds the queries, and each later one a tile of keys.
#include "attention/softmax.cuh"
#include "device/fed_ring.cuh"

using Stages = FedRing<STAGES, STAGE_BYTES, WARPGROUPS>;
using Tokens = Shape::Streamed;
using BiasTile = SnugTile<BIAS_T, kWarpgroupRows, TILE>;
inline constexpr int kOnesOffset = STAGES * STAGE_BYTES + 1024;
inline constexpr int kOnesBytes = 16 * Tokens::kRowBytes;
static_assert(Stages::kThreads == THREADS && kOnesOffset + kOnesBytes == SHARED_BYTES,
              "the manifest disagrees with the core");

inline constexpr bool kMasked = Shape::kMasking == Masking::replace;
inline constexpr int kTermBytes = 2 * (TILE + kMaskPitch);

/// Each warpgroup takes one of the tiles in all the rows; or, where there is one tile, one of the rows.
template <int TILES, int ALL_ROWS>
struct Layout {
  static constexpr int kTiles = TILES;
  static constexpr int kRows = ALL_ROWS;
  static constexpr int kOwnRows = ALL_ROWS * TILES / WARPGROUPS;
  static constexpr int kQueryBytes = TILES * ALL_ROWS * Tokens::kBytes;
  static constexpr int kKeyBytes = TILES * BiasTile::kBytes + ALL_ROWS * (2 * Tokens::kBytes + kMasked * kTermBytes);
  static_assert(kQueryBytes <= STAGE_BYTES && kKeyBytes <= STAGE_BYTES);

  u32 stage;

  static WARPKILN_INLINE int tile_of(int warpgroup) { return TILES > 1 ? warpgroup : 0; }
  static WARPKILN_INLINE int first_row_of(int warpgroup) { return TILES > 1 ? 0 : warpgroup; }

  WARPKILN_INLINE Tokens queries(int tile, int row) const { return Tokens{stage}[tile * ALL_ROWS + row]; }
  WARPKILN_INLINE BiasTile bias(int tile) const { return BiasTile{stage}[tile]; }
  WARPKILN_INLINE Tokens keys(int row) const { return Tokens{bias(TILES).address}[2 * row]; }
  WARPKILN_INLINE Tokens values(int row) const { return keys(row)[1]; }
  WARPKILN_INLINE u32 terms(int row) const { return keys(ALL_ROWS).address + row * kTermBytes; }
};
using Wide = Layout<WARPGROUPS, ROWS>;
using Narrow = Layout<1, WARPGROUPS>;

/// The items of one layout. A last tile of queries that would be alone is narrow, and those items come last.
template <class L>
struct Items {
  const AttentionSize& size;

  WARPKILN_INLINE int wide_tiles() const {
    return (ceil_div(size.queries, kWarpgroupRows) + WARPGROUPS - 2) / WARPGROUPS;
  }
  WARPKILN_INLINE int first_query() const { return L::kTiles > 1 ? 0 : wide_tiles() * Shape::kOwn; }
  WARPKILN_INLINE int tiles() const { return L::kTiles > 1 ? wide_tiles() : first_query() < size.queries; }
  WARPKILN_INLINE u32 count() const { return size.batch * ceil_div(size.rows, L::kRows) * size.heads * tiles(); }

  WARPKILN_INLINE SweepItem operator[](u32 number) const {
    const int tile = L::kTiles > 1 ? take_index(number, tiles()) : 0;
    const int head = take_index(number, size.heads);
    const int group = take_index(number, ceil_div(size.rows, L::kRows));
    return {{int(number), group * L::kRows, head}, first_query() + tile * Shape::kOwn};
  }

  /// Calls `visit` with this block's numbers from `number` on, and returns its first in the next layout.
  template <class Visit>
  WARPKILN_INLINE u32 for_each(u32 number, Visit visit) const {
#pragma unroll 1
    for (; number < count(); number += gridDim.x) visit(number);
    return number - count();
  }
};

template <class L>
WARPKILN_INLINE void feed(Stages& ring, const Shape::Inputs& in, SweepItem item) {
  const auto head = [&](int row) {
    return HeadIndex{item.index.batch, min(item.index.row + row, in.size.rows - 1), item.index.head};
  };
  const auto first_query = [&](int tile) { return item.first_token + tile * kWarpgroupRows; };
  const auto opening = ring.claim(L::kQueryBytes);
#pragma unroll
  for (int part = 0; part < L::kTiles * L::kRows; ++part) {
    load_tokens<Shape>(L{opening.stage}.queries(part / L::kRows, part % L::kRows), in.q, head(part % L::kRows),
                       {first_query(part / L::kRows), 0}, {}, opening.arrived);
  }
#pragma unroll 1
  for (int key = 0; key < in.size.keys; key += TILE) {
    const auto [address, arrived] = ring.claim(L::kKeyBytes);
    const L stage{address};
#pragma unroll
    for (int row = 0; row < L::kRows; ++row) {
      load_tokens<Shape>(stage.keys(row), in.k, head(row), {key, 0}, {}, arrived);
      load_tokens<Shape>(stage.values(row), in.v, head(row), {key, 0}, {}, arrived);
      if constexpr (kMasked) {
        const i64 line = i64{item.index.batch} * in.size.rows + head(row).row;
        const int pitch = (ceil_div(in.size.keys, kMaskPitch) + 1) * kMaskPitch;
        tma_load_bytes(stage.terms(row), reinterpret_cast<const T*>(in.masks.data) + line * pitch + key, kTermBytes,
                       arrived);
      }
    }
#pragma unroll
    for (int tile = 0; tile < L::kTiles; ++tile) {
      load_tokens<Shape>(stage.bias(tile), in.bias, {item.index.batch, 0, item.index.head}, {first_query(tile), key},
                         {}, arrived);
    }
  }
}

/// Starts logits = queries keys^T + terms. As an unswizzled operand whose blocks are 16 bytes apart, the terms are the
/// first row of the depth. The other rows are later terms, which meet zeros.
WARPKILN_INLINE void start_logits(Shape::Logits& logits, const Shape::Tokens& queries, const Fragment& first_of_depth,
                                  Tokens keys, u32 terms) {
  Product::start(logits, queries, keys, false);
  if constexpr (kMasked) {
    wgmma<bf16, true>(logits, first_of_depth, terms / 16 | 1 << 16 | u64{1} << 32, true);
    wgmma_commit();
  }
}

/// Starts weighted += weights [values, ones]. The ones are the tile's next block of columns, wherever the tile lies.
template <int COUNT>
WARPKILN_INLINE void start_weighted(float (&weighted)[COUNT], const Shape::Weights& weights, Tokens values) {
  pin_registers(weighted);
#pragma unroll
  for (int word = 0; word < TILE / 4; ++word) asm volatile("" ::"r"(weights[word / 4][word % 4]) : "memory");
  wgmma_begin();
  const u32 to_ones = shared_base() + kOnesOffset - values.address - Tokens::kBlockBytes;
#pragma unroll
  for (int step = 0; step < TILE / 16; ++step) {
    const u64 usual = wgmma_descriptor<true>(values, step);
    wgmma<T, true>(weighted, weights[step], usual >> 32 << 32 | (u32(usual) + ((to_ones - step * kOnesBytes) << 12)),
                   true);
  }
  wgmma_commit();
}

/// Any shift of the logits gives the same softmax, so a warp keeps the one that it has for as long as its weights stay
/// in range. bf16 has the range of f32, and starts with none at all.
struct LateSoftmax : Softmax<true> {
  /// While a query has met only masked keys, which then count, no shift will do.
  enum Shift { zero, kept, unknown };
  Shift shift = is_same<T, bf16> ? zero : unknown;

  WARPKILN_INLINE LateSoftmax() { maximum[0] = maximum[1] = 0; }

  WARPKILN_INLINE void take(Shape::Weights& weights, Shape::Logits& products, const Shape::Logits& bias, float scale,
                            u32 terms, bool first, int keys_left) {
    pin_registers(products);
    if (kMasked || keys_left >= TILE) {
      if (is_same<T, bf16> && shift == zero) {
        if (try_weights<false>(weights, products, bias, scale, first)) return;
      } else if (shift == kept) {
        if (try_weights<true>(weights, products, bias, opaque(scale), false)) return;
      }
    }
    if (first) maximum[0] = maximum[1] = kNoKey;
    const TileMask<Shape> mask(terms, keys_left);
    mask.add_terms(products, opaque(scale), bias);
    if (!mask.keeps_all()) {
      asm volatile("");
      mask.replace_masked(products, kMaskedLogit);
      mask.replace_absent(products, -infinity());
    }
    raise_maximum(products);
    float unused[2];
    weigh(weights, unused, products);
    shift = __all_sync(~0U, fminf(maximum[0], maximum[1]) > kMaskedLogit / 2) ? kept : unknown;
  }

  template <bool SHIFTED>
  WARPKILN_INLINE bool try_weights(Shape::Weights& weights, const Shape::Logits& products, const Shape::Logits& bias,
                                   float scale, bool need_some) const {
    Shape::Logits powers;
#pragma unroll
    for (int index = 0; index < TILE / 2; ++index) {
      const float logit = fmaf(products[index], scale * kLog2E, bias[index]);
      powers[index] = fast_exp2(SHIFTED ? logit - maximum[half_of_sum(index)] : logit);
    }
    Product::chain(weights, powers);
    return are_in_range(weights, need_some);
  }

  /// Or the logits of the first try are kept, in registers that are needed.
  static WARPKILN_INLINE float opaque(float value) {
    asm volatile("" : "+f"(value));
    return value;
  }
};

template <class L, int ROWS>
WARPKILN_INLINE void attend(LateSoftmax (&softmax)[ROWS], Stages& ring, const Shape::Inputs& in, int warpgroup) {
  const int warp_row = threadIdx.x / 32 % 4 * 16;
  const int tile = L::tile_of(warpgroup);
  const int first_row = L::first_row_of(warpgroup);
  const u32 one = lane_id() % 4 == 0 ? pack_pair<bf16>(1, 0) : 0;
  Fragment first_of_depth = {one, one, 0, 0};
#pragma unroll
  for (u32& word : first_of_depth) asm volatile("" : "+r"(word));

  Shape::Tokens queries[ROWS];
  L stage{ring.acquire()};
#pragma unroll
  for (int row = 0; row < ROWS; ++row) {
#pragma unroll
    for (int step = 0; step < ceil_div(D, Product::kStepDepth); ++step) {
      load_fragment<false>(queries[row][step], stage.queries(tile, first_row + row), warp_row, step);
    }
  }

  Shape::Logits logits;
  Shape::Logits bias;
  Shape::Weights weights;
  const auto start_row = [&](int row) {
    start_logits(logits, queries[row], first_of_depth, stage.keys(first_row + row), stage.terms(first_row + row));
    if (row == 0) read_bias<Shape, false>(bias, stage.bias(tile), warp_row);
    if (row == 0) pin_registers(bias);  // So that it is unpacked during the wait.
    Product::finish(logits);
  };
  const auto start_values = [&](int row, L from) {
    start_weighted(softmax[row].weighted, weights, from.values(first_row + row));
  };
  stage = {ring.acquire()};
  start_row(0);
  ring.release(1);
#pragma unroll 1
  for (int left = in.size.keys, first = 1;; left -= TILE, first = 0) {
#pragma unroll
    for (int row = 0; row < ROWS; ++row) {
      softmax[row].take(weights, logits, bias, in.scale, stage.terms(first_row + row), first, left);
      if (row == ROWS - 1) break;
      start_values(row, stage);
      start_row(row + 1);
      Product::finish(softmax[row].weighted);
    }
    if (left <= TILE) break;
    const L last = stage;
    stage = {ring.acquire()};
    start_values(ROWS - 1, last);
    start_row(0);
    Product::finish(softmax[ROWS - 1].weighted);
    ring.release(1);
  }
  start_values(ROWS - 1, stage);
  Product::finish(softmax[ROWS - 1].weighted);
  ring.release();
}

template <class L>
WARPKILN_INLINE void make_item(Stages& ring, const Shape::Inputs& in, const Heads<T>& o, float2* statistics,
                               u32 number) {
  const int warpgroup = warp_id() / 4;
  LateSoftmax softmax[L::kOwnRows];
  if (in.size.keys > 0) attend<L>(softmax, ring, in, warpgroup);
  const SweepItem item = Items<L>{in.size}[number];
  const int upper =
      item.first_token + L::tile_of(warpgroup) * kWarpgroupRows + threadIdx.x / 32 % 4 * 16 + lane_id() / 4;
#pragma unroll
  for (int row = 0; row < L::kOwnRows; ++row) {
    const HeadIndex index{item.index.batch, item.index.row + L::first_row_of(warpgroup) + row, item.index.head};
    const Own own{index, upper, index.row < in.size.rows ? in.size.queries : 0};
    softmax[row].close();
    own.store(o, softmax[row].channels());
    if (statistics != nullptr) SoftmaxOutputs{nullptr, nullptr, statistics}.write(softmax[row], own, in.size);
  }
}

extern "C" __global__ void __launch_bounds__(THREADS, 1)
    attention_hopper(const __grid_constant__ TensorMap q_map, WARPKILN_ATTENTION_PARAMETERS,
                     WARPKILN_HEADS_PARAMETERS(T, o), float2* statistics) {
  write_ones<kOnesBytes>(shared_base() + kOnesOffset);
  Stages ring;
  follow_earlier_kernels();
  const auto in = WARPKILN_ATTENTION_INPUTS(&q_map);
  const Heads<T> out = WARPKILN_HEADS(o);
  const Items<Wide> wide{in.size};
  const Items<Narrow> narrow{in.size};
  Stages::run(
      [&] {
        if (keys == 0) return;
        const u32 next = wide.for_each(blockIdx.x, [&](u32 number) { feed<Wide>(ring, in, wide[number]); });
        narrow.for_each(next, [&](u32 number) { feed<Narrow>(ring, in, narrow[number]); });
      },
      [&] {
        const u32 next =
            wide.for_each(blockIdx.x, [&](u32 number) { make_item<Wide>(ring, in, out, statistics, number); });
        narrow.for_each(next, [&](u32 number) { make_item<Narrow>(ring, in, out, statistics, number); });
      });
}
