"""The adapter of SevenNet's calculator, which maps its model to the network `sevennet_step`."""

import copy
import itertools
from typing import Any

import numpy as np
import torch

from warpkiln.accelerate._built_step import Results
from warpkiln.accelerate._potential import (
    Conversion,
    Potential,
    Structure,
    as_row,
    in_f64,
    matrices,
    require_class,
    table_parameters,
)
from warpkiln.accelerate._potential_acceleration import CalculatorAcceleration, PotentialAcceleration
from warpkiln.accelerate._radial_table import RadialTable, tabulate
from warpkiln.accelerate._stage import Unserved
from warpkiln.compat.e3nn._tables import fitting_signs


def _gains(gate: Any, like: torch.Tensor) -> torch.Tensor:
    gains = like.new_zeros(gate.irreps_in.dim)
    scalars, gates = gate.irreps_scalars.dim, gate.irreps_gates.dim
    gains[:scalars] = gate.act_scalars.acts[0].cst
    if gates:
        gains[scalars : scalars + gates] = gate.act_gates.acts[0].cst
    return gains


class SevenNet(Potential):
    network = "sevennet_step"

    def __init__(self, calculator: Any) -> None:
        super().__init__(calculator.model)
        self._calculator = calculator

    def elements(self) -> dict[int, int]:
        return dict(self._calculator.type_map)

    def _parts(self, name: str) -> list[Any]:
        """That of each layer."""
        parts = (getattr(self.model, f"{layer}_{name}", None) for layer in itertools.count())
        return list(itertools.takewhile(lambda part: part is not None, parts))

    def _table(self, like: torch.Tensor) -> RadialTable:
        embedding = in_f64(self.model.edge_embedding)
        layers = [(in_f64(each.weight_nn), each.denominator.double()) for each in self._parts("convolution")]

        def radial(lengths: torch.Tensor) -> list[torch.Tensor]:
            features = embedding.basis_function(lengths) * embedding.cutoff_function(lengths)[:, None]
            return [network(features)[None] / denominator for network, denominator in layers]

        return tabulate(radial, self._calculator.cutoff, [float(getattr(embedding.cutoff_function, "r_on", 0))], like)

    def convert(self, indices: list[int]) -> Conversion:
        model, gates = self.model, [each.gate for each in self._parts("equivariant_gate")]
        require_class(model.rescale_atomic_energy, "Rescale", "SpeciesWiseRescale")
        for skip in self._parts("self_connection_intro"):
            require_class(skip, "SelfConnectionLinearIntro")
        if not (signs := fitting_signs(model.state_dict())):
            raise Unserved("its Clebsch-Gordan coefficients are not e3nn's")

        embedding = matrices(model.onehot_to_feature_x.linear)[0]
        table = self._table(embedding)
        weights = {"intervals": table.intervals, "embedding.weight": embedding[indices]}
        linears = {"up": "self_interaction_1", "down": "self_interaction_2", "skip": "self_connection_intro"}
        for layer, gate in enumerate(gates):
            weights[f"layers.{layer}.convolution.table"] = table.coefficients[layer]
            weights[f"layers.{layer}.activation.gain"] = _gains(gate, embedding)
            for ours, theirs in linears.items():
                weights[f"layers.{layer}.{ours}.weight"] = as_row(matrices(self._parts(theirs)[layer].linear))
        hidden, final = (
            matrices(each.linear)[0] for each in (model.reduce_input_to_hidden, model.reduce_hidden_to_energy)
        )
        weights["readout.weight"] = (hidden.double() @ final.double()).T.to(embedding.dtype)
        rescaling = model.rescale_atomic_energy
        weights["scale.weight"] = rescaling.scale.expand(len(embedding))[indices, None]
        weights["shift.weight"] = rescaling.shift.expand(len(embedding))[indices, None].double()
        features = [model.onehot_to_feature_x.irreps_out, *(gate.irreps_out for gate in gates)]
        parameters = table_parameters(table) | {
            "cutoff": self._calculator.cutoff,
            "features": ",".join(map(str, features)),
            "harmonics": str(model.edge_embedding.spherical.irreps_out),
            "signs": signs[0],
        }
        return Conversion(parameters, weights)

    def stock(self, cluster: Structure) -> tuple[np.ndarray, np.ndarray]:
        import ase

        calculator = copy.copy(self._calculator)
        type(calculator).calculate(calculator, ase.Atoms(cluster.numbers, cluster.positions))
        return calculator.results["energies"], calculator.results["forces"]


class _Calculator(CalculatorAcceleration):
    def potential(self) -> SevenNet:
        if self._target.modal or getattr(self._target, "compute_atomic_virial", False):
            raise Unserved("the calculator has a modality, or gives each atom's stress")
        return SevenNet(self._target)

    def finish(self, standard: dict[str, Any], results: Results, structure: Structure) -> dict[str, Any]:
        return standard | {"num_edges": results.edges}


def acceleration(target: Any) -> PotentialAcceleration:
    return _Calculator(target)
