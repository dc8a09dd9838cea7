"""A whole OpenFold3 with seeded weights. Its stock form runs none of its optional kernels."""

import copy
from typing import Any

import torch

from peers.whole_models import MSA_ROWS, RECYCLES, STEPS, seeded, seeded_features, stand_in_for_missing

stand_in_for_missing("gemmi", "biotite")

from openfold3.core.kernels import cueq_utils  # noqa: E402

# Otherwise OpenFold3 imports NVIDIA's kernel package whenever it finds a GPU and cuequivariance-torch.
cueq_utils.is_cuequivariance_installed = lambda: False

from openfold3.core.model.primitives import initialization  # noqa: E402
from openfold3.projects.of3_all_atom.config.model_config import model_config  # noqa: E402
from openfold3.projects.of3_all_atom.model import OpenFold3  # noqa: E402

from warpkiln.accelerate._alphafold3_features import openfold3_features  # noqa: E402

STAGES = {
    "embedder": "input_embedder.forward",
    "templates": "template_embedder.forward",
    "msa embedder": "msa_module_embedder.forward",
    "msa": "msa_module.forward",
    "pairformer": "pairformer_stack.forward",
    "sampler": "sample_diffusion.forward",
    "confidence": "aux_heads.forward",
}
MOST_ERROR_RATIOS = dict.fromkeys(["templates", "msa", "pairformer"], 1.1)
# These run in f32, and may be off by the tolerance of a composite op in TF32.
MOST_ERRORS = dict.fromkeys(["sampler", "confidence"], 4e-3)


def seeded_model(device: str, most_blocks: int = 48) -> Any:
    """The MSA module keeps its depth, since a masked residue reaches the pairs only from its third block on."""
    config = copy.deepcopy(model_config)
    config.settings.memory.eval.use_triton_triangle_kernels = False
    parts, denoiser = config.architecture, config.architecture.diffusion_module
    for stack in (
        *(parts.input_embedder.atom_attn_enc, parts.template.template_pair_stack),
        *(parts.pairformer, parts.heads.pairformer_embedding.pairformer),
        *(denoiser.atom_attn_enc, denoiser.diffusion_transformer, denoiser.atom_attn_dec),
    ):
        stack.no_blocks = min(stack.no_blocks, most_blocks)
    return seeded(lambda: OpenFold3(config), device, initialization)


def features_on(
    device: str, tokens: int, msa_rows: int = MSA_ROWS, templates: int = 4, padding: int = 0
) -> dict[str, torch.Tensor]:
    """OpenFold3 always has four templates, which may be blank."""
    return seeded_features(device, openfold3_features, tokens, msa_rows, templates, padding)


def keywords(
    model: Any, features: dict[str, torch.Tensor], samples: int = 1, recycles: int = RECYCLES, steps: int = STEPS
) -> dict[str, Any]:
    """OpenFold3 reads the counts from its configuration, so this changes that."""
    model.shared.num_recycles = recycles
    model.shared.diffusion.update(no_full_rollout_samples=samples, no_full_rollout_steps=steps)
    return {"batch": dict(features)}


def outputs_of(result: Any) -> dict[str, Any]:
    return {"positions": result[1]["atom_positions_predicted"], **result[1]}
