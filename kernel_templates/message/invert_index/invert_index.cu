// Lists the edges that name each residue, in rising order: a stable counting sort, one launch for each STAGE.
//
// A graph's edges are cut into slices, and `table` is [batch, slice, residue]. It first holds how many edges of a slice
// name a residue, and then where the next of them goes. Where a residue's run lies in `order` varies; what it holds
// does not.
#include "device/launch_order.cuh"
#include "message/edge_index.cuh"

using namespace warpkiln;

/// The edges of this block, which are of one graph, and their row of the table.
struct Slice {
  u32 begin;
  u32 end;
  u32* entries;  // By the residue's number in the whole batch.

  WARPKILN_INLINE Slice(const EdgeIndex<INDEX_T>& index, u32* table, u32 slices) {
    const u32 graph = blockIdx.x / slices;
    const u64 edges = index.length * index.neighbours;
    begin = graph * edges + blockIdx.x % slices * edges / slices;
    end = graph * edges + (blockIdx.x % slices + 1) * edges / slices;
    entries = table + i64{blockIdx.x - graph} * index.length;
  }
};

WARPKILN_INLINE void count(const EdgeIndex<INDEX_T>& index, u32* table, u32* cursors, u32 slices) {
  const Slice slice(index, table, slices);
  if (threadIdx.x == 0 && blockIdx.x % slices == 0) cursors[blockIdx.x / slices] = slice.begin;
  for (u32 at = threadIdx.x; at < index.length; at += THREADS) table[i64{blockIdx.x} * index.length + at] = 0;
  __syncthreads();
#pragma unroll 4
  for (u32 edge = slice.begin + threadIdx.x; edge < slice.end; edge += THREADS) {
    if (const int named = index.neighbour_at(index.place_of(edge)); named >= 0) atomicAdd(slice.entries + named, 1);
  }
}

/// A block takes 32 residues, and each of its warps some of the slices.
WARPKILN_INLINE void scan(uint2* runs, u32* table, u32* cursors, u32 slices, u32 residues, u32 length) {
  constexpr int kWarps = THREADS / 32;
  __shared__ u32 starts[kWarps][32];
  const u32 warp = threadIdx.x / 32;
  const u32 residue = blockIdx.x * 32 + lane_id();
  const u32 begin = warp * slices / kWarps;
  const u32 end = residue < residues ? (warp + 1) * slices / kWarps : 0;
  u32* column = table + i64{residue / length} * slices * length + residue % length;

  u32 own = 0;
#pragma unroll 8
  for (u32 slice = begin; slice < end; ++slice) own += column[i64{slice} * length];
  starts[warp][lane_id()] = own;
  __syncthreads();
  if (warp == 0 && residue < residues) {
    u32 total = 0;
    for (int part = 0; part < kWarps; ++part) total += starts[part][lane_id()];
    u32 next = atomicAdd(cursors + residue / length, total);
    runs[residue] = {next, total};
    for (int part = 0; part < kWarps; ++part) {
      const u32 size = starts[part][lane_id()];
      starts[part][lane_id()] = next;
      next += size;
    }
  }
  __syncthreads();

  constexpr int kBatch = 8;
  u32 next = starts[warp][lane_id()];
  for (u32 first = begin; first < end; first += kBatch) {
    u32 sizes[kBatch];
#pragma unroll
    for (int turn = 0; turn < kBatch; ++turn) sizes[turn] = column[i64{min(first + turn, end - 1)} * length];
#pragma unroll
    for (int turn = 0; turn < kBatch; ++turn) {
      if (first + turn < end) column[i64{first + turn} * length] = next;
      next += sizes[turn];
    }
  }
}

/// One warp goes through a slice in order. Its additions are atomic only so that it need not wait for each.
/// The manifest asks for shared memory that nothing uses, or these blocks would all go to the first SMs to fall free.
WARPKILN_INLINE void place(const EdgeIndex<INDEX_T>& index, u32* order, u32* table, u32 slices) {
  constexpr int kBatch = 8;
  const Slice slice(index, table, slices);
  for (u32 first = slice.begin; first < slice.end; first += 32 * kBatch) {
    int named[kBatch];
    u32 alike[kBatch];
    u32 start[kBatch] = {};
#pragma unroll
    for (int turn = 0; turn < kBatch; ++turn) {
      const u32 edge = first + 32 * turn + lane_id();
      named[turn] = index.neighbour_at(index.place_of(min(edge, slice.end - 1))) | (edge < slice.end ? 0 : -1);
    }
#pragma unroll
    for (int turn = 0; turn < kBatch; ++turn) {
      alike[turn] = __match_any_sync(~0U, named[turn]);
      const bool leads = lane_id() == __ffs(alike[turn]) - 1;
      if (leads && named[turn] >= 0) start[turn] = atomicAdd(slice.entries + named[turn], __popc(alike[turn]));
      __syncwarp();
    }
#pragma unroll
    for (int turn = 0; turn < kBatch; ++turn) {
      const u32 before = __popc(alike[turn] & ((1U << lane_id()) - 1));
      const u32 at = __shfl_sync(~0U, start[turn], __ffs(alike[turn]) - 1) + before;
      if (named[turn] >= 0) order[at] = first + 32 * turn + lane_id();
    }
  }
}

extern "C" __global__ void __launch_bounds__(THREADS)
    invert_index(uint2* runs, u32* order, u32* table, u32* cursors, WARPKILN_INDEX_PARAMETERS, u32 graphs, u32 slices,
                 u32 independent) {
  const InTurn in_turn(independent);
  if constexpr (STAGE == STAGE_count) count(WARPKILN_INDEX, table, cursors, slices);
  if constexpr (STAGE == STAGE_scan) scan(runs, table, cursors, slices, graphs * length, length);
  if constexpr (STAGE == STAGE_place) place(WARPKILN_INDEX, order, table, slices);
}
