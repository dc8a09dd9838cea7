// A band: 16 whole rows of activations in one warp's registers, as the left operand of a product.
#pragma once

#include "device/band/lane_order.cuh"
#include "device/gemm/fragments.cuh"

namespace warpkiln {

enum class NormKind { none, layer, rms };

/// A lane's upper and lower row of a contiguous matrix `WIDTH` wide; negative where it has none.
struct LaneRowNumbers {
  int of[2];

  template <int WIDTH, class T>
  WARPKILN_INLINE T* address(T* matrix, int half) const {
    return matrix + i64{of[half]} * WIDTH;
  }

  static WARPKILN_INLINE LaneRowNumbers from(u32 warp_row, u32 rows) {
    const u32 upper = warp_row + lane_id() / 4;
    return {{upper < rows ? int(upper) : -1, upper + 8 < rows ? int(upper + 8) : -1}};
  }
};

/// The same rows by address; null where the lane has none.
template <class T>
struct LaneRowAddresses {
  const T* of[2];
};

/// Brings a row into L2, a quad's lanes sharing the work.
template <int WIDTH, class T>
WARPKILN_INLINE void prefetch_row(const T* row) {
  constexpr int kLine = 128 / sizeof(T);
#pragma unroll
  for (int first = 0; first < WIDTH; first += 4 * kLine) {
    if (const int column = first + lane_id() % 4 * kLine; column < WIDTH) prefetch_to_l2(row + column);
  }
}

template <int WIDTH, class T>
WARPKILN_INLINE void prefetch_rows(const T* matrix, LaneRowNumbers rows) {
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    if (rows.of[half] >= 0) prefetch_row<WIDTH>(rows.address<WIDTH>(matrix, half));
  }
}

/// A norm's weights and biases in shared memory, as pairs of floats in the order of a band's depth.
struct NormTable {
  u32 address;
};

/// What takes a lane's two rows to a mean of zero and a variance of one.
struct RowMoments {
  float scale[2];
  float shift[2];
};

/// `PADDED` columns, of which `WIDTH` exist, either in their own order or in the lane order of `Source`. The grid must
/// have one axis.
template <class T, int WIDTH, int PADDED, bool LANE_ORDER = true, class Source = T>
struct Band {
  static constexpr int kStepDepth = 32 / sizeof(T);
  static constexpr int kSteps = PADDED / kStepDepth;
  static constexpr int kTableBytes = PADDED * sizeof(float2);
  static constexpr int kPerWord = Piece<T>::kPerWord;
  static_assert(PADDED % kGroupColumns<T> == 0);

  Fragment steps[kSteps];

  /// The column at a position of the depth; in the padding, the last one.
  static WARPKILN_INLINE int column_of(int k) { return min(LANE_ORDER ? column_at_depth<T, Source>(k) : k, WIDTH - 1); }

  /// Either may be null. The block must synchronise before the table is used.
  template <int THREADS, class Parameter>
  static WARPKILN_INLINE void fill_table(NormTable table, const Parameter* weight, const Parameter* bias) {
    for (int k = threadIdx.x; k < PADDED; k += THREADS) {
      const int column = column_of(k);
      shared_at<float2>(table.address + k * sizeof(float2)) = {weight != nullptr ? float(weight[column]) : 1.0F,
                                                               bias != nullptr ? float(bias[column]) : 0.0F};
    }
  }

  WARPKILN_INLINE void load_row(int half, const T* row, bool exists) {
#pragma unroll
    for (int group = 0; group < kSteps / 2; ++group) {
      const auto piece = Piece<T>::load_if(exists && holds(2 * group, 0), row + piece_column<T>(group));
#pragma unroll
      for (int word = 0; word < 4; ++word) steps[2 * group + word / 2][2 * (word % 2) + half] = piece.words[word];
    }
  }

  WARPKILN_INLINE void load(const T* matrix, LaneRowNumbers rows) {
#pragma unroll
    for (int half = 0; half < 2; ++half) load_row(half, rows.address<WIDTH>(matrix, half), rows.of[half] >= 0);
  }

  WARPKILN_INLINE void load(LaneRowAddresses<T> rows) {
#pragma unroll
    for (int half = 0; half < 2; ++half) load_row(half, rows.of[half], rows.of[half] != nullptr);
  }

  template <int STRIDE = WIDTH>
  WARPKILN_INLINE void store(T* matrix, LaneRowNumbers rows) const {
#pragma unroll
    for (int index = 0; index < kSteps; ++index) {
      const int step = index / 2 * 2;
      const int half = index % 2;
      if (rows.of[half] < 0 || !holds(step, 0)) continue;
      const Piece<T> piece{
          {steps[step][half], steps[step][2 + half], steps[step + 1][half], steps[step + 1][2 + half]}};
      piece.store(rows.address<STRIDE>(matrix, half) + piece_column<T>(step / 2));
    }
  }

  /// As the sums of a product whose output is in lane order. For 16-bit types.
  WARPKILN_INLINE void unpack_to(Sums<PADDED>& sums) const {
#pragma unroll
    for (int index = 0; index < PADDED / 2; ++index)
      sums[index] = unpack<T>(steps[index / 8][index / 2 % 4], index % 2);
  }

  /// Returns the scales of the two rows.
  template <NormKind KIND, bool AFFINE>
  WARPKILN_INLINE float2 normalise(NormTable table, float eps) {
    const auto element = [&](int sum, u32 zero) {
      const int word = kPerWord == 2 ? sum / 2 % 4 : sum % 2 * 2 + sum / 2 % 2;
      return unpack<T>(steps[sum / (4 * kPerWord)][word] ^ zero, sum % kPerWord);
    };
    const RowMoments moments = moments_of<KIND>(element, eps);
    set_normed<AFFINE>(element, moments, table);
    return {moments.scale[0], moments.scale[1]};
  }

  /// `element(sum, zero)` gives the rows as they would lie in a product's sums. It mixes `zero` into a 16-bit word
  /// before it unpacks that; see `row_mean`.
  template <NormKind KIND, class Element>
  static WARPKILN_INLINE RowMoments moments_of(Element element, float eps) {
    RowMoments moments;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float2 both = KIND == NormKind::layer && kUnpacksEachTime ? moments_in_one_pass(element, half)
                                                                      : moments_in_two_passes<KIND>(element, half);
      const float mean = both.x;
      const float variance = both.y;
      moments.scale[half] = rsqrtf(variance + eps);
      moments.shift[half] = -mean * moments.scale[half];
    }
    return moments;
  }

  /// Columns past `WIDTH` stay finite, and meet zeros in the weights. The table is read only if `AFFINE`.
  template <bool AFFINE, class Element>
  WARPKILN_INLINE void set_normed(Element element, const RowMoments& moments, NormTable table) {
#pragma unroll
    for (int side = 0; side < 2 * kSteps; ++side) {
      struct alignas(8 * kPerWord) Affine {
        float2 of[kPerWord];
      } affine;
      const int k = side / 2 * kStepDepth + depth_in_step<T>(side % 2 * 2);
      if constexpr (AFFINE) affine = shared_at<Affine>(table.address + k * sizeof(float2));
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        u32& word = steps[side / 2][side % 2 * 2 + half];
        const auto normed = [&](int index) {
          const float plain = fmaf(element(sum_at(side, half, index), 0), moments.scale[half], moments.shift[half]);
          return AFFINE ? fmaf(plain, affine.of[index].x, affine.of[index].y) : plain;
        };
        if constexpr (sizeof(T) == 4) {
          word = __float_as_uint(normed(0));
        } else {
          word = pack_pair<T>(normed(0), normed(1));
        }
      }
    }
  }

  template <class Product>
  WARPKILN_INLINE void ready_for() {
#pragma unroll
    for (Fragment& step : steps) Product::ready(step);
  }

 private:
  static constexpr bool kUnpacksEachTime = sizeof(Source) == 2 && PADDED > 128;

  /// Whether this lane's words in one side of a step are within `WIDTH`.
  static WARPKILN_INLINE bool holds(int step, int side) {
    if constexpr (!LANE_ORDER) return (2 * step + side) * Piece<T>::kSize < WIDTH;
    const int group = step * kStepDepth / kGroupColumns<Source>;
    return (group + 1) * kGroupColumns<Source> <= WIDTH || piece_column<Source>(group) < WIDTH;
  }

  /// Where a product's sums have an element of one side of a step, as `Multiplier::chain` takes them.
  static WARPKILN_INLINE int sum_at(int side, int half, int index) {
    return 2 * half + (kPerWord == 2 ? 4 * side + index : side / 2 * 4 + side % 2);
  }

  template <NormKind KIND, class Element>
  static WARPKILN_INLINE float2 moments_in_two_passes(Element element, int half) {
    const float mean = KIND == NormKind::layer
                           ? row_mean(element, half, blockIdx.y, [](float sum, float x) { return sum + x; })
                           : 0.0F;
    return {mean,
            row_mean(element, half, blockIdx.z, [&](float sum, float x) { return fmaf(x - mean, x - mean, sum); })};
  }

  /// About the row's first element, which is within sqrt(`WIDTH`) deviations of the mean, so little cancels.
  template <class Element>
  static WARPKILN_INLINE float2 moments_in_one_pass(Element element, int half) {
    const float pivot = __shfl_sync(~0U, element(sum_at(0, half, 0), blockIdx.y), 0, 4);
    const float offset = row_mean(element, half, blockIdx.y, [&](float sum, float x) { return sum + (x - pivot); });
    const float square =
        row_mean(element, half, blockIdx.y, [&](float sum, float x) { return fmaf(x - pivot, x - pivot, sum); });
    return {pivot + offset, fmaxf(square - offset * offset, 0)};
  }

  /// `zero` is one that the compiler cannot see through, and another for each pass. Otherwise it unpacks 16-bit words
  /// once and keeps twice as many floats, which wide rows have no room for.
  template <class Element, class Add>
  static WARPKILN_INLINE float row_mean(Element element, int half, u32 zero, Add add) {
    float sums[2] = {};
#pragma unroll
    for (int side = 0; side < 2 * kSteps; ++side) {
      if (!holds(side / 2, side % 2)) continue;
#pragma unroll
      for (int index = 0; index < kPerWord; ++index) {
        const float x = element(sum_at(side, half, index), kUnpacksEachTime ? zero : 0);
        sums[side % 2] = add(sums[side % 2], x);
      }
    }
    return quad_sum(sums[0] + sums[1]) * (1.0F / WIDTH);
  }
};

/// A lane's pieces of `COLUMNS` columns of its two rows, in a contiguous matrix `WIDTH` wide.
template <class T, int WIDTH, int COLUMNS>
struct OutputPieces {
  static constexpr int kCount = 2 * COLUMNS / kGroupColumns<T>;

  LaneRowNumbers rows;
  int first_column;
  Piece<T> residual[kCount] = {};

  WARPKILN_INLINE void load_residual(const T* matrix) {
#pragma unroll
    for (int piece = 0; piece < kCount; ++piece) {
      residual[piece] = Piece<T>::load_if(exists(piece), rows.address<WIDTH>(matrix, piece % 2) + column(piece));
    }
  }

  /// What was loaded, where a product's sums would have it. See `Band::moments_of` for `zero`.
  WARPKILN_INLINE float loaded(int sum, u32 zero = 0) const {
    const int index = sum % (2 * Piece<T>::kSize) / 4 * 2 + sum % 2;
    const Piece<T>& piece = residual[sum / (2 * Piece<T>::kSize) * 2 + sum / 2 % 2];
    return unpack<T>(piece.words[index / Piece<T>::kPerWord] ^ zero, index % Piece<T>::kPerWord);
  }

  /// The sums are in lane order. Rows are `stride` apart.
  template <bool WITH_RESIDUAL, bool MAY_BRANCH = true>
  WARPKILN_INLINE void store(T* matrix, i64 stride, const Sums<COLUMNS>& sums) const {
#pragma unroll
    for (int piece = 0; piece < kCount; ++piece) {
      const auto result = Piece<T>::of([&](int index) {
        const float sum = sums[sum_index<T>(piece / 2, piece % 2, index)];
        return WITH_RESIDUAL ? sum + residual[piece][index] : sum;
      });
      if constexpr (!MAY_BRANCH) {
        result.store_if(exists(piece), matrix + rows.of[piece % 2] * stride + column(piece));
      } else if (exists(piece)) {
        result.store(matrix + rows.of[piece % 2] * stride + column(piece));
      }
    }
  }

  WARPKILN_INLINE int column(int piece) const { return first_column + piece_column<T>(piece / 2); }
  WARPKILN_INLINE bool exists(int piece) const {
    return rows.of[piece % 2] >= 0 && (WIDTH % COLUMNS == 0 || column(piece) < WIDTH);
  }
};

}  // namespace warpkiln
