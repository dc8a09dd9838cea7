"""A whole Boltz-1 with seeded weights, whose confidence module is a second trunk as in the released model."""

import inspect
from typing import Any

import torch

from peers import whole_problem  # Before Boltz, since it stands in for the packages that are missing.
from peers.whole_models import MSA_ROWS, seeded
from warpkiln.accelerate._boltz_features import in_boltz1_form

# isort: split
from boltz.model.layers import initialize
from boltz.model.models.boltz1 import Boltz1

MOST_ERROR_RATIOS = dict.fromkeys(["msa", "pairformer", "confidence_msa", "confidence_pairformer"], 1.1)
MOST_ERRORS = {"sampler": whole_problem.MOST_ERRORS["sampler"]}
keywords, outputs_of = whole_problem.keywords, whole_problem.outputs_of


def seeded_model(device: str, most_blocks: int = 48, **denoiser: Any) -> Any:
    known = inspect.signature(Boltz1).parameters
    settings = {name: each for name, each in whole_problem.settings(most_blocks).items() if name in known}
    settings["score_model_args"] |= {"dim_fourier": 256, **denoiser}
    sampling = {"gamma_0": 0.605, "gamma_min": 1.107, "noise_scale": 0.901, "step_scale": 1.638}
    settings["diffusion_process_args"] |= sampling | {"use_inference_model_cache": True}
    settings |= {
        "atom_feature_dim": 389,
        "embedder_args": {"atom_encoder_depth": min(3, most_blocks), "atom_encoder_heads": 4},
        "confidence_prediction": True,
        "confidence_imitate_trunk": True,
        "confidence_model_args": {"use_s_diffusion": True, "add_s_to_z_prod": True, "confidence_args": {}},
    }
    return seeded(lambda: Boltz1(**settings), device, initialize)


def features_on(device: str, tokens: int, msa_rows: int = MSA_ROWS, **others: int) -> dict[str, torch.Tensor]:
    return in_boltz1_form(whole_problem.features_on(device, tokens, msa_rows, **others))
