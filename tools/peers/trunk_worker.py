"""A process that does one of PyTorch's jobs in the trunk benchmark, and prints its figures as JSON."""

import argparse
import itertools
import json
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file

from peers import trunk_problem
from peers.trunk_problem import Tensors

DEVICE = "cuda"
LONG_PASS_MS = 1000  # Such a pass is timed once, and has nothing to gain from a graph.
REPLAYS = 5


class Boltz:
    """Its blocks in bf16 autocast, as Boltz-2 runs them, with every setting that makes them faster."""

    def __init__(self, weights: Tensors, compiled: bool, chunk: int | None) -> None:
        torch.set_float32_matmul_precision("high")
        trunk = trunk_problem.trunk_with(weights)
        for name, module in trunk.named_modules():
            if isinstance(module, torch.nn.Linear) and (".tri_" in name or ".transition_z" in name):
                module.bfloat16()  # Autocast would do so in every pass.
        # The blocks share their code, so one compile serves all.
        self.blocks = [torch.compile(block, dynamic=False) if compiled else block for block in trunk.layers]
        self.chunk = chunk

    @torch.no_grad()
    def run(self, state: Tensors, first: int = 0, end: int | None = None) -> None:
        with torch.autocast(DEVICE, torch.bfloat16, cache_enabled=False):
            for block in self.blocks[first:end]:
                s, z = block(state["s"], state["z"], state["mask"], state["pair_mask"], self.chunk)
                state.update(s=s, z=z)


def mark() -> torch.cuda.Event:
    event = torch.cuda.Event(enable_timing=True)
    event.record()
    return event


def replay_milliseconds(run: Callable[[], object]) -> float:
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        run()
    marks = []
    for _ in range(REPLAYS + 1):
        graph.replay()
        marks.append(mark())
    torch.cuda.synchronize()
    return float(statistics.median(start.elapsed_time(end) for start, end in itertools.pairwise(marks)))


def measure(arguments: argparse.Namespace) -> dict[str, Any]:
    model = Boltz(load_file(arguments.weights, DEVICE), arguments.compiled, arguments.chunk)
    state = trunk_problem.seeded_inputs(arguments.length, DEVICE)
    model.run(state, end=1)
    torch.cuda.reset_peak_memory_stats()  # What a compile takes is not the pass's.
    start = mark()
    model.run(state, first=1)
    if not state["s"].isfinite().all():
        return {"failure": "its result is not finite"}
    figures = {"first_result_unix_time": time.time(), "peak_memory_bytes": torch.cuda.max_memory_allocated()}

    # With the first block again, that makes a whole pass in which nothing is done for the first time.
    model.run(state, end=1)
    end = mark()
    end.synchronize()
    milliseconds = start.elapsed_time(end)
    if milliseconds < LONG_PASS_MS:
        milliseconds = min(milliseconds, replay_milliseconds(lambda: model.run(dict(state))))
    return figures | {"pass_ms": milliseconds}


def measure_bionemo(arguments: argparse.Namespace) -> dict[str, Any]:
    from peers import bionemo_trunk

    run = bionemo_trunk.warm_pass(arguments.blocks, trunk_problem.seeded_inputs(arguments.length, DEVICE))
    return {"bf16_pass_ms": replay_milliseconds(run)}


def compile_block(arguments: argparse.Namespace) -> dict[str, Any]:
    model = Boltz(trunk_problem.seeded_weights(1, DEVICE), True, arguments.chunk)
    model.run(trunk_problem.seeded_inputs(arguments.length, DEVICE))
    torch.cuda.synchronize()
    return {}


def make_problem(arguments: argparse.Namespace) -> dict[str, Any]:
    save_file(trunk_problem.seeded_weights(arguments.blocks, DEVICE), arguments.weights)
    save_file(trunk_problem.seeded_inputs(arguments.length, DEVICE, arguments.length // 20), arguments.inputs)
    return {}


def compare(arguments: argparse.Namespace) -> dict[str, Any]:
    trunk = trunk_problem.trunk_with(load_file(arguments.weights, DEVICE))
    inputs = load_file(arguments.inputs, DEVICE)
    exact = trunk_problem.result_of(trunk, inputs)
    results = {str(file): load_file(file) for file in arguments.outputs}
    results["autocast"] = trunk_problem.result_of(trunk, inputs, autocast=True)
    return {name: trunk_problem.errors(result, exact) for name, result in results.items()}


def main() -> None:
    actions = {action.__name__: action for action in (measure, measure_bionemo, compile_block, make_problem, compare)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=actions)
    parser.add_argument("--weights", type=Path)
    parser.add_argument("--inputs", type=Path)
    parser.add_argument("--outputs", type=Path, nargs="+", help="the host's")
    parser.add_argument("--blocks", type=int)
    parser.add_argument("--length", type=int)
    parser.add_argument("--chunk", type=int, help="rows of a triangle attention at once; all by default")
    parser.add_argument("--compiled", action="store_true")
    arguments = parser.parse_args()
    try:
        answer = actions[arguments.action](arguments)
    except torch.OutOfMemoryError:
        answer = {"failure": "out of memory"}
    print(json.dumps(answer))


if __name__ == "__main__":
    main()
