#pragma once

#include "ops/description/op_description.hpp"

namespace warpkiln::detail {

/// What a forward and a backward that come from a description have in common.
class DescribedOp : public OpDefinition {
 public:
  void check(const Params& requested) const override;
  Params working_statics(const Params& statics) const override;
  std::vector<Requirement> requirements(const OpScope& scope) const final;
  Cost cost(const Params& params) const override;
  ReferenceOutputs reference(const Params& params, const ReferenceInputs& inputs,
                             const ReferenceRows& rows) const final;
  std::optional<ReferenceOutputs> stepwise_reference(const Params& params, const ReferenceInputs& inputs,
                                                     const ReferenceRows& rows) const final;
  std::vector<OpCase> hard_cases() const final;
  std::optional<SizeValues> rows_to_check(const Params& params, const TensorSpec& output) const final;
  std::optional<SizeValues> example_integers(const Params& params, const TensorSpec& input) const final;

 protected:
  DescribedOp(std::string name, std::string summary, std::vector<ParamSpec> statics, OpDescription description,
              Planner planner);

  const OpDescription& description() const { return description_; }
  std::vector<TensorSpec> forward_tensors(const Params& statics) const;
  /// The description's small cases, and some with f32 streams.
  std::vector<OpCase> small_cases() const;
  virtual ReferenceOutputs evaluate(reference::Tape& tape, const Params& params, const ReferenceRows& rows) const = 0;
  /// Where the model rounds, whose error on hard inputs the op is held to.
  virtual reference::Rounding model_rounding(const Params& params) const;
  /// The dtypes and precisions that hard inputs are tried in.
  virtual Strings hard_modes(const Params& statics) const;
  /// Before it is doubled for a gradient or a module.
  double single_band(const Params& statics) const;
  /// Drops the layouts of tensors that a case lacks, and ties it to its back end's GPU.
  std::vector<OpCase> tidied(std::vector<OpCase> cases) const;

 private:
  Exprs tests_of_variants(const OpScope& scope) const final;
  void build(PlanBuilder& builder) const final;
  ReferenceOutputs evaluate_with(reference::Rounding rounding, Params params, const ReferenceInputs& inputs,
                                 const ReferenceRows& rows) const;

  OpDescription description_;
  Planner planner_;
};

/// The tensors when every static has its default.
std::vector<TensorSpec> default_tensors(const OpDescription& description);
/// The description's, and a flag for each optional tensor that it does not list.
std::vector<ParamSpec> forward_statics(const OpDescription& description);

}  // namespace warpkiln::detail
