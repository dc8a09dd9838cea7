// The matrices that an epilogue reads beside the sums, held in registers in the order of the sums.
#pragma once

#include "device/gemm/fragments.cuh"
#include "device/piece.cuh"

namespace warpkiln {

/// A warp's 16 rows by `COLUMNS` of each operand. Only what has been fetched and not yet joined takes registers.
template <class G, int COLUMNS>
class EpilogueOperands {
  using T = typename G::Element;
  using Pair = Either<sizeof(T) == 4, float2, u32>;

 public:
  /// For the columns from `first_column` on, of `column_count` in all: a multiple of 8.
  WARPKILN_INLINE EpilogueOperands(int first_column, int column_count)
      : first_column_(first_column), columns_left_(column_count - first_column) {}

  template <class Epilogue>
  WARPKILN_INLINE void prefetch(const Epilogue& epilogue, const LaneRows<Epilogue>& lane) const {
    constexpr int kLine = 128 / sizeof(T);
    if constexpr (G::kOperands > 0) {
#pragma unroll
      for (int first = 0; first < COLUMNS; first += 4 * kLine) {
        const int column = first + lane_id() % 4 * kLine;
#pragma unroll
        for (int row = 0; row < 2 * G::kOperands && column < min(COLUMNS, columns_left_); ++row) {
          prefetch_to_l2(epilogue.operand(lane.rows[row % 2], row / 2) + first_column_ + column);
        }
      }
    }
  }

  /// Starts loading `WIDTH` columns of one operand. The loop's length must be a constant, or it is only partly
  /// unrolled, and the operands go to local memory.
  template <int WIDTH, class Epilogue>
  WARPKILN_INLINE void fetch(const Epilogue& epilogue, const LaneRows<Epilogue>& lane, int operand, int first) {
    if constexpr (G::kOperands > 0) {
#pragma unroll
      for (int pair = 0; pair < WIDTH / 4; ++pair) {
        const T* row = epilogue.operand(lane.rows[pair % 2], operand) + first_column_ + 2 * (lane_id() % 4);
        const int column = first + pair / 2 * 8;
        load_if(pairs_[operand][first / 4 + pair], row + column, column < columns_left_);
      }
    }
  }

  /// What the epilogue takes for the columns from `first` on: the sums, and then the operands.
  template <int COUNT>
  WARPKILN_INLINE void join(float (&values)[kEpilogueValues<G>][COUNT], const Sums<COLUMNS> (&sums)[G::kProducts],
                            int first) const {
#pragma unroll
    for (int index = 0; index < COUNT; ++index) {
      const int own = first / 2 + index;
#pragma unroll
      for (int product = 0; product < G::kProducts; ++product) values[product][index] = sums[product][own];
#pragma unroll
      for (int operand = 0; operand < G::kOperands; ++operand) {
        values[G::kProducts + operand][index] = element(pairs_[operand][own / 2], own % 2);
      }
    }
  }

 private:
  // Volatile, so that they are issued where they stand, long before their use.
  static WARPKILN_INLINE void load_if(u32& pair, const T* from, bool exists) {
    asm volatile("{ .reg .pred p; setp.ne.u32 p, %2, 0; mov.u32 %0, 0; @p ld.global.u32 %0, [%1]; }"
                 : "=&r"(pair)
                 : "l"(from), "r"(u32{exists}));
  }
  static WARPKILN_INLINE void load_if(float2& pair, const T* from, bool exists) {
    asm volatile(
        "{ .reg .pred p; setp.ne.u32 p, %3, 0; mov.b32 %0, 0; mov.b32 %1, 0; @p ld.global.v2.f32 {%0,%1}, [%2]; }"
        : "=&f"(pair.x), "=&f"(pair.y)
        : "l"(from), "r"(u32{exists}));
  }

  static WARPKILN_INLINE float element(u32 pair, int index) { return unpack<T>(pair, index); }
  static WARPKILN_INLINE float element(float2 pair, int index) { return index == 0 ? pair.x : pair.y; }

  int first_column_;
  int columns_left_;
  Pair pairs_[G::kOperands > 0 ? G::kOperands : 1][COLUMNS / 4];
};

}  // namespace warpkiln
