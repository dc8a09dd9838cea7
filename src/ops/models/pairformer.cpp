#include "ops/description/vocabulary.hpp"
#include "ops/models/networks.hpp"
#include "ops/models/trunk_layers.hpp"

namespace warpkiln::detail::models {

Schema pairformer_schema(const Family& family) {
  return pair_schema(family, {count_param("blocks", "In the stack", family.settings.pairformer_blocks, 1024)});
}

Schema f32_confidence_schema(const Family& /*family*/) {
  return f32_schema({count_param("blocks", "In the stack", 4, 1024)});
}

Network pairformer_network(const Family& family, const Params& params) {
  Network net;
  const LayerBuilder module = begin_module(net, params);
  const Tracks first{net.input("s", f32, {"B", "U", kSingleWidth}), net.input("z", f32, {"B", "U", "U", kPairWidth})};
  const Symbol mask = net.input("mask", f32, {"B", "U"});
  const Symbol pair_mask = net.input("pair_mask", f32, {"B", "U", "U"});
  const Tracks last = pairformer_stack(module, family.trunk, integer_of(params, "blocks"), first, mask, pair_mask,
                                       Precisions::of(params));
  net.output("next_s", last.s);
  net.output("next_z", last.z);
  return net;
}

}  // namespace warpkiln::detail::models
