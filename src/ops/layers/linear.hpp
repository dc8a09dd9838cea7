#pragma once

#include <vector>

#include "ops/layers/weight_packer.hpp"

namespace warpkiln::detail {

/// Whether `wgmma` has the precision, which is what the band kernels are fused for.
bool suits_wgmma(const Params& statics);
/// Whether the band kernels can hold rows of that many channels in registers. It does not depend on the GPU, since the
/// layout of prepared weights follows from it.
bool fits_bands(const PlanBuilder& builder, std::int64_t width, std::int64_t most_bytes = 768);
/// The width of one product that makes that many channels.
std::int64_t tile_width(std::int64_t channels);
/// Their statics `T`, `PRECISION` and `WGMMA`.
Params band_statics(const PlanBuilder& builder);

/// Linear layers on one input, as one launch.
class Linear {
 public:
  /// The layers are of one shape. Their outputs lie side by side, `part_width` apart.
  /// Rows of more than `most_band_bytes` go to the GEMM core.
  Linear(WeightPacker& packer, const std::vector<Weight>& layers, std::int64_t most_band_bytes = 768);
  /// The gradient of the layers' input, from those of their outputs side by side in rows `depth` wide.
  static Linear transposed(WeightPacker& packer, std::vector<Weight> layers, std::int64_t depth,
                           std::int64_t most_band_bytes = 768);

  std::int64_t width() const { return width_; }
  std::int64_t part_width() const { return part_width_; }
  /// Whether the weights are packed for the band kernels, which fuse a norm; else they are for the GEMM core.
  bool in_bands() const { return in_bands_; }
  const PackedWeights& packed() const { return packed_; }

  /// y = norm(x) w^T + bias + residual. All are contiguous. A norm that cannot be fused goes through `normed`,
  /// for which a caller may lend an output that is not yet written, or else through a new buffer.
  void run(PlanBuilder& builder, const Address& y, const Address& x, const Expr& rows, const Address& residual = {},
           const Norm& norm = {}, const Address& normed = {}) const;

  /// A factor [batch, length, width] for rows [batch, samples, length].
  struct Scale {
    Address address{};
    bool sigmoid = false;  // It holds a gate's logits.
    Expr samples = 1;
    Expr length = 1;
  };
  struct Epilogue {
    Scale scale{};
    Address residual{};
    Address unscaled{};  // Receives x w^T + bias, if there is a scale.
  };
  /// Whether `run_on_core` may be given a norm. That spares a pass over x, but is slower for rows too few to fill the
  /// GPU.
  bool suits_norm_prologue(const PlanBuilder& builder) const;
  /// y = scale * (norm(x) w^T + bias) + residual, on the GEMM core, for rows of x that need only be aligned.
  void run_on_core(PlanBuilder& builder, const Address& y, const Operand& x, const Expr& rows, const Epilogue& epilogue,
                   const Norm& norm = {}) const;
  /// The statics that the GEMM core's templates need for one layer without a bias.
  Params core_statics(const PlanBuilder& builder) const;

  /// The weights of the second of two layers.
  Address second_weights() const;

 private:
  Linear() = default;

  PackedWeights packed_;
  Address second_{};  // If the second layer does not follow the first in `packed_`.
  bool transposed_ = false;
  std::int64_t depth_ = 0;
  std::int64_t part_width_ = 0;
  std::int64_t width_ = 0;
  bool in_bands_ = false;
};

}  // namespace warpkiln::detail
