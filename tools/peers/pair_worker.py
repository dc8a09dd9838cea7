"""A process that warms and measures contenders: one JSON request a line in, one JSON answer a line out."""

import fcntl
import itertools
import json
import os
import statistics
import sys
import traceback
from collections.abc import Callable
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from peers.pair_contenders import CALLS, Call
from peers.pair_problems import WIDTH, Tensors, formula_of, make_inputs
from peers.pair_rows import Row

COPIES = 4  # Of at least 38 MB each, so none is still in L2 when its turn comes again.
REPLAYS = 15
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


def replay_microseconds(steps: list[Step]) -> tuple[float, Tensors]:
    """The median time of a step over back-to-back graph replays, and what the first step wrote in them."""
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=torch.cuda.current_stream()):
        results = [step() for step in steps]
    marks = [torch.cuda.Event(enable_timing=True) for _ in range(REPLAYS + 1)]
    for mark in marks:
        graph.replay()
        mark.record()
    torch.cuda.synchronize()
    spans = (1e3 * start.elapsed_time(end) for start, end in itertools.pairwise(marks))
    return float(statistics.median(spans)) / len(steps), results[0]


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


def take_turns_at_tuning(lock_file: str) -> None:
    """Workers compile side by side, but a tuner that shared the GPU with another would choose badly."""
    import triton.testing
    from torch._inductor.runtime.benchmarking import benchmarker

    lock = os.open(lock_file, os.O_RDWR)

    def in_turn(benchmark: Callable[..., Any]) -> Callable[..., Any]:
        def run(function: Callable[[], object], *args: Any, **kwargs: Any) -> Any:
            function()  # The first call may compile.
            fcntl.flock(lock, fcntl.LOCK_EX)
            try:
                return benchmark(function, *args, **kwargs)
            finally:
                fcntl.flock(lock, fcntl.LOCK_UN)

        return run

    triton.testing.do_bench = in_turn(triton.testing.do_bench)
    benchmarker.benchmark_gpu = in_turn(benchmarker.benchmark_gpu)


def main() -> None:
    # Peers print as they please, so the answers get a descriptor of their own.
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    take_turns_at_tuning(sys.argv[1])
    torch._dynamo.config.recompile_limit = 64
    torch.cuda.set_stream(torch.cuda.Stream())  # The default one cannot be captured.
    for line in sys.stdin:
        action, row, contender = json.loads(line)
        torch.manual_seed(0)
        try:
            answer = {"warm": warm, "measure": measure}[action](Row(**row), contender)
            torch.cuda.synchronize()
        except ImportError as error:
            answer = {"failure": str(error)}
        except Exception as error:
            traceback.print_exc()
            # It may have left the GPU's context broken.
            answer = {"failure": f"{type(error).__name__}: {error}".splitlines()[0], "needs_restart": True}
        if "needs_restart" not in answer:
            torch.cuda.empty_cache()
        print(json.dumps(answer), file=answers)


if __name__ == "__main__":
    main()
