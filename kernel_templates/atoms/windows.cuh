// Attention within windows: each run of BLOCK queries sees the WINDOW keys centred on it.
//
// A thread block owns some tokens of one head, 16 to a warp. It brings the other side's tokens that any of them meets
// into shared memory, from where they lie, and each warp visits only the tiles that its own tokens meet.
#pragma once

#include "device/attention/tokens.cuh"

using namespace warpkiln;

constexpr int kTile = 32;
constexpr int kOwn = 16 * WARPS;
constexpr int kReach = (WINDOW - BLOCK) / 2;
/// A warp's queries then share one window, made of whole tiles, and rows of the bias are aligned.
constexpr bool kWholeTiles = BLOCK % kTile == 0 && WINDOW % kTile == 0;

// The manifests list precisions in the order of the enumeration.
using Shape =
    AttentionShape<T, BIAS_T, false, static_cast<Precision>(PRECISION), false, Masking::none, D, PADDED_D, kTile, 1>;
using Product = Shape::Product;
using Own = OwnTokens<Shape>;

struct Span {
  int begin;
  int end;
};

/// It is negative for the first queries.
WARPKILN_INLINE int first_key_of(int query) { return query / BLOCK * BLOCK - kReach; }
WARPKILN_INLINE bool is_in_window(int place) { return u32(place) < WINDOW; }

/// Whole windows, which may reach past either end of the sequence.
WARPKILN_INLINE Span keys_seen_by(Span queries) {
  return {first_key_of(queries.begin), first_key_of(queries.end - 1) + WINDOW};
}

WARPKILN_INLINE Span queries_that_see(Span keys, int length) {
  return {max(keys.begin - kReach, 0) / BLOCK * BLOCK, min(((keys.end - 1 + kReach) / BLOCK + 1) * BLOCK, length)};
}

struct WindowInputs {
  Heads<const T> q;
  Heads<const T> k;
  Heads<const T> v;
  Heads<const BIAS_T> bias;  // Queries are its tokens, and places in their windows its channels.
  const MASK_T* mask;
  i64 mask_batch_stride;
  i64 mask_token_stride;
  AttentionSize size;
  float scale;

  WARPKILN_INLINE bool keeps(int batch, int key) const {
    if (key < 0 || key >= size.keys) return false;
    return mask == nullptr || float(mask[batch * mask_batch_stride + key * mask_token_stride]) != 0;
  }

  WARPKILN_INLINE float bias_at(HeadIndex index, int query, int place) const {
    return BIASED ? float(bias.at(index, query)[place]) : 0.0F;
  }
};

#define WARPKILN_WINDOW_PARAMETERS                                                                                     \
  WARPKILN_HEADS_PARAMETERS(const T, q), WARPKILN_HEADS_PARAMETERS(const T, k), WARPKILN_HEADS_PARAMETERS(const T, v), \
      const BIAS_T *bias, i64 bias_batch_stride, i64 bias_head_stride, i64 bias_query_stride, const MASK_T *mask,      \
      i64 mask_batch_stride, i64 mask_token_stride, float scale, int batch, int rows, int heads, int length

#define WARPKILN_WINDOW_INPUTS                                                                                         \
  WindowInputs {                                                                                                       \
    WARPKILN_HEADS(q), WARPKILN_HEADS(k), WARPKILN_HEADS(v),                                                           \
        {bias, bias_batch_stride, 0, bias_head_stride, bias_query_stride}, mask, mask_batch_stride, mask_token_stride, \
        {batch, rows, heads, length, length}, scale                                                                    \
  }

/// What this thread block owns. Blocks that read the same bias or keys are neighbours, so that they find them in L2.
struct WindowItem {
  HeadIndex index;
  Span block;
  Span warp;  // Empty past the end of the sequence.

  WARPKILN_INLINE WindowItem(int rows, int heads, int length) {
    u32 number = blockIdx.x;
    index.head = take_index(number, heads);
    index.row = take_index(number, rows);
    block.begin = kOwn * take_index(number, ceil_div(length, kOwn));
    index.batch = number;
    block.end = min(block.begin + kOwn, length);
    warp.begin = block.begin + 16 * warp_id();
    warp.end = min(warp.begin + 16, length);
  }

  WARPKILN_INLINE Own tokens() const { return {index, warp.begin + lane_id() / 4, block.end}; }
};

/// One tile of two tensors in shared memory, with a note on each token.
template <class Note>
struct WindowTile {
  int first_token;
  Shape::Streamed first;
  Shape::Streamed second;
  u32 notes;

  WARPKILN_INLINE Note note(int column) const { return shared_at<Note>(notes + column * sizeof(Note)); }
};

/// Takes the other side's tokens through shared memory, TILES tiles at a time. The usual window needs one turn.
template <bool OWNS_KEYS, class NoteOf>
class WindowSweep {
  using Note = decltype((*static_cast<NoteOf*>(nullptr))(0));
  using Streamed = Shape::Streamed;
  static_assert(TILES * (2 * Streamed::kBytes + kTile * sizeof(Note)) <= SHARED_BYTES, "the manifest disagrees");

 public:
  /// Starts the first loads.
  WARPKILN_INLINE WindowSweep(const WindowItem& item, int length, const Heads<const T>& first,
                              const Heads<const T>& second, NoteOf note_of)
      : item_(item), length_(length), first_(first), second_(second), note_of_(note_of), span_(met_by(item.block)) {
    load(span_.begin);
  }

  template <class Visit>
  WARPKILN_INLINE void run(Visit visit) const {
    const Span wanted = item_.warp.begin < item_.warp.end ? met_by(item_.warp) : Span{span_.begin, span_.begin};
#pragma unroll 1
    for (int start = span_.begin; start < span_.end; start += TILES * kTile) {
      if (start != span_.begin) {
        __syncthreads();
        load(start);
      }
      wait_async_copies<0>();
      __syncthreads();
#pragma unroll 1
      for (int number = max(wanted.begin - start, 0) / kTile; number < TILES; ++number) {
        if (start + number * kTile >= wanted.end) break;
        visit(tile(start, number));
      }
    }
  }

 private:
  WARPKILN_INLINE Span met_by(Span own) const { return OWNS_KEYS ? queries_that_see(own, length_) : keys_seen_by(own); }

  static WARPKILN_INLINE WindowTile<Note> tile(int start, int number) {
    const Streamed all{shared_base()};
    return {start + number * kTile, all[2 * number], all[2 * number + 1],
            all[2 * TILES].address + number * kTile * u32{sizeof(Note)}};
  }

  /// Tokens and channels that do not exist become zero.
  WARPKILN_INLINE void load(int start) const {
    const T* first = first_.at(item_.index, 0);
    const T* second = second_.at(item_.index, 0);
#pragma unroll 1
    for (int number = 0; number < TILES && start + number * kTile < span_.end; ++number) {
      const WindowTile<Note> target = tile(start, number);
      for_each_piece<Streamed, THREADS>(threadIdx.x, [&](int row, int column) {
        const int token = target.first_token + row;
        const bool exists = u32(token) < u32(length_) && column < D;
        const int bytes = exists ? 16 : 0;
        copy_async(target.first.at(row, column), first + (exists ? token * first_.token_stride + column : 0), bytes);
        copy_async(target.second.at(row, column), second + (exists ? token * second_.token_stride + column : 0), bytes);
      });
    }
    commit_async_copies();
#pragma unroll
    for (int turn = 0; turn < ceil_div(TILES * kTile, THREADS); ++turn) {
      const int place = turn * THREADS + threadIdx.x;
      if (place >= TILES * kTile) break;
      shared_at<Note>(tile(start, 0).notes + place * sizeof(Note)) = note_of_(start + place);
    }
  }

  const WindowItem& item_;
  const int length_;
  const Heads<const T>& first_;
  const Heads<const T>& second_;
  const NoteOf note_of_;
  const Span span_;
};

/// Streams k and v past a block's queries. A key's note says whether it is kept.
WARPKILN_INLINE auto sweep_of_keys(const WindowInputs& inputs, const WindowItem& item) {
  const auto keeps = [&inputs, batch = item.index.batch](int key) { return u32{inputs.keeps(batch, key)}; };
  return WindowSweep<false, decltype(keeps)>(item, inputs.size.keys, inputs.k, inputs.v, keeps);
}

/// Where the key of sum `index` lies in its query's window, for a warp that owns queries.
WARPKILN_INLINE int place_of_sum(const Own& own, int first_key, int index) {
  return first_key + column_of_sum(index) - first_key_of(own.upper + 8 * half_of_sum(index));
}

WARPKILN_INLINE bool has_place(const Own& own, int first_key, int index) {
  return own.exists(half_of_sum(index)) && (kWholeTiles || is_in_window(place_of_sum(own, first_key, index)));
}

/// A tile of a [query, place] matrix, laid out as sums are. What has no place is zero.
template <class Element>
WARPKILN_INLINE void read_places(Shape::Logits& values, const Heads<Element>& matrix, const Own& own, int first_key) {
#pragma unroll
  for (int index = 0; index < kTile / 2; index += 2) {
    const Element* source = own.address(matrix, half_of_sum(index)) + place_of_sum(own, first_key, index);
    if constexpr (kWholeTiles) {
      struct alignas(2 * sizeof(Element)) Pair {
        Either<sizeof(Element) == 4, float, BIAS_T> elements[2];
      };
      const Pair pair = has_place(own, first_key, index) ? *reinterpret_cast<const Pair*>(source) : Pair{};
      values[index] = pair.elements[0];
      values[index + 1] = pair.elements[1];
    } else {
      values[index] = has_place(own, first_key, index) ? float(source[0]) : 0.0F;
      values[index + 1] = has_place(own, first_key, index + 1) ? float(source[1]) : 0.0F;
    }
  }
}

/// The base-2 logits of a warp's queries and a tile of keys; minus infinity where a key is not seen.
WARPKILN_INLINE void find_logits(Shape::Logits& logits, const WindowInputs& inputs, const Own& own,
                                 const Shape::Tokens& queries, const WindowTile<u32>& tile) {
  Shape::Logits bias = {};
  if constexpr (BIASED) read_places(bias, inputs.bias, own, tile.first_token);
  Product::start(logits, queries, tile.first, false);
#pragma unroll
  for (int index = 0; index < kTile / 2; ++index) {
    const bool seen = (tile.note(column_of_sum(index)) != 0) & has_place(own, tile.first_token, index);
    logits[index] = seen ? fmaf(logits[index], inputs.scale * kLog2E, bias[index] * kLog2E) : -infinity();
  }
}
