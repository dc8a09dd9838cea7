#pragma once

#include <array>
#include <optional>
#include <string>

#include "ops/layers/weight_packer.hpp"

namespace warpkiln::detail {

/// The op's [B, L, L] pairs; and the same with both token axes padded, as a multiplication has them.
RowGrid pair_grid(const OpScope& scope);
RowGrid padded_pair_grid(const OpScope& scope);
inline constexpr std::int64_t kTokenAlignment = 16;
/// The limits within which any stages can follow each other, on every GPU.
inline constexpr std::int64_t kWidestChained = 128;
inline constexpr std::int64_t kMostChainedHeads = 16;

/// One launch of the template pair_stages, which takes each pair through whichever of these stages are set, in order.
/// Set them, `pack` their weights, give them their addresses, and `launch`.
class PairStages {
 public:
  struct Closing {
    /// These read the tensors that the ops have, and the norm's by its prefix.
    static Closing of_multiply(const PlanBuilder& builder, const std::string& norm);
    static Closing of_attention(const PlanBuilder& builder, const std::string& norm);

    bool multiplies;
    Norm norm;
    Weight gate;
    Weight value;
    Norm operand_norm{};
    Strided dropout{};
    Address operand{};  // t or o.
  };
  struct Transition {
    static Transition of(const PlanBuilder& builder, const std::string& norm);

    Norm norm;
    std::array<Weight, 3> layers;
  };
  struct Logits {
    Norm norm;
    Weight layer;
    Strided out;  // Batch, head, outer and inner.
  };
  struct MultiplyOpening {
    static MultiplyOpening of(const PlanBuilder& builder, const std::string& norm);

    Norm norm;
    Weight gate;
    Weight value;
    Strided mask;
    Address ab{};
  };
  /// It makes the bias in base 2.
  struct AttentionOpening {
    static AttentionOpening of(const PlanBuilder& builder, const std::string& norm);

    Norm norm;
    std::array<Weight, 3> layers;
    Weight bias_layer;
    bool is_ending;
    std::array<Address, 3> planes{};
    Strided bias{};  // Batch, head, query and key.
  };

  /// Takes the op's `x`, `y` and `residual`. The grid has no padding.
  PairStages(const PlanBuilder& builder, RowGrid grid);

  /// Whether the GPU has the registers and the shared memory.
  bool fit(const PlanBuilder& builder) const;
  void pack(WeightPacker& packer);
  /// `weights_are_old` holds where the launch just before this one is not the one that packs them.
  void launch(PlanBuilder& builder, const Expr& weights_are_old = false) const;

  Address x;
  bool x_is_packed = false;  // To 24 bits.
  bool y_is_packed = false;
  std::optional<Closing> closing;
  std::optional<Transition> transition;
  std::optional<Logits> logits;
  std::optional<MultiplyOpening> multiply_opening;
  std::optional<AttentionOpening> attention_opening;
  /// For a multiplication's stage alone: the calls in which it reads its weights unpacked.
  std::optional<Expr> reads_raw;

 private:
  bool updates() const { return closing || transition; }
  bool multiplies() const { return multiply_opening || (closing && closing->multiplies); }
  /// The bias of an ending node has the token axes swapped, and is written fastest in its own order.
  bool is_swapped() const { return attention_opening && attention_opening->is_ending && !multiplies(); }
  /// In the order of the kernel's parameters; those of absent stages are empty.
  std::array<std::pair<std::string, Norm>, 5> norms() const;
  Params statics(const PlanBuilder& builder) const;
  void bind_outputs(Arguments& arguments) const;

  RowGrid grid_;
  Address y_;
  std::int64_t width_;
  bool residual_;
  Address image_;
  Arguments biases_;
};

}  // namespace warpkiln::detail
