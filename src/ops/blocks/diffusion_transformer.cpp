#include "base/fail.hpp"
#include "ops/blocks/stack_description.hpp"
#include "ops/described_ops.hpp"
#include "ops/diffusion/samples.hpp"
#include "ops/reference/attention.hpp"

namespace warpkiln::detail::diffusion_transformer_op {
namespace {

using namespace reference;

void check(const Params& statics) {
  const std::int64_t width = integer_of(statics, "C");
  const std::int64_t heads = integer_of(statics, "H");
  if (width % (8 * heads) == 0 && width <= 128 * heads) return;
  reject("{} channels cannot be split into {} heads; C / H must be a multiple of 8, up to 128", width, heads);
}

Array maths(Tape& tape, const Params& params, const std::string& /*result*/, const Grid& grid) {
  return stack_maths(tape, params, grid, [&](const StackAttention& job) {
    return attend(tape, {job.q, job.k, job.v, job.bias, job.scale, job.mask}).o;
  });
}

OpDescription::Cases cases() {
  std::vector<OpCase> small =
      mix_cases(20, with_stack_factors({{"layers=2", "C=256 H=8 hidden=200 layers=3", "C=72 H=3 hidden=136 layers=2",
                                         "C=1024 H=8 hidden=512 layers=1"},
                                        {"S=1 U=1", "S=1 U=193", "S=3 B=3 U=43", "S=5 B=1 U=72", "S=6 B=2 U=33"}}));
  append(small, listed_cases({"U=0 layers=2", "S=0 B=2 U=5 layers=1", "S=64 U=9 layers=2",
                              "C=512 H=8 hidden=1024 U=70 layers=2"}));
  return {
      .small = small,
      .large = listed_cases({"layers=2", "layers=2 S=1 has_w_c=true", "layers=1 U=769", "layers=1 backend=portable"}),
      .typical = {"layers=2", "layers=2 has_w_c=true"}};
}

}  // namespace

OpDescription describe() {
  std::vector<SizeSpec> sizes = sample_sizes();
  *std::ranges::find(sizes, "U", &SizeSpec::name) = token_size("U", "Tokens", 384);
  sizes.front().bounds = {1, 2, 3, 5, 8, 16};
  return {.name = "diffusion_transformer",
          .summary = "A stack of AlphaFold 3's token blocks: attention with a pair bias, and a transition",
          .statics = with_block_statics({}, 24, 768, 16),
          .sizes = sizes,
          .tensors = [](const Params& statics) { return stack_tensors(statics, "U"); },
          .check = check,
          .size_rules = stack_size_rules,
          .flops = [](const Params& params) { return stack_flops(params, amount(params, "U")); },
          .maths = maths,
          .is_module = true,
          .cases = cases};
}

}  // namespace warpkiln::detail::diffusion_transformer_op
