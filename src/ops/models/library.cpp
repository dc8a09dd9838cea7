#include "ops/models/library.hpp"

#include <set>

#include "base/fail.hpp"
#include "ops/models/networks.hpp"
#include "ops/potentials/steps.hpp"

namespace warpkiln::detail {
namespace {

struct LibraryNetwork {
  std::string name;  // Its model's, an underscore, and its own.
  models::Family (*family)();
  Schema (*schema)(const models::Family& family);
  Network (*make)(const models::Family& family, const Params& params);
};

/// For a model that is of no family of structure models.
template <auto kSchema, auto kMake>
LibraryNetwork plain_network(std::string name) {
  return {std::move(name), [] { return models::Family(); }, [](const models::Family& /*family*/) { return kSchema(); },
          [](const models::Family& /*family*/, const Params& params) { return kMake(params); }};
}

std::vector<LibraryNetwork> library_networks() {
  using namespace models;
  return {{"boltz1_msa", boltz1_family, msa_schema, msa_network},
          {"boltz1_pairformer", boltz1_family, pairformer_schema, pairformer_network},
          {"boltz1_sampler", boltz1_family, diffusion_schema, sampler_network},
          {"boltz2_conditioning", boltz2_family, boltz2_conditioning_schema, boltz2_conditioning},
          {"boltz2_confidence", boltz2_family, boltz2_confidence_schema, boltz2_confidence},
          {"boltz2_denoiser", boltz2_family, diffusion_schema, denoiser_network},
          {"boltz2_msa", boltz2_family, msa_schema, msa_network},
          {"boltz2_pairformer", boltz2_family, pairformer_schema, pairformer_network},
          {"boltz2_sampler", boltz2_family, diffusion_schema, sampler_network},
          {"boltz2_templates", boltz2_family, templates_schema, boltz2_templates},
          {"openfold3_confidence", openfold3_family, f32_confidence_schema, openfold3_confidence},
          {"openfold3_msa", openfold3_family, msa_schema, msa_network},
          {"openfold3_pairformer", openfold3_family, pairformer_schema, pairformer_network},
          {"openfold3_sampler", openfold3_family, diffusion_schema, sampler_network},
          {"openfold3_templates", openfold3_family, templates_schema, templates_network},
          {"protenix_conditioning", protenix_family, pair_conditioning_schema, pair_conditioning},
          {"protenix_confidence", protenix_family, f32_confidence_schema, pairformer_network},
          {"protenix_msa", protenix_family, msa_schema, msa_network},
          {"protenix_pairformer", protenix_family, pairformer_schema, pairformer_network},
          {"protenix_sampler", protenix_family, diffusion_schema, sampler_network},
          {"protenix_templates", protenix_family, templates_schema, templates_network},
          plain_network<potentials::mace_schema, potentials::mace_step>("mace_step"),
          plain_network<potentials::nequip_schema, potentials::nequip_step>("nequip_step")};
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
      const models::Family family = each.family();
      const Schema schema = each.schema(family);
      for (const ParamSpec& spec : schema.statics) known.insert(spec.name);
      Params own = params;
      std::erase_if(own, [&](const auto& param) { return find_named(schema.statics, param.first) == nullptr; });
      networks.emplace(each.name, each.make(family, schema.complete(own)));
    }
    for (const auto& param : params) {
      if (!networks.empty() && !known.contains(param.first))
        reject("{}", unknown_name("parameter", param.first, {known.begin(), known.end()}));
    }
    return networks;
  });
}

}  // namespace warpkiln::detail
