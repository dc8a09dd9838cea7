// What is launched around a 16-bit plan when its residual stream is f32.
#include "launch/fake_gpu.hpp"

namespace warpkiln::test {
namespace {

struct F32Streams : FakeGpu {
  static std::vector<NamedTensor> with_weights(std::vector<NamedTensor> tensors) {
    const std::int64_t width = tensors.front().tensor.shape()[1];
    tensors.insert(tensors.end(), {tensor("w_a", {64, width}), tensor("w_b", {64, width}), tensor("w_s", {width, 64})});
    return tensors;
  }

  std::vector<fake_driver::Launch> launches(const std::string& op, const Params& attributes,
                                            const std::vector<NamedTensor>& tensors) const {
    runtime.op(op, attributes).bind(nullptr, with_weights(tensors)).run(nullptr, {device_pointer(999), 1 << 30});
    return fake_driver::take_launches();
  }

  NamedTensor x = tensor("x", {100, 32}, f32);
};

// Parameters of narrow_rows and widen_rows.
constexpr std::size_t kNarrowScales = 1;
constexpr std::size_t kNarrowSource = 2;
constexpr std::size_t kWidenScales = 6;
constexpr std::size_t kWidenAddend = 7;

}  // namespace

TEST_CASE_METHOD(F32Streams, "only the first and last launch see a wide f32 stream, and the last adds to it", "[ops]") {
  x = tensor("x", {100, 136}, f32);
  const NamedTensor y = tensor("y", {100, 136}, f32);
  const auto all = launches("transition", {{"precision", "bf16"}, {"residual", true}}, {x, y});
  REQUIRE(all.front().kernel == "narrow_rows");
  REQUIRE(all.back().kernel == "widen_rows");
  CHECK(all.front().parameter<void*>(kNarrowSource) == x.tensor.data());
  CHECK(all.back().parameter<void*>(0) == y.tensor.data());
  CHECK(all.back().parameter<void*>(kWidenAddend) == x.tensor.data());
  const auto uses = [&](const std::string& address) {
    return std::ranges::count_if(
        all, [&](const auto& launch) { return std::ranges::count(launch.parameters, address) > 0; });
  };
  CHECK(uses(all.front().parameters[kNarrowSource]) == 2);
  CHECK(uses(all.back().parameters[0]) == 1);
}

TEST_CASE_METHOD(F32Streams, "a fused kernel reads and writes a narrow f32 stream where it is", "[ops]") {
  const NamedTensor y = tensor("y", {100, 32}, f32);
  const auto all = launches("transition", {{"precision", "bf16"}, {"residual", true}}, {x, y});
  REQUIRE(all.size() == 2);
  CHECK(all.front().kernel == "pack_weights");
  CHECK(all.back().parameter<void*>(0) == y.tensor.data());
  CHECK(all.back().parameter<void*>(1) == x.tensor.data());
}

TEST_CASE_METHOD(F32Streams, "an update that is added to nothing has the products' dtype", "[ops]") {
  const Params attributes{{"precision", "bf16"}};
  CHECK(launches("transition", attributes, {x, tensor("y", {100, 32})}).back().kernel == "pair_stages");
  CHECK_THAT(error_of([&] {
               launches("transition", attributes, {x, tensor("y", {100, 32}, f32)});
             }),
             has("y is f32, but must be bf16"));
  CHECK_THAT(error_of([&] {
               launches("transition", attributes, {tensor("x", {100, 32}, f16), tensor("y", {100, 32})});
             }),
             has("make them f32 or bf16"));
}

TEST_CASE_METHOD(F32Streams, "a stream's gradient takes the scales of its rows, and the residual's gradient in f32",
                 "[ops]") {
  const NamedTensor grad_y = tensor("grad_y", {100, 32}, f32);
  const auto all = launches("transition_backward", {{"precision", "bf16"}, {"residual", true}},
                            {x, grad_y, tensor("grad_x", {100, 32}, f32)});
  CHECK(all.front().parameter<void*>(kNarrowScales) != nullptr);
  CHECK(all.back().parameters[kWidenScales] == all.front().parameters[kNarrowScales]);
  CHECK(all.back().parameter<void*>(kWidenAddend) == grad_y.tensor.data());
}

}  // namespace warpkiln::test
