// How the pair stack's ops read a problem out of tensors, and what they refuse.
#include <nlohmann/json.hpp>

#include "base/json.hpp"
#include "launch/fake_gpu.hpp"
#include "launch/op_binder.hpp"
#include "ops/described_ops.hpp"

namespace warpkiln::test {
using namespace detail;
namespace {

using Tensors = std::vector<NamedTensor>;

/// `base`, with `changes` in place of those of their names.
Tensors with(const Tensors& base, Tensors changes) {
  for (const NamedTensor& each : base) {
    if (find_named(changes, each.name) == nullptr) changes.push_back(each);
  }
  return changes;
}

Tensors without(Tensors base, std::string_view name) {
  std::erase_if(base, [&](const NamedTensor& each) { return each.name == name; });
  return base;
}

Tensors multiply_tensors() {
  return {tensor("x", {2, 5, 5, 16}),       tensor("p_in_weight", {48, 16}),  tensor("g_in_weight", {48, 16}),
          tensor("p_out_weight", {16, 24}), tensor("g_out_weight", {16, 16}), tensor("y", {2, 5, 5, 16})};
}

Tensors bias_tensors() { return {tensor("z", {2, 5, 7, 16}), tensor("weight", {4, 16}), tensor("y", {6, 4, 5, 7})}; }

Tensors attention_tensors() {
  return {tensor("q", {1, 3, 4, 5, 32}), tensor("k", {1, 3, 4, 7, 32}), tensor("v", {1, 3, 4, 7, 32}),
          tensor("bias", {1, 1, 4, 5, 7}), tensor("o", {1, 3, 4, 5, 32})};
}

Tensors module_tensors() {
  return {tensor("s", {4, 5, 16}), tensor("z", {2, 5, 5, 8}), tensor("w_g", {48, 16}),
          tensor("w_o", {16, 48}), tensor("w_q", {48, 16}),   tensor("w_k", {48, 16}),
          tensor("w_v", {48, 16}), tensor("w_z", {2, 8}),     tensor("y", {4, 5, 16})};
}

struct PairBinding : FakeGpu {
  std::string complaint(const std::string& op, const Tensors& tensors, const Params& attributes = {}) const {
    return error_of([&] { runtime.op(op, attributes).bind(nullptr, tensors); });
  }

  /// What a plan would find `value` to be. It comes back as the size of a buffer.
  std::size_t evaluate(const OpDescription& description, const Tensors& tensors,
                       const std::function<Expr(const OpScope&)>& value) const {
    static std::function<Expr(const OpScope&)> asked;
    asked = value;
    const auto build = [](PlanBuilder& builder) { builder.buffer(u8, 256 * asked(builder)); };
    OpBinder binder(make_engine(options()), make_forward(description, {{}, {}, nullptr, build}), {});
    return binder.bind(tensors)->workspace_bytes() / 256;
  }
  std::size_t size(const OpDescription& description, const Tensors& tensors, const std::string& name) const {
    return evaluate(description, tensors, [name](const OpScope& scope) { return scope.size(name); });
  }
  std::size_t stride(const OpDescription& description, const Tensors& tensors, const std::string& name,
                     std::size_t axis) const {
    return evaluate(description, tensors, [=](const OpScope& scope) { return scope.tensor(name).strides.at(axis); });
  }
};

}  // namespace

TEST_CASE_METHOD(PairBinding, "an axis that is a product is solved for its one unknown") {
  CHECK(size(detail::attention_pair_bias_op::describe(), module_tensors(), "H") == 2);
  CHECK(size(detail::attention_pair_bias_op::describe(), module_tensors(), "D") == 24);
  CHECK(size(detail::pair_bias_op::describe(), bias_tensors(), "layers") == 1);
  CHECK(size(detail::pair_bias_op::describe(), bias_tensors(), "samples") == 3);
  CHECK(size(detail::pair_bias_op::describe(),
             with(bias_tensors(), {tensor("z", {0, 5, 7, 16}), tensor("y", {0, 4, 5, 7})}), "samples") == 1);
}

TEST_CASE_METHOD(PairBinding, "a size that no tensor carries takes its default") {
  CHECK(size(detail::pair_bias_op::describe(), bias_tensors(), "mask_rows") == 2);
  CHECK(size(detail::pair_bias_op::describe(), with(bias_tensors(), {tensor("mask", {6, 7})}), "mask_rows") == 6);
  CHECK(size(detail::layer_norm_op::describe(), {tensor("x", {3, 4, 8}), tensor("y", {12, 8})}, "B") == 1);
  CHECK(size(detail::layer_norm_op::describe(), {tensor("x", {3, 4, 8}), tensor("y", {12, 8})}, "N") == 12);
}

TEST_CASE_METHOD(PairBinding, "an axis of size 1 broadcasts only where the op allows it") {
  const Tensors shared = with(multiply_tensors(), {tensor("dropout_scale", {2, 1, 5, 16})});
  CHECK(stride(detail::triangle_multiply_op::describe(), shared, "dropout_scale", 0) == 80);
  CHECK(stride(detail::triangle_multiply_op::describe(), shared, "dropout_scale", 1) == 0);
  CHECK(stride(detail::triangle_multiply_op::describe(), shared, "dropout_scale", 2) == 16);
  CHECK_THAT(complaint("triangle_multiply", with(shared, {tensor("dropout_scale", {2, 4, 5, 16})})), has("L = 4"));
  CHECK_THAT(complaint("triangle_multiply", with(shared, {tensor("mask", {2, 1, 5})})), has("L = 1"));
}

TEST_CASE_METHOD(PairBinding, "a wrong product, literal or fixed dtype is named with what it should be") {
  CHECK_THAT(complaint("triangle_multiply", with(multiply_tensors(), {tensor("p_in_weight", {24, 16})})),
             has("p_in_weight") && has("2*hidden = 24") && has("p_out_weight has hidden = 24"));
  CHECK_THAT(complaint("pair_bias", bias_tensors(), {{"samples", 2}}),
             has("B*samples = 6") && has("made with samples=2"));
  CHECK_THAT(complaint("attention_pair_bias", with(module_tensors(), {tensor("w_z", {5, 8})})),
             has("H*D = 48") && has("H = 5"));
  CHECK_THAT(complaint("attention_pair_bias", with(module_tensors(), {tensor("w_z", {4, 8})})),
             has("D is '12'") && has("a multiple of 8"));
  CHECK_THAT(complaint("triangle_attention", with(attention_tensors(), {tensor("bias", {1, 3, 4, 5, 7})})),
             has("axis 1 must be 1, but is 3"));
  CHECK_THAT(complaint("triangle_attention", with(attention_tensors(), {tensor("lengths", {1, 3, 1, 1, 1}, i64)})),
             has("lengths is i64, but must be i32"));
  CHECK_THAT(complaint("layer_norm", {tensor("x", {4, 8}), tensor("y", {4, 8})}, {{"layout", "nd_dn"}}),
             has("y is [C, N]"));
}

TEST_CASE_METHOD(PairBinding, "tensors and attributes that do not go together are refused with a remedy") {
  CHECK_THAT(complaint("pair_bias", without(bias_tensors(), "weight")),
             has("weight is missing") && has("projected=true"));
  CHECK_THAT(complaint("pair_bias", with(bias_tensors(), {tensor("norm_bias", {16})}), {{"norm", "none"}}),
             has("norm is none; leave it out"));
  CHECK_THAT(complaint("pair_bias", with(bias_tensors(), {tensor("mask", {3, 7})})), has("B rows or B * samples"));
  CHECK_THAT(complaint("pair_bias", with(bias_tensors(), {tensor("weight", {4, 16}, f16)})),
             has("the activations' dtype, or f32"));
  CHECK_THAT(complaint("triangle_attention", with(attention_tensors(), {tensor("mask", {1, 3, 1, 1, 7}),
                                                                        tensor("lengths", {1, 3, 1, 1, 1}, i32)})),
             has("so is lengths"));

  const std::string op = "attention_pair_bias";
  CHECK_THAT(complaint(op, without(module_tensors(), "w_z")), has("w_z is missing"));
  CHECK_THAT(complaint(op, without(module_tensors(), "w_k")), has("w_k is missing") && has("give q, k and v"));
  CHECK_THAT(complaint(op, with(module_tensors(), {tensor("q", {4, 2, 5, 24})})), has("k is missing"));
  CHECK_THAT(complaint(op, with(module_tensors(), {tensor("q_norm_weight", {48})})), has("norm_q is not set"));
  CHECK_THAT(complaint(op, with(module_tensors(), {tensor("z", {3, 5, 5, 8})})), has("a multiple of that of z"));
  CHECK_THAT(complaint(op, with(module_tensors(), {tensor("z", {2, 5, 6, 8})})), has("U = V"));
}

TEST_CASE_METHOD(Sandbox, "WARPKILN_REPRODUCIBLE gives the attention's backward its sums without atomics") {
  const Tensors tensors = with(without(attention_tensors(), "o"),
                               {tensor("grad_o", {1, 3, 4, 5, 32}), tensor("grad_bias", {1, 1, 4, 5, 7})});
  const auto workspace = [&](const Params& attributes) {
    return Runtime(options()).op("triangle_attention_backward", attributes).bind(nullptr, tensors).workspace_bytes();
  };
  const std::size_t repeatable = workspace({{"deterministic", true}});
  CHECK(workspace({}) != repeatable);
  const ScopedEnvironment pinned("WARPKILN_REPRODUCIBLE", "1");
  CHECK(workspace({}) == repeatable);
}

TEST_CASE_METHOD(PairBinding, "a backward refuses a gradient without its input, and half of what was saved") {
  const Tensors tensors = with(attention_tensors(), {tensor("grad_o", {1, 3, 4, 5, 32})});
  CHECK_THAT(complaint("triangle_attention_backward", tensors), has("give o and statistics together"));
  CHECK_THAT(
      complaint("layer_norm_backward", {tensor("x", {4, 8}), tensor("grad_y", {4, 8}), tensor("grad_bias", {8})}),
      has("grad_bias is asked for, but bias is not given"));
}

TEST_CASE_METHOD(PairBinding, "a real attribute has one spelling, which reads back as the same number") {
  const auto op = make_engine(options())->registry().op("triangle_attention_block");
  const auto statics = [&](const Params& given) { return Problem::make(op, given).statics; };
  CHECK(statics({{"eps", "0.000010"}, {"scale", "AUTO"}}) == statics({}));
  CHECK(statics({{"eps", 1e-5F}}) == statics({}));
  for (const double scale : {1 / 3.0, -2.0, 1e-30, 1e22}) {
    const Params recorded = JsonField::parse(dump(to_json(statics({{"scale", scale}}))), "a record").params();
    CHECK(real_of(statics(recorded), "scale") == scale);
  }
  for (const char* wrong : {"-1", "0,5", "nan", "inf", "1e39", "auto"}) {
    CHECK_THAT(error_of([&] { statics({{"eps", wrong}}); }), has("must be a number from 0"));
  }
}

}  // namespace warpkiln::test
