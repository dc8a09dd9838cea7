"""A process that warms and measures the pair stack's contenders."""

from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from peers.pair_contenders import CALLS, Call
from peers.pair_problems import WIDTH, Tensors, formula_of, make_inputs
from peers.pair_rows import Row
from peers.serving import replay_microseconds, serve, take_turns_at_tuning

COPIES = 4  # Of at least 38 MB each, so none is still in L2 when its turn comes again.
BAND = 1e-2  # Twice this for whole modules and gradients.
SINGLE_OPS = ("contraction", "layer_norm", "pair_bias", "triangle_attention")
MASKED = -1e4


class Step:
    """A contender's work on one set of inputs."""

    def __init__(self, row: Row, contender: str) -> None:
        self.row = row
        self.given = make_inputs(row.op, row.length)
        for tensor in self.given.values():
            tensor.requires_grad_(row.trains and tensor.is_floating_point())
        self.call: Call = CALLS[contender](row, self.given)
        self.incoming: torch.Tensor | None = None

    def __call__(self) -> Tensors:
        with torch.set_grad_enabled(self.row.trains):
            output = self.call.run()
        if not self.row.trains:
            return {"output": output}
        if self.incoming is None:
            self.incoming = torch.randn_like(output)
        return {"output": output.detach(), **gradients(output, self.call.inputs, self.incoming)}

    def faults(self, results: Tensors) -> list[str]:
        exact = {name: each.detach().float() if each.is_floating_point() else each for name, each in self.given.items()}
        for name, each in exact.items():
            each.requires_grad_(self.given[name].requires_grad)
        with sdpa_kernel(SDPBackend.MATH):
            output = formula_of(self.row.op)(exact)
        expected = {"output": output.detach()}
        if self.incoming is not None:
            expected |= gradients(output, exact, self.incoming.float())
        results = results | {"output": self.call.as_formula(results["output"]).detach()}
        faults = []
        for name in sorted(results.keys() & expected.keys()):
            band = BAND if name == "output" and self.row.op in SINGLE_OPS else 2 * BAND
            error = relative_error(results[name].float(), expected[name], self.row.op == "pair_bias")
            if not error <= band:
                faults.append(f"{name if name == 'output' else 'grad_' + name} is off by {error:.2g}")
        return faults


def gradients(output: torch.Tensor, inputs: Tensors, incoming: torch.Tensor) -> Tensors:
    leaves = {name: each for name, each in inputs.items() if each.requires_grad}
    return dict(zip(leaves, torch.autograd.grad(output, list(leaves.values()), incoming), strict=True))


def relative_error(found: torch.Tensor, exact: torch.Tensor, has_masked_entries: bool) -> float:
    if has_masked_entries:  # Their size would hide every error.
        found, exact = (each.masked_fill(each < MASKED, -8) for each in (found, exact))
    return float((found - exact).norm() / exact.norm())


def peak_bytes(step: Step) -> int:
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    step()
    return int(torch.cuda.max_memory_allocated() - before)


def warm(row: Row, contender: str) -> dict[str, Any]:
    Step(row, contender)()
    return {}


def measure(row: Row, contender: str) -> dict[str, Any]:
    steps = [Step(row, contender) for _ in range(COPIES)]
    for step in steps:
        step()
    pair_tensors = peak_bytes(steps[0]) / (row.length**2 * WIDTH * 2)
    microseconds, results = replay_microseconds(steps)
    if faults := steps[0].faults(results):
        return {"failure": f"it took {microseconds:.1f} µs, but {', '.join(faults)}"}
    return {"microseconds": microseconds, "pair_tensors": pair_tensors}


if __name__ == "__main__":
    take_turns_at_tuning()
    serve({"warm": warm, "measure": measure}, Row)
