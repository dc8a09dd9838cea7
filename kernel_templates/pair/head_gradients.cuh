// The gradients of the weights and biases of a projection onto 16 heads, summed over the rows that a block visits.
// For 16-bit types, whose fragments can be transposed in registers.
#pragma once

#include "device/band/band.cuh"
#include "device/ptx/mma.cuh"

namespace warpkiln {

template <class T, int WIDTH, int PADDED>
class HeadGradients {
  static constexpr int kHeads = 16;
  static constexpr int kPitch = PADDED + 8;  // The last columns hold the sums of the gradients alone.

 public:
  /// The gradients of a warp's 16 rows, which are to be loaded well before they are added.
  struct Incoming {
    Fragment words;

    WARPKILN_INLINE Incoming(const T* grads, LaneRowNumbers rows) {
#pragma unroll
      for (int word = 0; word < 4; ++word) {
        const T* pair = rows.address<kHeads>(grads, word / 2) + 8 * (word % 2) + 2 * (lane_id() % 4);
        words[word] = rows.of[word / 2] >= 0 ? *reinterpret_cast<const u32*>(pair) : 0;
      }
    }
  };

  WARPKILN_INLINE void add(const Incoming& incoming, const Band<T, WIDTH, PADDED>& input, LaneRowNumbers rows) {
    Fragment by_head;
#pragma unroll
    for (int word = 0; word < 4; ++word) by_head[word] = transposed(incoming.words[word]);
#pragma unroll
    for (int side = 0; side < PADDED / 8; ++side) {
      const auto by_channel = [&](int half) {
        return transposed(rows.of[half] >= 0 ? input.steps[side / 2][2 * (side % 2) + half] : 0);
      };
      mma<T>(&sums_[4 * side], by_head, by_channel(0), by_channel(1));
    }
    mma<T>(&sums_[PADDED / 2], by_head, pack_pair<T>(1, 1), pack_pair<T>(1, 1));
  }

  /// Writes the block's [16, WIDTH] and then its [16], through `WARPS * 64 * (PADDED + 8)` bytes at `shared`.
  template <int WARPS>
  WARPKILN_INLINE void store(float* part, u32 shared) const {
    auto& of_warps = shared_at<float[WARPS][kHeads][kPitch]>(shared);
#pragma unroll
    for (int index = 0; index < kPitch / 2; index += 2) {
      const int k = index / 4 * 8 + 2 * (lane_id() % 4);
      float* pair =
          &of_warps[threadIdx.x / 32][lane_id() / 4 + 4 * (index % 4)][k < PADDED ? column_at_depth<T>(k) : k];
      *reinterpret_cast<float2*>(pair) = {sums_[index], sums_[index + 1]};
    }
    __syncthreads();
    for (int place = threadIdx.x; place < kHeads * (WIDTH + 1); place += 32 * WARPS) {
      const bool of_weight = place < kHeads * WIDTH;
      const int head = of_weight ? place / WIDTH : place - kHeads * WIDTH;
      float total = 0;
#pragma unroll
      for (const auto& of_warp : of_warps) total += of_warp[head][of_weight ? place % WIDTH : PADDED];
      part[place] = total;
    }
  }

 private:
  static WARPKILN_INLINE u32 transposed(u32 word) {
    asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(word));
    return word;
  }

  Sums<kPitch> sums_ = {};
};

}  // namespace warpkiln
