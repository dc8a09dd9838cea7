// Which launches of an op are told that they need not wait for those before them.
#include "launch/fake_gpu.hpp"

namespace warpkiln::test {
namespace {

using Order = std::vector<std::string>;

struct LaunchOrderOf : FakeGpu {
  Memory workspace{device_pointer(900), std::size_t{1} << 32};
  Memory prepared{device_pointer(901), std::size_t{1} << 32};

  /// The names of the launches, with a plus before each that is independent.
  static Order taken() {
    Order order;
    for (const fake_driver::Launch& launch : fake_driver::take_launches()) {
      order.push_back((is_independent(launch, launch.kernel) ? "+" : "") + launch.kernel);
    }
    return order;
  }

  Call transition(std::int64_t samples) const {
    return runtime.op("conditioned_transition")
        .bind(nullptr, {tensor("x", {samples, 64, 768}), tensor("cond", {1, 64, 384}), tensor("w_a", {1536, 768}),
                        tensor("w_b", {1536, 768}), tensor("w_s", {768, 1536}), tensor("w_g", {768, 384}),
                        tensor("y", {samples, 64, 768})});
  }
};

}  // namespace

TEST_CASE_METHOD(LaunchOrderOf, "a launch is independent unless it shares written memory with one still running",
                 "[ops]") {
  transition(5).run(nullptr, workspace);
  CHECK(taken() == Order{"gated_gemm_hopper", "+linear_hopper", "linear_hopper"});

  runtime.op("layer_norm_linear_backward")
      .bind(nullptr, {tensor("x", {512, 768}), tensor("weight", {768, 768}), tensor("grad_y", {512, 768}),
                      tensor("grad_x", {512, 768}), tensor("grad_weight", {768, 768})})
      .run(nullptr, workspace);
  CHECK(taken() == Order{"norm_rows", "+linear_hopper", "norm_rows_backward", "+matmul_hopper", "sum_rows"});
}

TEST_CASE_METHOD(LaunchOrderOf, "a call's first launch waits, also if those before it are empty or were prepared",
                 "[ops]") {
  transition(0).run(nullptr, workspace);
  CHECK(taken() == Order{"linear_hopper"});

  const Call call =
      runtime.op("layer_norm_linear")
          .bind(nullptr, {tensor("x", {512, 768}), tensor("weight", {768, 768}, f32), tensor("y", {512, 768})});
  call.run(nullptr, workspace);
  CHECK(taken() == Order{"pack_weights", "+norm_rows", "linear_hopper"});
  call.prepare(nullptr, prepared);
  call.run_prepared(nullptr, prepared, workspace);
  CHECK(taken() == Order{"pack_weights", "norm_rows", "linear_hopper"});
}

TEST_CASE_METHOD(LaunchOrderOf, "a large triangle_multiply reads plain weights where they are, unless it was prepared",
                 "[ops]") {
  constexpr std::size_t kRawGates = 3;
  const NamedTensor input_gates = tensor("g_in_weight", {256, 128});
  const NamedTensor output_gates = tensor("g_out_weight", {128, 128});
  const auto bind = [&](std::int64_t tokens, const NamedTensor& gates) {
    return runtime.op("triangle_multiply")
        .bind(nullptr, {tensor("x", {1, tokens, tokens, 128}), gates, tensor("p_in_weight", {256, 128}), output_gates,
                        tensor("p_out_weight", {128, 128}), tensor("y", {1, tokens, tokens, 128})});
  };
  const auto raw_gates_after = [&](std::size_t packs) {
    const auto launches = fake_driver::take_launches();
    REQUIRE(launches.size() == packs + 3);
    return std::vector{launches[packs].parameter<const void*>(kRawGates),
                       launches.back().parameter<const void*>(kRawGates)};
  };
  const std::vector<const void*> none(2);

  const Call call = bind(256, input_gates);
  call.run(nullptr, workspace);
  CHECK(raw_gates_after(0) == std::vector<const void*>{input_gates.tensor.data(), output_gates.tensor.data()});
  call.prepare(nullptr, prepared);
  call.run_prepared(nullptr, prepared, workspace);
  CHECK(raw_gates_after(1) == none);

  bind(128, input_gates).run(nullptr, workspace);
  CHECK(raw_gates_after(1) == none);
  bind(256, {"g_in_weight", {input_gates.tensor.data(), bf16, {256, 128}, {136, 1}}}).run(nullptr, workspace);
  CHECK(raw_gates_after(1) == none);
}

}  // namespace warpkiln::test
