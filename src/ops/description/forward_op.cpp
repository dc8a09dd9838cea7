#include "ops/description/case_mixer.hpp"
#include "ops/description/described_op.hpp"
#include "ops/description/f32_streams.hpp"

namespace warpkiln::detail {
namespace {

class ForwardOp : public DescribedOp {
 public:
  ForwardOp(const OpDescription& forward, Planner planner)
      : DescribedOp(forward.name, forward.summary, forward_statics(forward), forward, std::move(planner)) {}

  std::vector<TensorSpec> tensors(const Params& statics) const override { return forward_tensors(statics); }

  ReferenceOutputs evaluate(reference::Tape& tape, const Params& params, const ReferenceRows& rows) const override {
    const std::vector<TensorSpec> specs = tensors(params);
    ReferenceOutputs outputs;
    for (const auto& [output, wanted] : rows.by_output) {
      std::vector<double>& values = outputs[output];
      if (wanted.empty()) continue;
      const SizeValues extents = reference::row_extents(*find_named(specs, output), params);
      const reference::Grid grid = reference::grid_around(extents, wanted);
      values = reference::take_rows(description().maths(tape, params, output, grid), grid, extents, wanted);
    }
    return outputs;
  }

  double error_band(const Params& statics) const override {
    return (description().is_module ? 2 : 1) * single_band(statics);
  }

  std::vector<OpCase> cases() const override {
    std::vector<OpCase> all = small_cases();
    append(all, description().cases().large);
    for (OpCase& each : all)
      std::erase_if(each.params, [](const auto& param) { return param.first.starts_with("wants_"); });
    return tidied(std::move(all));
  }

  std::string backward() const override { return name() + "_backward"; }
};

class StageOp final : public ForwardOp {
 public:
  using ForwardOp::ForwardOp;

  std::string backward() const override { return {}; }
};

class InferenceOp final : public ForwardOp {
 public:
  using ForwardOp::ForwardOp;

  void check(const Params& statics) const override {
    if (description().check != nullptr) description().check(statics);
  }

  /// As the shared layers expect them: `dtype` is that of the operands, and heads have a size and a scale.
  Params working_statics(const Params& statics) const override {
    Params working = statics;
    working["dtype"] = narrow_precision(statics).value_or(f32);
    if (statics.contains("H") && statics.contains("C"))
      working.insert({{"D", integer_of(statics, "C") / integer_of(statics, "H")}, {"scale", "auto"}});
    return working;
  }

  std::string backward() const override { return {}; }

 private:
  /// f16 operands are held to the accuracy of a model that runs in TF32.
  reference::Rounding model_rounding(const Params& params) const override {
    using reference::Format;
    const std::string precision = params.contains("precision") ? text_of(params, "precision") : "ieee";
    if (precision == "bf16") return {Format::of(bf16), Format::of(bf16), Format::of(f32)};
    return {Format::of(f32), precision == "f16" || precision == "tf32" ? Format::tf32() : Format::of(f32),
            Format::of(f32)};
  }

  Strings hard_modes(const Params& statics) const override {
    return statics.contains("precision") ? Strings{"precision=f16", "precision=bf16", "precision=tf32"} : Strings{""};
  }
};

}  // namespace

std::shared_ptr<const OpDefinition> make_forward(const OpDescription& description, Planner planner) {
  return std::make_shared<ForwardOp>(description, std::move(planner));
}

std::shared_ptr<const OpDefinition> make_stage_op(const OpDescription& description, Planner planner) {
  return std::make_shared<StageOp>(description, std::move(planner));
}

std::shared_ptr<const OpDefinition> make_inference_op(const OpDescription& description, Planner planner) {
  return std::make_shared<InferenceOp>(description, std::move(planner));
}

}  // namespace warpkiln::detail
