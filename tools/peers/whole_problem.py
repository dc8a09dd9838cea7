"""A whole Boltz-2 with seeded weights, called as `boltz predict` calls it."""

import functools
from typing import Any

import torch

from peers.whole_models import MSA_ROWS, RECYCLES, STEPS, seeded, seeded_features, stand_in_for_missing, timed_by_stage
from peers.whole_models import as_in_prediction as as_in_prediction
from peers.whole_models import seconds_of as seconds_of

stand_in_for_missing("rdkit", "fairscale")

from boltz.model.layers import initialize  # noqa: E402
from boltz.model.models.boltz2 import Boltz2  # noqa: E402

from warpkiln.accelerate._boltz_features import random_features  # noqa: E402

# The method that each stage is timed by.
STAGES = {
    "embedder": "input_embedder.forward",
    "templates": "template_module.forward",
    "msa": "msa_module.forward",
    "pairformer": "pairformer_module.forward",
    "conditioning": "diffusion_conditioning.forward",
    "sampler": "structure_module.sample",
    "confidence": "confidence_module.forward",
}
# How many times the stock model's own error under autocast a stage's may be.
MOST_ERROR_RATIOS = dict.fromkeys(["templates", "msa", "pairformer", "conditioning", "confidence"], 1.1)
# These two run in f32. The denoiser's is 1.5 times what PyTorch gives in TF32, which the suite `sampler` measures.
# The sampler's is wider, since aligning pure noise magnifies that.
MOST_ERRORS = {"denoiser": 1e-3, "sampler": 5e-2}


def settings(most_blocks: int = 64) -> dict[str, Any]:
    """The arguments of Boltz2 for the released model's widths and depths, with no stack deeper than `most_blocks`."""

    def pairformer(blocks: int) -> dict[str, Any]:
        return {"num_blocks": min(blocks, most_blocks), "dropout": 0.0, "v2": True}

    def atom_stack(name: str) -> dict[str, int]:
        return {f"atom_{name}_depth": min(3, most_blocks), f"atom_{name}_heads": 4}

    def enabled(names: str) -> dict[str, Any]:
        return dict.fromkeys(names.split(), True)

    return dict(
        atom_s=128, atom_z=16, token_s=384, token_z=128, num_bins=64, atom_feature_dim=388, alpha_pae=1.0,
        training_args={}, validation_args={}, diffusion_loss_args={}, validate_structure=False,
        **enabled("use_templates use_templates_v2 fix_sym_check cyclic_pos_enc bond_type_feature predict_bfactor"),
        embedder_args=atom_stack("encoder")
        | enabled("add_mol_type_feat add_method_conditioning add_modified_flag add_cyclic_flag"),
        template_args={"template_dim": 64, "template_blocks": min(2, most_blocks)},
        msa_args={"msa_s": 64, "msa_blocks": min(4, most_blocks), "msa_dropout": 0.0, "z_dropout": 0.0},
        pairformer_args=pairformer(64),
        score_model_args=atom_stack("encoder") | atom_stack("decoder") | {
            "token_transformer_depth": min(24, most_blocks), "token_transformer_heads": 16,
            "conditioning_transition_layers": 2},
        diffusion_process_args={"sigma_min": 1e-4, "alignment_reverse_diff": True},
        confidence_model_args=enabled("add_s_to_z_prod add_s_input_to_s add_z_input_to_z") | {
            "pairformer_args": pairformer(8), "confidence_args": enabled("use_separate_heads")},
        steering_args={
            "fk_steering": False, "physical_guidance_update": False, "contact_guidance_update": True,
            "num_gd_steps": 20},
    )  # fmt: skip


def seeded_model(device: str, most_blocks: int = 64, **changes: Any) -> Any:
    with torch.device(device):
        return seeded(lambda: Boltz2(**settings(most_blocks) | changes), device, initialize)


def features_on(device: str, tokens: int, msa_rows: int = MSA_ROWS, **others: int) -> dict[str, torch.Tensor]:
    return seeded_features(device, random_features, tokens, msa_rows, **others)


def arguments(samples: int = 1, recycles: int = RECYCLES, steps: int = STEPS) -> dict[str, Any]:
    counts = {"recycling_steps": recycles, "num_sampling_steps": steps, "diffusion_samples": samples}
    return counts | {"max_parallel_samples": 5, "run_confidence_sequentially": True}


def keywords(model: Any, features: dict[str, torch.Tensor], *counts: int, **named: int) -> dict[str, Any]:
    """All arguments of the model, in the way that each seeded model gives them."""
    return {"feats": features} | arguments(*counts, **named)


def outputs_of(result: Any) -> dict[str, Any]:
    return {"positions": result["sample_atom_coords"], **result}


def seconds_by_stage(model: Any, *args: Any, **kwargs: Any) -> dict[str, float]:
    return timed_by_stage(model, STAGES, functools.partial(model, *args, **kwargs))
