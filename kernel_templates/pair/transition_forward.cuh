// The transition's two layers on one band. The hidden channels never leave registers.
// One chunk's second product and the next one's first go to the matrix cores together.
#pragma once

#include "pair/transition.cuh"

using Weights = WeightStream<2>;

using Hidden = Fragment[CHUNK / Product::kStepDepth];

template <class Keep>
WARPKILN_INLINE void activate(Hidden& fragments, const Sums<2 * CHUNK>& sums, int chunk, Keep keep) {
  Sums<CHUNK> hidden;
#pragma unroll
  for (int index = 0; index < CHUNK / 2; ++index) {
    const float gate = sums[gate_index<T>(index)];
    hidden[index] = (is_same<T, bf16> ? coarse_silu(gate) : silu(gate)) * sums[value_index<T>(index)];
  }
  keep(chunk, sums, hidden);
  Product::chain(fragments, hidden);
}

/// results += (silu(band a^T) * (band b^T)) s^T, over the next `CHUNKS` chunks of the stream. `reuse_band` is called
/// once the band has been read for the last time, and `keep(chunk, factors, hidden)` with each chunk's channels.
template <int CHUNKS, class ReuseBand, class Keep>
WARPKILN_INLINE void add_transition(Sums<PADDED_C>& results, const Rows& band, Weights& weights, ReuseBand reuse_band,
                                    Keep keep) {
  Sums<2 * CHUNK> sums;
  Hidden hidden;
  Chunk tiles = weights.acquire();
  Product::start(sums, band.steps, tiles.up, false);
  Product::finish(sums);
#pragma unroll 1
  for (int chunk = 1; chunk < CHUNKS; ++chunk) {
    activate(hidden, sums, chunk - 1, keep);
    const Chunk next = weights.acquire();
    Product::start(results, hidden, tiles.down, true);
    Product::start(sums, band.steps, next.up, false);
    Product::finish(results, sums);
    weights.release(1);
    tiles = next;
  }
  reuse_band();
  activate(hidden, sums, CHUNKS - 1, keep);
  Product::start(results, hidden, tiles.down, true);
  Product::finish(results);
  weights.release();
}
