// A warp's share of one chunk without the matrix cores, for `ieee`.
#pragma once

#include "device/gemm/warp_multiply.cuh"

namespace warpkiln {

/// Reads four values of the depth for a lane's rows. Their addresses differ from the first by constants, of which the
/// swizzle's part is an exclusive or, so an offset must have no bit in common with the first row.
template <bool TRANSPOSED, class OperandTile>
class FourDeep {
 public:
  WARPKILN_INLINE FourDeep(OperandTile tile, int row, int k) : first_(TRANSPOSED ? tile.at(k, row) : tile.at(row, k)) {}

  WARPKILN_INLINE float4 read(int offset) const {
    if constexpr (!TRANSPOSED) return at<float4>(offset, 0);
    return {at<float>(0, offset), at<float>(1, offset), at<float>(2, offset), at<float>(3, offset)};
  }

  /// An even row and the next.
  WARPKILN_INLINE void read_pair(float4 (&pair)[2], int offset) const {
    if constexpr (TRANSPOSED) {
      const float2 deep[] = {at<float2>(0, offset), at<float2>(1, offset), at<float2>(2, offset),
                             at<float2>(3, offset)};
      pair[0] = {deep[0].x, deep[1].x, deep[2].x, deep[3].x};
      pair[1] = {deep[0].y, deep[1].y, deep[2].y, deep[3].y};
    } else {
      pair[0] = read(offset);
      pair[1] = read(offset + 1);
    }
  }

 private:
  template <class Value>
  WARPKILN_INLINE Value at(int rows, int columns) const {
    const u32 distance = OperandTile{0}.at(rows, columns);
    const u32 swizzled = distance % OperandTile::kRowBytes;
    return shared_at<Value>((first_ ^ swizzled) + (distance - swizzled));
  }

  u32 first_;
};

/// The sums keep the layout of the matrix instructions, so epilogues need not know.
template <class G, int BANDS, int COUNT, class A, class B, class Prologue>
WARPKILN_INLINE void multiply_with_fma(float (&sums)[BANDS][G::kProducts][COUNT], A a_tiles, B b_tiles, WarpChunk at,
                                       const Prologue& prologue, const LaneRows<Prologue> (&lanes)[BANDS]) {
  static_assert((BANDS & (BANDS - 1)) == 0 && (COUNT & (COUNT - 1)) == 0, "FourDeep needs powers of two");
  constexpr int kUnrolled = BANDS > 2 ? 1 : 2;
#pragma unroll kUnrolled
  for (int k = 0; k < G::kChunkDepth; k += 4) {
    float4 a[2 * BANDS];
#pragma unroll
    for (int product = 0; product < G::kProducts; ++product) {
      const FourDeep<G::kTransposedA, A> a_rows(a_tiles[product], at.row + lane_id() / 4, k);
      const FourDeep<G::kTransposedB, B> b_rows(b_tiles[product], at.column + 2 * (lane_id() % 4), k);
#pragma unroll
      for (int row = 0; row < 2 * BANDS && product < G::kInputs; ++row) {
        const auto prepared = [&](float value, int offset) {
          const int whole_k = at.first_k + k + offset;
          if (is_same<Prologue, NoPrologue> || whole_k >= at.depth) return value;
          return prologue(value, lanes[row / 2].rows[row % 2], whole_k);
        };
        const float4 raw = a_rows.read(8 * row);
        a[row] = {prepared(raw.x, 0), prepared(raw.y, 1), prepared(raw.z, 2), prepared(raw.w, 3)};
      }
      float4 b[COUNT / 4][2];
#pragma unroll
      for (int first = 0; first < COUNT; first += 4) b_rows.read_pair(b[first / 4], 2 * first);
        // One depth at a time, to and fro, so that each product shares an operand with the last. That spares the
        // register banks.
#pragma unroll
      for (int each = 0; each < 4 * BANDS * COUNT; ++each) {
        const int deep = each / (BANDS * COUNT);
        const int column = each / (2 * BANDS) % (COUNT / 2);
        const int row = column % 2 == 0 ? each % (2 * BANDS) : 2 * BANDS - 1 - each % (2 * BANDS);
        float& sum = sums[row / 2][product][column / 2 * 4 + row % 2 * 2 + column % 2];
        sum = fmaf((&a[row].x)[deep], (&b[column / 2][column % 2].x)[deep], sum);
      }
    }
  }
}

}  // namespace warpkiln
