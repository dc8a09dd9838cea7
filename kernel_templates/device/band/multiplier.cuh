// The product of a band, a warp's 16 rows in registers, and a tile in shared memory, on either back end.
//
// Kernels that chain products (attention, and those that fuse a norm with projections) are written once against this.
// With `wgmma`, the four warps of a warpgroup must make each call together, and there must be no branch between a
// start and its finish: ptxas 12.4 to 13.0 may then reuse the registers of a left operand that a loop needs again.
#pragma once

#include "device/gemm/warp_multiply.cuh"
#include "device/ptx/wgmma_shared.cuh"

namespace warpkiln {

/// With `ROUNDED_TILES`, `tf32` tiles are rounded already, as `wgmma` needs them to be.
template <class T, Precision PRECISION, bool WGMMA, bool ROUNDED_TILES>
struct Multiplier {
  using Element = T;
  static constexpr int kStepDepth = 32 / sizeof(T);
  static_assert(!WGMMA || PRECISION == Precision::native || (PRECISION == Precision::tf32 && ROUNDED_TILES));

  /// Every fragment passes through this before a product.
  static WARPKILN_INLINE void ready(Fragment& fragment) {
    if constexpr (PRECISION == Precision::tf32) round_fragment(fragment);
  }

  /// Makes sums the left operand of another product. In fp32 this puts the even columns of each step first, which a
  /// transposed tile allows for; any other tile must hold its depth in that order.
  template <int STEPS, int COUNT>
  static WARPKILN_INLINE void chain(Fragment (&fragments)[STEPS], const float (&sums)[COUNT]) {
    static_assert(2 * COUNT == STEPS * kStepDepth);
#pragma unroll
    for (int step = 0; step < STEPS; ++step) {
#pragma unroll
      for (int word = 0; word < 4; ++word) {
        if constexpr (sizeof(T) == 4) {
          fragments[step][word] = __float_as_uint(sums[4 * step + 2 * (word % 2) + word / 2]);
        } else {
          fragments[step][word] = pack_pair<T>(sums[8 * step + 2 * word], sums[8 * step + 2 * word + 1]);
        }
      }
      ready(fragments[step]);
    }
  }

  /// Starts sums (+)= a b^T, or a b if `TRANSPOSED`. `accumulate` must be known once loops are unrolled.
  template <bool TRANSPOSED = false, int COUNT, int STEPS, class B>
  static WARPKILN_INLINE void start(float (&sums)[COUNT], const Fragment (&a)[STEPS], B b, bool accumulate) {
    if constexpr (WGMMA) {
      if (accumulate) pin_registers(sums);
#pragma unroll
      for (int word = 0; word < 4 * STEPS; ++word) asm volatile("" ::"r"(a[word / 4][word % 4]) : "memory");
      wgmma_begin();
#pragma unroll
      for (int step = 0; step < STEPS; ++step) {
        wgmma<T, TRANSPOSED>(sums, a[step], wgmma_descriptor<TRANSPOSED>(b, step), accumulate || step > 0);
      }
      wgmma_commit();
    } else {
#pragma unroll
      for (int index = 0; index < COUNT; ++index) sums[index] = accumulate ? sums[index] : 0.0F;
#pragma unroll
      for (int step = 0; step < STEPS; ++step) {
        if constexpr (PRECISION == Precision::ieee) {
          step_with_fma<TRANSPOSED>(sums, a[step], b, step);
        } else {
          step_with_mma<TRANSPOSED>(sums, a[step], b, step);
        }
      }
    }
  }

  /// The same for the 64 rows of a 16-bit tile `a`, or of its transpose, of which each warp takes its own 16.
  template <int STEPS, bool TRANSPOSED_A, bool TRANSPOSED = false, int COUNT, class A, class B>
  static WARPKILN_INLINE void start_from_tile(float (&sums)[COUNT], A a, B b, bool accumulate) {
    if constexpr (WGMMA) {
      if (accumulate) pin_registers(sums);
      wgmma_begin();
#pragma unroll
      for (int step = 0; step < STEPS; ++step) {
        wgmma_from_shared<T, TRANSPOSED_A, TRANSPOSED>(sums, wgmma_descriptor<TRANSPOSED_A>(a, step),
                                                       wgmma_descriptor<TRANSPOSED>(b, step), accumulate || step > 0);
      }
      wgmma_commit();
    } else {
      Fragment steps[STEPS];
#pragma unroll
      for (int step = 0; step < STEPS; ++step)
        load_fragment<TRANSPOSED_A>(steps[step], a, threadIdx.x / 32 % 4 * 16, step);
      start<TRANSPOSED>(sums, steps, b, accumulate);
    }
  }

  /// Waits for all but the last `PENDING` products started, after which `sums` may be used.
  template <int PENDING = 0, class... Arrays>
  static WARPKILN_INLINE void finish(Arrays&... sums) {
    if constexpr (WGMMA) {
      wgmma_wait<PENDING>();
      (pin_registers(sums), ...);
    }
  }

 private:
  template <bool TRANSPOSED, int COUNT, class B>
  static WARPKILN_INLINE void step_with_mma(float (&sums)[COUNT], const Fragment& whole, B tile, int step) {
    Fragment a = {whole[0], whole[1], whole[2], whole[3]};
    Fragment a_low;
    if constexpr (PRECISION == Precision::tf32x3) split_fragment(a, a_low);
#pragma unroll
    for (int first = 0; first < COUNT; first += 8) {
      Fragment b;
      Fragment b_low;
      if constexpr (TRANSPOSED && sizeof(T) == 4) {
#pragma unroll
        for (int word = 0; word < 4; ++word) {
          b[word] = shared_at<u32>(
              tile.near(8 * step, 2 * first + 8 * (word / 2), 2 * (lane_id() % 4) + word % 2, lane_id() / 4));
        }
      } else {
        load_fragment<TRANSPOSED, true>(b, tile, 2 * first, step);
      }
      if constexpr (PRECISION == Precision::tf32x3) split_fragment(b, b_low);
      if constexpr (!ROUNDED_TILES) ready(b);
#pragma unroll
      for (int word = 0; word < 4; word += 2) {
        if constexpr (PRECISION == Precision::tf32x3) {
          mma_tf32x3(&sums[first + 2 * word], a, a_low, &b[word], &b_low[word]);
        } else {
          mma<T>(&sums[first + 2 * word], a, b[word], b[word + 1]);
        }
      }
    }
  }

  template <bool TRANSPOSED, int COUNT, class B>
  static WARPKILN_INLINE void step_with_fma(float (&sums)[COUNT], const Fragment& fragment, B tile, int step) {
#pragma unroll
    for (int side = 0; side < 2; ++side) {
      float a[2][4];
#pragma unroll
      for (int index = 0; index < 8; ++index) {
        a[index / 4][index % 4] = __uint_as_float(__shfl_sync(~0U, fragment[2 * side + index / 4], index % 4, 4));
      }
#pragma unroll
      for (int pair = 0; pair < COUNT / 2; ++pair) {
        const int column = 8 * (pair / 2) + 2 * (lane_id() % 4) + pair % 2;
        const auto across = [&](int k) { return shared_at<float>(tile.at(8 * step + 2 * k + side, column)); };
        const float4 b = TRANSPOSED ? float4{across(0), across(1), across(2), across(3)}
                                    : shared_at<float4>(tile.at(column, 8 * step + 4 * side));
#pragma unroll
        for (int half = 0; half < 2; ++half) {
          float& sum = sums[4 * (pair / 2) + 2 * half + pair % 2];
          sum = fmaf(a[half][3], b.w, fmaf(a[half][2], b.z, fmaf(a[half][1], b.y, fmaf(a[half][0], b.x, sum))));
        }
      }
      asm volatile("" ::: "memory");  // Or all of the loads are hoisted, and spill.
    }
  }
};

}  // namespace warpkiln
