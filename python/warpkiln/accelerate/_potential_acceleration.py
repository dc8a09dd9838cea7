"""Stands in for one method of a potential or of its calculator, and decides for each call who takes it."""

import collections
import contextlib
import itertools
import os
import threading
import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterator
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch

from warpkiln._errors import ArgumentError
from warpkiln.accelerate import _weights
from warpkiln.accelerate._built_step import BuiltStep, Results
from warpkiln.accelerate._potential import Potential, Structure
from warpkiln.accelerate._stage import Unserved

# These tell another model from this one. A model that was widened to f64 keeps coefficients that were rounded to f32.
_TOLERANCES = {torch.float32: 1e-4, torch.float64: 1e-6}
_running = threading.RLock()  # A step has one set of buffers.


@contextlib.contextmanager
def _default_dtype(dtype: torch.dtype) -> Iterator[None]:
    before = torch.get_default_dtype()
    torch.set_default_dtype(dtype)
    try:
        yield
    finally:
        torch.set_default_dtype(before)


def _cluster(numbers: list[int]) -> Structure:
    """Every element, on a shaken grid with bonds of ordinary lengths."""
    atoms = max(12, len(numbers))
    grid = np.array([*itertools.islice(itertools.product(range(atoms), range(3), range(2)), atoms)])
    positions = 1.7 * grid + np.random.default_rng(0).uniform(-0.25, 0.25, (atoms, 3))
    return Structure(np.resize(numbers, atoms), positions, np.zeros((3, 3)), np.zeros(3, bool))


class PotentialAcceleration(ABC):
    """What `accelerate` did to a potential. Printing it shows which calls the network took, and why it left others."""

    method: ClassVar[str]

    def __init__(self, target: Any) -> None:
        self._target = target
        self.served = 0
        self.unserved: collections.Counter[str] = collections.Counter()  # By reason.
        self.step: BuiltStep | None = None
        self._potential: Potential | None = None
        self._tensors: list[torch.Tensor] = []
        self._state: object = None
        self._refusal = ""
        if not isinstance(vars(target).get(self.method, self), PotentialAcceleration):
            raise ArgumentError(
                f"other code has replaced {self.method} of this {type(target).__name__}; undo that first"
            )
        vars(target)[self.method] = self

    def __getstate__(self) -> dict[str, Any]:
        """A copy builds a network of its own."""
        return vars(self) | {"step": None, "_potential": None, "_tensors": [], "_state": None}

    @abstractmethod
    def potential(self) -> Potential:
        """For the target's present model. It is called at each step, and may raise `Unserved`."""

    @abstractmethod
    def serve(self, *args: Any, **kwargs: Any) -> Any:
        """What the method gives, by way of `results`. It may raise `Unserved`."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        try:
            result = self.serve(*args, **kwargs)
        except Unserved as reason:
            self.unserved[str(reason)] += 1
        else:
            self.served += 1
            return result
        return getattr(type(self._target), self.method)(self._target, *args, **kwargs)

    def results(self, structure: Structure) -> Results:
        if len(structure.numbers) == 0:
            raise Unserved("the structure has no atoms")
        with _running:
            potential = self._current_potential()
            if self._refusal:
                raise Unserved(self._refusal)
            if not (self.step and self.step.is_bound_for(structure)):
                self._cover(potential, set(structure.numbers.tolist()))
            assert self.step
            return self.step(structure)

    def _current_potential(self) -> Potential:
        """Forgets the network if it no longer stands for the model."""
        potential = self.potential()
        if self._potential is None or potential.model is not self._potential.model:
            self._tensors = [*potential.model.parameters(), *potential.model.buffers()]
        versions = [(each.data_ptr(), 0 if each.is_inference() else each._version) for each in self._tensors]
        if (state := (potential.settings(), versions)) != self._state:
            self._potential, self._state, self.step, self._refusal = potential, state, None, ""
        return potential

    def _cover(self, potential: Potential, numbers: set[int]) -> None:
        known = set(self.step.numbers) if self.step else set()
        if numbers <= known:
            return
        if unknown := numbers - potential.elements().keys():
            raise Unserved(f"the model does not know the atomic number {min(unknown)}")
        like = next(potential.model.parameters(), None)
        if like is None or not _weights.is_on_gpu(like) or like.dtype not in _TOLERANCES:
            raise Unserved("its weights are not f32 or f64 on a GPU")
        self.step = None
        try:
            self.step = self._build(potential, sorted(numbers | known), like)
        except Unserved as reason:
            self._refusal = str(reason)
        except torch.cuda.OutOfMemoryError:
            raise
        except Exception as error:  # Another form of the model may fail in any way.
            self._refusal = f"its form is not one that the adapter knows ({type(error).__name__}: {error})"
        if self._refusal:
            warnings.warn(f"warpkiln leaves the potential to its own code: {self._refusal}", stacklevel=1)
            raise Unserved(self._refusal)

    @staticmethod
    def _build(potential: Potential, numbers: list[int], like: torch.Tensor) -> BuiltStep:
        # The models make some of their constants in the default type.
        with torch.no_grad(), _default_dtype(torch.float64):
            conversion = potential.convert([potential.elements()[number] for number in numbers])
        step, cluster = BuiltStep(potential.network, conversion, numbers, like.device), _cluster(numbers)
        with torch.enable_grad(), _default_dtype(like.dtype):
            energies, forces = potential.stock(cluster)
        ours = step(cluster)
        for name, found, right in (("energies", ours.energies, energies), ("forces", ours.forces, forces)):
            error, size = np.linalg.norm(found - right), np.linalg.norm(right)
            if not error <= _TOLERANCES[like.dtype] * size:
                raise Unserved(f"on a small cluster, the {name} of {potential.network} are {error / size:.1e} off")
        return step

    def save(self, folder: str | os.PathLike[str]) -> list[int]:
        """Writes network.json and weights.safetensors for a host in C++, and returns each species' atomic number."""
        if self.step is None:
            raise ArgumentError("no network has been built yet; compute a structure that has every element first")
        from safetensors.torch import save_file

        Path(folder).mkdir(parents=True, exist_ok=True)
        self.step.network.save(Path(folder, "network.json"))
        save_file(
            {name: each.cpu().clone() for name, each in self.step.weights.items()}, Path(folder, "weights.safetensors")
        )
        return self.step.numbers

    def restore(self) -> None:
        """Gives the model its own code back, and frees the network."""
        if vars(self._target).get(self.method) is self:
            del vars(self._target)[self.method]
        self.step = self._state = None

    def __str__(self) -> str:
        lines = [f"{type(self._target).__name__}.{self.method}", f"  Calls that the network took: {self.served}"]
        return "\n".join(lines + [f"  Calls left to the model, since {why}: {n}" for why, n in self.unserved.items()])


class CalculatorAcceleration(PotentialAcceleration):
    """For a calculator of ASE."""

    method = "calculate"

    def own_results(self, results: Results, structure: Structure) -> dict[str, Any]:
        """Those that the calculator has beyond ASE's, in its units."""
        return {}

    def serve(self, atoms: Any = None, properties: Any = None, system_changes: Any = None) -> None:
        if atoms is None:
            raise Unserved("no atoms are given")
        structure = Structure(atoms.numbers, atoms.positions, atoms.cell.array, atoms.pbc)
        has_stress = all(structure.periodic)
        if not has_stress and "stress" in (properties or ()):
            raise Unserved("the stress of a structure that is not wholly periodic follows the model's own convention")
        results = self.results(structure)
        energy, length = (getattr(self._target, name, 1.0) for name in ("energy_units_to_eV", "length_units_to_A"))
        standard: dict[str, Any] = dict.fromkeys(["energy", "free_energy"], results.energy * energy)
        standard |= {"energies": results.energies * energy, "forces": results.forces * (energy / length)}
        if has_stress:
            volume = abs(np.linalg.det(structure.cell)) * length**3
            standard["stress"] = results.virial.flat[[0, 4, 8, 5, 2, 1]] * (-energy / volume)
        self._target.results = standard | self.own_results(results, structure)
        self._target.atoms = atoms.copy()
