"""Boltz-2's Pairformer trunk with seeded weights and inputs, and its exact result."""

import copy
import math
from collections.abc import Mapping

import torch
from boltz.model.layers.pairformer import PairformerModule

Tensors = dict[str, torch.Tensor]

SINGLE_WIDTH, PAIR_WIDTH = 384, 128
# Boltz starts its output layers at zero, which would hide every op. With these factors on weights of variance
# 1 / fan-in, each op adds a like share to its track.
FACTORS = {"linear_o": 2.0, "proj_o": 2.0, "p_out": 0.5, "fc3": 0.5}


def empty_trunk(blocks: int) -> PairformerModule:
    # Boltz takes half a second to draw the first weights of a block.
    trunk = PairformerModule(SINGLE_WIDTH, PAIR_WIDTH, 1, dropout=0.0, v2=True).to("meta")
    trunk.layers.extend(copy.deepcopy(trunk.layers[0]) for _ in range(blocks - 1))
    return trunk.eval().requires_grad_(False)


def trunk_with(weights: Mapping[str, torch.Tensor]) -> PairformerModule:
    trunk = empty_trunk(len({name.split(".")[1] for name in weights}))
    trunk.load_state_dict(weights, assign=True)
    return trunk


def seeded_weights(blocks: int, device: str) -> Tensors:
    generator = torch.Generator(device).manual_seed(0)
    weights = {}
    for name, empty in empty_trunk(blocks).state_dict().items():
        noise = torch.randn(empty.shape, generator=generator, device=device)
        if empty.dim() == 2:
            weights[name] = noise * FACTORS.get(name.split(".")[-2], 1.0) / math.sqrt(empty.shape[1])
        else:
            weights[name] = 0.1 * noise + name.endswith("weight")
    return weights


def seeded_inputs(length: int, device: str, padding: int = 0) -> Tensors:
    generator = torch.Generator(device).manual_seed(1)
    mask = (torch.arange(length, device=device) < length - padding).float()[None]
    return {
        "s": torch.randn(1, length, SINGLE_WIDTH, generator=generator, device=device),
        "z": torch.randn(1, length, length, PAIR_WIDTH, generator=generator, device=device),
        "mask": mask,
        "pair_mask": mask[:, :, None] * mask[:, None],
    }


@torch.no_grad()
def result_of(trunk: PairformerModule, inputs: Tensors, autocast: bool = False) -> Tensors:
    """With no TF32, as Boltz runs it."""
    before = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("highest")
    try:
        with torch.autocast(inputs["z"].device.type, torch.bfloat16, enabled=autocast):
            return dict(zip("sz", trunk(**inputs), strict=True))
    finally:
        torch.set_float32_matmul_precision(before)


def errors(found: Tensors, exact: Tensors) -> dict[str, float]:
    return {name: float((found[name].to(each) - each).norm() / each.norm()) for name, each in exact.items()}
