"""A whole Protenix with seeded weights, in the shape of its base model. Its stock form runs no optional kernel."""

import contextlib
import io
import os
from typing import Any

import torch

from peers.whole_models import MSA_ROWS, RECYCLES, STEPS, seeded, seeded_features, stand_in_for_missing

stand_in_for_missing("rdkit", "biotite")
os.environ["LAYERNORM_TYPE"] = "torch"  # Its default compiles an extension on import.

from configs.configs_base import configs  # noqa: E402
from configs.configs_data import data_configs  # noqa: E402
from protenix.config.config import parse_configs  # noqa: E402
from protenix.model.modules import primitives  # noqa: E402
from protenix.model.protenix import Protenix  # noqa: E402
from protenix.model.triangular import layers  # noqa: E402

from warpkiln.accelerate._alphafold3_features import protenix_features  # noqa: E402

MOST_ERROR_RATIOS = dict.fromkeys(["templates", "msa", "pairformer"], 1.1)
# These run in f32, and may be off by the tolerance of a composite op in TF32.
MOST_ERRORS = dict.fromkeys(["conditioning", "sampler", "confidence_pairformer"], 4e-3)


def seeded_model(device: str, most_blocks: int = 48) -> Any:
    config = parse_configs({**configs, "data": data_configs}, fill_required_with_null=True)
    config.update(triangle_multiplicative="torch", triangle_attention="torch", enable_diffusion_shared_vars_cache=True)
    config.skip_amp.update(sample_diffusion=True, confidence_head=True)
    parts, denoiser = config.model, config.model.diffusion_module
    parts.template_embedder.n_blocks = 2
    for stack in (
        *(parts.template_embedder, parts.msa_module, parts.pairformer, parts.confidence_head),
        *(denoiser.atom_encoder, denoiser.transformer, denoiser.atom_decoder),
    ):
        stack.n_blocks = min(stack.n_blocks, most_blocks)
    with contextlib.redirect_stdout(io.StringIO()):
        return seeded(lambda: Protenix(config), device, layers, primitives)


def features_on(
    device: str, tokens: int, msa_rows: int = MSA_ROWS, templates: int = 4, padding: int = 0
) -> dict[str, torch.Tensor]:
    """Protenix takes no padding, so those tokens are left out."""
    return seeded_features(device, protenix_features, tokens - padding, msa_rows, templates)


def keywords(
    model: Any, features: dict[str, torch.Tensor], samples: int = 1, recycles: int = RECYCLES, steps: int = STEPS
) -> dict[str, Any]:
    """Protenix reads the counts from its configuration, so this changes that."""
    model.N_cycle = recycles + 1
    model.configs.sample_diffusion.update(N_sample=samples, N_step=steps)
    return {"input_feature_dict": dict(features), "label_full_dict": None, "label_dict": None}


def outputs_of(result: Any) -> dict[str, Any]:
    return {"positions": result[0]["coordinate"], **result[0]}
