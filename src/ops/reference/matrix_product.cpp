#include "ops/reference/matrix_product.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <vector>

namespace warpkiln::detail::reference {
namespace {

// A tile's sums fill the vector registers, and a block of b stays in the L2 cache.
constexpr std::int64_t kTileRows = 6;
constexpr std::int64_t kTileColumns = 8;
constexpr std::int64_t kBlockDepth = 128;
constexpr std::int64_t kBlockColumns = 256;

using Tile = std::array<double, kTileRows * kTileColumns>;
using Lanes [[gnu::vector_size(32)]] = double;

[[gnu::always_inline]] inline void multiply_tile(Tile& tile, const double* a, const double* b, std::int64_t depth) {
  Lanes sums[kTileRows][2] = {};  // NOLINT(*-avoid-c-arrays): a template argument would drop the vector attribute.
  for (std::int64_t step = 0; step < depth; ++step, a += kTileRows, b += kTileColumns) {
    Lanes low;
    Lanes high;
    std::memcpy(&low, b, sizeof(low));
    std::memcpy(&high, b + kTileColumns / 2, sizeof(high));
    for (std::int64_t row = 0; row < kTileRows; ++row) {
      sums[row][0] += a[row] * low;
      sums[row][1] += a[row] * high;
    }
  }
  std::memcpy(tile.data(), &sums, sizeof(sums));
}

#if defined(__x86_64__)
[[gnu::target("avx2,fma")]] void multiply_wide_tile(Tile& tile, const double* a, const double* b, std::int64_t depth) {
  multiply_tile(tile, a, b, depth);
}
#endif

Tile tile_product(const double* a, const double* b, std::int64_t depth) {
  Tile tile;
#if defined(__x86_64__)
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    multiply_wide_tile(tile, a, b, depth);
    return tile;
  }
#endif
  multiply_tile(tile, a, b, depth);
  return tile;
}

/// Copies up to `Width` columns of `from` from `first` on, padded with zeros.
template <std::int64_t Width>
void pack(double* panel, MatrixView from, std::int64_t first, std::int64_t columns, std::int64_t depth) {
  const std::int64_t width = std::min(Width, columns - first);
  for (std::int64_t step = 0; step < depth; ++step) {
    const double* row = from.data + step * from.row_stride + first * from.column_stride;
    for (std::int64_t column = 0; column < Width; ++column)
      *panel++ = column < width ? row[column * from.column_stride] : 0;
  }
}

void add_shallow_product(double* out, MatrixView a, MatrixView b, std::int64_t rows, std::int64_t columns,
                         std::int64_t depth) {
  thread_local std::vector<double> b_panels(kBlockDepth * kBlockColumns);
  std::array<double, kBlockDepth * kTileRows> a_panel;
  for (std::int64_t begin = 0; begin < columns; begin += kBlockColumns) {
    const std::int64_t end = std::min(columns, begin + kBlockColumns);
    double* panels = b_panels.data();
    for (std::int64_t left = begin; left < end; left += kTileColumns) {
      pack<kTileColumns>(panels + (left - begin) * depth, b, left, columns, depth);
    }
    for (std::int64_t top = 0; top < rows; top += kTileRows) {
      pack<kTileRows>(a_panel.data(), a.transposed(), top, rows, depth);
      for (std::int64_t left = begin; left < end; left += kTileColumns) {
        const Tile tile = tile_product(a_panel.data(), panels + (left - begin) * depth, depth);
        const std::int64_t width = std::min(kTileColumns, end - left);
        for (std::int64_t row = 0; row < std::min(kTileRows, rows - top); ++row) {
          double* to = out + (top + row) * columns + left;
          const double* from = tile.data() + row * kTileColumns;
          for (std::int64_t column = 0; column < width; ++column) to[column] += from[column];
        }
      }
    }
  }
}

}  // namespace

void add_product(double* out, MatrixView a, MatrixView b, std::int64_t rows, std::int64_t columns, std::int64_t depth) {
  if (rows == 0 || columns == 0) return;
  for (std::int64_t done = 0; done < depth; done += kBlockDepth) {
    add_shallow_product(out, {a.data + done * a.column_stride, a.row_stride, a.column_stride},
                        {b.data + done * b.row_stride, b.row_stride, b.column_stride}, rows, columns,
                        std::min(kBlockDepth, depth - done));
  }
}

}  // namespace warpkiln::detail::reference
