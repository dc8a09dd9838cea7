"""A potential's network on the GPU, with the buffers through which a structure goes in and its results come out."""

import math
from typing import NamedTuple

import numpy as np
import torch

from warpkiln._network import Network
from warpkiln.accelerate._potential import Conversion, Structure
from warpkiln.accelerate._stage import Tensors, Unserved
from warpkiln.torch import get_runtime

_TOO_MANY_EDGES, _BAD_GEOMETRY = 1, 2
_FIRST_EDGES_PER_ATOM, _HEADROOM, _MOST_EDGES = 64, 1.25, 2**31 - 1


class Results(NamedTuple):
    energy: float
    energies: np.ndarray
    forces: np.ndarray
    virial: np.ndarray
    edges: int


def pinned_like(tensor: torch.Tensor) -> torch.Tensor:
    return torch.empty_like(tensor, device="cpu", pin_memory=True)


class _Transfer:
    """Several tensors of f64 on the GPU and on the host, which one copy carries across."""

    def __init__(self, shapes: dict[str, tuple[int, ...]], device: torch.device) -> None:
        sizes = [-(-math.prod(shape) // 32) * 32 for shape in shapes.values()]  # Each starts on 256 bytes.
        self.on_gpu = torch.zeros(sum(sizes), dtype=torch.float64, device=device)
        self.on_host = pinned_like(self.on_gpu)

        def views(whole: torch.Tensor) -> Tensors:
            parts = zip(shapes.items(), whole.split(sizes), strict=True)
            return {name: part[: math.prod(shape)].view(shape) for (name, shape), part in parts}

        self.tensors = views(self.on_gpu)
        self.arrays = {name: each.numpy() for name, each in views(self.on_host).items()}


class BuiltStep:
    def __init__(self, name: str, conversion: Conversion, numbers: list[int], device: torch.device) -> None:
        self.network = Network.builtin(name, species=len(numbers), **conversion.parameters)
        self.weights = {name: each.contiguous() for name, each in conversion.weights.items()}
        self.numbers, self._device = numbers, device
        self._model = get_runtime().build(self.network, self.weights)
        self._bound_for: tuple[bytes, bytes] | None = None

    def is_bound_for(self, structure: Structure) -> bool:
        return self._bound_for == (structure.numbers.tobytes(), structure.periodic.tobytes())

    def _take_atoms(self, structure: Structure) -> None:
        atoms, self._bound_for = len(structure.numbers), None
        self._inputs = _Transfer({"positions": (atoms, 3), "cell": (3, 3)}, self._device)
        self._outputs = _Transfer(
            {"energies": (atoms, 1), "forces": (atoms, 3), "energy": (1, 1), "virial": (1, 9), "status": (2,)},
            self._device,
        )
        integers = {"species": np.searchsorted(self.numbers, structure.numbers), "periodic": structure.periodic}
        self._tensors = self._inputs.tensors | self._outputs.tensors
        self._tensors |= {
            name: torch.from_numpy(each.astype(np.int32)).to(self._device) for name, each in integers.items()
        }
        self._tensors["status"] = self._tensors["status"].view(torch.int64)
        self._make_room(_FIRST_EDGES_PER_ATOM * atoms)
        self._bound_for = (structure.numbers.tobytes(), structure.periodic.tobytes())

    def _make_room(self, edges: int) -> None:
        self.call = self._model.bind(self._tensors, sizes={"edges": min(edges, _MOST_EDGES)})

    def __call__(self, structure: Structure) -> Results:
        if not self.is_bound_for(structure):
            self._take_atoms(structure)
        inputs, outputs = self._inputs, self._outputs
        inputs.arrays["positions"][:], inputs.arrays["cell"][:] = structure.positions, structure.cell
        inputs.on_gpu.copy_(inputs.on_host, non_blocking=True)
        while True:
            self.call.replay()
            outputs.on_host.copy_(outputs.on_gpu)
            edges, fault = outputs.arrays["status"].view(np.int64).tolist()
            if fault != _TOO_MANY_EDGES:
                break
            if edges > _MOST_EDGES:
                raise Unserved(f"the structure has over {_MOST_EDGES} edges")
            self._make_room(math.ceil(_HEADROOM * edges))
        if fault == _BAD_GEOMETRY:
            raise Unserved("a position is not finite, or the cell is flat or far thinner than the cutoff")
        energy, virial = outputs.arrays["energy"].item(), outputs.arrays["virial"].reshape(3, 3)
        if not math.isfinite(energy + virial.sum()):
            raise Unserved("two atoms are closer than the radial tables reach, or the model's result is not finite")
        energies, forces = outputs.arrays["energies"][:, 0].copy(), outputs.arrays["forces"].copy()
        return Results(energy, energies, forces, (virial + virial.T) / 2, edges)
