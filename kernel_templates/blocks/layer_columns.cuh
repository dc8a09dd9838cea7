#pragma once

namespace warpkiln {

/// Numbers the rows of all the matrices of one layer, which are the columns of its products.
template <int WIDTH, int HIDDEN_WIDTH, int FACTOR_COUNT>
struct LayerColumns {
  static constexpr int kQ = 0;
  static constexpr int kK = WIDTH;
  static constexpr int kV = 2 * WIDTH;
  static constexpr int kG = 3 * WIDTH;
  static constexpr int kO = 4 * WIDTH;
  static constexpr int kA = 5 * WIDTH;  // The transition's other factors follow.
  static constexpr int kS = kA + FACTOR_COUNT * HIDDEN_WIDTH;
  static constexpr int kCount = kS + WIDTH;
};

}  // namespace warpkiln
