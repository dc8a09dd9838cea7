#include "ops/models/library.hpp"

#include "base/fail.hpp"
#include "ops/models/boltz2_diffusion.hpp"

namespace warpkiln::detail {
namespace {

struct LibraryNetwork {
  std::string name;
  Schema (*schema)();
  Network (*make)(const Params& params);
};

}  // namespace

Network library_network(std::string_view name, const Params& params) {
  const std::vector<LibraryNetwork> all{{"boltz2_denoiser", boltz2::diffusion_schema, boltz2::denoiser},
                                        {"boltz2_sampler", boltz2::diffusion_schema, boltz2::sampler}};
  const LibraryNetwork* found = find_named(all, name);
  if (found == nullptr) reject("{}", unknown_name("built-in network", name, names_of(all)));
  return within(found->name, [&] {
    const Schema schema = found->schema();
    for (const auto& param : params) {
      if (find_named(schema.statics, param.first) == nullptr)
        reject("{}", unknown_name("parameter", param.first, names_of(schema.statics)));
    }
    return found->make(schema.complete(params));
  });
}

}  // namespace warpkiln::detail
