"""The adapter of MACE, for a model or its calculator."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from warpkiln.accelerate._built_step import Results
from warpkiln.accelerate._mace_potential import Mace
from warpkiln.accelerate._potential import Structure
from warpkiln.accelerate._potential_acceleration import CalculatorAcceleration, PotentialAcceleration
from warpkiln.accelerate._stage import Unserved

_SERVED_OPTIONS = ("compute_force", "compute_virials", "compute_stress")


class _Calculator(CalculatorAcceleration):
    def potential(self) -> Mace:
        calculator = self._target
        if len(calculator.models) != 1 or calculator.model_type != "MACE":
            raise Unserved("the calculator has a committee, or a model that gives more than energies")
        if getattr(calculator, "compute_atomic_stresses", False):
            raise Unserved("the calculator gives each atom's stress")
        heads = list(getattr(calculator.models[0], "heads", ()))
        return Mace(calculator.models[0], heads.index(calculator.head) if len(heads) > 1 else 0)

    def own_results(self, results: Results, structure: Structure) -> dict[str, Any]:
        assert isinstance(self._potential, Mace)
        bare = self._potential.atomic_energies[structure.numbers]
        return {"node_energy": (results.energies - bare) * self._target.energy_units_to_eV}


class _Outputs(dict[str, Any]):
    """Asking for one that the network lacks, such as `node_feats`, runs the model's own code."""

    stock: Callable[[], dict[str, Any]]

    def __missing__(self, name: str) -> Any:
        return self.stock()[name]


class _Model(PotentialAcceleration):
    method = "forward"
    _head = 0

    def potential(self) -> Mace:
        return Mace(self._target, self._head)

    def serve(self, data: Any, *args: Any, **kwargs: Any) -> Any:
        model = self._target
        stock = type(model).forward
        options = inspect.signature(stock).bind(model, data, *args, **kwargs).arguments
        wanted = {name for name, value in list(options.items())[2:] if value}
        if torch.compiler.is_compiling() or not options.get("compute_force", True) or wanted - {*_SERVED_OPTIONS}:
            raise Unserved("the call trains, or asks for other results than forces, virials and stress")
        if len(data["ptr"]) != 2:
            raise Unserved("the batch has several structures")
        if "head" in data:
            self._head = int(data["head"])
        one_hot, like = data["node_attrs"], data["positions"]
        periodic = data["pbc"].flatten().cpu().numpy() if "pbc" in data else np.ones(3, bool)
        if not (one_hot.amax(1) == 1).all() or one_hot.count_nonzero() != len(one_hot):
            raise Unserved("the atoms' attributes are not one-hot")
        if "compute_stress" in wanted and not periodic.all():
            raise Unserved("the stress of a structure that is not wholly periodic follows the model's own convention")
        tensors = model.atomic_numbers[one_hot.argmax(1)], like, data["cell"].view(3, 3)
        numbers, positions, cell = (each.detach().cpu().numpy() for each in tensors)
        results = self.results(Structure(numbers, positions, cell, periodic))
        if results.edges != data["edge_index"].shape[1]:
            raise Unserved("the batch's edges are not those within the cutoff")

        assert isinstance(self._potential, Mace)
        bare = self._potential.atomic_energies[numbers].sum()
        values = {"energy": [results.energy], "interaction_energy": [results.energy - bare], "forces": results.forces}
        if wanted & {"compute_virials", "compute_stress"}:
            values["virials"] = results.virial[None]
        if "compute_stress" in wanted:
            values["stress"] = results.virial[None] / -abs(np.linalg.det(cell.astype(float)))
        outputs = _Outputs(virials=None, stress=None, node_energy=torch.from_numpy(results.energies).to(like.device))
        outputs.update({name: like.new_tensor(value) for name, value in values.items()})
        outputs.stock = lambda: stock(model, data, *args, **kwargs)
        return outputs


def acceleration(target: Any) -> PotentialAcceleration:
    return _Model(target) if isinstance(target, torch.nn.Module) else _Calculator(target)
