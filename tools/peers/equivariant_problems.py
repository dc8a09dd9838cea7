"""The equivariant benchmark's problems: their inputs, and what e3nn, MACE or plain PyTorch make of them."""

import functools
import importlib
import itertools
import random
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from peers.equivariant_rows import CONTRACTION, FULL, LARGE, LINEAR, MEDIUM, PRODUCT, TRANSPOSE

Tensors = dict[str, torch.Tensor]
CHANNELS, NEIGHBOURS, REACH, ELEMENTS = 128, 40, 200, 10
DTYPES = {"f32": torch.float32, "f64": torch.float64}
FULL_IRREPS = "32x0e+32x1o+32x2e", "1x0e+1x1o+1x2e", "32x0e+32x1o+32x2e"
# The highest degrees of a, b and out.
DEGREES = {LARGE: (2, 3, 3), PRODUCT: (2, 3, 3), MEDIUM: (1, 3, 2)}
ROW_COUNTS = {LARGE: 4096, MEDIUM: 4096, PRODUCT: 50_000, CONTRACTION: 8192, LINEAR: 200_000, TRANSPOSE: 50_000}
ROW_COUNTS[FULL] = 50_000


def harmonics(degree: int, copies: int = 1) -> str:
    return "+".join(f"{copies}x{each}{'eo'[each % 2]}" for each in range(degree + 1))


def channelwise(problem: str) -> tuple[str, str, str, list[tuple[Any, ...]]]:
    """The irreps and the instructions, as MACE makes them."""
    a, b, out = DEGREES[problem]
    triples = itertools.product(range(out + 1), range(a + 1), range(b + 1))
    paths = [(k, i, j) for k, i, j in triples if abs(i - j) <= k <= i + j and (i + j + k) % 2 == 0]
    irreps = "+".join(f"{CHANNELS}x{k}{'eo'[k % 2]}" for k, _, _ in paths)
    return harmonics(a, CHANNELS), harmonics(b), irreps, [(i, j, at, "uvu", True) for at, (_, i, j) in enumerate(paths)]


def make_graph(nodes: int) -> Tensors:
    """Sorted by receiver, each of which has 40 senders within 200. It is symmetric, or OpenEquivariance's deterministic
    mode would be wrong: a ring with chords, shuffled in runs of 16 nodes."""
    run = 16
    steps = torch.tensor(random.Random(0).sample(range(1, REACH - 2 * run + 3), NEIGHBOURS // 2))
    names = (torch.arange(nodes) // run + torch.rand(nodes) / 2).argsort()
    neighbours = names[(torch.arange(nodes)[:, None] + torch.cat([steps, -steps])) % nodes]
    senders = neighbours[names.argsort()].sort().values.flatten()
    receivers = torch.arange(nodes).repeat_interleave(NEIGHBOURS)
    return {"senders": senders, "receivers": receivers, "order": senders.argsort(stable=True)}


@dataclass
class Inputs:
    values: Tensors
    out_shape: tuple[int, int]
    indices: Tensors = field(default_factory=dict)


def make_inputs(problem: str, dtype: str, device: str, rows: int | None = None) -> Inputs:
    rows = rows or ROW_COUNTS[problem]
    indices: Tensors = {}
    shapes: dict[str, tuple[int, ...]]
    if problem in DEGREES:
        _, _, out, instructions = channelwise(problem)
        indices = {} if problem == PRODUCT else make_graph(rows)
        edges = rows * NEIGHBOURS if indices else rows
        a, b = ((degree + 1) ** 2 for degree in DEGREES[problem][:2])
        shapes = {"a": (rows, CHANNELS * a), "b": (edges, b), "weight": (edges, CHANNELS * len(instructions))}
        width = sum(CHANNELS * (2 * int(each[-2]) + 1) for each in out.split("+"))
    elif problem == CONTRACTION:
        shapes, width = {"x": (rows, CHANNELS, 16), "weight": (ELEMENTS, 86, CHANNELS)}, 4 * CHANNELS
        indices = {"elements": torch.randint(ELEMENTS, (rows,))}
        indices["order"] = indices["elements"].argsort(stable=True)
    elif problem == LINEAR:
        shapes, width = {"x": (rows, CHANNELS), "weight": (ELEMENTS, CHANNELS, CHANNELS)}, CHANNELS
        indices = {"counts": torch.tensor(group_counts(rows))}
    elif problem == FULL:
        shapes, width = {"a": (rows, 288), "b": (rows, 9), "weight": (11 * 32 * 32,)}, 288
    else:
        shapes, width = {"x": (rows, 16 * CHANNELS)}, 16 * CHANNELS
    values = {name: torch.randn(shape, dtype=DTYPES[dtype], device=device) for name, shape in shapes.items()}
    return Inputs(values, (rows, width), {name: each.to(device) for name, each in indices.items()})


def group_counts(rows: int) -> list[int]:
    ends = [rows * group**2 // ELEMENTS**2 for group in range(ELEMENTS + 1)]
    return [end - start for start, end in itertools.pairwise(ends)]


def _mace_contraction() -> Any:
    """MACE's class, without the rest of MACE, which needs an older e3nn and much else."""
    root = Path(importlib.import_module("mace").__path__[0])
    for name in ("modules", "tools"):
        package = sys.modules[f"mace.{name}"] = ModuleType(f"mace.{name}")
        package.__path__ = [str(root / name)]
    return importlib.import_module("mace.modules.symmetric_contraction").SymmetricContraction


def _module(problem: str) -> Any:
    import e3nn
    from e3nn import o3

    e3nn.set_optimization_defaults(jit_script_fx=False)  # torch.compile cannot see into TorchScript.
    if problem == FULL:
        return o3.FullyConnectedTensorProduct(*FULL_IRREPS, internal_weights=False, shared_weights=True)
    if problem in DEGREES:
        return o3.TensorProduct(*channelwise(problem), shared_weights=False, _optimize_einsums=False)
    irreps = (o3.Irreps(harmonics(degree, CHANNELS)) for degree in (3, 1))
    return _mace_contraction()(*irreps, correlation=3, num_elements=ELEMENTS)


@functools.cache
def formula_of(problem: str, dtype: str, device: str) -> Callable[..., torch.Tensor]:
    """It takes the inputs and indices by name."""
    if problem == LINEAR:  # It is told the counts on the host, which spares it a wait.
        return lambda x, weight, counts: torch.cat(list(map(torch.mm, x.split(group_counts(len(x))), weight)))
    if problem == TRANSPOSE:
        widths = [CHANNELS * (2 * degree + 1) for degree in range(4)]
        return lambda x: torch.cat([each.unflatten(1, (CHANNELS, -1)).mT.flatten(1) for each in x.split(widths, 1)], 1)
    torch.set_default_dtype(torch.float64)  # Or their coefficients are rounded.
    try:
        module = _module(problem).to(device, DTYPES[dtype])
    finally:
        torch.set_default_dtype(torch.float32)
    if problem in (FULL, PRODUCT):
        return lambda a, b, weight: module(a, b, weight)

    def convolve(a: Any, b: Any, weight: Any, senders: Any, receivers: Any, order: Any = None) -> Any:
        messages = module(a[senders], b, weight)
        return messages.new_zeros(len(a), messages.shape[1]).index_add(0, receivers, messages)

    if problem != CONTRACTION:
        return convolve
    sizes = {name: each.shape[1] for name, each in module.named_parameters()}

    def contract(x: Any, weight: Any, elements: Any, order: Any) -> Any:
        parameters = dict(zip(sizes, weight.split(list(sizes.values()), 1), strict=True))
        return torch.func.functional_call(
            module, parameters, (x, torch.nn.functional.one_hot(elements, ELEMENTS).to(x.dtype))
        )

    return contract
