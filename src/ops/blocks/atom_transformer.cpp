#include "base/fail.hpp"
#include "ops/blocks/stack_description.hpp"
#include "ops/described_ops.hpp"
#include "ops/diffusion/samples.hpp"
#include "ops/reference/windows.hpp"

namespace warpkiln::detail::atom_transformer_op {
namespace {

using namespace reference;

constexpr std::int64_t kQueries = 32;
constexpr std::int64_t kKeys = 128;

void check(const Params& statics) {
  const std::int64_t hidden = integer_of(statics, "hidden");
  if (integer_of(statics, "C") == 128 && integer_of(statics, "H") == 4 && hidden % 32 == 0 && hidden <= 1024) return;
  reject(
      "it takes 128 channels in 4 heads, and a multiple of 32 hidden channels up to 1024, but C is {}, H {} and hidden "
      "{}; "
      "compose other blocks from windowed_attention and the diffusion ops",
      integer_of(statics, "C"), integer_of(statics, "H"), hidden);
}

Array maths(Tape& tape, const Params& params, const std::string& /*result*/, const Grid& grid) {
  return stack_maths(tape, params, grid, [&](const StackAttention& job) {
    const Indices& shape = job.q.shape();
    const Indices as_sample{1, 1, shape[1], shape[2], shape[3]};
    return attend_windows(tape,
                          {job.q.reshaped(as_sample), job.k.reshaped(as_sample), job.v.reshaped(as_sample), job.bias,
                           job.mask, run_of(shape[2]), kQueries, kKeys, job.scale, text_of(params, "edges") == "shift"})
        .o.reshaped(shape);
  });
}

OpDescription::Cases cases() {
  std::vector<OpCase> small = mix_cases(
      24, with_stack_factors({{"", "layers=1", "layers=5 hidden=96"},
                              {"key_norm=shared", "key_norm=separate edges=shift", "key_norm=chained", "edges=shift"},
                              {"S=1 U=1", "S=1 U=417", "S=3 B=3 U=100", "S=5 B=1 U=192", "S=6 B=2 U=215"}}));
  append(small, listed_cases({"U=0", "S=0 B=2 U=5", "S=64 U=140"}));
  return {
      .small = small,
      .large = listed_cases({"", "S=3 U=4099 has_w_c=true edges=shift key_norm=separate", "U=4001 backend=portable"}),
      .typical = {"", "has_w_c=true key_norm=chained"}};
}

}  // namespace

OpDescription describe() {
  std::vector<SizeSpec> sizes = sample_sizes();
  SizeSpec& atoms = *std::ranges::find(sizes, "U", &SizeSpec::name);
  atoms.bounds = {1536, 3072, 4608, 6144, 8192, 16384};
  atoms.example = 4096;
  sizes.front().bounds = {1, 2, 3, 5};
  return {.name = "atom_transformer",
          .summary = "A stack of AlphaFold 3's atom blocks, in which each 32 atoms attend to 128",
          .statics = with_block_statics(
              {choice_param("key_norm",
                            "The keys share the queries' norm, have their own, or norm the queries' result again",
                            {"shared", "separate", "chained"}),
               choice_param("edges", "At the ends, a window drops the keys outside, or shifts to stay inside",
                            {"drop", "shift"})},
              3, 128, 4),
          .sizes = sizes,
          .tensors = [](const Params& statics) { return stack_tensors(statics, std::to_string(kKeys)); },
          .check = check,
          .size_rules = stack_size_rules,
          .flops = [](const Params& params) { return stack_flops(params, kKeys); },
          .maths = maths,
          .is_module = true,
          .cases = cases};
}

}  // namespace warpkiln::detail::atom_transformer_op
