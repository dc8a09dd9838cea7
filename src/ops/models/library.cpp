#include "ops/models/library.hpp"

#include <set>

#include "base/fail.hpp"
#include "ops/models/boltz2_conditioning.hpp"
#include "ops/models/boltz2_confidence.hpp"
#include "ops/models/boltz2_diffusion.hpp"
#include "ops/models/boltz2_trunk.hpp"
#include "ops/potentials/steps.hpp"

namespace warpkiln::detail {
namespace {

struct LibraryNetwork {
  std::string name;  // Its model's, an underscore, and its own.
  Schema (*schema)();
  Network (*make)(const Params& params);
};

std::vector<LibraryNetwork> library_networks() {
  return {{"boltz2_conditioning", boltz::conditioning_schema, boltz::conditioning},
          {"boltz2_confidence", boltz::confidence_schema, boltz::confidence},
          {"boltz2_denoiser", boltz::diffusion_schema, boltz::denoiser},
          {"boltz2_msa", boltz::msa_schema, boltz::msa},
          {"boltz2_pairformer", boltz::pairformer_schema, boltz::pairformer},
          {"boltz2_sampler", boltz::diffusion_schema, boltz::sampler},
          {"boltz2_templates", boltz::templates_schema, boltz::templates},
          {"mace_step", potentials::mace_schema, potentials::mace_step},
          {"sevennet_step", potentials::sevennet_schema, potentials::sevennet_step}};
}

}  // namespace

Network library_network(std::string_view name, const Params& params) {
  const std::vector<LibraryNetwork> all = library_networks();
  if (find_named(all, name) == nullptr) reject("{}", unknown_name("built-in network", name, names_of(all)));
  return library_model(name, params).at(std::string(name));
}

std::map<std::string, Network> library_model(std::string_view name, const Params& params) {
  return within(name, [&] {
    std::map<std::string, Network> networks;
    std::set<std::string> known;
    for (const LibraryNetwork& each : library_networks()) {
      if (each.name != name && !each.name.starts_with(fmt::format("{}_", name))) continue;
      const Schema schema = each.schema();
      for (const ParamSpec& spec : schema.statics) known.insert(spec.name);
      Params own = params;
      std::erase_if(own, [&](const auto& param) { return find_named(schema.statics, param.first) == nullptr; });
      networks.emplace(each.name, each.make(schema.complete(own)));
    }
    for (const auto& param : params) {
      if (!networks.empty() && !known.contains(param.first))
        reject("{}", unknown_name("parameter", param.first, {known.begin(), known.end()}));
    }
    return networks;
  });
}

}  // namespace warpkiln::detail
