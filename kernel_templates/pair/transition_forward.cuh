// The transition's two layers on one band. The hidden channels never leave registers.
// One chunk's second product and the next one's first go to the matrix cores together.
#pragma once

#include "device/band/panel.cuh"

namespace warpkiln {

/// results += (silu(band a^T) * (band b^T)) s^T, over the next `CHUNKS` chunks of `weights`, each of which has the
/// tiles `up` and `down` for `CHUNK` hidden channels. `reuse_band` is called once the band has been read for the last
/// time, and `keep(chunk, factors, hidden)` with each chunk's channels.
template <class Product, int CHUNK, int CHUNKS, int COUNT, class Rows, class Weights, class ReuseBand, class Keep>
WARPKILN_INLINE void add_transition(float (&results)[COUNT], const Rows& band, Weights& weights, ReuseBand reuse_band,
                                    Keep keep) {
  using T = typename Product::Element;
  Sums<2 * CHUNK> sums;
  Fragment fragments[CHUNK / Product::kStepDepth];
  const auto activate = [&](int chunk) {
    Sums<CHUNK> hidden;
#pragma unroll
    for (int index = 0; index < CHUNK / 2; ++index) {
      const float gate = sums[gate_index<T>(index)];
      hidden[index] = (is_same<T, bf16> ? coarse_silu(gate) : silu(gate)) * sums[value_index<T>(index)];
    }
    keep(chunk, sums, hidden);
    Product::chain(fragments, hidden);
  };
  auto tiles = weights.acquire();
  Product::start(sums, band.steps, tiles.up, false);
  Product::finish(sums);
#pragma unroll 1
  for (int chunk = 1; chunk < CHUNKS; ++chunk) {
    activate(chunk - 1);
    const auto next = weights.acquire();
    Product::start(results, fragments, tiles.down, true);
    Product::start(sums, band.steps, next.up, false);
    Product::finish(results, sums);
    weights.release(1);
    tiles = next;
  }
  reuse_band();
  activate(CHUNKS - 1);
  Product::start(results, fragments, tiles.down, true);
  Product::finish(results);
  weights.release();
}

}  // namespace warpkiln
