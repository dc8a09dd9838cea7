// A query's statistics in a form that the matrix cores can subtract from both of its products with a key.
//
// That subtracts the log-sum-exp before the bias is added, which is only as accurate while the log-sum-exp is small.
// Queries for which it is not, such as those of a wholly masked row, are marked as faults.
#pragma once

#include "attention/shape.cuh"

struct FoldedStatistics {
  /// In bf16: -lse / (scale log2(e)) as a sum of three, then -delta likewise, and two zeros.
  uint4* terms;
  /// A byte for each 16 queries, and so a word for each warpgroup's.
  u32* faults;

  /// They lie behind the plain statistics, as a second batch.
  WARPKILN_INLINE FoldedStatistics(const QueryStatistics* plain, AttentionSize size) {
    const i64 count = i64{size.batch} * size.rows * size.heads * size.queries;
    terms = reinterpret_cast<uint4*>(const_cast<QueryStatistics*>(plain)) + count;
    faults = reinterpret_cast<u32*>(terms + count);
  }

  WARPKILN_INLINE u32* faults_of(HeadIndex head, AttentionSize size) const {
    return faults +
           ((i64{head.batch} * size.rows + head.row) * size.heads + head.head) * ceil_div(size.queries, kWarpgroupRows);
  }

  /// The whole warp must call it.
  WARPKILN_INLINE void store(const Own& own, const QueryStatistics (&queries)[2], const Shape::Inputs& in) const {
    constexpr float kLargestLse = 256;
    constexpr float kLargestTerm = 1e38F;
    const int half = lane_id() % 2;
    const QueryStatistics query = half == 0 ? queries[0] : queries[1];
    const float lse = query.maximum - __log2f(query.share);
    float rests[] = {__fdividef(-lse, in.scale * kLog2E), -query.delta};
    const bool is_exact = fabsf(lse) <= kLargestLse && fabsf(rests[0]) + fabsf(rests[1]) < kLargestTerm;
    u32 pieces[6];
#pragma unroll
    for (int piece = 0; piece < 6; ++piece) {
      pieces[piece] = __float_as_uint(rests[piece / 3]) & 0xFFFF0000;
      rests[piece / 3] -= __uint_as_float(pieces[piece]);
    }
    const auto word = [&](int first) { return pieces[first] >> 16 | pieces[first + 1]; };
    if (own.exists(half) && lane_id() % 4 < 2) terms[own.query(in.size, half)] = {word(0), word(2), word(4), 0};
    const bool has_fault = __any_sync(~0U, own.exists(half) && !is_exact);
    if (lane_id() == 0 && own.upper / kWarpgroupRows * kWarpgroupRows < own.count)
      reinterpret_cast<unsigned char*>(faults_of(own.index, in.size))[own.upper / 16] = has_fault;
  }
};

/// The left operand that adds one of the two sums of three to a product.
class FoldSelector {
 public:
  WARPKILN_INLINE explicit FoldSelector(int which) {
    const auto one_at = [&](u32 depth) { return depth - 3 * which < 3 ? 1.0F : 0.0F; };
    const u32 ones = pack_pair<bf16>(one_at(lane_id() % 4 * 2), one_at(lane_id() % 4 * 2 + 1));
#pragma unroll
    for (int word = 0; word < 4; ++word)
      asm volatile("mov.b32 %0, %1;" : "=r"(words_[word]) : "r"(word < 2 ? ones : 0));
  }

  /// The terms are an unswizzled operand, both halves of whose depth are the same 16 bytes.
  WARPKILN_INLINE void start_adding(Shape::Logits& sums, u32 terms) const {
    constexpr u64 kEightQueries = 8 * sizeof(uint4) / 16;
    wgmma<bf16, false>(sums, words_, terms / 16 | kEightQueries << 32, true);
  }

 private:
  Fragment words_;
};
