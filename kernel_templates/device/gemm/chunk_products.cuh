// One warpgroup's products over one chunk of the depth, in the streamed loop.
#pragma once

#include "device/gemm/warpgroup.cuh"
#include "device/ptx/wgmma_shared.cuh"

namespace warpkiln {

template <class G, int COLUMNS, class Prologue>
class ChunkProducts {
  using Group = Warpgroup<G, COLUMNS>;
  using T = typename G::Element;
  using A = typename Group::A;
  using B = typename Group::B;
  using Products = typename Group::Products;
  using Fragments = Fragment[G::kInputs][G::kChunkSteps];

 public:
  /// Whether A needs no change, so that the matrix cores can read it where it is.
  static constexpr bool kInPlace =
      is_same<Prologue, NoPrologue> && G::kPrecision != Precision::tf32x3 && (sizeof(T) == 2 || !G::kTransposedA);

  /// Starts them, as one group. Products that share A are made as one wide one, which reads it once.
  static WARPKILN_INLINE void start_in_place(Products& sums, A a, B b) {
    constexpr int kWidth = G::kProducts * COLUMNS;
    constexpr int kJoined =
        G::kInputs == 1 && !Group::kTransposedB && kWidth <= 256 && kWidth % 64 == 0 ? G::kProducts : 1;
    wgmma_begin();
#pragma unroll
    for (int step = 0; step < G::kChunkSteps; ++step) {
#pragma unroll
      for (int product = 0; product < G::kProducts; product += kJoined) {
        wgmma_from_shared<T, G::kTransposedA, Group::kTransposedB>(
            reinterpret_cast<float(&)[kJoined * COLUMNS / 2]>(sums[product]),  // NVRTC 12.4 crashes on `Sums` here.
            wgmma_descriptor<G::kTransposedA>(a[product % G::kInputs], step),
            wgmma_descriptor<Group::kTransposedB>(b[product], step));
      }
    }
    wgmma_commit();
  }

  /// Makes them, and waits. `ready(fragment, step)` changes A.
  template <class Ready>
  static WARPKILN_INLINE void through_registers(Products& sums, A a, B b, int warp_row, Ready ready) {
    Fragments fragments;
#pragma unroll
    for (int part = 0; part < G::kInputs * G::kChunkSteps; ++part) {
      const int input = part / G::kChunkSteps;
      const int step = part % G::kChunkSteps;
      if constexpr (G::kTransposedA && sizeof(T) == 4) {
        gather_fragment(fragments[input][step], a[input], warp_row, step);
      } else {
        load_fragment<G::kTransposedA>(fragments[input][step], a[input], warp_row, step);
      }
      if constexpr (!is_same<Prologue, NoPrologue>) ready(fragments[input][step], step);
    }
    if constexpr (G::kPrecision == Precision::tf32x3) {
      multiply_tf32x3(sums, fragments, b);
    } else {
      multiply(sums, fragments, b);
    }
  }

 private:
  /// From a transposed tile of floats. The upper lanes take the two sides of a step in the other order, or they would
  /// meet the lower ones in a bank: shared memory is what bounds this loop.
  static WARPKILN_INLINE void gather_fragment(Fragment& fragment, A tile, int row, int step) {
    const bool upper = lane_id() >= 16;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const auto side = [&](bool second) {
        const u32 in_first_step = tile.at(4 * second + lane_id() % 4, row + 8 * half + lane_id() / 4);
        return shared_at<u32>(in_first_step + 8 * step * A::kRowBytes);
      };
      const u32 early = side(upper);
      const u32 late = side(!upper);
      fragment[half] = upper ? late : early;
      fragment[2 + half] = upper ? early : late;
    }
  }

  static WARPKILN_INLINE void multiply(Products& sums, const Fragments& a, B b) {
#pragma unroll
    for (auto& product : sums) pin_registers(product);
    wgmma_begin();
#pragma unroll
    for (int step = 0; step < G::kChunkSteps; ++step) {
#pragma unroll
      for (int product = 0; product < G::kProducts; ++product) {
        Group::multiply(sums[product], a[product % G::kInputs][step], b[product], step, true);
      }
    }
    Group::finish_products(sums);
  }

  /// The matrix cores truncate as they accumulate. For fp32 accuracy each chunk starts from zero, takes its small
  /// terms first, and is added here.
  static WARPKILN_INLINE void multiply_tf32x3(Products& sums, Fragments& a, B b) {
    Fragment a_low[G::kChunkSteps];
#pragma unroll
    for (int product = 0; product < G::kProducts; ++product) {
      auto& a_high = a[product % G::kInputs];
#pragma unroll
      for (int step = 0; step < G::kChunkSteps && product < G::kInputs; ++step)
        split_fragment(a_high[step], a_low[step]);
      Sums<COLUMNS> chunk;
      wgmma_begin();
#pragma unroll
      for (int step = 0; step < G::kChunkSteps; ++step) {
        Group::multiply(chunk, a_low[step], b[2 * product], step, step > 0);
        Group::multiply(chunk, a_high[step], b[2 * product + 1], step, true);
      }
#pragma unroll
      for (int step = 0; step < G::kChunkSteps; ++step)
        Group::multiply(chunk, a_high[step], b[2 * product], step, true);
      wgmma_commit();
      wgmma_wait();
      pin_registers(chunk);
#pragma unroll
      for (int index = 0; index < COLUMNS / 2; ++index) sums[product][index] += chunk[index];
    }
  }
};

}  // namespace warpkiln
