"""Warms and measures the equivariant benchmark's contenders."""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch._functorch import config

from peers import equivariant_rows as rows
from peers import names, timing
from peers.equivariant_contenders import call_for
from peers.equivariant_problems import DTYPES, Inputs, Tensors, formula_of, make_inputs
from peers.equivariant_rows import Row

DEVICE = "cuda"
BANDS = {"f32": 1e-5, "f64": 1e-12}  # Twice this for gradients.
SAMPLED_NODES, SAMPLED_ROWS = 8, 512  # At each end.
WARM_ROWS = 512
BY_NODE = ("a", "out")


def staged(stage: str, function: Callable[..., Any], given: Tensors) -> Callable[[], Tensors]:
    """Does now what comes before `stage`. `given` also has `grad_out` and `grad_grad_NAME`, where it needs them."""
    values = {name: each for name, each in given.items() if not name.startswith("grad_")}
    if stage == rows.FORWARD:
        return lambda: {"out": function(**values)}
    leaves = {name: each.detach().requires_grad_() for name, each in values.items()}
    results, incoming = [function(**leaves)], [given["grad_out"]]
    if stage == rows.DOUBLE_BACKWARD:
        cotangent = given["grad_out"].detach().requires_grad_()
        results = list(torch.autograd.grad(results, list(leaves.values()), cotangent, create_graph=True))
        incoming = [given[f"grad_grad_{name}"] for name in leaves]
        leaves["out"] = cotangent

    def run() -> Tensors:
        gradients = torch.autograd.grad(results, list(leaves.values()), incoming, retain_graph=True)
        return dict(zip(leaves, gradients, strict=True))

    return run


def with_cotangents(row: Row, inputs: Inputs) -> Tensors:
    given = dict(inputs.values)
    if row.stage in rows.STAGES[1:]:
        given["grad_out"] = next(iter(given.values())).new_empty(inputs.out_shape).normal_()
    if row.stage == rows.DOUBLE_BACKWARD:
        given |= {f"grad_grad_{name}": torch.randn_like(each) for name, each in inputs.values.items()}
    return given


class Step:
    """A contender's work on one set of inputs. Its results have the names of the tensors that they are shaped as."""

    def __init__(self, row: Row, contender: str, row_count: int | None = None) -> None:
        inputs = make_inputs(row.problem, row.dtype, DEVICE, row_count)
        self.row, self.indices, self.given = row, inputs.indices, with_cotangents(row, inputs)
        self.call = call_for(row, contender, self.indices, DEVICE)
        self.run = staged(row.stage, self.call.run, self.given)

    def _samples(self) -> tuple[Any, Any]:
        """The nodes, and the edges or rows, whose results are checked. Those edges are all that reach those nodes."""
        count = len(next(iter(self.given.values())))
        places = torch.arange(count, device=DEVICE)
        if "senders" not in self.indices:
            sampled = (places < SAMPLED_ROWS) | (places >= count - SAMPLED_ROWS)
            return slice(None), sampled if self.row.problem == rows.PRODUCT else slice(None)
        nodes = (places < SAMPLED_NODES) | (places >= count - SAMPLED_NODES)
        return nodes, nodes[self.indices["senders"]] | nodes[self.indices["receivers"]]

    def faults(self, results: Tensors) -> list[str]:
        nodes, edges = self._samples()
        order = self.call.weight_order

        def part(name: str, tensor: torch.Tensor) -> torch.Tensor:
            name = name.rpartition("_")[2]
            tensor = tensor if "senders" in self.indices and name in BY_NODE else tensor[edges]
            return (tensor[:, order.argsort()] if name == "weight" and order is not None else tensor).double()

        formula = formula_of(self.row.problem, "f64", DEVICE)
        formula = functools.partial(formula, **{name: each[edges] for name, each in self.indices.items()})
        expected = staged(self.row.stage, formula, {name: part(name, each) for name, each in self.given.items()})()
        band = BANDS[self.row.dtype] * (1 if self.row.stage == rows.FORWARD else 2)
        faults = []
        for name, exact in expected.items():
            found, chosen = part(name, results[name]), nodes if name in BY_NODE else slice(None)
            error = float((found - exact)[chosen].norm() / exact[chosen].norm())
            faults += [] if error <= band else [f"its result for {name} is off by {error:.2g}"]
        return faults


def bytes_moved(row: Row) -> int:
    """Each input and each result, once."""
    inputs = make_inputs(row.problem, row.dtype, "meta")
    values, out = sum(each.numel() for each in inputs.values.values()), math.prod(inputs.out_shape)
    elements = {rows.FORWARD: values + out, rows.BACKWARD: 2 * values + out, rows.DOUBLE_BACKWARD: 3 * values + 2 * out}
    return int(elements[row.stage] * DTYPES[row.dtype].itemsize)


@config.patch(donated_buffer=False)  # The backward runs many times.
def warm(row: Row, contender: str) -> dict[str, Any]:
    if contender == names.COMPILE:
        timing.take_turns_at_tuning()
    if contender != names.FLOOR:
        step = Step(row, contender, None if contender == names.COMPILE else WARM_ROWS)
        step.faults(step.run())  # So that the formula is ready too.
    return {}


@config.patch(donated_buffer=False)
def measure(row: Row, contender: str) -> dict[str, Any]:
    if contender == names.FLOOR:
        return {"value": bytes_moved(row) / timing.bytes_per_microsecond()}
    steps = [Step(row, contender) for _ in range(timing.copies_to_rotate(bytes_moved(row)))]
    runs = [step.run for step in steps]
    for run in runs:
        run()
    answer: dict[str, Any] = {}
    try:
        microseconds, results = timing.replay_microseconds(runs)
    except RuntimeError as error:
        answer["note"] = f"timed by events, as it could not be captured ({str(error).splitlines()[0]})"
        microseconds, results = timing.median_microseconds(lambda: [run() for run in runs]) / len(runs), runs[0]()
    if faults := steps[0].faults(results):
        return {"failure": f"it took {microseconds:.1f} µs, but {', '.join(faults)}"}
    return answer | {"value": microseconds}
