// The one thread that picks a block's items and fills the ring with them.
#pragma once

#include "attention/attention_hopper/stages.cuh"

class Feeder {
 public:
  WARPKILN_INLINE Feeder(Stages& ring, const Shape::Inputs& in, const Heads<T>& o, float2* statistics)
      : ring_(ring), in_(in), o_(o), statistics_(statistics) {}

  /// After the block's share of the items come those that a warpgroup must make again.
  WARPKILN_INLINE void run() {
    const u32 items = count<Wide>() + count<Narrow>();
    u32 next = blockIdx.x;
    u32 makers = 0;
#pragma unroll 1
    for (u32 number = next;; number = next += gridDim.x) {
      if (next >= items && !take_failed(number, makers)) break;
      number < count<Wide>() ? feed<Wide>(number, makers) : feed<Narrow>(number, makers);
    }
    signal(Ticket::stop);
  }

 private:
  /// The tiles of queries that are too few for a wide item are narrow.
  template <class L>
  WARPKILN_INLINE u32 tile_groups() const {
    const u32 tiles = ceil_div(in_.size.queries, kWarpgroupRows);
    return L::kTiles > 1 ? tiles / WARPGROUPS : tiles % WARPGROUPS;
  }
  template <class L>
  WARPKILN_INLINE u32 count() const {
    return in_.size.batch * ceil_div(in_.size.rows, L::kRows) * in_.size.heads * tile_groups<L>();
  }

  WARPKILN_INLINE void post(const Ticket& ticket) {
    Board::get().tickets[slot_] = ticket;
    slot_ = Board::after(slot_);
  }

  WARPKILN_INLINE void signal(Ticket::Kind kind) {
    post({nullptr, nullptr, 0, 0, kind});
    ring_.claim(0);
  }

  /// Finds an item that failed, and the warpgroups for which it did. The first call waits for all of the others.
  WARPKILN_INLINE bool take_failed(u32& number, u32& makers) {
    if (is_same<T, f16>) return false;
    if (makers == 0) {
      signal(Ticket::pause);
      ring_.wait_until_read();
    }
    number = Board::kNoItem;
    makers = 0;
#pragma unroll
    for (int warpgroup = 0; warpgroup < WARPGROUPS; ++warpgroup) {
      u32& failed = Board::get().failed[warpgroup];
      if (failed == Board::kNoItem || (makers != 0 && failed != number)) continue;
      number = failed;
      makers |= 1 << warpgroup;
      failed = Board::kNoItem;
    }
    return makers != 0;
  }

  /// `makers` are the warpgroups that make it again, if any.
  template <class L>
  WARPKILN_INLINE void feed(u32 item, u32 makers) {
    const AttentionSize& size = in_.size;
    // Backwards, since L2 still has the last rows that were made, and the next launch begins with the first.
    u32 number = count<Wide>() + (L::kTiles > 1 ? 0 : count<Narrow>()) - 1 - item;
    const int first_query = take_index(number, tile_groups<L>()) * L::kTiles * kWarpgroupRows +
                            (L::kTiles > 1 ? 0 : tile_groups<Wide>() * Shape::kOwn);
    const int head = take_index(number, size.heads);
    const int first_row = take_index(number, ceil_div(size.rows, L::kRows)) * L::kRows;
    const int batch = number;
    const auto index = [&](int row) { return HeadIndex{batch, min(first_row + row, size.rows - 1), head}; };
    const auto mask_of = [&](int row) {
      return TermsRow<const int>(in_.masks.data, i64{batch} * size.rows + index(row).row, size.keys);
    };
    int logit_keys = kMasked ? 0 : size.keys;
    bool needs_shift = makers != 0 || size.keys == 0;
#pragma unroll
    for (int row = 0; row < L::kRows && kMasked && size.keys > 0; ++row) {
      const int own = mask_of(row).kept_runs() * TILE;
      logit_keys = max(logit_keys, own);
      needs_shift |= own == 0;
    }
    post({o_.at(index(0), first_query),
          statistics_ != nullptr ? statistics_ + Own{index(0), first_query}.query(size, 0) : nullptr,
          size.rows - first_row, size.queries - first_query, L::kTiles > 1 ? Ticket::wide : Ticket::narrow, logit_keys,
          item, makers != 0 ? makers : ~0U, needs_shift});
    const auto opening = ring_.claim(size.keys > 0 ? L::kQueryBytes : 0);
#pragma unroll
    for (int part = 0; part < L::kTiles * L::kRows && size.keys > 0; ++part) {
      load_tokens<Shape>(L{opening.stage}.queries(part / L::kRows, part % L::kRows), in_.q, index(part % L::kRows),
                         {first_query + part / L::kRows * kWarpgroupRows, 0}, {}, opening.arrived);
    }
#pragma unroll 1
    for (int key = 0; key < size.keys; key += TILE) {
      const bool has_logits = key < logit_keys;
      const auto [address, arrived] = ring_.claim(has_logits ? L::kKeyBytes : L::kRows * Tokens::kBytes);
      const L stage{address};
#pragma unroll
      for (int row = 0; row < L::kRows; ++row) {
        if (has_logits) load_tokens<Shape>(stage.keys(row), in_.k, index(row), {key, 0}, {}, arrived);
        load_tokens<Shape>(stage.values(row), in_.v, index(row), {key, 0}, {}, arrived);
        if (kMasked && has_logits) tma_load_bytes(stage.terms(row), mask_of(row).terms(key), kTermBytes, arrived);
      }
#pragma unroll
      for (int tile = 0; tile < L::kTiles && has_logits; ++tile) {
        load_tokens<Shape>(stage.bias(tile), in_.bias, {batch, 0, head}, {first_query + tile * kWarpgroupRows, key}, {},
                           arrived);
      }
    }
  }

  Stages& ring_;
  const Shape::Inputs& in_;
  const Heads<T>& o_;
  float2* statistics_;
  u32 slot_ = 0;
};
