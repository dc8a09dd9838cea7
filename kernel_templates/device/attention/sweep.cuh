// The main loop that attention and two passes of its backward share.
//
// A work item is 64 WARPGROUPS tokens of one head, in ROWS rows. A persistent block holds them in registers and streams
// the other side past them: each stage has a tile of two tensors for every row, and one tile of the bias, which is
// fetched once for all the rows. Loading runs on into the block's next item.
#pragma once

#include "device/attention/tokens.cuh"
#include "device/ring.cuh"

namespace warpkiln {

/// What the backward pass knows of a query.
struct alignas(16) QueryStatistics {
  float maximum;
  float log_sum;  // Apart from the maximum, which may be large enough to swallow it.
  float delta;    // grad_o . o
  float unused;
};

/// Starts copying the statistics of `COUNT` queries, of which `left` exist.
template <int COUNT>
WARPKILN_INLINE void load_statistics(u32 address, const QueryStatistics* source, int left) {
  const int query = threadIdx.x;
  if (query < COUNT) copy_async(address + 16 * query, source + (query < left ? query : 0), query < left ? 16 : 0);
}

/// Starts copying one head's tokens from `first` on, of `count` in all.
template <class S, class TokenTile, class T>
WARPKILN_INLINE void load_tokens(TokenTile tile, const Heads<const T>& heads, HeadIndex index, int first, int count) {
  const Window<const T> window{heads.at(index, first), heads.token_stride, count - first, S::kWidth};
  load_tile_async<S::kThreads>(tile, window, threadIdx.x);
}

/// With `OWNS_KEYS` it is queries that stream past, and their statistics with them.
template <class S, int ROWS, int STAGES, bool OWNS_KEYS>
class Sweep {
  using T = typename S::Element;
  using Streamed = typename S::Streamed;
  using BiasTile =
      Either<OWNS_KEYS, Tile<typename S::Bias, S::kTile, S::kOwn>, SnugTile<typename S::Bias, S::kOwn, S::kTile>>;
  static constexpr int kStatisticsBytes = OWNS_KEYS ? 1024 : 0;
  using Stages =
      Ring<STAGES, BiasTile::kBytes + ROWS*(2 * Streamed::kBytes + kStatisticsBytes), S::kThreads, S::kWgmma>;

 public:
  static constexpr int kSharedBytes = Stages::kBytes;

  struct Stage {
    u32 address;

    WARPKILN_INLINE BiasTile bias() const { return {address}; }
    WARPKILN_INLINE Streamed first(int row) const { return Streamed{address + BiasTile::kBytes}[2 * row]; }
    WARPKILN_INLINE Streamed second(int row) const { return first(row)[1]; }
    WARPKILN_INLINE u32 statistics(int row) const { return first(ROWS).address + row * kStatisticsBytes; }
  };

  struct Item {
    HeadIndex index;  // Of its first row.
    int first_token;
  };

  /// Synchronises the block.
  WARPKILN_INLINE Sweep(const typename S::Inputs& inputs, const Heads<const T>& first, const Heads<const T>& second,
                        const QueryStatistics* statistics = nullptr)
      : size_(inputs.size), bias_(inputs.bias), first_(first), second_(second), statistics_(statistics) {
    start_loading(blockIdx.x);
#pragma unroll 1
    for (int stage = 0; stage < Stages::kAhead; ++stage) load_ahead();
  }

  WARPKILN_INLINE int own_count() const { return OWNS_KEYS ? size_.keys : size_.queries; }
  WARPKILN_INLINE int streamed_count() const { return OWNS_KEYS ? size_.queries : size_.keys; }
  WARPKILN_INLINE u32 items() const {
    return size_.batch * ceil_div(size_.rows, ROWS) * size_.heads * ceil_div(own_count(), S::kOwn);
  }

  /// Items that stream the same memory are neighbours, so that they find it in L2.
  WARPKILN_INLINE Item item(u32 number) const {
    const int tile = take_index(number, ceil_div(own_count(), S::kOwn));
    const int head = take_index(number, size_.heads);
    const int group = take_index(number, ceil_div(size_.rows, ROWS));
    return {{int(number), group * ROWS, head}, tile * S::kOwn};
  }

  /// A row past the last stands in for it, with no tokens.
  WARPKILN_INLINE OwnTokens<S> tokens(Item item, int row) const {
    const bool exists = item.index.row + row < size_.rows && item.index.batch < size_.batch;
    return {{item.index.batch, item.index.row + (exists ? row : 0), item.index.head},
            item.first_token + 16 * warp_id() + lane_id() / 4,
            exists ? own_count() : 0};
  }

  /// Once for each stage that is acquired.
  WARPKILN_INLINE void load_ahead() {
    const int left = streamed_count() - next_token_;
    if (left <= 0) return;
    ring_.fill([&](u32 address) {
      const Stage stage{address};
      const int own_left = own_count() - loading_.first_token;
      const auto* bias = bias_.at(loading_.index, OWNS_KEYS ? next_token_ : loading_.first_token) +
                         (OWNS_KEYS ? loading_.first_token : next_token_);
      const Window<const typename S::Bias> window{bias, bias_.token_stride, OWNS_KEYS ? left : own_left,
                                                  OWNS_KEYS ? own_left : left};
      load_tile_async<S::kThreads>(stage.bias(), window, threadIdx.x);
#pragma unroll
      for (int row = 0; row < ROWS; ++row) {
        const HeadIndex index{loading_.index.batch, min(loading_.index.row + row, size_.rows - 1), loading_.index.head};
        load_tokens<S>(stage.first(row), first_, index, next_token_, streamed_count());
        load_tokens<S>(stage.second(row), second_, index, next_token_, streamed_count());
        if constexpr (OWNS_KEYS) {
          load_statistics<S::kTile>(stage.statistics(row), statistics_ + index.first_query(size_) + next_token_, left);
        }
      }
    });
    next_token_ += S::kTile;
    if (left <= S::kTile) start_loading(loading_number_ + gridDim.x);
  }

  WARPKILN_INLINE Stage acquire() const { return {ring_.acquire()}; }
  WARPKILN_INLINE void release() { ring_.release(); }

 private:
  WARPKILN_INLINE void start_loading(u32 number) {
    if (number >= items()) return;
    loading_number_ = number;
    loading_ = item(number);
    next_token_ = 0;
  }

  const AttentionSize& size_;
  const Heads<const typename S::Bias>& bias_;
  const Heads<const T>& first_;
  const Heads<const T>& second_;
  const QueryStatistics* statistics_;
  Stages ring_;
  u32 loading_number_ = 0;
  Item loading_{};
  int next_token_ = 0;
};

}  // namespace warpkiln
