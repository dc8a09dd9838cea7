"""Gives a sampler's network its random numbers and its atoms."""

import torch

from warpkiln.accelerate._indices import QUERIES, window_indices
from warpkiln.accelerate._stage import Run, Tensors

_MOST_SAMPLES = 64


def draw_steps(first: torch.Tensor, steps: int, quaternions: torch.Tensor | None = None) -> Tensors:
    """In the order and the sizes in which the models do. `first` is the first row of the noise, [B, N, A, 3]."""
    noise, translations = first.new_empty(steps + 1, *first.shape), first.new_empty(steps, *first.shape[:2], 3)
    noise[0] = first
    drawn = [translations, noise[1:]]
    if quaternions is None:
        quaternions = first.new_empty(steps, *first.shape[:2], 4)
        drawn.insert(0, quaternions)
    for step in zip(*drawn, strict=True):
        for each in step:
            each.normal_()
    return {"noise": noise, "quaternions": quaternions, "translations": translations}


def roll_out(run: Run, inputs: Tensors, draws: Tensors, at_once: int | None = None) -> Tensors:
    """The outputs for all samples, of which the network takes `at_once` in each call."""
    at_once = min(at_once or _MOST_SAMPLES, _MOST_SAMPLES)
    atoms = draws["noise"].shape[3]
    draws = draws | {"noise": _in_whole_windows(draws["noise"], 3)}
    groups = [
        run(inputs | {name: each[:, :, first : first + at_once] for name, each in draws.items()})
        for first in range(0, draws["noise"].shape[2], at_once)
    ]
    outputs = {name: torch.cat([group[name] for group in groups], 1) for name in groups[0]}
    return outputs | {"positions": outputs["positions"][:, :, :atoms].contiguous()}


def _in_whole_windows(of_atoms: torch.Tensor, axis: int, value: int = 0) -> torch.Tensor:
    missing = -of_atoms.shape[axis] % QUERIES
    margins = (0, 0) * (of_atoms.dim() - 1 - axis) + (0, missing)
    return torch.nn.functional.pad(of_atoms, margins, value=value) if missing else of_atoms


def reference_atoms(features: Tensors, token: torch.Tensor, tokens: int, shifts: bool) -> Tensors:
    """The inputs for atoms that the model does not pad to whole windows. `token` is [B, A], with -1 for padding."""
    names = ("ref_pos", "ref_charge", "ref_mask", "ref_element", "ref_atom_name_chars", "ref_space_uid")
    rows = {name: features[name].reshape(*token.shape, -1).squeeze(2) for name in names} | {"atom_pad_mask": token >= 0}
    inputs = {name: _in_whole_windows(each.float(), 1) for name, each in rows.items()}
    return inputs | window_indices(_in_whole_windows(token.long(), 1, -1), tokens, shifts)
