// The two ops that move each sample's atoms as a rigid body.
#include "ops/described_ops.hpp"
#include "ops/description/case_mixer.hpp"
#include "ops/description/vocabulary.hpp"
#include "ops/layers/views.hpp"
#include "ops/reference/layers.hpp"
#include "ops/reference/rigid_motion.hpp"

namespace warpkiln::detail {
namespace {
namespace rigid_motions {

using namespace reference;

TensorSpec of_each_sample(std::string name, std::string doc, Strings shape) {
  return with_row_axis(in_dtype(activation(std::move(name), std::move(doc), std::move(shape)), f32), 0);
}

std::vector<TensorSpec> with_points(std::vector<TensorSpec> own) {
  own.insert(own.begin(), of_each_sample("x", "The positions", {"S", "A", "3"}));
  own.push_back(with_row_axis(token_mask("Each atom's weight", {"B", "A"}), 0));
  own.emplace_back(of_each_sample("y", "The positions after the motion", {"S", "A", "3"})).role = Role::out;
  return own;
}

Array maths(Tape& tape, const Params& params, const std::string& /*result*/, const Grid& grid) {
  std::vector<Array> samples;
  for (const std::int64_t sample : grid[0]) {
    const Pick own{0, {sample}};
    const Array x = tape.read("x", {own, 1, 2});
    const Array weights = tape.read("mask", {{0, {sample / (integer_of(params, "S") / integer_of(params, "B"))}}, 1});
    Quaternion rotation{};
    Point translation{};
    if (const Array target = tape.read("target", {own, 1, 2})) {
      rotation = best_rotation(x, target, weights);
      translation = centroid(target, weights);
    } else {
      std::copy_n(tape.read("quaternion", {own, 1}).values(), 4, rotation.begin());
      std::copy_n(tape.read("translation", {own, 1}).values(), 3, translation.begin());
    }
    samples.push_back(tape.select(moved(x, centroid(x, weights), rotation, translation), {0, {1, grid[1]}, 2}));
  }
  return concatenate(tape, samples);
}

OpDescription::Cases cases() {
  std::vector<OpCase> small = mix_cases(6, {{"S=1 A=50", "A=1031", "S=64 A=333"},
                                            {"", {"", {{"x", padded()}, {"mask", reversed()}}}},
                                            {"", "mask_dtype=f32", "has_mask=false"}});
  append(small,
         listed_cases({"A=0", "S=0", "A=1 has_mask=false", "A=2 has_mask=false", "S=2 B=2 A=700 has_mask=false"}));
  return {small, listed_cases({"A=100000"})};
}

OpDescription describe(std::string name, std::string summary, std::vector<TensorSpec> (*tensors)(const Params&)) {
  return {.name = std::move(name),
          .summary = std::move(summary),
          .statics = {own_mask_dtype_param(), usually_given("mask")},
          .sizes = {plain_size("S", "B times the samples of each", 5), plain_size("B", "Batch"),
                    plain_size("A", "Atoms", 3072)},
          .tensors = tensors,
          .size_rules = [](const OpScope& scope) { return std::vector{whole_samples(scope, "x", "mask")}; },
          .flops = [](const Params& params) { return 50 * amount(params, "S") * amount(params, "A"); },
          .maths = maths,
          .cases = cases};
}

void forward(PlanBuilder& builder) {
  const Strided mask = builder.given("mask");
  Arguments arguments{{"y", builder.address("y")},
                      {"mask", mask.address},
                      {"batch_stride", mask.stride(0)},
                      {"atom_stride", mask.stride(1)},
                      {"atoms", builder.size("A")},
                      {"samples", builder.size("S") / max(builder.size("B"), 1)},
                      {"all_samples", choose(builder.size("A") > 0, builder.size("S"), 0)}};
  for (const std::string name : {"x", "target", "quaternion", "translation"}) {
    const Strided tensor = builder.given(name);
    arguments[name] = tensor.address;
    if (name == "x" || name == "target") {
      bind_strides(arguments, name, {"sample", "atom", "axis"}, tensor.strides);
    } else {
      bind_strides(arguments, name, {"sample", "axis"}, tensor.strides);
    }
  }
  builder.launch("move_rigidly",
                 {{"MASK_T", builder.statics().at("mask_dtype")}, {"ALIGNS", builder.given("target").has_value()}},
                 arguments);
}

Planner planner() {
  return {
      {"move_rigidly"}, {}, [](const OpScope& scope) { return usual_requirements(scope, scope.size("S")); }, forward};
}

}  // namespace rigid_motions
}  // namespace

OpDescription rigid_align_op::describe() {
  return rigid_motions::describe(
      "rigid_align", "Rotates and translates each sample to lie closest to its target", [](const Params& /*statics*/) {
        return rigid_motions::with_points(
            {rigid_motions::of_each_sample("target", "The positions to approach", {"S", "A", "3"})});
      });
}

OpDescription centre_and_rotate_op::describe() {
  return rigid_motions::describe(
      "centre_and_rotate", "y = (x - centroid) R + translation", [](const Params& /*statics*/) {
        return rigid_motions::with_points(
            {rigid_motions::of_each_sample("quaternion", "Of R, with its real part first; of any length but zero",
                                           {"S", "4"}),
             rigid_motions::of_each_sample("translation", "Is added last", {"S", "3"})});
      });
}

Planner rigid_align_plan::forward_planner() { return rigid_motions::planner(); }

Planner centre_and_rotate_plan::forward_planner() { return rigid_motions::planner(); }

}  // namespace warpkiln::detail
