// The core of row reductions: a block takes a slab of ROWS rows, and LANES neighbouring lanes hold each row in fp32.
//
// A tensor whose channels are contiguous goes straight to and from registers. One whose rows are, `TURNED`, passes
// through shared memory, so that global memory sees whole sectors either way.
#pragma once

#include "device/piece.cuh"
#include "device/ptx/shared_memory.cuh"
#include "device/row_grid.cuh"

namespace warpkiln {

/// The last two say whether the contiguous axis of every plain, and of every turned, tensor can be moved in whole,
/// aligned pieces.
template <class T, int WIDTH, int LANES, int ROWS, int THREADS, bool PLAIN_ALIGNED, bool TURNED_ALIGNED>
struct RowSlab {
  static constexpr int kPiece = Piece<T>::kSize;
  static constexpr int kPieces = ceil_div(WIDTH, kPiece* LANES);
  static constexpr int kElements = kPieces * kPiece;
  static constexpr int kPasses = ROWS * LANES / THREADS;
  static constexpr int kTurnedBytes = WIDTH * ROWS * sizeof(T);

  /// A lane's share of a row. What is past the row's end, or in a row that does not exist, is zero.
  using Share = float[kElements];

  static WARPKILN_INLINE int row_of(int pass) { return pass * (THREADS / LANES) + threadIdx.x / LANES; }
  static WARPKILN_INLINE int channel_of(int element) {
    return (element / kPiece * LANES + threadIdx.x % LANES) * kPiece + element % kPiece;
  }
  static WARPKILN_INLINE bool holds(int element) {
    return (element / kPiece + 1) * LANES * kPiece <= WIDTH || channel_of(element / kPiece * kPiece) < WIDTH;
  }

  /// The mean of `term(element)` over a row. The whole warp must call it.
  template <class Term>
  static WARPKILN_INLINE float mean_of(Term term) {
    float sum = 0;
#pragma unroll
    for (int element = 0; element < kElements; ++element) sum += holds(element) ? term(element) : 0.0F;
    return sum_over_lanes<LANES>(sum) * (1.0F / WIDTH);
  }

  /// Takes a row's mean from it if `CENTRED`, and scales it to a mean square of one. Returns the mean and the scale.
  template <bool CENTRED>
  static WARPKILN_INLINE float2 normalise(Share& share, float eps) {
    const float mean = CENTRED ? mean_of([&](int element) { return share[element]; }) : 0.0F;
    // By index: with range loops here, the compiler can keep the row in local memory.
#pragma unroll
    for (int element = 0; element < kElements; ++element) share[element] -= mean;
    const float scale = rsqrtf(mean_of([&](int element) { return share[element] * share[element]; }) + eps);
#pragma unroll
    for (int element = 0; element < kElements; ++element) share[element] *= scale;
    return {mean, scale};
  }

  /// A vector of the row's width, as floats in shared memory. The block must synchronise between `fill` and a read.
  struct Vector {
    static constexpr int kBytes = kElements * LANES * 4;
    u32 address;

    /// A thread's channels. Fetched ahead of the rows, they do not queue behind those.
    template <class Source>
    struct Part {
      Source values[ceil_div(WIDTH, THREADS)];
    };

    template <class Source>
    static WARPKILN_INLINE Part<Source> fetch(const Source* source, float if_null) {
      Part<Source> part;
#pragma unroll
      for (int first = 0; first < WIDTH; first += THREADS) {
        const int channel = first + threadIdx.x;
        part.values[first / THREADS] = source != nullptr && channel < WIDTH ? source[channel] : Source(if_null);
      }
      return part;
    }
    template <class Source>
    WARPKILN_INLINE void fill(const Part<Source>& part) const {
#pragma unroll
      for (int first = 0; first < WIDTH; first += THREADS) {
        const u32 channel = first + threadIdx.x;
        const u32 element = channel / (kPiece * LANES) * kPiece + channel % kPiece;
        if (channel >= WIDTH) continue;
        shared_at<float>(address + (element / 4 * LANES + channel / kPiece % LANES) * 16 + element % 4 * 4) =
            part.values[first / THREADS];
      }
    }
    template <class Source>
    WARPKILN_INLINE void fill(const Source* source, float if_null) const {
      fill(fetch(source, if_null));
    }
    WARPKILN_INLINE float operator[](int element) const {
      const auto four = shared_at<Piece<float>>(address + (element / 4 * LANES + threadIdx.x % LANES) * 16);
      return holds(element) ? four[element % 4] : 0.0F;
    }
  };

  template <bool TURNED, bool ALIGNED = TURNED ? TURNED_ALIGNED : PLAIN_ALIGNED>
  struct Tensor {
    T* data;
    GridStrides strides;
    i64 channel_stride;
    u32 buffer;           // If TURNED.
    bool padded = false;  // It has room for the grid's padding, which is written too.

    /// Before the block synchronises and reads.
    WARPKILN_INLINE void fetch(const RowGrid& grid, u32 first_row) const {
      if (!TURNED) return;
      if constexpr (ALIGNED) {
        for_each_unit(grid, first_row, [&](T* global, u32 shared, bool exists, int /*count*/) {
          if (exists) copy_async(shared, global, 16);
        });
        commit_async_copies();
      } else {
        T elements[ceil_div(WIDTH * ROWS, THREADS)];  // All are asked for before any is used.
        for_each_unit(grid, first_row,
                      [&](T* global, u32, bool exists, int count) { elements[count] = exists ? *global : T(); });
        for_each_unit(grid, first_row,
                      [&](T*, u32 shared, bool, int count) { shared_at<T>(shared) = elements[count]; });
      }
    }

    /// Brings a slab into L2.
    WARPKILN_INLINE void prefetch(const RowGrid& grid, u32 first_row) const {
      if constexpr (TURNED && ALIGNED) {
        for_each_unit(grid, first_row, [&](T* global, u32, bool exists, int) {
          if (exists) prefetch_to_l2(global);
        });
      } else if constexpr (ALIGNED) {
        constexpr int kAcross = THREADS / ROWS;
        const GridPlace place = grid.at(first_row + threadIdx.x / kAcross);
        for (int piece = threadIdx.x % kAcross * 4; piece < WIDTH / kPiece && place.exists; piece += 4 * kAcross) {
          prefetch_to_l2(data + place.offset(strides) + piece * kPiece);
        }
      }
    }

    WARPKILN_INLINE void read(Share& share, GridPlace place, int pass) const {
      const T* row = data + place.offset(strides);
#pragma unroll
      for (int first = 0; first < kElements; first += kPiece) {
        const bool exists = place.exists && holds(first);
        const auto piece = Piece<T>::load_if(!TURNED && ALIGNED && exists, row + channel_of(first));
#pragma unroll
        for (int element = first; element < first + kPiece; ++element) {
          if constexpr (TURNED) {
            share[element] = exists ? float(shared_at<T>(turned_at(channel_of(element), row_of(pass)))) : 0.0F;
          } else if constexpr (ALIGNED) {
            share[element] = piece[element - first];
          } else {
            share[element] = exists ? float(row[channel_of(element) * channel_stride]) : 0.0F;
          }
        }
      }
    }

    /// The padding gets zeros, whatever `share` holds.
    WARPKILN_INLINE void write(const Share& share, GridPlace place, int pass, bool within_grid) const {
      if (!place.exists && !(padded && within_grid)) return;
      T* row = data + place.offset(strides);
      const auto value = [&](int element) { return !padded || place.exists ? share[element] : 0.0F; };
#pragma unroll
      for (int element = 0; element < kElements; element += !TURNED && ALIGNED ? kPiece : 1) {
        if (!holds(element)) continue;
        if constexpr (TURNED) {
          shared_at<T>(turned_at(channel_of(element), row_of(pass))) = value(element);
        } else if constexpr (ALIGNED) {
          Piece<T>::of([&](int index) { return value(element + index); }).store(row + channel_of(element));
        } else {
          row[channel_of(element) * channel_stride] = value(element);
        }
      }
    }

    /// After all passes have been written. If `TURNED`, it synchronises the block first.
    WARPKILN_INLINE void flush(const RowGrid& grid, u32 first_row) const {
      if (!TURNED) return;
      using Unit = Either<ALIGNED, Piece<T>, T>;
      __syncthreads();
      for_each_unit(grid, first_row, [&](T* global, u32 shared, bool exists, int /*count*/) {
        if (exists) *reinterpret_cast<Unit*>(global) = shared_at<Unit>(shared);
      });
    }

   private:
    /// Swizzled by the piece that the channel is in, since that is what differs between the lanes of a row.
    WARPKILN_INLINE u32 turned_at(u32 channel, u32 row) const {
      return buffer + ((channel * ROWS + row) * u32{sizeof(T)} ^ channel / kPiece % 8 * 16);
    }

    /// A thread keeps to one run of rows, a piece or an element long, and walks the channels.
    template <class Visit>
    WARPKILN_INLINE void for_each_unit(const RowGrid& grid, u32 first_row, Visit visit) const {
      constexpr int kAcross = ALIGNED ? ROWS / kPiece : ROWS;
      constexpr int kDown = THREADS / kAcross;
      const int row = threadIdx.x % kAcross * (ROWS / kAcross);
      const GridPlace place = grid.at(first_row + row);
      const bool exists = padded ? first_row + row < grid.rows : place.exists;
      T* global = data + place.offset(strides) + threadIdx.x / kAcross * channel_stride;
#pragma unroll
      for (int first = 0; first < WIDTH; first += kDown) {
        const int channel = first + threadIdx.x / kAcross;
        if (WIDTH % kDown == 0 || channel < WIDTH) {
          visit(global + first * channel_stride, turned_at(channel, row), exists, first / kDown);
        }
      }
    }
  };
};

}  // namespace warpkiln
