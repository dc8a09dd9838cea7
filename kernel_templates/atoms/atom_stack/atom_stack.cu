// Several layers of atom blocks in one launch.
//
// A block takes its atoms through all the layers, 16 to a warp. Keys and values pass through memory, since a window
// reaches into the neighbouring blocks, which are waited for. Blocks start in order, and each layer makes one depend on
// one more of those after it, so a few SMs are enough for progress.
#include "atoms/stack_rows.cuh"
#include "blocks/layer_columns.cuh"

using namespace warpkiln;

// The manifests list the precisions in the order of the enumeration.
using Dense = Multiplier<T, static_cast<Precision>(PRECISION), WGMMA, false>;
using Windowed = Multiplier<T, static_cast<Precision>(PRECISION), false, false>;
using Columns = LayerColumns<kAtomWidth, HIDDEN, FACTORS>;
using Operand = Fragment[kAtomWidth / Dense::kStepDepth];
constexpr int kNorms = KEY_NORM == KEY_NORM_shared ? 2 : 3;
static_assert(StackFeed::kBytes + ParkedSums::kBytes == SHARED_BYTES, "the manifest disagrees with the kernel");

/// What belongs to the two columns of sum `index` of a product whose output is in its natural order.
template <class Pair, class Value>
WARPKILN_INLINE Pair of_columns(const Value* values, int index) {
  return __ldg(reinterpret_cast<const Pair*>(as_base(values + lane_id() % 4 * 2) + index / 4 * 8));
}

/// Sum `index` of what `chain` made this from.
WARPKILN_INLINE float unchained(const Operand& operand, int index) {
  return sizeof(T) == 4 ? unpack<T>(operand[index / (4 * 4 / sizeof(T))][index % 2 * 2 + index / 2 % 2], 0)
                        : unpack<T>(operand[index / 8][index / 2 % 4], index % 2);
}

/// A chunk's first factor, and the product of the others.
WARPKILN_INLINE void multiply_up(Sums<kChunkWidth>& first, Sums<kChunkWidth>& others, const Operand& normed,
                                 UpWeights weights) {
  if constexpr (FACTORS == 2) {
    Sums<2 * kChunkWidth> both;
    Dense::start(both, normed, weights, false);
    Dense::finish(both);
#pragma unroll
    for (int index = 0; index < kChunkWidth / 2; ++index) {
      first[index] = both[index];
      others[index] = both[kChunkWidth / 2 + index];
    }
  } else {
    const auto of = [&](int factor) { return UpWeights{weights.address + factor * kChunkWidth * weights.kRowBytes}; };
    Dense::start(others, normed, of(1), false);
    // There are registers for two products. In straight code, the compiler would keep all three.
#pragma unroll 1
    for (int factor = 2;; factor = 0) {
      Dense::start(first, normed, of(factor), false);
      Dense::finish(first, others);
      if (factor == 0) return;
#pragma unroll
      for (int index = 0; index < kChunkWidth / 2; ++index) others[index] *= first[index];
    }
  }
}

template <class Acquire>
WARPKILN_INLINE void transition(Stream& stream, StackFeed& feed, Acquire acquire, const float* gate_factors,
                                float2 bounds) {
  Operand normed;
  Dense::chain(normed, stream);
#pragma unroll
  for (int index = 0; index < kAtomWidth / 2; ++index) stream[index] = 0;
#pragma unroll 1
  for (int chunk = 0; chunk < kChunks; ++chunk) {
    const UpWeights up{acquire()};
    float2 factors[kChunkWidth / 8];
#pragma unroll
    for (int pair = 0; pair < kChunkWidth / 8; ++pair)
      factors[pair] = of_columns<float2>(gate_factors + chunk * kChunkWidth, 4 * pair);
    Sums<kChunkWidth> hidden;
    Sums<kChunkWidth> others;
    multiply_up(hidden, others, normed, up);
#pragma unroll
    for (int index = 0; index < kChunkWidth / 2; ++index) {
      const float factor = index % 2 == 0 ? factors[index / 4].x : factors[index / 4].y;
      hidden[index] = stored_hidden<FACTORS>(hidden[index], others[index], factor * of_row(bounds, index));
    }
    Fragment fragments[kChunkWidth / Dense::kStepDepth];
    Dense::chain(fragments, hidden);
    Dense::start(stream, fragments, DownWeights{up[1].address}, true);
    Dense::finish(stream);
    feed.release();
  }
}

extern "C" __global__ void __launch_bounds__(THREADS, 1)
    atom_stack(float* y, T* keys, u32* written, const float* x, const T* weights, const float2* affine,
               const float* factors, const float* logit_factors, const BIAS_T* bias, const int* starts, const u32* kept,
               WARPKILN_MODULATION_PARAMETERS, i64 range_stride, i64 bias_layer_stride, i64 bias_batch_stride,
               i64 bias_head_stride, u32 bias_query_stride, u32 key_rows, u32 layers, u32 all_samples) {
  const BlockPlace block(length, all_samples);
  const u32 sample = block.sample;
  const u32 batch = sample / samples;
  const auto lane_atoms = [&] { return LaneAtoms(block.first_atom(), length, batch); };
  const auto keys_of = [&](u32 layer) {
    const i64 head_bytes = i64{key_rows} * KeyRows<T>::kRowBytes;
    const i64 own = i64{layer} * all_samples + sample;
    return SharedKeys{reinterpret_cast<char*>(keys) + own * kAtomHeads * head_bytes, head_bytes,
                      written + own * ceil_div(length, kWarpgroupRows), int(length), int(block.size)};
  };
  StackFeed feed(weights, layers);
  const auto prefetch_norms = [&](u32 first, int count) {
    const LaneAtoms atoms = lane_atoms();
#pragma unroll
    for (int part = 0; part < 2 * count; ++part) {
      const u64 offset = u64{atoms.shared[part % 2]} * norm_stride + (first + part / 2) * kAtomWidth;
      prefetch_row<kAtomWidth>(scales + offset);
      prefetch_row<kAtomWidth>(shifts + offset);
    }
  };
  prefetch_norms(0, kNorms - 1);
  feed.start(keys_of);
  __syncthreads();  // After this the compiler knows the warps to be converged, and uses uniform registers.
  follow_earlier_kernels();
  if (WARPGROUPS == 3 && 16 * warp_id() >= block.size) return feed.pass_all(layers);

  const int atoms_left = length - block.first_atom();
  const i64 stream_offset = (i64{sample} * length + block.first_atom()) * kAtomWidth;
  ParkedSums::start_load(x + stream_offset, atoms_left);
  const u32 first_window = batch * ceil_div(length, kWindowQueries);
  // Through a shuffle, so that the compiler knows it to be the same across the warp.
  const int first_staged = __shfl_sync(~0U, starts[first_window + block.first_atom() / kWindowQueries], 0);
  Stream stream;
  ParkedSums::finish_load();
  ParkedSums::read_into(stream);
  const auto acquire = [&] { return feed.acquire(keys_of, first_staged); };
  const auto project = [&](const Operand& operand) {
    Dense::start(stream, operand, SquareWeights{acquire()}, false);
    Dense::finish(stream);
    feed.release();
  };

#pragma unroll 1
  for (u32 layer = 0; layer < layers; ++layer) {
    const float* const own_factors = factors + layer * Columns::kCount;
    const auto norm = [&](int which, float2 units = {1, 1}) {
      const u32 offset = (layer * kNorms + which) * kAtomWidth;
      return normalise(stream, scales + offset, shifts + offset, norm_stride, range[layer * range_stride], eps,
                       lane_atoms(), units);
    };
    const auto bias_of = [&](int head) {
      return bias + layer * bias_layer_stride + batch * bias_batch_stride + head * bias_head_stride;
    };
    const auto gates_of = [&](int update) { return gates + (2 * layer + update) * kAtomWidth; };

    Operand normed;
    Operand own_for_keys;
    const Operand& for_keys = KEY_NORM == KEY_NORM_shared ? normed : own_for_keys;
    const float2 bounds = norm(0);
    float2 key_bounds = bounds;
    Dense::chain(normed, stream);
    if constexpr (KEY_NORM != KEY_NORM_shared) {
      if constexpr (KEY_NORM == KEY_NORM_separate) ParkedSums::read_into(stream);
      key_bounds =
          KEY_NORM == KEY_NORM_separate ? norm(1) : norm(1, {bounds.x / kStoredLength, bounds.y / kStoredLength});
      Dense::chain(own_for_keys, stream);
    }
    const LaneAtoms prefetched = lane_atoms();
#pragma unroll
    for (int part = 0; part < 2 * kAtomHeads; ++part)
      prefetch_row<kWindowKeys>(bias_of(part / 2) + u64{prefetched.within[part % 2]} * bias_query_stride);

    if (block.number == 0) clear_keys(keys_of(layer), 0, kRowsBeforeAtoms);
    if (atoms_left <= block.size) clear_keys(keys_of(layer), kRowsBeforeAtoms + length, kWindowKeys);
    project(for_keys);
    store_keys<false>(
        keys_of(layer), stream,
        [&](int index) { return lane_factor(own_factors + Columns::kK, index) * of_row(key_bounds, index); },
        lane_atoms());
    project(for_keys);
    store_keys<true>(
        keys_of(layer), stream, [&](int index) { return __ldg(own_factors + Columns::kV) * of_row(key_bounds, index); },
        lane_atoms());
    keys_of(layer).announce(block.number);

    const auto scale_projection = [&](int first_column) {
      const float2* const columns = affine + layer * Columns::kCount + first_column;
#pragma unroll
      for (int index = 0; index < kAtomWidth / 2; ++index) {
        const float4 terms = of_columns<float4>(columns, index);
        stream[index] = fmaf(stream[index] * of_row(bounds, index), index % 2 == 0 ? terms.x : terms.z,
                             index % 2 == 0 ? terms.y : terms.w);
      }
    };
    project(normed);
    scale_projection(Columns::kQ);
    ParkedSums::write(stream);
    keys_of(layer).wait_for(first_staged);
    project(normed);
    scale_projection(Columns::kG);
#pragma unroll
    for (int index = 0; index < kAtomWidth / 2; ++index) stream[index] = sigmoid(stream[index]);
    Operand open;
    Dense::chain(open, stream);

    LaneMatrix<BIAS_T, kWindowKeys> head_bias;
    head_bias.load(bias_of(0), bias_query_stride, lane_atoms().within);
#pragma unroll
    for (const u64 row : lane_atoms().shared) prefetch_row<2 * kAtomWidth>(gates_of(0) + row * gate_stride);
    prefetch_norms((layer + 1) * kNorms - 1, 1);
    if (layer + 1 < layers) prefetch_norms((layer + 1) * kNorms, kNorms - 1);
    const u32 window = first_window + lane_atoms().within[0] / kWindowQueries;
    const int first_key = __shfl_sync(~0U, starts[window], 0);
    const u32 own_kept = kept[4 * window + lane_id() % 4];
    const float factor = logit_factors[layer] * rsqrtf(kHeadWidth);
#pragma unroll 1
    for (int head = 0; head < kAtomHeads; ++head) {
      Sums<kHeadWidth> sums;  // The queries, and then the result.
      ParkedSums::read_into(sums, head * kHeadWidth);
      Fragment queries[kHeadWidth / Dense::kStepDepth];
      Dense::chain(queries, sums);
      const u32 address = acquire() + (first_key - first_staged) * KeyRows<T>::kRowBytes;
      const u32 key_row = kRowsBeforeAtoms + first_key;
      Fragment shares[kWindowKeys / Dense::kStepDepth];
      const float2 of_rows = weigh_window<Windowed>(shares, queries, {address, key_row}, head_bias, own_kept, factor);
      if (head + 1 < kAtomHeads) head_bias.load(bias_of(head + 1), bias_query_stride, lane_atoms().within);
      Windowed::start<true>(sums, shares, WindowTile<T, kHeadWidth>{address, key_row}, false);
      if constexpr (WGMMA) fence_async_proxy();
      feed.release();
#pragma unroll
      for (int index = 0; index < kHeadWidth / 2; ++index) sums[index] *= of_row(of_rows, index);
      ParkedSums::write(sums, head * kHeadWidth);
    }
    ParkedSums::read([&](int index, float value) { stream[index] = value * unchained(open, index); });
    Dense::chain(open, stream);
    ParkedSums::start_load((layer == 0 ? x : y) + stream_offset, atoms_left);
    LaneRow gate;
    gate.load(gates_of(0), gate_stride, lane_atoms().shared);
    project(open);
    ParkedSums::finish_load();
    add_update(stream, gate, own_factors + Columns::kO, {1, 1});

    const float2 hidden_bounds = norm(kNorms - 1);
    transition(stream, feed, acquire, own_factors + Columns::kA, hidden_bounds);
    gate.load(gates_of(1), gate_stride, lane_atoms().shared);
    add_update(stream, gate, own_factors + Columns::kS,
               {power<FACTORS>(hidden_bounds.x), power<FACTORS>(hidden_bounds.y)});
    ParkedSums::store(y + stream_offset, atoms_left);
  }
}
