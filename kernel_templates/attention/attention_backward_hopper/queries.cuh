// The pass over queries, which sums grad_q and leaves each query's statistics.
#pragma once

#include "attention/attention_backward_hopper/stages.cuh"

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
        shared_base() + PARKED_OFFSET + 16 * ((2 * kSteps * row + piece) * Shape::kThreads + threadIdx.x);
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
    if (HOLDS_BIAS && row == 0) read_bias<Shape, false>(bias, stage.bias(), threadIdx.x / 32 * 16);
    Product::finish(sums, grads);
    if (!HOLDS_BIAS) read_bias<Shape, false>(bias, stage.bias(), threadIdx.x / 32 * 16);
  }
};

WARPKILN_INLINE void meet_keys(QueryRow<Shape>& row, Products& tile, Stage stage, int position, int key, float scale) {
  const TileMask<Shape> mask(row.mask, key);
  tile.make(row.q, row.grad_o, stage, position);
  mask.add_terms(tile.sums, scale, tile.bias);
  if (MASKING == MASKING_replace && !mask.keeps_all()) {
    asm volatile("");
    // A replaced logit has no gradient, so here it needs no weight either.
    mask.replace_masked(tile.sums, -infinity());
  }
  // Both are rare. With a branch of its own, the shift would only be predicated.
  if (!mask.is_whole() || __any_sync(~0U, row.queries[0].maximum != 0 || row.queries[1].maximum != 0)) {
    asm volatile("");
    mask.replace_absent(tile.sums, -infinity());
    shift_logits<Shape>(tile.sums, row.queries);
  }
  weigh_logits<Shape>(tile.sums, tile.grads, row.queries);
  row.start_sums(tile.sums, tile.grads, stage.first(position));
}

/// bf16 has the range of f32, so a small shift can join the log of the sum, and need not be taken from each logit.
WARPKILN_INLINE void drop_small_shifts(QueryStatistics (&saved)[2]) {
#pragma unroll
  for (QueryStatistics& query : saved) {
    if (is_same<T, bf16> && fabsf(query.maximum) < 32) query = {0, query.share + query.maximum};
  }
}

/// `next` is this item at first, and then the one after it.
WARPKILN_INLINE void sum_queries(Stages& ring, const Shape::Inputs& in, const Gradients& gradients, const Items& items,
                                 u32 number, SweepItem& next) {
  QueryRow<Shape> rows[ROWS];
  const SweepItem item = next;
#pragma unroll
  for (int row = 0; row < ROWS; ++row) rows[row].request(items.tokens(item, row), in, gradients);
  if (number + items.step() < items.end()) {
    next = items[number + items.step()];
#pragma unroll
    for (int row = 0; row < ROWS; ++row) QueryRow<Shape>::prefetch(items.tokens(next, row), in.size, gradients);
  }
  if (pass_over(ring, items, item)) return;
#pragma unroll
  for (int row = 0; row < ROWS; ++row) {
    if (in.size.keys == 0) break;
    const OwnTile own{ring.acquire()};
    Shape::Tokens o;
    read_own(rows[row].q, own);
    read_own(rows[row].grad_o, own[1]);
    read_own(o, own[2]);
    park<false>(rows[row].q, rows[row].grad_o, row);
    drop_small_shifts(rows[row].queries);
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
  const SweepItem finished = item;
#pragma unroll
  for (int row = 0; row < ROWS; ++row) {
    rows[row].close(items.tokens(finished, row), in, gradients);
    FoldedStatistics(gradients.statistics, in.size).store(items.tokens(finished, row), rows[row].queries, in);
  }
}
