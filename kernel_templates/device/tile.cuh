// A matrix tile in shared memory, and its copies to and from global memory by ordinary threads.
#pragma once

#include "device/ptx/shared_memory.cuh"

namespace warpkiln {

/// Stored as blocks of columns, each 16 to 128 bytes wide, with the 16-byte pieces of a row swizzled by the row's
/// number. That is what TMA and `wgmma` expect, and it frees `ldmatrix` of bank conflicts.
template <class T, int ROWS, int COLUMNS, int ROW_BYTES = 128>
struct Tile {
  using Element = T;
  static constexpr int kRows = ROWS;
  static constexpr int kColumns = COLUMNS;
  static constexpr int kPieceColumns = 16 / sizeof(T);
  static constexpr int kRowBytes = ROW_BYTES;
  static constexpr int kBlockColumns = ROW_BYTES / sizeof(T);
  static constexpr int kBlocks = ceil_div(COLUMNS, kBlockColumns);
  static constexpr int kBlockBytes = ROWS * ROW_BYTES;
  static constexpr int kBytes = kBlocks * kBlockBytes;

  u32 address;  // A multiple of 1024.

  /// The tile that many places further on, in an array of them.
  WARPKILN_INLINE Tile operator[](int index) const { return {address + index * kBytes}; }

  WARPKILN_INLINE u32 at(u32 row, u32 column) const {
    const u32 byte = column % kBlockColumns * u32{sizeof(T)};
    const u32 swizzle = row % 8 / (128 / ROW_BYTES) * 16;
    return address + column / kBlockColumns * kBlockBytes + row * ROW_BYTES + (byte ^ swizzle);
  }

  /// `at(row + down, column + across)`, for constant multiples of 8 and offsets below 8. Written so, the addresses of
  /// an unrolled loop share a few registers.
  WARPKILN_INLINE u32 near(u32 row, u32 column, u32 down, u32 across) const {
    u32 base = at(down, column % kBlockColumns + across);
    asm("" : "+r"(base));
    return base + (column / kBlockColumns * kBlockBytes + row * ROW_BYTES);
  }
};

/// With no padding. `COLUMNS` is a power of two.
template <class T, int ROWS, int COLUMNS>
using SnugTile = Tile<T, ROWS, COLUMNS, (COLUMNS * sizeof(T) < 128 ? COLUMNS * sizeof(T) : 128)>;

/// The part of a row-major matrix from some element on.
template <class T>
struct Window {
  T* first;
  i64 stride;
  int rows;  // What is left of the matrix from `first`; either may be more than a tile holds.
  int columns;
};

/// A batch of row-major matrices in global memory. Strides count elements.
template <class T>
struct Matrices {
  T* data;
  i64 stride;
  i64 batch_stride = 0;

  WARPKILN_INLINE Window<T> window(int batch, int row, int column, int rows, int columns) const {
    return {data + batch * batch_stride + row * stride + column, stride, rows - row, columns - column};
  }
};

/// Calls `visit(row, column)` for this thread's share of a tile's 16-byte pieces.
template <class SharedTile, int THREADS, class Visit>
WARPKILN_INLINE void for_each_piece(u32 thread, Visit visit) {
  constexpr int kAcross = SharedTile::kColumns / SharedTile::kPieceColumns;
  constexpr int kPieces = SharedTile::kRows * kAcross;
#pragma unroll
  for (int first = 0; first < kPieces; first += THREADS) {
    if (first + THREADS > kPieces && first + thread >= kPieces) continue;
    // Where threads keep their column, saying so lets addresses differ by constants.
    const u32 rest = THREADS % kAcross == 0 ? thread : first % kAcross + thread;
    visit(first / kAcross + rest / kAcross, rest % kAcross * SharedTile::kPieceColumns);
  }
}

/// Starts a copy from 16-byte aligned rows. What lies outside the window becomes zero.
template <int THREADS, class SharedTile, class T>
WARPKILN_INLINE void load_tile_async(SharedTile tile, Window<const T> source, int thread) {
  for_each_piece<SharedTile, THREADS>(thread, [&](int row, int column) {
    const int count = row < source.rows ? max(0, min(source.columns - column, SharedTile::kPieceColumns)) : 0;
    copy_async(tile.at(row, column), source.first + (count > 0 ? row * source.stride + column : 0), count * sizeof(T));
  });
}

/// The same from a matrix that is known to fill the tile.
template <int THREADS, class SharedTile, class T>
WARPKILN_INLINE void load_whole_tile_async(SharedTile tile, const T* source, int stride, int thread) {
  for_each_piece<SharedTile, THREADS>(
      thread, [&](int row, int column) { copy_async(tile.at(row, column), source + row * stride + column, 16); });
}

/// The 16 bytes from any column of a row on.
template <class SharedTile>
WARPKILN_INLINE uint4 read_shifted_piece(SharedTile tile, int row, u32 column) {
  constexpr u32 kWordColumns = SharedTile::kPieceColumns / 4;
  u32 words[5] = {};
#pragma unroll
  for (int word = 0; word < (kWordColumns > 1 ? 5 : 4); ++word) {
    words[word] = shared_at<u32>(tile.at(row, (column / kWordColumns + word) * kWordColumns));
  }
  const auto joined = [&](int word) {
    return __funnelshift_r(words[word], words[word + 1], column % kWordColumns * (32 / kWordColumns));
  };
  return {joined(0), joined(1), joined(2), joined(3)};
}

/// Columns `begin` up to `end` of one row, an element at a time.
template <class SharedTile, class T>
WARPKILN_INLINE void store_elements(Window<T> destination, SharedTile tile, int row, int begin, int end) {
#pragma unroll 1
  for (int column = begin; column < min(end, destination.columns); ++column) {
    destination.first[row * destination.stride + column] = shared_at<T>(tile.at(row, column));
  }
}

/// With `ALIGNED`, the destination's rows start and end on 16 bytes.
template <int THREADS, bool ALIGNED, class SharedTile, class T>
WARPKILN_INLINE void store_tile(Window<T> destination, SharedTile tile, u32 thread) {
  using Unit = Either<ALIGNED, uint4, T>;
  const auto store = [&](int row, int column) {
    if (row >= destination.rows || column >= destination.columns) return;
    *reinterpret_cast<Unit*>(destination.first + row * destination.stride + column) =
        shared_at<Unit>(tile.at(row, column));
  };
  if constexpr (ALIGNED) {
    for_each_piece<SharedTile, THREADS>(thread, store);
  } else {
#pragma unroll 4
    for (u32 index = thread; index < SharedTile::kRows * SharedTile::kColumns; index += THREADS) {
      store(index / SharedTile::kColumns, index % SharedTile::kColumns);
    }
  }
}

/// The elements in a sector: the 32 bytes that L2 writes at full speed only as a whole.
template <class T>
constexpr int kSectorColumns = 32 / sizeof(T);

/// For long rows at any alignment, from tiles that overlap their neighbours along the row by one sector. Each stores
/// the whole sectors that start in its own part; the one that `opens_rows` also stores what comes before those.
template <int THREADS, class SharedTile, class T>
WARPKILN_INLINE void store_whole_sectors(Window<T> destination, SharedTile tile, u32 thread, bool opens_rows) {
  constexpr int kSector = kSectorColumns<T>;
  constexpr int kOwnColumns = SharedTile::kColumns - kSector;
  for_each_piece<SharedTile, THREADS>(thread, [&](int row, int column) {
    if (row >= destination.rows) return;
    // Rows that are kSector apart are aligned alike, and saying so lets a thread keep its addresses.
    const u32 start = reinterpret_cast<u64>(destination.first) / sizeof(T) + row % kSector * destination.stride;
    const int head = -start % kSector;
    const int begin = column + head;
    if (column < kOwnColumns && begin + SharedTile::kPieceColumns <= destination.columns) {
      T* target = destination.first + row * destination.stride + begin;
      *reinterpret_cast<uint4*>(target) = read_shifted_piece(tile, row, begin);
    } else if (column < kOwnColumns || (column == kOwnColumns && opens_rows)) {
      store_elements(destination, tile, row, column < kOwnColumns ? begin : 0,
                     column < kOwnColumns ? begin + kSector : head);
    }
  });
}

}  // namespace warpkiln
