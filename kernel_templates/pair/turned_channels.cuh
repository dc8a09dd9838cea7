// A warpgroup's 64 rows of a 16-bit tensor [channel, row], in shared memory with the channels in lane order.
#pragma once

#include "device/band/panel.cuh"

namespace warpkiln {

template <class T, int CHANNELS>
struct TurnedChannels {
  using Shared = Tile<T, CHANNELS, kWarpgroupRows>;
  Shared tile;

  WARPKILN_INLINE TurnedChannels operator[](int index) const { return {tile[index]}; }

  /// The window's rows are the channels. Those that it lacks become zero.
  WARPKILN_INLINE void start_loading(Window<const T> from) const {
    for_each_place(from, [&](u32 place, const T* piece, bool exists) { copy_async(place, piece, exists ? 16 : 0); });
  }

  WARPKILN_INLINE void store(Window<T> to) const {
    for_each_place(to, [&](u32 place, T* piece, bool exists) {
      if (exists) shared_at<Piece<T>>(place).store(piece);
    });
  }

  WARPKILN_INLINE void read(Fragment (&steps)[CHANNELS / 16], int warp_row) const {
#pragma unroll
    for (int step = 0; step < CHANNELS / 16; ++step) load_fragment<true>(steps[step], tile, warp_row, step);
  }

 private:
  template <class Element, class Visit>
  WARPKILN_INLINE void for_each_place(Window<Element> window, Visit visit) const {
    const u32 thread = threadIdx.x % kWarpgroupThreads;
    const int column = thread % 8 * Piece<T>::kSize;
    const int own = column_at_depth<T>(thread / 8);
    Element* first = window.first + own * window.stride + column;
    asm volatile("" : "+l"(first));  // Or every piece's offset is kept in registers from one call to the next.
#pragma unroll
    for (int k = 0; k < CHANNELS; k += kWarpgroupThreads / 8) {
      const int ahead = column_at_depth<T>(k);
      visit(tile.near(k + thread / 8 / 8 * 8, 0, thread / 8 % 8, column), first + ahead * window.stride,
            own + ahead < window.rows);
    }
  }
};

}  // namespace warpkiln
