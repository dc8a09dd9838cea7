"""The adapter of Boltz-2."""

from typing import Any

from warpkiln.accelerate._boltz2_confidence import Confidence, ConfidencePairformer
from warpkiln.accelerate._boltz2_diffusion import Conditioning, Denoiser, Sampler
from warpkiln.accelerate._boltz2_trunk import Msa, Pairformer, Templates
from warpkiln.accelerate._stage import SMALL, Stage

_AFFINITY = "no network is written for it"

LEFT = {
    **dict.fromkeys(["input_embedder", "rel_pos", "contact_conditioning", "s_recycle", "z_recycle"], SMALL),
    **dict.fromkeys(["distogram_module", "bfactor_module"], SMALL),
    "confidence_module.confidence_heads": "it is mostly scores, whose number depends on the chains",
    **dict.fromkeys(["affinity_module", "affinity_module1", "affinity_module2"], _AFFINITY),
}


def stages(model: Any) -> list[Stage]:
    confidence = getattr(model, "confidence_module", None)
    candidates = [
        (Templates, "templates", getattr(model, "template_module", None)),
        (Msa, "msa", getattr(model, "msa_module", None)),
        (Pairformer, "pairformer", getattr(model, "pairformer_module", None)),
        (Conditioning, "conditioning", getattr(model, "diffusion_conditioning", None)),
        (Sampler, "sampler", getattr(model, "structure_module", None)),
        (Denoiser, "denoiser", getattr(model, "structure_module", None)),
        (Confidence, "confidence", confidence),
        (ConfidencePairformer, "confidence_pairformer", getattr(confidence, "pairformer_stack", None)),
    ]
    return [kind(name, module) for kind, name, module in candidates if module is not None]
