"""Water, and the calculators that the suite `potentials` and the tests of potentials run on it."""

import copy
import os
from typing import Any

import ase
import numpy as np
import torch

os.environ.setdefault("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD", "1")  # e3nn 0.4.4 unpickles a file as it is imported.

_SPACING = 3.104  # Between molecules, at 1 g/cm³.
_MOLECULE = np.array([[0, 0, 0], [0.757, 0.586, 0], [-0.757, 0.586, 0]])
MPA_BLOCKS = ("RealAgnosticDensityInteractionBlock", "RealAgnosticDensityResidualInteractionBlock")


def water(side: int) -> Any:
    """A periodic cube with `side` molecules along each edge, each turned and moved at random."""
    random = np.random.default_rng(0)
    centres = _SPACING * np.indices([side] * 3).reshape(3, -1).T + random.normal(0, 0.15, (side**3, 3))
    turns = np.linalg.qr(random.normal(size=(side**3, 3, 3))).Q
    positions = (centres[:, None] + _MOLECULE @ turns).reshape(-1, 3)
    return ase.Atoms("OHH" * side**3, positions, cell=[side * _SPACING] * 3, pbc=True)


def mace_model(dtype: torch.dtype, channels: int = 128, blocks: tuple[str, str] = MPA_BLOCKS, **changes: Any) -> Any:
    """By default it has the shape of MACE-MPA-0 medium. Its weights are random."""
    from e3nn import o3
    from mace import modules

    numbers = changes.pop("atomic_numbers", list(range(1, 90)))
    first, later = (modules.interaction_classes[name] for name in blocks)
    radial = {"r_max": 6.0, "num_bessel": 10, "num_polynomial_cutoff": 5, "distance_transform": "Agnesi"}
    layers = {"num_interactions": 2, "interaction_cls_first": first, "interaction_cls": later, "avg_num_neighbors": 62}
    basis = {
        "max_ell": 3,
        "correlation": 3,
        "use_reduced_cg": False,
        "hidden_irreps": o3.Irreps(f"{channels}x0e+{channels}x1o"),
    }
    readout = {"MLP_irreps": o3.Irreps("16x0e"), "gate": torch.nn.functional.silu}
    elements = {"num_elements": len(numbers), "atomic_numbers": numbers, "atomic_energies": np.zeros(len(numbers))}
    scaling = {"atomic_inter_scale": 1.0, "atomic_inter_shift": 0.0}
    before = torch.get_default_dtype()
    torch.set_default_dtype(dtype)
    torch.manual_seed(0)
    try:
        return modules.ScaleShiftMACE(**(radial | layers | basis | readout | elements | scaling | changes))
    finally:
        torch.set_default_dtype(before)


def mace_calculator(model: Any, device: str, dtype: torch.dtype, **options: Any) -> Any:
    from mace.calculators import MACECalculator

    name, before = str(dtype).removeprefix("torch."), torch.get_default_dtype()
    try:
        return MACECalculator(models=copy.deepcopy(model), device=device, default_dtype=name, **options)
    finally:
        torch.set_default_dtype(before)


def sevennet_calculator(device: str) -> Any:
    """With the trained weights of SevenNet-0, which its wheel has."""
    from sevenn.calculator import SevenNetCalculator

    return SevenNetCalculator("7net-0", device=device)


def relative_errors(results: dict[str, Any], right: dict[str, Any]) -> dict[str, float]:
    """A result that must be zero has its absolute error."""
    names = ("energy", "energies", "forces", "stress")
    return {
        name: float(np.linalg.norm(results[name] - right[name]) / (np.linalg.norm(right[name]) or 1))
        for name in names
        if name in results
    }
