"""Boltz-2's diffusion module with seeded weights and inputs, and the same inputs as Warpkiln's networks take them."""

import contextlib
import functools
import math
from collections.abc import Iterator
from typing import Any
from unittest import mock

import torch
from boltz.model.layers import initialize
from boltz.model.modules import diffusionv2, encodersv2, utils

Tensors = dict[str, torch.Tensor]

QUERIES, KEYS = 32, 128
NO_STEERING = {"fk_steering": False, "physical_guidance_update": False, "contact_guidance_update": False}


@contextlib.contextmanager
def f32_products(precision: str) -> Iterator[None]:
    before = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision(precision)
    try:
        with torch.no_grad():
            yield
    finally:
        torch.set_float32_matmul_precision(before)


def error(found: torch.Tensor, exact: torch.Tensor) -> float:
    return float((found.reshape(exact.shape) - exact).norm() / exact.norm())


def seeded_module(token_layers: int, device: str) -> diffusionv2.AtomDiffusion:
    """Boltz starts its output layers at zero, which would hide every block."""
    widths = {"token_s": 384, "atom_s": 128, "token_transformer_depth": token_layers, "token_transformer_heads": 16}
    with torch.device(device), mock.patch.object(initialize, "trunc_normal_init_"):
        module = diffusionv2.AtomDiffusion(widths, sigma_min=1e-4, alignment_reverse_diff=True)
    generator = torch.Generator(device).manual_seed(0)
    for name, weight in module.eval().requires_grad_(False).named_parameters():
        mean, spread = (0.0, 0.5 / math.sqrt(weight.shape[1])) if weight.dim() > 1 else (name.endswith("weight"), 0.1)
        weight.normal_(mean, spread, generator=generator)
    return module


class Problem:
    """Proteins with 7.8 atoms a residue. Each after the first is a little shorter, and padded."""

    def __init__(self, module: diffusionv2.AtomDiffusion, tokens: int, samples: int, batch: int = 1) -> None:
        self.module, self.samples, self.batch = module, samples, batch
        self._generator = torch.Generator(module.device).manual_seed(1)
        index = torch.arange(tokens, device=module.device)
        owner = index.repeat_interleave(8 - (index % 5 == 0).long())
        owner = torch.nn.functional.pad(owner, (0, -len(owner) % QUERIES), value=tokens)
        lengths = tokens - 3 * torch.arange(batch, device=module.device)[:, None]
        self.atoms = len(owner)
        layers = len(module.score_model.token_transformer.layers)
        self.inputs = {
            "s": self.random(batch, tokens, 768),
            "q": self.random(batch, self.atoms, 128),
            "c": self.random(batch, self.atoms, 128),
            # As autocast leaves them.
            "token_trans_bias": self.random(batch, tokens, tokens, layers, 16).bfloat16(),
            "atom_enc_bias": self.random(batch, self.atoms, KEYS, 3, 4).bfloat16(),
            "atom_dec_bias": self.random(batch, self.atoms, KEYS, 3, 4).bfloat16(),
            "token_pad_mask": (index < lengths).float(),
            "atom_pad_mask": (owner < lengths).float(),
            "atom_token": torch.where(owner < lengths, owner, -1),
        }

    def random(self, *shape: int) -> torch.Tensor:
        return torch.randn(shape, generator=self._generator, device=self.module.device)

    def noise_for(self, steps: int) -> Tensors:
        each = (self.batch, self.samples)
        return {
            "sigmas": self.module.sample_schedule(steps),
            "noise": self.random(steps + 1, *each, self.atoms, 3),
            "quaternions": self.random(steps, *each, 4),
            "translations": self.random(steps, *each, 3),
        }

    def real_atoms(self, positions: torch.Tensor) -> torch.Tensor:
        kept = self.inputs["atom_pad_mask"].repeat_interleave(self.samples, 0) != 0
        return positions.reshape(*kept.shape, 3)[kept]

    @functools.cached_property
    def _conditions(self) -> dict[str, Any]:
        given = self.inputs
        matrix = encodersv2.get_indexing_matrix(self.atoms // QUERIES, QUERIES, KEYS, self.module.device)
        members = torch.nn.functional.one_hot(given["atom_token"] + 1, given["s"].shape[1] + 1)[..., 1:]
        conditioning = {
            "token_trans_bias": given["token_trans_bias"].flatten(3),
            **{name: given[name].flatten(3).unflatten(1, (-1, QUERIES)) for name in ("atom_enc_bias", "atom_dec_bias")},
            "to_keys": functools.partial(encodersv2.single_to_keys, indexing_matrix=matrix, W=QUERIES, H=KEYS),
        }
        return {
            **dict(zip(("s_trunk", "s_inputs"), given["s"].chunk(2, -1), strict=True)),
            "feats": given | {"atom_to_token": members, "ref_pos": given["q"][..., :3]},
            "diffusion_conditioning": given | conditioning,
        }

    def denoised_by_boltz(self, noisy: torch.Tensor, sigma: float) -> torch.Tensor:
        conditions = self._conditions | {"multiplicity": self.samples}
        denoised: torch.Tensor = self.module.preconditioned_network_forward(noisy.flatten(0, 1), sigma, conditions)
        return denoised

    def sampled_by_boltz(self, noise: Tensors) -> torch.Tensor:
        """Its own loop, which takes one structure. It draws the given numbers in place of random ones."""
        draws = [noise["noise"][0, 0]]
        for step, quaternions in enumerate(noise["quaternions"]):
            draws += [quaternions[0], noise["translations"][step, 0, :, None], noise["noise"][step + 1, 0]]
        with mock.patch.object(utils.torch, "randn", side_effect=draws):
            positions: torch.Tensor = self.module.sample(
                self.inputs["atom_pad_mask"], len(noise["quaternions"]), self.samples, None, NO_STEERING,
                **self._conditions
            )["sample_atom_coords"]  # fmt: skip
        return positions
