#include "base/fail.hpp"
#include "ops/models/joined_layers.hpp"
#include "ops/models/networks.hpp"
#include "ops/models/trunk_layers.hpp"

namespace warpkiln::detail::models {

Network openfold3_confidence(const Family& family, const Params& params) {
  Network net;
  const LayerBuilder module = begin_module(net, params);
  const Precisions precisions = Precisions::of(params);
  net.size("N", 1);
  const JoinedParts s_inputs{{net.input("s_inputs", f32, {"B", "U", family.input_width}), family.input_width}};
  const auto projected = [&](const char* layer, const char* axes) {
    return module.reshaped(joined_linear(module, s_inputs, layer, kPairWidth, precisions.single),
                           fmt::format("B,1,{},{}", axes, kPairWidth));
  };
  const Symbol positions = net.input("positions", f32, {"B", "N", "U", 3});
  const Symbol distances =
      distance(module, module.reshaped(positions, "B * N,U,1,3"), module.reshaped(positions, "B * N,1,U,3"));
  const Symbol bins =
      module.formula(kDistogramBins.formula() + " - 1", {{"distance", module.reshaped(distances, "B,N,U,U")}}, i32);
  const Symbol table = module.transposed_weight("linear_distance", {kPairWidth, kDistogramBins.count - 1});
  const Symbol z = module.formula(
      "z + i + j + distogram",
      {{"z", module.reshaped(net.input("z", f32, {"B", "U", "U", kPairWidth}), fmt::format("B,1,U,U,{}", kPairWidth))},
       {"i", projected("linear_i", "U,1")},
       {"j", projected("linear_j", "1,U")},
       {"distogram", net.add("relative_position", {{"bucket", bins}, {"table", table}})}});

  const Symbol s = net.input("s", f32, {"B", "U", kSingleWidth});
  const Tracks first{for_each_sample(module, s, fmt::format("U,{}", kSingleWidth)),
                     module.reshaped(z, fmt::format("B * N,U,U,{}", kPairWidth))};
  const Symbol mask = for_each_sample(module, net.input("mask", f32, {"B", "U"}), "U");
  const Symbol pair_mask = for_each_sample(module, net.input("pair_mask", f32, {"B", "U", "U"}), "U,U");
  const Tracks last = pairformer_stack(module.child("pairformer_stack"), family.trunk, integer_of(params, "blocks"),
                                       first, mask, pair_mask, precisions);
  net.output("next_s", last.s);
  net.output("next_z", last.z);
  return net;
}

}  // namespace warpkiln::detail::models
