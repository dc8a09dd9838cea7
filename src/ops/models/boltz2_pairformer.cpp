#include "ops/description/vocabulary.hpp"
#include "ops/models/boltz2_trunk.hpp"
#include "ops/models/boltz_layers.hpp"

namespace warpkiln::detail::boltz {

Schema pairformer_schema() { return pair_schema({count_param("blocks", "In the stack", 64, 1024)}); }

Network pairformer(const Params& params) {
  Network net;
  const LayerBuilder module = begin_module(net, params);
  const Tracks first{net.input("s", f32, {"B", "U", kSingleWidth}), net.input("z", f32, {"B", "U", "U", kPairWidth})};
  const Symbol mask = net.input("mask", f32, {"B", "U"});
  const Symbol pair_mask = net.input("pair_mask", f32, {"B", "U", "U"});
  const Tracks last =
      pairformer_stack(module, integer_of(params, "blocks"), first, mask, pair_mask, Precisions(params));
  net.output("next_s", last.s);
  net.output("next_z", last.z);
  return net;
}

}  // namespace warpkiln::detail::boltz
