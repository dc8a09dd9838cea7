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
  float share;  // One over the sum. It is kept apart from the maximum, which may be large enough to swallow its log.
  float delta;  // grad_o . o
  float shared_delta;  // Their product.
};

/// A place in one head's [token, channel], or the size of that.
struct TokenCorner {
  int token;
  int channel;
};

/// Starts filling a tile from `first` on. What lies past `size` is zero. `PASSING` tokens will not be needed again
/// soon.
template <class S, bool PASSING = false, class TokenTile, class T>
WARPKILN_INLINE void load_tokens(TokenTile tile, const Heads<const T>& heads, HeadIndex index, TokenCorner first,
                                 TokenCorner size, Barrier arrived) {
  if constexpr (S::kWgmma) {
#pragma unroll
    for (int block = 0; block < TokenTile::kBlocks; ++block) {
      const int channel = first.channel + block * TokenTile::kBlockColumns;
      const u32 address = tile.address + block * TokenTile::kBlockBytes;
      const int at[] = {index.batch, index.row, index.head, first.token, channel};
      PASSING ? tma_load_passing(address, *heads.map, at, arrived) : tma_load(address, *heads.map, at, arrived);
    }
  } else {
    const Window<const T> window{heads.at(index, first.token) + first.channel, heads.token_stride,
                                 size.token - first.token, size.channel - first.channel};
    load_tile_async<S::kThreads>(tile, window, threadIdx.x);
  }
}

template <int QUERIES>
using StatisticsTile = Tile<float, QUERIES, 4, sizeof(QueryStatistics)>;

/// The statistics of all queries, contiguous, as heads with four channels.
WARPKILN_INLINE Heads<const float> as_heads(const QueryStatistics* statistics, AttentionSize size,
                                            const TensorMap* map) {
  const i64 head = 4 * size.queries;
  return {reinterpret_cast<const float*>(statistics), head * size.heads * size.rows, head * size.heads, head, 4, map};
}

struct SweepItem {
  HeadIndex index;  // Of its first row.
  int first_token;
};

/// With `OWNS_KEYS` it is queries that stream past, and their statistics with them.
template <class S, int ROWS, int STAGES, bool OWNS_KEYS>
class Sweep {
  using T = typename S::Element;
  using Streamed = typename S::Streamed;
  using BiasTile =
      Either<OWNS_KEYS, Tile<typename S::Bias, S::kTile, S::kOwn>, SnugTile<typename S::Bias, S::kOwn, S::kTile>>;
  static constexpr int kStatisticsBytes = OWNS_KEYS ? 1024 : 0;

  struct Progress {
    u32 number;
    SweepItem item;
    int next_token;  // Negative when there is nothing left.

    WARPKILN_INLINE bool done() const { return next_token < 0; }
  };
  using Stages = Ring<STAGES, BiasTile::kBytes + (2 * Streamed::kBytes + kStatisticsBytes) * ROWS, S::kThreads,
                      S::kWgmma, Progress>;

 public:
  using Item = SweepItem;
  static constexpr int kSharedBytes = Stages::kBytes;

  const int warp_token = 16 * warp_id();

  struct Stage {
    u32 address;

    WARPKILN_INLINE BiasTile bias() const { return {address}; }
    WARPKILN_INLINE Streamed first(int row) const { return Streamed{address + BiasTile::kBytes}[2 * row]; }
    WARPKILN_INLINE Streamed second(int row) const { return first(row)[1]; }
    WARPKILN_INLINE u32 statistics(int row) const { return first(ROWS).address + row * kStatisticsBytes; }
  };

  /// Synchronises the block.
  WARPKILN_INLINE Sweep(const typename S::Inputs& inputs, const Heads<const T>& first, const Heads<const T>& second,
                        const Heads<const float>& statistics = {})
      : size_(inputs.size),
        bias_(inputs.bias),
        first_(first),
        second_(second),
        statistics_(statistics),
        ring_(start_of(blockIdx.x)) {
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

  /// The same, worked out afresh, so that nothing of it is held in registers through the main loop.
  WARPKILN_INLINE Item item_again(u32 number) const {
    asm volatile("" : "+r"(number));
    return item(number);
  }

  /// A row past the last stands in for it, with no tokens.
  WARPKILN_INLINE OwnTokens<S> tokens(Item item, int row) const {
    const bool exists = item.index.row + row < size_.rows && item.index.batch < size_.batch;
    return {{item.index.batch, item.index.row + (exists ? row : 0), item.index.head},
            item.first_token + warp_token + lane_id() / 4,
            exists ? own_count() : 0};
  }

  /// Once for each stage that is acquired.
  WARPKILN_INLINE void load_ahead() {
    constexpr int kBytes =
        BiasTile::kBytes + ROWS * (2 * Streamed::kBytes + OWNS_KEYS * StatisticsTile<S::kTile>::kBytes);
    ring_.fill(kBytes, [&](Progress& progress, u32 address, Barrier arrived) {
      const Stage stage{address};
      const auto [batch, first_row, head] = progress.item.index;
      const TokenCorner corner{OWNS_KEYS ? progress.next_token : progress.item.first_token,
                               OWNS_KEYS ? progress.item.first_token : progress.next_token};
      load_tokens<S>(stage.bias(), bias_, {batch, 0, head}, corner, {size_.queries, size_.keys}, arrived);
#pragma unroll
      for (int row = 0; row < ROWS; ++row) {
        const HeadIndex index{batch, min(first_row + row, size_.rows - 1), head};
        const TokenCorner first{progress.next_token, 0};
        load_tokens<S>(stage.first(row), first_, index, first, {streamed_count(), S::kWidth}, arrived);
        load_tokens<S>(stage.second(row), second_, index, first, {streamed_count(), S::kWidth}, arrived);
        if constexpr (OWNS_KEYS) {
          load_tokens<S>(StatisticsTile<S::kTile>{stage.statistics(row)}, statistics_, index, first, {size_.queries, 4},
                         arrived);
        }
      }
      progress.next_token += S::kTile;
      if (progress.next_token >= streamed_count()) progress = start_of(progress.number + gridDim.x);
    });
  }

  WARPKILN_INLINE Stage acquire() { return {ring_.acquire()}; }
  WARPKILN_INLINE void release() { ring_.release(); }

 private:
  WARPKILN_INLINE Progress start_of(u32 number) const {
    return {number, item(number), number < items() && streamed_count() > 0 ? 0 : -1};
  }

  const AttentionSize& size_;
  const Heads<const typename S::Bias>& bias_;
  const Heads<const T>& first_;
  const Heads<const T>& second_;
  const Heads<const float> statistics_;
  Stages ring_;
};

}  // namespace warpkiln
