#include "base/fail.hpp"
#include "ops/description/vocabulary.hpp"
#include "ops/models/boltz2_trunk.hpp"
#include "ops/models/boltz_layers.hpp"

namespace warpkiln::detail::boltz {
namespace {

Symbol single_track(const LayerBuilder& block, const Symbol& s, const Symbol& z, const Precisions& precisions) {
  // Apart from the attention, so that only the pair track's precision touches z.
  const Symbol bias = block.add("pair_bias", "attention.proj_z", {{"z", z}},
                                {{"norm_weight", "0.weight", {kPairWidth}},
                                 {"norm_bias", "0.bias", {kPairWidth}},
                                 {"weight", "1.weight", {kTokenHeads, kPairWidth}}},
                                {{"precision", precisions.pair}});
  const Shape square{kSingleWidth, kSingleWidth};
  const Symbol attended = block.add("attention_pair_bias", "attention",
                                    {{"s", s},
                                     {"z", bias},
                                     {"mask", "mask"},
                                     {"s_norm_weight", block.weight("pre_norm_s.weight", {kSingleWidth})},
                                     {"s_norm_bias", block.weight("pre_norm_s.bias", {kSingleWidth})}},
                                    {{"w_q", "proj_q.weight", square},
                                     {"b_q", "proj_q.bias", {kSingleWidth}},
                                     {"w_k", "proj_k.weight", square},
                                     {"w_v", "proj_v.weight", square},
                                     {"w_g", "proj_g.weight", square},
                                     {"w_o", "proj_o.weight", square}},
                                    {{"projected", true}, {"residual", true}, {"precision", precisions.single}});
  return transition(block, "transition_s", attended, kSingleWidth, 4 * kSingleWidth, precisions.single);
}

}  // namespace

Schema pairformer_schema() { return pair_schema({count_param("blocks", "In the stack", 64, 1024)}); }

Network pairformer(const Params& params) {
  Network net;
  const LayerBuilder module = begin_module(net, params);
  const Precisions precisions(params);
  Symbol s = net.input("s", f32, {"B", "U", kSingleWidth});
  Symbol z = net.input("z", f32, {"B", "U", "U", kPairWidth});
  net.input("mask", f32, {"B", "U"});
  const Symbol pair_mask = net.input("pair_mask", f32, {"B", "U", "U"});
  for (std::int64_t index = 0; index < integer_of(params, "blocks"); ++index) {
    const LayerBuilder block = module.child(fmt::format("layers.{}", index));
    z = pair_block(block, z, pair_mask, kPairWidth, precisions.pair);
    s = single_track(block, s, z, precisions);
  }
  net.output("next_s", s);
  net.output("next_z", z);
  return net;
}

}  // namespace warpkiln::detail::boltz
