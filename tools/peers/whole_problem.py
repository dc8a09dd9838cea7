"""A whole Boltz-2 with seeded weights, called as `boltz predict` calls it."""

import contextlib
import importlib.util
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch

# Only the chemistry of Boltz's inputs needs RDKit, and the features here are random.
if importlib.util.find_spec("rdkit") is None:
    sys.modules["rdkit"] = sys.modules["rdkit.Chem"] = mock.MagicMock()

from boltz.model.layers import initialize
from boltz.model.models.boltz2 import Boltz2

from warpkiln.accelerate._boltz_features import random_features

RECYCLES, STEPS, MSA_ROWS = 3, 200, 1024
# The method that each stage is timed by.
STAGES = {
    "embedder": ("input_embedder", "forward"),
    "templates": ("template_module", "forward"),
    "msa": ("msa_module", "forward"),
    "pairformer": ("pairformer_module", "forward"),
    "conditioning": ("diffusion_conditioning", "forward"),
    "sampler": ("structure_module", "sample"),
    "confidence": ("confidence_module", "forward"),
}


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
    with torch.device(device), mock.patch.object(initialize, "trunc_normal_init_"):
        model = Boltz2(**settings(most_blocks) | changes)
    # Boltz starts its output layers at zero, which would hide every block.
    torch.manual_seed(0)
    for name, weight in model.to(device).eval().requires_grad_(False).named_parameters():
        if weight.dim() > 1:
            weight.normal_(0, 0.5 * weight.shape[-1] ** -0.5)
        else:
            weight.normal_(float(name.endswith("weight")), 0.1)
    return model


def features_on(device: str, tokens: int, msa_rows: int = MSA_ROWS, **others: int) -> dict[str, torch.Tensor]:
    torch.manual_seed(tokens)
    return {name: each.to(device) for name, each in random_features(tokens, msa_rows, **others).items()}


def arguments(samples: int = 1, recycles: int = RECYCLES, steps: int = STEPS) -> dict[str, Any]:
    counts = {"recycling_steps": recycles, "num_sampling_steps": steps, "diffusion_samples": samples}
    return counts | {"max_parallel_samples": 5, "run_confidence_sequentially": True}


@contextlib.contextmanager
def as_in_prediction() -> Iterator[None]:
    with torch.inference_mode(), torch.autocast("cuda", torch.bfloat16):
        yield


def seconds_of(function: Callable[..., Any], *args: Any, **kwargs: Any) -> tuple[float, Any]:
    torch.cuda.synchronize()
    began = time.perf_counter()
    result = function(*args, **kwargs)
    torch.cuda.synchronize()
    return time.perf_counter() - began, result


def seconds_by_stage(model: Any, *args: Any, **kwargs: Any) -> dict[str, float]:
    """It waits for the GPU around each stage, so their sum is a little more than an undisturbed call takes."""
    seconds: dict[str, float] = dict.fromkeys(STAGES, 0.0)
    depth: Counter[str] = Counter()

    def timed(stage: str, method: Callable[..., Any]) -> Callable[..., Any]:
        def call(*args: Any, **kwargs: Any) -> Any:
            depth[stage] += 1  # The confidence module calls itself for each sample.
            taken, result = seconds_of(method, *args, **kwargs)
            depth[stage] -= 1
            seconds[stage] += 0 if depth[stage] else taken
            return result

        return call

    with contextlib.ExitStack() as patches:
        for stage, (child, name) in STAGES.items():
            module = getattr(model, child)
            patches.enter_context(mock.patch.object(module, name, timed(stage, getattr(module, name))))
        total = seconds_of(model, *args, **kwargs)[0]
    return seconds | {"the rest": total - sum(seconds.values())}
