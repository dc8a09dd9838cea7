// One launch of a stack of atom blocks, cut where atoms must see each other's keys.
//
// A warp keeps 16 atoms in registers. It closes one layer: attention, the output's projection and the transition. Then
// it opens the next: the norm, and that layer's queries, gates, keys and values. The first launch of a stack only
// opens, and the last only closes. Keys and weights stream through one ring, each stage a contiguous run of bytes.
#include "atoms/key_rows.cuh"
#include "blocks/layer_columns.cuh"
#include "device/ring.cuh"

using namespace warpkiln;

constexpr int kWidth = 128;
constexpr int kHeads = kWidth / kHeadWidth;
constexpr int kChunkWidth = 32;  // Hidden channels of one stage.
constexpr int kChunks = HIDDEN / kChunkWidth;
constexpr int kAtoms = WARPGROUPS * kWarpgroupRows;
constexpr bool kCloses = PART != PART_first;
constexpr bool kOpens = PART != PART_last;

// The manifests list the precisions in the order of the enumeration.
using Dense = Multiplier<T, static_cast<Precision>(PRECISION), WGMMA, false>;
using Windowed = Multiplier<T, static_cast<Precision>(PRECISION), false, false>;
using Stages = Ring<STAGES, STAGE_BYTES, THREADS, WGMMA>;
using Columns = LayerColumns<kWidth, HIDDEN, FACTORS>;
using Stream = Sums<kWidth>;
using Operand = Fragment[kWidth / Dense::kStepDepth];
constexpr int kHeadSteps = kHeadWidth / Dense::kStepDepth;
using HeadOperand = Fragment[kHeadSteps];

using OutputWeights = Tile<T, kWidth, kWidth>;
using UpWeights = Tile<T, FACTORS * kChunkWidth, kWidth>;
using DownWeights = SnugTile<T, kWidth, kChunkWidth>;
using HeadWeights = Tile<T, 2 * kHeadWidth, kWidth>;  // Those of q and g, or of k and v.
constexpr int kChunkBytes = UpWeights::kBytes + DownWeights::kBytes;
constexpr int kKeyBytes = (kAtoms + kWindowKeys - kWindowQueries) * KeyRows<T>::kRowBytes;
static_assert(Stages::kBytes == SHARED_BYTES && kKeyBytes <= STAGE_BYTES && OutputWeights::kBytes <= STAGE_BYTES);

/// Hands out the stages in the order in which a launch reads them.
class Feed {
  static constexpr u32 kClosingStages = kCloses ? kHeads + 1 + kChunks : 0;

 public:
  WARPKILN_INLINE Feed(const char* closing, const char* opening, const char* keys, i64 head_bytes)
      : closing_(closing), opening_(opening), keys_(keys), head_bytes_(head_bytes) {}

  WARPKILN_INLINE void start(i64 first_key_row) {
    keys_ += first_key_row * KeyRows<T>::kRowBytes;
#pragma unroll 1
    for (int stage = 0; stage < Stages::kAhead; ++stage) load_ahead();
  }
  WARPKILN_INLINE u32 acquire() {
    load_ahead();
    return ring_.acquire();
  }
  WARPKILN_INLINE void release() { ring_.release(); }

 private:
  WARPKILN_INLINE void load_ahead() {
    const u32 number = loaded_++;
    const char* source = opening_ + (number - kClosingStages) * 2 * HeadWeights::kBytes;
    int bytes = OutputWeights::kBytes;
    if (kCloses && number < kHeads) {
      source = keys_ + number * head_bytes_;
      bytes = kKeyBytes;
    } else if (kCloses && number < kClosingStages) {
      source = number == kHeads ? closing_ : closing_ + OutputWeights::kBytes + (number - kHeads - 1) * kChunkBytes;
      bytes = number == kHeads ? bytes : kChunkBytes;
    }
    ring_.fill(bytes, [&](Count& count, u32 stage, Barrier arrived) {
      ++count.next;
      if constexpr (WGMMA) {
        tma_load_bytes(stage, source, bytes, arrived);
      } else {
#pragma unroll 2
        for (int at = 16 * threadIdx.x; at < bytes; at += 16 * THREADS) copy_async(stage + at, source + at, 16);
      }
    });
  }

  Stages ring_{{0, kClosingStages + (kOpens ? kHeads : 0)}};
  u32 loaded_ = 0;
  const char* closing_;
  const char* opening_;
  const char* keys_;
  i64 head_bytes_;
};

/// A lane's two atoms. Past the end, the last one stands in.
struct Atoms {
  u32 within[2];  // Its sample.
  u32 own[2];     // Among all samples.
  u32 shared[2];  // Among the rows that the samples share.
  bool exists[2];
};

/// A warp's queries and gates between two launches, as its registers hold them.
struct Handover {
  uint4* first;
  bool exists;

  WARPKILN_INLINE void load(HeadOperand& operand, int head, int which) const {
#pragma unroll
    for (int step = 0; step < kHeadSteps; ++step)
      reinterpret_cast<uint4&>(operand[step]) = __ldcg(first + 32 * ((2 * head + which) * kHeadSteps + step));
  }
  template <class Value>
  WARPKILN_INLINE void store(int head, int which, Value value) const {
    Sums<kHeadWidth> sums;
#pragma unroll
    for (int index = 0; index < kHeadWidth / 2; ++index) sums[index] = value(index);
    HeadOperand operand;
    Dense::chain(operand, sums);
#pragma unroll
    for (int step = 0; step < kHeadSteps && exists; ++step) {
      const Fragment& words = operand[step];
      first[32 * ((2 * head + which) * kHeadSteps + step)] = {words[0], words[1], words[2], words[3]};
    }
  }

  /// Sum `index` of what was stored.
  static WARPKILN_INLINE float value(const HeadOperand& operand, int index) {
    return sizeof(T) == 4 ? unpack<T>(operand[index / 4 % kHeadSteps][index % 2 * 2 + index / 2 % 2], 0)
                          : unpack<T>(operand[index / 8][index / 2 % 4], index % 2);
  }
};

/// Where the column of sum `index` lies, in natural order and in lane order.
WARPKILN_INLINE int natural_column(int index) { return index / 4 * 8 + lane_id() % 4 * 2 + index % 2; }
WARPKILN_INLINE int place_in_piece(int index) { return index % 16 / 4 * 2 + index % 2; }
WARPKILN_INLINE Eight<float> lane_factors(const float* factors) {
  return *reinterpret_cast<const Eight<float>*>(factors + lane_id() % 4 * 8);
}

/// stream = x + gate * factor * stream.
WARPKILN_INLINE void add_residual(Stream& stream, const float* x, GroupLayout layout, const T* gates, i64 gate_stride,
                                  const float* factors, const float (&of_rows)[2], const Atoms& atoms) {
  constexpr int kSpan = sizeof(T) == 2 ? 64 : 32;
#pragma unroll
  for (int first = 0; first < kWidth; first += kSpan) {
    LaneMatrix<float, kSpan> before;
    LaneMatrix<T, kSpan> gate;
    before.load(x + first, kWidth, atoms.own, layout);
    gate.load(gates + first, gate_stride, atoms.shared);
#pragma unroll
    for (int index = 0; index < kSpan / 2; ++index) {
      const float factor =
          lane_factors(factors + first + index / 16 * 32)[place_in_piece(index)] * of_rows[index / 2 % 2];
      float& sum = stream[first / 2 + index];
      sum = fmaf(sum * factor, gate[index], before[index]);
    }
  }
}

/// Replaces the stream by scale * LN(stream) + shift as it is stored, whose bounds it returns. `units` are what the
/// stream is multiplied by to give its true values.
WARPKILN_INLINE float2 normalise(Stream& stream, const T* scales, const T* shifts, i64 stride, float range, float eps,
                                 const Atoms& atoms, float2 units = {1, 1}) {
  LaneMatrix<T, kWidth> shift;
  LaneMatrix<T, kWidth> scale;
  shift.load(shifts, stride, atoms.shared);
  scale.load(scales, stride, atoms.shared);
  RowNorm<kWidth> norms[2];
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const float unit = half == 0 ? units.x : units.y;
    const float mean = sum_in_row<kWidth>(half, [&](int index) { return stream[index]; }) / kWidth;
    const float squares = sum_in_row<kWidth>(half, [&](int index) {
      stream[index] -= mean;
      return stream[index] * stream[index];
    });
    norms[half] = {squares, sum_in_row<kWidth>(half, [&](int index) { return shift[index] * shift[index]; }), range,
                   eps / (unit * unit)};
  }
#pragma unroll
  for (int index = 0; index < kWidth / 2; ++index)
    stream[index] = norms[index / 2 % 2].stored(stream[index], scale[index], shift[index]);
  return {norms[0].bound, norms[1].bound};
}

WARPKILN_INLINE void transition(Stream& stream, Feed& feed, const float* gate_factors, float2 bounds) {
  Operand normed;
  Dense::chain(normed, stream);
#pragma unroll
  for (float& sum : stream) sum = 0;
#pragma unroll 1
  for (int chunk = 0; chunk < kChunks; ++chunk) {
    float2 of_columns[kChunkWidth / 8];
#pragma unroll
    for (int pair = 0; pair < kChunkWidth / 8; ++pair)
      of_columns[pair] =
          *reinterpret_cast<const float2*>(gate_factors + chunk * kChunkWidth + natural_column(4 * pair));
    const UpWeights up{feed.acquire()};
    Sums<FACTORS * kChunkWidth> products;
    Dense::start(products, normed, up, false);
    Dense::finish(products);
    Sums<kChunkWidth> hidden;
#pragma unroll
    for (int index = 0; index < kChunkWidth / 2; ++index) {
      float own[FACTORS];
#pragma unroll
      for (int factor = 0; factor < FACTORS; ++factor) own[factor] = products[factor * kChunkWidth / 2 + index];
      const float2 pair = of_columns[index / 4];
      hidden[index] =
          stored_hidden(own, (index % 2 == 0 ? pair.x : pair.y) * (index / 2 % 2 == 0 ? bounds.x : bounds.y));
    }
    Fragment fragments[kChunkWidth / Dense::kStepDepth];
    Dense::chain(fragments, hidden);
    Dense::start(stream, fragments, DownWeights{up[1].address}, true);
    Dense::finish(stream);
    feed.release();
  }
}

/// Writes one head's keys and values, whose weights' rows are in lane order.
WARPKILN_INLINE void store_keys(char* rows, const Sums<2 * kHeadWidth>& sums, const float* key_factors,
                                float value_factor, float2 bounds, const Atoms& atoms) {
  const Eight<float> of_keys = lane_factors(key_factors);
#pragma unroll
  for (int part = 0; part < 4; ++part) {
    const int half = part % 2;
    const bool is_value = part >= 2;
    const u32 row = kRowsBeforeAtoms + atoms.within[half];
#pragma unroll
    for (int first = 0; first < 8 && atoms.exists[half]; first += Piece<T>::kSize) {
      const auto piece = Piece<T>::of([&](int index) {
        // In f32, `chain` puts the even channels of the queries first.
        const int place = sizeof(T) == 4 && !is_value ? 2 * index + first / 4 : first + index;
        return sums[sum_index<f16>(is_value, half, place)] * (half == 0 ? bounds.x : bounds.y) *
               (is_value ? value_factor : of_keys[place]);
      });
      const u32 byte = KeyRows<T>::byte_of(row, is_value * kHeadWidth + lane_id() % 4 * 8 + first);
      piece.store(reinterpret_cast<T*>(rows + row * KeyRows<T>::kRowBytes + byte));
    }
  }
}

WARPKILN_INLINE void clear_rows(char* rows, i64 head_bytes, int first, int count) {
  constexpr int kPieces = KeyRows<T>::kRowBytes / 16;
  for (int piece = threadIdx.x; piece < kHeads * count * kPieces; piece += THREADS)
    reinterpret_cast<uint4*>(rows +
                             piece / (count * kPieces) * head_bytes)[first * kPieces + piece % (count * kPieces)] = {};
}

extern "C" __global__ void __launch_bounds__(THREADS, 1)
    atom_block(float* y, T* next_keys, uint4* handed, const float* x, const T* keys, const T* closing, const T* opening,
               const float2* affine, const float* factors, const float* logit_factor, const BIAS_T* bias,
               const int* starts, const u32* kept, WARPKILN_MODULATION_PARAMETERS, i64 range_stride,
               i64 bias_batch_stride, i64 bias_head_stride, i64 bias_query_stride, u32 x_is_interleaved, u32 key_rows,
               u32 /*rows*/) {
  // The pointers are those of the layer that is closed, and the next one's follow them. The first launch opens its own.
  constexpr int kNorms = KEY_NORM == KEY_NORM_shared ? 2 : 3;
  constexpr int kNext = kCloses ? 1 : 0;
  const u32 tiles = ceil_div(length, kAtoms);
  const u32 sample = blockIdx.x / tiles;
  const u32 batch = sample / samples;
  const u32 first_atom = blockIdx.x % tiles * kAtoms;
  const u32 warp_atom = first_atom + 16 * warp_id();
  Atoms atoms;
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const u32 atom = warp_atom + lane_id() / 4 + 8 * half;
    atoms.exists[half] = atom < length;
    atoms.within[half] = min(atom, length - 1);
    atoms.own[half] = sample * length + atoms.within[half];
    atoms.shared[half] = batch * length + atoms.within[half];
  }
  const i64 band = i64{sample} * ceil_div(length, 16) + min(warp_atom, length - 1) / 16;
  const Handover handover{handed + band * 2 * kHeads * kHeadSteps * 32 + lane_id(), warp_atom < length};
  const i64 head_bytes = i64{key_rows} * KeyRows<T>::kRowBytes;
  Feed feed(reinterpret_cast<const char*>(closing), reinterpret_cast<const char*>(opening),
            reinterpret_cast<const char*>(keys) + sample * kHeads * head_bytes, head_bytes);
  bias += batch * bias_batch_stride;
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const i64 row = atoms.shared[half];
    constexpr int kFirstNorm = kCloses ? kNorms - 1 : 0;
    constexpr int kNormsWidth = (kCloses + kOpens * (kNorms - 1)) * kWidth;
#pragma unroll
    for (int head = 0; head < kHeads && kCloses; ++head)
      prefetch_row<kWindowKeys>(bias + head * bias_head_stride + atoms.within[half] * bias_query_stride);
    if constexpr (kCloses) prefetch_row<2 * kWidth>(gates + row * gate_stride);
    prefetch_row<kNormsWidth>(scales + row * norm_stride + kFirstNorm * kWidth);
    prefetch_row<kNormsWidth>(shifts + row * norm_stride + kFirstNorm * kWidth);
  }
  follow_earlier_kernels();

  Stream stream;
  if constexpr (kCloses) {
    const u32 first_window = batch * ceil_div(length, kWindowQueries);
    const u32 window = first_window + min(warp_atom, length - 1) / kWindowQueries;
    const u32 staged_row = kRowsBeforeAtoms + starts[first_window + first_atom / kWindowQueries];
    const u32 window_row = kRowsBeforeAtoms + starts[window];
    const u32 own_kept = kept[4 * i64{window} + lane_id() % 4];
    const float factor = *logit_factor * rsqrtf(kHeadWidth);
    feed.start(staged_row);
    Operand attended;
#pragma unroll
    for (int head = 0; head < kHeads; ++head) {
      HeadOperand q;
      HeadOperand gate;
      LaneMatrix<BIAS_T, kWindowKeys> own_bias;
      handover.load(q, head, 0);
      own_bias.load(bias + head * bias_head_stride, bias_query_stride, atoms.within);
      handover.load(gate, head, 1);
      Sums<kHeadWidth> o;
      attend_window<Windowed>(o, q, feed.acquire() + (window_row - staged_row) * KeyRows<T>::kRowBytes, window_row,
                              own_bias, own_kept, factor);
      if constexpr (WGMMA) fence_async_proxy();
      feed.release();
#pragma unroll
      for (int index = 0; index < kHeadWidth / 2; ++index) o[index] *= Handover::value(gate, index);
      Dense::chain(reinterpret_cast<HeadOperand*>(attended)[head], o);
    }
    Dense::start(stream, attended, OutputWeights{feed.acquire()}, false);
    Dense::finish(stream);
    feed.release();
    add_residual(stream, x, {x_is_interleaved != 0}, gates, gate_stride, factors + Columns::kO, {1, 1}, atoms);
    // The transition needs the registers, so the stream waits in y.
    const auto sum_at = [&](int index) { return stream[index]; };
    LaneMatrix<float, kWidth>::store(y, kWidth, atoms.own, atoms.exists, sum_at, {true});

    constexpr int kLastNorm = (kNorms - 1) * kWidth;
    const float2 bounds = normalise(stream, scales + kLastNorm, shifts + kLastNorm, norm_stride, *range, eps, atoms);
    transition(stream, feed, factors + Columns::kA, bounds);
    add_residual(stream, y, {true}, gates + kWidth, gate_stride, factors + Columns::kS,
                 {power<FACTORS>(bounds.x), power<FACTORS>(bounds.y)}, atoms);
    LaneMatrix<float, kWidth>::store(y, kWidth, atoms.own, atoms.exists, sum_at, {kOpens});
  } else {
    feed.start(0);
    LaneMatrix<float, kWidth> input;
    input.load(x, kWidth, atoms.own);
#pragma unroll
    for (int index = 0; index < kWidth / 2; ++index) stream[index] = input[index];
  }

  if constexpr (kOpens) {
    scales += kNext * kNorms * kWidth;
    shifts += kNext * kNorms * kWidth;
    affine += kNext * Columns::kCount;
    factors += kNext * Columns::kCount;
    const float unit = range[kNext * range_stride];
    Operand for_queries;
    Operand own_for_keys;
    const Operand& for_keys = KEY_NORM == KEY_NORM_shared ? for_queries : own_for_keys;
    float2 key_bounds;
    if constexpr (KEY_NORM == KEY_NORM_separate) {
      Stream copy;
#pragma unroll
      for (int index = 0; index < kWidth / 2; ++index) copy[index] = stream[index];
      key_bounds = normalise(copy, scales + kWidth, shifts + kWidth, norm_stride, unit, eps, atoms);
      Dense::chain(own_for_keys, copy);
    }
    const float2 bounds = normalise(stream, scales, shifts, norm_stride, unit, eps, atoms);
    Dense::chain(for_queries, stream);
    if constexpr (KEY_NORM == KEY_NORM_shared) key_bounds = bounds;
    if constexpr (KEY_NORM == KEY_NORM_chained) {
      key_bounds = normalise(stream, scales + kWidth, shifts + kWidth, norm_stride, unit, eps, atoms,
                             {bounds.x / kStoredLength, bounds.y / kStoredLength});
      Dense::chain(own_for_keys, stream);
    }

    char* const rows = reinterpret_cast<char*>(next_keys) + sample * kHeads * head_bytes;
    if (first_atom == 0) clear_rows(rows, head_bytes, 0, kRowsBeforeAtoms);
    if (first_atom + kAtoms >= length) clear_rows(rows, head_bytes, kRowsBeforeAtoms + length, kWindowKeys);
#pragma unroll 1
    for (int head = 0; head < kHeads; ++head) {
      const HeadWeights weights{feed.acquire()};
      Sums<2 * kHeadWidth> own;
      Sums<2 * kHeadWidth> others;
      Dense::start(own, for_queries, weights, false);
      Dense::start(others, for_keys, weights[1], false);
      Dense::finish(own, others);
      feed.release();
      const auto projected = [&](int which, int index) {
        const float2 terms =
            affine[(which == 0 ? Columns::kQ : Columns::kG) + head * kHeadWidth + natural_column(index)];
        return fmaf(own[which * kHeadWidth / 2 + index] * (index / 2 % 2 == 0 ? bounds.x : bounds.y), terms.x, terms.y);
      };
      handover.store(head, 0, [&](int index) { return projected(0, index); });
      handover.store(head, 1, [&](int index) { return sigmoid(projected(1, index)); });
      store_keys(rows + head * head_bytes, others, factors + Columns::kK + head * kHeadWidth, factors[Columns::kV],
                 key_bounds, atoms);
    }
  }
}
