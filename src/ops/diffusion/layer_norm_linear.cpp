#include "ops/described_ops.hpp"
#include "ops/description/vocabulary.hpp"
#include "ops/diffusion/samples.hpp"
#include "ops/layers/params.hpp"
#include "ops/reference/layers.hpp"

namespace warpkiln::detail::layer_norm_linear_op {
namespace {

using namespace reference;

std::vector<TensorSpec> tensors(const Params& /*statics*/) {
  return {with_row_axis(stream(activation("x", "The input", {"M", "C"})), 0),
          weights("weight", "Projects the normed rows", {"N", "C"}),
          bias("bias", "Goes with weight", {"N"}),
          gain("norm_weight", "Of the layer norm", {"C"}),
          bias("norm_bias", "Of the layer norm", {"C"}),
          with_row_axis(output("y", "The output", {"M", "N"}), 0)};
}

double flops(const Params& params) { return 2 * amount(params, "M") * amount(params, "C") * amount(params, "N"); }

Array maths(Tape& tape, const Params& params, const std::string& /*result*/, const Grid& grid) {
  const Array normed = normalise(tape, tape.read("x", {{0, grid[0]}, 1}), {real_of(params, "eps")},
                                 tape.read("norm_weight"), tape.read("norm_bias"));
  return linear(tape, normed, tape.read("weight"), tape.read("bias"));
}

OpDescription::Cases cases() {
  const Factor views{"",
                     "",
                     {"", {{"x", padded()}, {"weight", padded()}}},
                     {"", {{"x", unaligned()}, {"weight", unaligned()}, {"bias", shifted()}}},
                     {"", {{"x", reversed()}, {"weight", reversed()}, {"norm_weight", shifted()}}}};
  std::vector<OpCase> small =
      mix_cases(18, {{"M=1 C=128 N=128", "M=67 C=8 N=24", "M=513 C=72 N=8", "M=16900 C=128 N=384", "M=255 C=136 N=72",
                      "M=1025 C=384 N=768", "M=385 C=768 N=768", "M=100 C=768 N=136", "M=33 C=1024 N=4096"},
                     all_modes(),
                     views,
                     weight_dtypes(),
                     on_or_off("has_bias"),
                     {"", "has_norm_bias=false eps=0.01", "has_norm_weight=false has_norm_bias=false"}});
  append(small,
         listed_cases({"backend=hopper M=20011 C=128 N=128 dtype=f32 has_bias=true",
                       "backend=portable M=701 C=120 N=72 dtype=f32",
                       "backend=portable M=40001 C=64 N=128 weight_dtype=f32", "M=16500 C=776 N=72 dtype=f32",
                       "M=16390 C=1024 N=128 has_norm_bias=false", "M=0", "M=0 C=128 dtype=f32 backend=portable"}));
  return {small, large_cases("M=3845 N=3072 dtype=f32", "M=16810000 C=128 N=128", "M=2800000 N=64")};
}

}  // namespace

OpDescription describe() {
  ParamSpec outputs = channel_count("N", "Output channels", 768);
  outputs.max = 4096;
  SizeSpec rows = plain_size("M", "Rows", 1920);
  rows.bounds = geometric_bounds(1024, 262144, 4);
  return {.name = "layer_norm_linear",
          .summary = "y = weight LN(x) + bias",
          .statics = unmasked_statics({channel_count("C", "Input channels", 768), outputs, eps_param(),
                                       usually_given("norm_weight"), usually_given("norm_bias")}),
          .sizes = {rows},
          .tensors = tensors,
          .flops = flops,
          .maths = maths,
          .cases = cases};
}

}  // namespace warpkiln::detail::layer_norm_linear_op
