// A warpgroup's way through the stages of one item.
#pragma once

#include "attention/attention_hopper/late_softmax.cuh"
#include "attention/attention_hopper/stages.cuh"

template <class L>
class Reader {
  static constexpr int kRows = L::kOwnRows;

 public:
  LateSoftmax softmax[kRows];

  WARPKILN_INLINE Reader(Stages& ring, const Shape::Inputs& in, int warpgroup)
      : ring_(ring), in_(in), tile_(L::tile_of(warpgroup)), first_row_(L::first_row_of(warpgroup)) {}

  /// Takes the first `logit_keys` keys, from the stage of the queries on. It still holds the last of their stages.
  template <bool SHIFTS>
  WARPKILN_INLINE void take_logits(L queries, int logit_keys) {
    const u32 one = lane_id() % 4 == 0 ? pack_pair<bf16>(1, 0) : 0;
#pragma unroll
    for (int word = 0; word < 4; ++word)
      asm volatile("mov.b32 %0, %1;" : "=r"(first_of_depth_[word]) : "r"(word < 2 ? one : 0));
#pragma unroll
    for (int part = 0; part < kRows * kSteps; ++part) {
      load_fragment<false>(queries_[part / kSteps][part % kSteps], queries.queries(tile_, first_row_ + part / kSteps),
                           warp_row(), part % kSteps);
    }
    stage_ = {ring_.acquire()};
    start_logits(0, 0);
    finish_logits<0>(0);
    ring_.release(1);
    SHIFTS ? sweep_shifted(logit_keys) : sweep_unshifted(logit_keys);
  }

  /// Takes the keys from `first_key` on, which are all masked.
  WARPKILN_INLINE void take_masked(int first_key) {
#pragma unroll
    for (int word = 0; word < TILE / 4; ++word)
      asm volatile("mov.b32 %0, %1;" : "=r"(weights_[word / 4][word % 4]) : "r"(pack_pair<T>(1, 1)));
    Shape::Channels sums[kRows] = {};
#pragma unroll 1
    for (int key = first_key; key < in_.size.keys; key += TILE) {
      const L stage{ring_.acquire()};
#pragma unroll
      for (int row = 0; row < kRows; ++row)
        Product::start<true>(sums[row], weights_, stage.values(first_row_ + row), true);
#pragma unroll
      for (Shape::Channels& each : sums) Product::finish(each);
      ring_.release();
    }
#pragma unroll
    for (int row = 0; row < kRows; ++row)
      softmax[row].take_masked(sums[row], in_.size.keys - first_key, first_key == 0);
  }

  /// The same where masked keys are known to have no weight.
  WARPKILN_INLINE void pass_over(int first_key) {
#pragma unroll 1
    for (int key = first_key; key < in_.size.keys; key += TILE) {
      ring_.acquire();
      ring_.release();
    }
  }

 private:
  static constexpr int kSteps = ceil_div(D, Product::kStepDepth);

  static WARPKILN_INLINE int warp_row() { return threadIdx.x / 32 % 4 * 16; }

  WARPKILN_INLINE u32 terms(int row, int key) const {
    return kMasked ? stage_.terms(first_row_ + row) : Board::plain_terms(key + TILE >= in_.size.keys);
  }

  /// logits = queries keys^T + terms. As an unswizzled operand whose blocks are 16 bytes apart, the terms are the first
  /// row of the depth. The other rows are later terms, which meet zeros.
  WARPKILN_INLINE void start_logits(int row, int key) {
    Product::start(logits_, queries_[row], stage_.keys(first_row_ + row), false);
    wgmma<bf16, true>(logits_, first_of_depth_, terms(row, key) / 16 | 1 << 16 | u64{1} << 32, true);
    wgmma_commit();
  }

  template <int PENDING>
  WARPKILN_INLINE void finish_logits(int row) {
    if (row == 0) read_bias<Shape, false>(bias_, stage_.bias(tile_), warp_row());
    if (row == 0) pin_registers(bias_);  // So that it is unpacked during the wait.
    Product::finish<PENDING>(logits_);
  }

  /// weighted += weights [values, ones]. The ones are the tile's next block of columns, wherever the tile lies.
  WARPKILN_INLINE void start_values(int row, L stage) {
    const Tokens values = stage.values(first_row_ + row);
    pin_registers(softmax[row].weighted);
#pragma unroll
    for (int word = 0; word < TILE / 4; ++word) asm volatile("" ::"r"(weights_[word / 4][word % 4]) : "memory");
    wgmma_begin();
    const u32 to_ones = shared_base() + kOnesOffset - values.address - Tokens::kBlockBytes;
#pragma unroll
    for (int step = 0; step < TILE / 16; ++step) {
      const u64 usual = wgmma_descriptor<true>(values, step);
      wgmma<T, true>(softmax[row].weighted, weights_[step],
                     usual >> 32 << 32 | (u32(usual) + ((to_ones - step * kOnesBytes) << 12)), true);
    }
    wgmma_commit();
  }

  WARPKILN_INLINE void finish_values(int row) { Product::finish(softmax[row].weighted); }

  /// One straight run, in which the product with the values overlaps the next exponentials.
  WARPKILN_INLINE void sweep_unshifted(int logit_keys) {
    const auto turn = [&](int row, int key, L weighed) {
      const int before = (row + kRows - 1) % kRows;
      start_logits(row, key);
      start_values(before, weighed);
      finish_logits<1>(row);
      LateSoftmax::take_unshifted(weights_, logits_, bias_, in_.scale, [&] { finish_values(before); });
    };
    LateSoftmax::take_unshifted(weights_, logits_, bias_, in_.scale, [] {});
#pragma unroll 1
    for (int key = 0;;) {
#pragma unroll
      for (int row = 1; row < kRows; ++row) turn(row, key, stage_);
      if ((key += TILE) >= logit_keys) break;
      const L last = stage_;
      stage_ = {ring_.acquire()};
      turn(0, key, last);
      ring_.release(1);
    }
    start_values(kRows - 1, stage_);
    finish_values(kRows - 1);
  }

  WARPKILN_INLINE void sweep_shifted(int logit_keys) {
    const auto multiply = [&](int row, int key, L weighed) {
      const int before = (row + kRows - 1) % kRows;
      start_values(before, weighed);
      start_logits(row, key);
      finish_logits<0>(row);
      finish_values(before);
    };
#pragma unroll 1
    for (int key = 0;;) {
#pragma unroll
      for (int row = 0; row < kRows; ++row) {
        if (row > 0) multiply(row, key, stage_);
        softmax[row].take(weights_, logits_, bias_, in_.scale, terms(row, key), key == 0, in_.size.keys - key);
      }
      if ((key += TILE) >= logit_keys) break;
      const L last = stage_;
      stage_ = {ring_.acquire()};
      multiply(0, key, last);
      ring_.release(1);
    }
    start_values(kRows - 1, stage_);
    finish_values(kRows - 1);
  }

  Stages& ring_;
  const Shape::Inputs& in_;
  int tile_;
  int first_row_;
  L stage_;
  Fragment first_of_depth_;
  Shape::Tokens queries_[kRows];
  Shape::Logits logits_;
  Shape::Logits bias_;
  Shape::Weights weights_;
};
