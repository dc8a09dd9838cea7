#pragma once

#include "ops/models/family.hpp"
#include "recipe/schema.hpp"
#include "warpkiln/network.hpp"

/// The models' modules as networks, with the names that each module's state dict gives its weights.
namespace warpkiln::detail::models {

Schema pairformer_schema(const Family& family);
Network pairformer_network(const Family& family, const Params& params);

Schema msa_schema(const Family& family);
/// The MSA module, after it has chosen its rows.
Network msa_network(const Family& family, const Params& params);

Schema templates_schema(const Family& family);
/// AlphaFold 3's template embedder.
Network templates_network(const Family& family, const Params& params);
/// `TemplateModule` and `TemplateV2Module`.
Network boltz2_templates(const Family& family, const Params& params);

Schema pair_conditioning_schema(const Family& family);
/// Only the pairs of tokens.
Network pair_conditioning(const Family& family, const Params& params);
Schema boltz2_conditioning_schema(const Family& family);
/// All that Boltz-2's sampler needs and that does not depend on the noise.
Network boltz2_conditioning(const Family& family, const Params& params);

Schema diffusion_schema(const Family& family);
/// One call of the preconditioned denoiser.
Network denoiser_network(const Family& family, const Params& params);
/// The whole roll-out.
Network sampler_network(const Family& family, const Params& params);

Schema boltz2_confidence_schema(const Family& family);
/// `ConfidenceModule`, up to its heads.
Network boltz2_confidence(const Family& family, const Params& params);
Schema f32_confidence_schema(const Family& family);
/// `PairformerEmbedding`.
Network openfold3_confidence(const Family& family, const Params& params);

}  // namespace warpkiln::detail::models
