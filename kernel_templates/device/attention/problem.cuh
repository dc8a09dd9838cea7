// What the attention core computes, for each batch b, row n and head h:
//
//   t[q, k] = log2(e) (scale Q[q] . K[k] + bias[b, h, q, k]), masked by key;  O[q] = sum_k softmax_k(t) V[k]
//
// The rows of a batch share the bias. Logits are kept in base 2.
#pragma once

#include "device/band/multiplier.cuh"
#include "device/ptx/tma.cuh"

namespace warpkiln {

struct AttentionSize {
  int batch;
  int rows;
  int heads;
  int queries;
  int keys;
};

/// One head of one row.
struct HeadIndex {
  int batch;
  int row;
  int head;
};

/// [batch, row, head, token, channel], with each token's channels contiguous and aligned.
template <class T>
struct Heads {
  T* data;
  i64 batch_stride;
  i64 row_stride;
  i64 head_stride;
  i64 token_stride;
  const TensorMap* map = nullptr;  // Where it streams by TMA. Its box is one block of the tile.

  WARPKILN_INLINE T* at(HeadIndex index, int token) const {
    return data + index.batch * batch_stride + index.row * row_stride + index.head * head_stride + token * token_stride;
  }
};

#define WARPKILN_HEADS_PARAMETERS(type, name) \
  type *name, i64 name##_batch_stride, i64 name##_row_stride, i64 name##_head_stride, i64 name##_token_stride
#define WARPKILN_HEADS(name, ...) \
  { name, name##_batch_stride, name##_row_stride, name##_head_stride, name##_token_stride, __VA_ARGS__ }

/// `replace` puts a constant in place of a masked logit, `add` adds a float to each, and `lengths` drops the last keys.
enum class Masking { none, replace, add, lengths };

inline constexpr float kMaskedLogit = -1e9F * kLog2E;
inline constexpr int kMaskPitch = 64;  // A packed mask's rows are padded to whole multiples of this many keys.

/// A mask to replace by may also be packed as bf16 terms for the matrix cores to add: zero, or this where a key is
/// masked or absent.
inline constexpr float kMaskTerm = -0x1p100F;

/// One row of terms, in runs of `kMaskPitch`. It has one run more than its keys need. That starts with the number of
/// runs up to the last kept key, which is finite when it is read as terms.
template <class Word>
struct TermsRow {
  Word* first;
  int runs;

  WARPKILN_INLINE TermsRow(Word* packed, i64 row, int keys)
      : first(packed + row * (ceil_div(keys, kMaskPitch) + 1) * (kMaskPitch / 2)), runs(ceil_div(keys, kMaskPitch)) {}

  WARPKILN_INLINE Word* terms(int key) const { return first + key / 2; }
  WARPKILN_INLINE Word& kept_runs() const { return *terms(runs * kMaskPitch); }
};

/// One row's mask. `packed` holds a bit for each key to replace by, and a base-2 float for each to add.
template <Masking MASKING>
struct KeyMask {
  const u32* packed;
  int limit;  // Keys from here on do not exist.

  /// Of the 32 keys from `first` on, which are kept.
  WARPKILN_INLINE u32 kept(int first) const { return MASKING == Masking::replace ? packed[first / 32] : ~0U; }
  WARPKILN_INLINE float term(int key) const { return __uint_as_float(packed[key]); }
  WARPKILN_INLINE float2 terms(int key) const { return *reinterpret_cast<const float2*>(packed + key); }
};

template <Masking MASKING>
struct KeyMasks {
  const int* data;
  i64 batch_stride;  // For lengths.
  i64 row_stride;

  WARPKILN_INLINE KeyMask<MASKING> of(HeadIndex index, AttentionSize size) const {
    if constexpr (MASKING == Masking::lengths) {
      return {nullptr, max(0, min(data[index.batch * batch_stride + index.row * row_stride], size.keys))};
    }
    const int pitch = ceil_div(size.keys, kMaskPitch) * (MASKING == Masking::replace ? kMaskPitch / 32 : kMaskPitch);
    return {reinterpret_cast<const u32*>(data) + (i64{index.batch} * size.rows + index.row) * pitch, size.keys};
  }
};

/// The types and sizes of one kernel. A warp owns 16 tokens, and meets the other side's `TILE` at a time.
template <class T, class BIAS_T, bool BIAS_IN_BASE_2, Precision PRECISION, bool WGMMA, Masking MASKING, int WIDTH,
          int PADDED, int TILE, int WARPGROUPS>
struct AttentionShape {
  using Element = T;
  using Bias = BIAS_T;
  using Product = Multiplier<T, PRECISION, WGMMA, false>;
  using Mask = KeyMask<MASKING>;
  static constexpr Masking kMasking = MASKING;
  static constexpr bool kWgmma = WGMMA;
  static constexpr int kWidth = WIDTH;
  static constexpr int kPadded = PADDED;
  static constexpr int kTile = TILE;
  static constexpr int kThreads = WARPGROUPS * kWarpgroupThreads;
  static constexpr int kOwn = WARPGROUPS * kWarpgroupRows;

  using Streamed = SnugTile<T, TILE, PADDED>;
  using Tokens = Fragment[ceil_div(WIDTH, Product::kStepDepth)];  // A warp's own, as a left operand.
  using Channels = Sums<PADDED>;
  using Logits = Sums<TILE>;
  using Weights = Fragment[TILE / Product::kStepDepth];

  static WARPKILN_INLINE float in_base_2(float bias) { return BIAS_IN_BASE_2 ? bias : kLog2E * bias; }

  struct Inputs {
    Heads<const T> q;
    Heads<const T> k;
    Heads<const T> v;
    Heads<const BIAS_T> bias;  // Queries are its tokens, and keys its channels.
    KeyMasks<MASKING> masks;
    AttentionSize size;
    float scale;
  };
};

/// The column of sum `index` within a tile, and whether it is in the lane's lower row.
WARPKILN_INLINE int column_of_sum(int index) { return index / 4 * 8 + lane_id() % 4 * 2 + index % 2; }
WARPKILN_INLINE int half_of_sum(int index) { return index / 2 % 2; }

}  // namespace warpkiln
