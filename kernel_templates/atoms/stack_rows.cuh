// A warp's 16 atoms in `atom_stack`: their residual stream, and the norms and updates that work on it.
#pragma once

#include "atoms/stack_feed.cuh"

namespace warpkiln {

using Stream = Sums<kAtomWidth>;

/// A lane's two atoms. Past the end, the last one stands in for what is only read.
struct LaneAtoms {
  u32 within[2];  // Its sample.
  u32 shared[2];  // Among the rows that the samples share.
  bool exists[2];

  /// Made anew wherever it is needed, behind a shuffle: addresses that the compiler kept for later would spill.
  WARPKILN_INLINE LaneAtoms(u32 first_atom, u32 length, u32 batch) {
    const u32 thread = __shfl_xor_sync(~0U, threadIdx.x, 0);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const u32 atom = first_atom + thread / 32 * 16 + thread % 32 / 4 + 8 * half;
      exists[half] = atom < length;
      within[half] = min(atom, length - 1);
      shared[half] = batch * length + within[half];
    }
  }
};

/// The products need the registers, so one set of sums waits in shared memory: the heads during attention, and else
/// the residual stream. Each warp has its own 16 rows, which move to and from global memory whole.
struct ParkedSums {
  static constexpr int kPitch = (kAtomWidth + 4) * sizeof(float);  // Padded, so that rows meet other banks.
  static constexpr int kBytes = kBlockAtoms * kPitch;

  static WARPKILN_INLINE u32 row_address(int row) { return shared_base() + StackFeed::kBytes + row * kPitch; }
  /// Four neighbouring columns of one of the lane's rows, in lane order.
  static WARPKILN_INLINE float4& piece_at(int piece, int first_column) {
    return shared_at<float4>(row_address(threadIdx.x / 32 * 16 + lane_id() / 4) +
                             (first_column + GroupLayout{}.first()) * sizeof(float) + piece / 2 % 2 * 8 * kPitch +
                             (piece / 4 * 32 + piece % 2 * 4) * sizeof(float));
  }
  static constexpr WARPKILN_INLINE int index(int piece, int place) {
    return sum_index<f16>(piece / 4, piece / 2 % 2, piece % 2 * 4 + place);
  }

  template <int COUNT>
  static WARPKILN_INLINE void write(const float (&sums)[COUNT], int first_column = 0) {
#pragma unroll
    for (int piece = 0; piece < COUNT / 4; ++piece)
      piece_at(piece, first_column) = {sums[index(piece, 0)], sums[index(piece, 1)], sums[index(piece, 2)],
                                       sums[index(piece, 3)]};
  }
  /// Calls `take(index, value)` for `COUNT` sums.
  template <int COUNT = kAtomWidth / 2, class Take>
  static WARPKILN_INLINE void read(Take take, int first_column = 0) {
#pragma unroll
    for (int piece = 0; piece < COUNT / 4; ++piece) {
      const float4 four = piece_at(piece, first_column);
      take(index(piece, 0), four.x);
      take(index(piece, 1), four.y);
      take(index(piece, 2), four.z);
      take(index(piece, 3), four.w);
    }
  }
  template <int COUNT>
  static WARPKILN_INLINE void read_into(float (&sums)[COUNT], int first_column = 0) {
    read<COUNT>([&](int index, float value) { sums[index] = value; }, first_column);
  }

  /// `first` is the block's first row, from which on `count` exist. The others keep what they hold.
  static WARPKILN_INLINE void start_load(const float* first, int count) {
    each_row(first, count, [](u32 address, const float* piece) { copy_async(address, piece, sizeof(float4)); });
    commit_async_copies();
  }
  static WARPKILN_INLINE void finish_load() {
    wait_async_copies<0>();
    __syncwarp();
  }
  static WARPKILN_INLINE void store(float* first, int count) {
    each_row(first, count,
             [](u32 address, float* piece) { *reinterpret_cast<float4*>(piece) = shared_at<float4>(address); });
  }

 private:
  template <class Float, class Move>
  static WARPKILN_INLINE void each_row(Float* rows, int count, Move move) {
    __syncwarp();
    const int first = 16 * warp_id();
    const u32 address = row_address(first) + 16 * lane_id();
    rows = as_base(rows + first * kAtomWidth + 4 * lane_id());
#pragma unroll
    for (int row = 0; row < 16; ++row) {
      if (row < count - first) move(address + row * kPitch, rows + row * kAtomWidth);
    }
    __syncwarp();
  }
};

WARPKILN_INLINE float of_row(float2 pair, int index) { return index / 2 % 2 == 0 ? pair.x : pair.y; }

/// The factor of sum `index` of a product whose output is in lane order.
WARPKILN_INLINE float lane_factor(const float* factors, int index) {
  const float4 four = __ldg(
      reinterpret_cast<const float4*>(as_base(factors + GroupLayout{}.first()) + index / 16 * 32 + index % 16 / 8 * 4));
  return index % 8 < 4 ? (index % 2 == 0 ? four.x : four.y) : (index % 2 == 0 ? four.z : four.w);
}

using LaneRow = LaneMatrix<T, kAtomWidth>;

/// Turns an update into the new stream, and parks that.
WARPKILN_INLINE void add_update(Stream& stream, const LaneRow& gate, const float* factors, float2 of_rows) {
  ParkedSums::read([&](int index, float before) {
    stream[index] = fmaf(stream[index] * (lane_factor(factors, index) * of_row(of_rows, index)), gate[index], before);
  });
  ParkedSums::write(stream);
}

/// Replaces the stream by scale * LN(stream) + shift as it is stored, whose bounds it returns. `units` are what the
/// stream is multiplied by to give its true values.
WARPKILN_INLINE float2 normalise(Stream& stream, const T* scales, const T* shifts, u32 stride, float range, float eps,
                                 const LaneAtoms& atoms, float2 units = {1, 1}) {
  LaneRow shift;
  LaneRow scale;
  shift.load(shifts, stride, atoms.shared);
  scale.load(scales, stride, atoms.shared);
  float reciprocals[2];
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const float mean = sum_in_row<kAtomWidth>(half, [&](int index) { return stream[index]; }) / kAtomWidth;
    const float squares = sum_in_row<kAtomWidth>(half, [&](int index) {
      stream[index] -= mean;
      return stream[index] * stream[index];
    });
    const float unit = half == 0 ? units.x : units.y;
    reciprocals[half] = rsqrtf(squares / kAtomWidth + __fdividef(eps, unit * unit));
  }
  // Unlike `RowNorm`, this uses each shift in one place, since there are no registers to hold them as floats.
  float bounds[2];
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const float shift_squares = sum_in_row<kAtomWidth>(half, [&](int index) {
      stream[index] = fmaf(stream[index] * reciprocals[half], scale[index], range * shift[index]);
      return shift[index] * shift[index];
    });
    bounds[half] = normed_bound<kAtomWidth>(fabsf(range) * fast_sqrt(shift_squares));
  }
#pragma unroll
  for (int index = 0; index < kAtomWidth / 2; ++index)
    stream[index] *= __fdividef(kStoredLength, bounds[index / 2 % 2]);
  return {bounds[0], bounds[1]};
}

/// Writes the keys or the values of all heads, from a product whose output is in lane order.
template <bool VALUES, class Factor>
WARPKILN_INLINE void store_keys(const SharedKeys& keys, const Stream& sums, Factor factor, const LaneAtoms& atoms) {
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    if (!atoms.exists[half]) continue;
    const u32 row = kRowsBeforeAtoms + atoms.within[half];
#pragma unroll
    for (int first = 0; first < 8; first += Piece<T>::kSize) {
      char* place = keys.rows + row * i64{KeyRows<T>::kRowBytes} +
                    KeyRows<T>::byte_of(row, VALUES * kHeadWidth + GroupLayout{}.first() + first);
#pragma unroll
      for (int head = 0; head < kAtomHeads; ++head, place += keys.head_bytes) {
        Piece<T>::of([&](int column) {
          // In f32, `chain` puts the even channels of the queries first.
          const int index =
              sum_index<f16>(head, half, sizeof(T) == 4 && !VALUES ? 2 * column + first / 4 : first + column);
          return sums[index] * factor(index);
        }).store(reinterpret_cast<T*>(place));
      }
    }
  }
}

WARPKILN_INLINE void clear_keys(const SharedKeys& keys, i64 first_row, int count) {
  constexpr int kPieces = KeyRows<T>::kRowBytes / 16;
#pragma unroll 1
  for (int piece = threadIdx.x; piece < kAtomHeads * count * kPieces; piece += 2 * keys.block_atoms) {
    uint4* const head = reinterpret_cast<uint4*>(keys.rows + piece / (count * kPieces) * keys.head_bytes);
    head[first_row * kPieces + piece % (count * kPieces)] = {};
  }
}

}  // namespace warpkiln
