// o = softmax(scale q k^T + bias, masked) v in 16 bits, with as little as can be between the exponentials.
//
// The matrix cores add the mask and sum the weights. In bf16 a warpgroup takes the logits as they are, and sees from an
// item's sums whether that was in range. After the first item for which it was not, it shifts the logits, and it makes
// that item again at the end.
#include "attention/attention_hopper/feeder.cuh"
#include "attention/attention_hopper/reader.cuh"

/// So that the compiler knows it to be the same across the warp.
WARPKILN_INLINE int uniform(int value) { return __shfl_sync(~0U, value, 0); }

/// Returns whether the item failed, which it can only without `SHIFTS`.
template <bool SHIFTS, class L>
WARPKILN_INLINE bool make_item(Stages& ring, const Shape::Inputs& in, Heads<T> o, L queries, const Ticket& ticket) {
  const int warpgroup = warp_id() / 4;
  const int logit_keys = uniform(ticket.logit_keys);
  Reader<L> reader(ring, in, warpgroup);
  if (!SHIFTS || logit_keys > 0) reader.template take_logits<SHIFTS>(queries, logit_keys);
  ring.release();
  bool failed = false;
  if constexpr (!SHIFTS) {
#pragma unroll
    for (LateSoftmax& softmax : reader.softmax) failed |= !softmax.needed_no_shift();
    failed = any_in_group<kWarpgroupThreads>(1 + warpgroup, failed);
    if (failed) Board::get().failed[warpgroup] = ticket.number;
  }
  if (kMasked && logit_keys < in.size.keys) SHIFTS ? reader.take_masked(logit_keys) : reader.pass_over(logit_keys);

  const int upper = L::tile_of(warpgroup) * kWarpgroupRows + threadIdx.x / 32 % 4 * 16 + lane_id() / 4;
  const int rows = failed || (ticket.makers >> warpgroup & 1) == 0 ? 0 : ticket.rows;
  o.data = ticket.o;
#pragma unroll
  for (int row = 0; row < L::kOwnRows; ++row) {
    const HeadIndex index{0, L::first_row_of(warpgroup) + row, 0};
    const Own own{index, upper, index.row < rows ? ticket.queries : 0};
    LateSoftmax& softmax = reader.softmax[row];
    softmax.close();
    own.store(o, softmax.channels());
    if (ticket.statistics != nullptr) SoftmaxOutputs{nullptr, nullptr, ticket.statistics}.write(softmax, own, in.size);
  }
  return failed;
}

WARPKILN_INLINE void read_items(Stages& ring, const Shape::Inputs& in, const Heads<T>& o) {
  bool has_failed = false;
#pragma unroll 1
  for (u32 slot = 0;; slot = Board::after(slot)) {
    const u32 stage = ring.acquire();
    const Ticket& ticket = Board::get().tickets[slot];
    const int kind = uniform(ticket.kind);
    if (kind == Ticket::stop) return;
    if (kind == Ticket::pause) {
      ring.release();
    } else if (is_same<T, f16> || uniform(has_failed || ticket.needs_shift)) {
      kind == Ticket::wide ? make_item<true>(ring, in, o, Wide{stage}, ticket)
                           : make_item<true>(ring, in, o, Narrow{stage}, ticket);
    } else {
      has_failed = kind == Ticket::wide ? make_item<false>(ring, in, o, Wide{stage}, ticket)
                                        : make_item<false>(ring, in, o, Narrow{stage}, ticket);
    }
  }
}

extern "C" __global__ void __launch_bounds__(THREADS, 1)
    attention_hopper(const __grid_constant__ TensorMap q_map, WARPKILN_ATTENTION_PARAMETERS,
                     WARPKILN_HEADS_PARAMETERS(T, o), float2* statistics) {
  if (threadIdx.x == THREADS - 1 && keys > 0) {
    prefetch_map(q_map);
    prefetch_map(k_map);
    prefetch_map(v_map);
    prefetch_map(bias_map);
  }
  Board::get().set_up(keys);
  for (int at = 4 * threadIdx.x; at < kOnesBytes; at += 4 * THREADS)
    shared_at<u32>(shared_base() + kOnesOffset + at) = pack_pair<T>(1, 1);
  fence_async_proxy();
  Stages ring;
  follow_earlier_kernels();
  const auto in = WARPKILN_ATTENTION_INPUTS(&q_map);
  const Heads<T> out = WARPKILN_HEADS(o);
  Stages::run([&] { Feeder(ring, in, out, statistics).run(); }, [&] { read_items(ring, in, out); });
}
