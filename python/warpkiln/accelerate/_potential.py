"""What an adapter says about an interatomic potential, and how it reads e3nn's layers."""

import copy
from abc import ABC, abstractmethod
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch

from warpkiln.accelerate._radial_table import RadialTable
from warpkiln.accelerate._stage import Tensors, Unserved


class Structure(NamedTuple):
    numbers: np.ndarray  # Atomic numbers.
    positions: np.ndarray
    cell: np.ndarray
    periodic: np.ndarray


class Conversion(NamedTuple):
    parameters: dict[str, object]  # Those of the network.
    weights: Tensors


class Potential(ABC):
    """Maps a model to a built-in network, for some of its elements."""

    network: ClassVar[str]

    def __init__(self, model: Any) -> None:
        self.model = model

    @abstractmethod
    def elements(self) -> dict[int, int]:
        """The model's index for each atomic number that it knows."""

    @abstractmethod
    def convert(self, indices: list[int]) -> Conversion:
        """The network's species are the model's elements with these indices. It may raise `Unserved`."""

    @abstractmethod
    def stock(self, cluster: Structure) -> tuple[np.ndarray, np.ndarray]:
        """Each atom's energy and force by the model's own code, for a few atoms with no periodic axis."""

    def settings(self) -> object:
        """Whatever decides the results but the weights. The network is built again when it changes."""
        return None


class CalculatorPotential(Potential):
    """For a calculator of ASE that has its model as `model`."""

    def __init__(self, calculator: Any) -> None:
        super().__init__(calculator.model)
        self.calculator = calculator

    def stock(self, cluster: Structure) -> tuple[np.ndarray, np.ndarray]:
        import ase

        calculator = copy.copy(self.calculator)
        calculator.energy_units_to_eV = calculator.length_units_to_A = 1.0
        type(calculator).calculate(calculator, ase.Atoms(cluster.numbers, cluster.positions))
        return calculator.results["energies"], calculator.results["forces"]


def require_class(module: Any, *names: str) -> str:
    name = str(getattr(module, "original_name", type(module).__name__))
    if name not in names:
        raise Unserved(f"it has a {name} where the network has a {' or '.join(names)}")
    return name


def in_f64(module: Any) -> Any:
    return copy.deepcopy(module).double()


def matrices(linear: Any) -> list[torch.Tensor]:
    """Those of an e3nn `Linear`, with its normalisation."""
    if any(path.i_in < 0 for path in linear.instructions):
        raise Unserved("one of its linear layers has a bias")
    return [path.path_weight * view for path, view in zip(linear.instructions, linear.weight_views(), strict=True)]


def by_species(product: Any, attributes: torch.Tensor) -> torch.Tensor:
    """A fully connected product with scalar attributes is a linear layer for each species' row of those."""
    parts = []
    for path, view in zip(product.instructions, product.weight_views(), strict=True):
        scale = path.path_weight / product.irreps_out[path.i_out].ir.dim ** 0.5
        parts.append(scale * attributes.double() @ view.transpose(0, 1).flatten(1).double())
    return torch.cat(parts, 1).to(attributes.dtype)


def as_row(parts: list[torch.Tensor]) -> torch.Tensor:
    return torch.cat([each.flatten() for each in parts])[None]


def table_parameters(table: RadialTable) -> dict[str, object]:
    pairs, pieces, terms, _ = table.coefficients[0].shape
    return {"dtype": table.intervals.dtype, "pieces": pieces, "terms": terms, "radial_by_species": pairs > 1}
