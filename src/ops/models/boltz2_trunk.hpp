#pragma once

#include "recipe/schema.hpp"
#include "warpkiln/network.hpp"

/// The modules of Boltz-2's trunk as networks, with the names that each module's state dict gives its weights.
namespace warpkiln::detail::boltz {

Schema pairformer_schema();
/// `PairformerModule`.
Network pairformer(const Params& params);

Schema msa_schema();
/// `MSAModule`, after it has chosen its rows.
Network msa(const Params& params);

Schema templates_schema();
/// `TemplateModule` and `TemplateV2Module`.
Network templates(const Params& params);

}  // namespace warpkiln::detail::boltz
