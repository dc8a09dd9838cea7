// One pass of attention's backward in 16 bits: over queries, or over keys with or without the gradient of the bias.
//
// An item is 64 WARPGROUPS tokens of one head in ROWS rows. It has one stage for each row's own tokens, and then one
// for each tile of the other side. The bias is summed with the keys, since only by then is delta exact.
#include "attention/shape.cuh"
#include "device/attention/bias_sums.cuh"
#include "device/attention/gradient_rows.cuh"
#include "device/fed_ring.cuh"

using Stages = FedRing<STAGES, STAGE_BYTES, WARPGROUPS>;
using Gradients = AttentionGradients<Shape>;
using Streamed = Shape::Streamed;
using OwnTile = SnugTile<T, Shape::kOwn, PADDED_D>;
using BiasTile = Either<OWNS_KEYS, Tile<BIAS_T, TILE, Shape::kOwn>, SnugTile<BIAS_T, Shape::kOwn, TILE>>;
inline constexpr int kSteps = sizeof(Shape::Tokens) / sizeof(Fragment);
static_assert(Stages::kThreads == THREADS && OwnTile::kBytes == OWN_BYTES &&
                  Stages::kBytes + PARKED_BYTES == SHARED_BYTES,
              "the manifest disagrees with the core");

struct Stage {
  static constexpr int kStatisticsBytes = OWNS_KEYS * StatisticsTile<TILE>::kBytes;
  static constexpr int kBytes = BiasTile::kBytes + ROWS * (2 * Streamed::kBytes + kStatisticsBytes);
  static_assert(kBytes <= STAGE_BYTES);

  u32 address;

  WARPKILN_INLINE BiasTile bias() const { return {address}; }
  WARPKILN_INLINE Streamed first(int row) const { return Streamed{address + BiasTile::kBytes}[2 * row]; }
  WARPKILN_INLINE Streamed second(int row) const { return first(row)[1]; }
  WARPKILN_INLINE u32 statistics(int row) const { return first(ROWS).address + row * kStatisticsBytes; }
};

/// This block's items. To sum the bias it keeps one head and its keys, and takes one slice of the groups of rows.
struct Items {
  const AttentionSize& size;
  int slices;

  WARPKILN_INLINE int own_count() const { return OWNS_KEYS ? size.keys : size.queries; }
  WARPKILN_INLINE int streamed_count() const { return OWNS_KEYS ? size.queries : size.keys; }
  WARPKILN_INLINE int tiles() const { return ceil_div(own_count(), Shape::kOwn); }
  WARPKILN_INLINE int groups() const { return ceil_div(size.rows, ROWS); }
  WARPKILN_INLINE u32 slice() const { return blockIdx.x / (gridDim.x / slices); }

  WARPKILN_INLINE u32 begin() const { return SUMS_BIAS ? slice() : blockIdx.x; }
  WARPKILN_INLINE u32 step() const { return SUMS_BIAS ? slices : gridDim.x; }
  WARPKILN_INLINE u32 end() const { return groups() * (SUMS_BIAS ? 1 : size.batch * size.heads * tiles()); }

  WARPKILN_INLINE SweepItem operator[](u32 number) const {
    u32 rest = SUMS_BIAS ? blockIdx.x : number;
    asm volatile("" : "+r"(rest));  // So that nothing of it is held in registers through the main loop.
    const int tile = take_index(rest, tiles());
    const int head = take_index(rest, size.heads);
    const int group = SUMS_BIAS ? number : take_index(rest, groups());
    const int batch = SUMS_BIAS ? take_index(rest, size.batch) : rest;
    return {{batch, group * ROWS, head}, tile * Shape::kOwn};
  }

  /// A row past the last is a copy of the last.
  WARPKILN_INLINE HeadIndex head(SweepItem item, int row) const {
    return {item.index.batch, min(item.index.row + row, size.rows - 1), item.index.head};
  }
  WARPKILN_INLINE Own tokens(SweepItem item, int row) const {
    return {head(item, row), item.first_token + 16 * warp_id() + lane_id() / 4,
            item.index.row + row < size.rows ? own_count() : 0};
  }

  /// The first token of the tile that is met after `met` tokens. Every other item of the bias goes backwards, so that
  /// it starts with the sums that L2 saw last.
  WARPKILN_INLINE int streamed_token(bool backwards, int met) const {
    return SUMS_BIAS && backwards ? (streamed_count() - 1) / TILE * TILE - met : met;
  }
};

WARPKILN_INLINE void feed(Stages& ring, const Shape::Inputs& in, const Gradients& gradients, const Items& items,
                          SweepItem item, bool backwards) {
#pragma unroll 1
  for (int row = 0; row < ROWS; ++row) {
    const auto own = ring.claim((3 - OWNS_KEYS) * OwnTile::kBytes);
#pragma unroll 1
    for (int part = 0; part < Shape::kOwn / TILE; ++part) {
      const auto load = [&](int side, const Heads<const T>& heads) {
        load_tokens<Shape>(Streamed{OwnTile{own.stage}[side].address}[part], heads, items.head(item, row),
                           {item.first_token + part * TILE, 0}, {}, own.arrived);
      };
      load(0, OWNS_KEYS ? in.k : in.q);
      load(1, OWNS_KEYS ? in.v : gradients.grad_o);
      if constexpr (!OWNS_KEYS) load(2, gradients.o);
    }
  }
#pragma unroll 1
  for (int met = 0; met < items.streamed_count(); met += TILE) {
    const int token = items.streamed_token(backwards, met);
    const auto [address, arrived] = ring.claim(Stage::kBytes);
    const Stage stage{address};
    load_tokens<Shape>(stage.bias(), in.bias, {item.index.batch, 0, item.index.head},
                       {OWNS_KEYS ? token : item.first_token, OWNS_KEYS ? item.first_token : token}, {}, arrived);
#pragma unroll
    for (int row = 0; row < ROWS; ++row) {
      const HeadIndex head = items.head(item, row);
      load_tokens<Shape>(stage.first(row), OWNS_KEYS ? in.q : in.k, head, {token, 0}, {}, arrived);
      load_tokens<Shape>(stage.second(row), OWNS_KEYS ? gradients.grad_o : in.v, head, {token, 0}, {}, arrived);
      if constexpr (OWNS_KEYS) {
        // A map copies each query's 16 bytes by themselves, so it serves only where zeros must follow them.
        if (token + TILE <= in.size.queries) {
          tma_load_bytes(stage.statistics(row), gradients.streamed_statistics.at(head, token), Stage::kStatisticsBytes,
                         arrived);
        } else {
          load_tokens<Shape>(StatisticsTile<TILE>{stage.statistics(row)}, gradients.streamed_statistics, head,
                             {token, 0}, {}, arrived);
        }
      }
    }
  }
}

WARPKILN_INLINE void read_own(Shape::Tokens& tokens, OwnTile tile) {
#pragma unroll
  for (int step = 0; step < kSteps; ++step) load_fragment<false>(tokens[step], tile, 16 * warp_id(), step);
}

/// Between their turns, a thread's left operands wait in shared memory, which leaves registers for more rows.
template <bool BACK>
WARPKILN_INLINE void park(Shape::Tokens& first, Shape::Tokens& second, int row) {
#pragma unroll
  for (int piece = 0; piece < 2 * kSteps && PARKS; ++piece) {
    Fragment& words = (piece < kSteps ? first : second)[piece % kSteps];
    const u32 address =
        shared_base() + Stages::kBytes + 16 * ((2 * kSteps * row + piece) * Shape::kThreads + threadIdx.x);
    if constexpr (BACK) {
      asm volatile("ld.shared.v4.u32 {%0,%1,%2,%3}, [%4];"
                   : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                   : "r"(address)
                   : "memory");
    } else {
      shared_at<uint4>(address) = {words[0], words[1], words[2], words[3]};
    }
  }
}

/// A row's two products with a tile, and the tile's bias.
struct Products {
  Shape::Logits sums;
  Shape::Logits grads;
  Shape::Logits bias;

  WARPKILN_INLINE void make(Shape::Tokens& first, Shape::Tokens& second, Stage stage, int row) {
    park<true>(first, second, row);
    Product::start(sums, first, stage.first(row), false);
    Product::start(grads, second, stage.second(row), false);
    if (HOLDS_BIAS && row == 0) read_bias<Shape, OWNS_KEYS>(bias, stage.bias(), threadIdx.x / 32 * 16);
    Product::finish(sums, grads);
    if (!HOLDS_BIAS) read_bias<Shape, OWNS_KEYS>(bias, stage.bias(), threadIdx.x / 32 * 16);
  }
};

WARPKILN_INLINE void meet_keys(QueryRow<Shape>& row, Products& tile, Stage stage, int position, int key, float scale) {
  const TileMask<Shape> mask(row.mask, key);
  tile.make(row.q, row.grad_o, stage, position);
  mask.add_terms(tile.sums, scale, tile.bias);
  if (!mask.keeps_all()) {
    asm volatile("");
    // A replaced logit has no gradient, so here it needs no weight either.
    mask.replace_masked(tile.sums, -infinity());
    mask.replace_absent(tile.sums, -infinity());
  }
  weigh_logits<Shape>(tile.sums, tile.grads, row.queries);
  row.start_sums(tile.sums, tile.grads, stage.first(position));
}

WARPKILN_INLINE void sum_queries(Stages& ring, const Shape::Inputs& in, const Gradients& gradients, const Items& items,
                                 u32 number) {
  QueryRow<Shape> rows[ROWS];
  const SweepItem item = items[number];
#pragma unroll
  for (int row = 0; row < ROWS; ++row) rows[row].request(items.tokens(item, row), in, gradients);
  if (number + items.step() < items.end()) {
    const SweepItem next = items[number + items.step()];
#pragma unroll
    for (int row = 0; row < ROWS; ++row) QueryRow<Shape>::prefetch(items.tokens(next, row), in.size, gradients);
  }
#pragma unroll
  for (int row = 0; row < ROWS; ++row) {
    if (in.size.keys == 0) break;
    const OwnTile own{ring.acquire()};
    Shape::Tokens o;
    read_own(rows[row].q, own);
    read_own(rows[row].grad_o, own[1]);
    read_own(o, own[2]);
    park<false>(rows[row].q, rows[row].grad_o, row);
    rows[row].open(o);
    fence_async_proxy();
    ring.release();
  }
#pragma unroll 1
  for (int key = 0; key < in.size.keys; key += TILE) {
    const Stage stage{ring.acquire()};
    Products tile;
#pragma unroll
    for (int row = 0; row < ROWS; ++row) meet_keys(rows[row], tile, stage, row, key, in.scale);
#pragma unroll
    for (auto& row : rows) Product::finish(row.grad_q, row.weighted_keys);
    ring.release();
  }
  const SweepItem finished = items[number];
#pragma unroll
  for (int row = 0; row < ROWS; ++row) rows[row].close(items.tokens(finished, row), in, gradients);
}

WARPKILN_INLINE void add_kept(Shape::Logits& total, const Shape::Logits& grads, const bool (&kept)[2]) {
  // Without a branch, ptxas puts the additions of all rows last, and spills their terms.
  if (!__any_sync(~0U, kept[0] || kept[1])) return;
#pragma unroll
  for (int index = 0; index < TILE / 2; ++index) {
    asm volatile("{ .reg .pred p; setp.ne.u32 p, %2, 0; @p add.f32 %0, %0, %1; }"
                 : "+f"(total[index])
                 : "f"(grads[index]), "r"(u32{kept[half_of_sum(index)]}));
  }
}

WARPKILN_INLINE void sum_keys(Stages& ring, const Shape::Inputs& in, const Gradients& gradients, const Items& items,
                              u32 number, const RunningSums<Shape>& bias_sums, u32 turn) {
  KeyRow<Shape> rows[ROWS];
  const SweepItem item = items[number];
#pragma unroll
  for (int row = 0; row < ROWS; ++row) {
    rows[row].read_mask(items.tokens(item, row), in);
    if (item.index.row + row >= in.size.rows) rows[row].kept[0] = rows[row].kept[1] = false;
  }
#pragma unroll
  for (int row = 0; row < ROWS; ++row) {
    if (in.size.queries == 0) break;
    const OwnTile own{ring.acquire()};
    read_own(rows[row].k, own);
    read_own(rows[row].v, own[1]);
    park<false>(rows[row].k, rows[row].v, row);
    fence_async_proxy();
    ring.release();
  }
#pragma unroll 1
  for (int met = 0; met < in.size.queries; met += TILE) {
    const Stage stage{ring.acquire()};
    Products tile;
    Shape::Logits grad_bias = {};
#pragma unroll
    for (int row = 0; row < ROWS; ++row) {
      tile.make(rows[row].k, rows[row].v, stage, row);
      rows[row].weigh(tile.sums, tile.grads, tile.bias, in.scale, stage.statistics(row));
      if constexpr (SUMS_BIAS) add_kept(grad_bias, tile.grads, rows[row].kept);
      rows[row].start_sums(tile.sums, tile.grads, stage.first(row), stage.second(row));
    }
    if constexpr (SUMS_BIAS) bias_sums.add(items.streamed_token(turn % 2 != 0, met), grad_bias, turn == 0);
#pragma unroll
    for (auto& row : rows) Product::finish(row.grad_k, row.grad_v);
    ring.release();
  }
  const SweepItem finished = items[number];
#pragma unroll
  for (int row = 0; row < ROWS; ++row) rows[row].close(items.tokens(finished, row), in.scale, gradients);
}

/// `parts` is [slice, batch, head, query, key], with the keys padded to a multiple of 8.
extern "C" __global__ void __launch_bounds__(THREADS, 1)
    attention_backward_hopper(WARPKILN_ATTENTION_PARAMETERS, const __grid_constant__ TensorMap q_map,
                              const __grid_constant__ TensorMap grad_o_map, const __grid_constant__ TensorMap o_map,
                              const __grid_constant__ TensorMap statistics_map, WARPKILN_HEADS_PARAMETERS(const T, o),
                              WARPKILN_HEADS_PARAMETERS(const T, grad_o), const float2* saved,
                              QueryStatistics* new_statistics, const QueryStatistics* statistics,
                              WARPKILN_HEADS_PARAMETERS(T, first), WARPKILN_HEADS_PARAMETERS(T, second), float* parts,
                              float4* running_sums, int slices) {
  Stages ring;
  follow_earlier_kernels();
  const auto in = WARPKILN_ATTENTION_INPUTS(&q_map);
  const Gradients gradients{WARPKILN_HEADS(o, &o_map),
                            WARPKILN_HEADS(grad_o, &grad_o_map),
                            saved,
                            new_statistics,
                            as_heads(statistics, in.size, &statistics_map),
                            WARPKILN_HEADS(first),
                            WARPKILN_HEADS(second)};
  const Items items{in.size, slices};
  Stages::run(
      [&] {
        if (items.streamed_count() == 0) return;
#pragma unroll 1
        for (u32 number = items.begin(), turn = 0; number < items.end(); number += items.step(), ++turn)
          feed(ring, in, gradients, items, items[number], turn % 2 != 0);
      },
      [&] {
        const RunningSums<Shape> bias_sums(running_sums, queries);
#pragma unroll 1
        for (u32 number = items.begin(), turn = 0; number < items.end(); number += items.step(), ++turn) {
          if constexpr (OWNS_KEYS) {
            sum_keys(ring, in, gradients, items, number, bias_sums, turn);
          } else {
            sum_queries(ring, in, gradients, items, number);
          }
        }
        if constexpr (SUMS_BIAS) {
          const i64 matrix = blockIdx.x / items.tiles();
          bias_sums.store(parts + matrix * queries * (ceil_div(keys, 8) * 8), items.tokens(items[0], 0).upper, in.size,
                          items.begin() < items.end());
        }
      });
}
