"""The inside of a worker: one JSON request a line in, one JSON answer a line out."""

import fcntl
import functools
import itertools
import json
import os
import statistics
import sys
import traceback
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

REPLAYS = 15


def median_microseconds(enqueue: Callable[[], object]) -> float:
    marks = [torch.cuda.Event(enable_timing=True) for _ in range(REPLAYS + 1)]
    for mark in marks:
        enqueue()
        mark.record()
    torch.cuda.synchronize()
    return float(statistics.median(1e3 * start.elapsed_time(end) for start, end in itertools.pairwise(marks)))


def replay_microseconds(steps: Sequence[Callable[[], Any]]) -> tuple[float, Any]:
    """The median time of a step over back-to-back graph replays, and what the first step wrote in them."""
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=torch.cuda.current_stream()):
        results = [step() for step in steps]
    return median_microseconds(graph.replay) / len(steps), results[0]


@functools.cache
def take_turns_at_tuning() -> None:
    """Workers compile side by side, but a tuner that shared the GPU with another would choose badly."""
    import triton.testing
    from torch._inductor.runtime.benchmarking import benchmarker

    lock = os.open(sys.argv[1], os.O_RDWR)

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
    torch._dynamo.config.recompile_limit = 64


def serve(actions: Mapping[str, Callable[[Any, str], dict[str, Any]]], row_type: type) -> None:
    # Peers print as they please, so the answers get a descriptor of their own.
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    torch.cuda.set_stream(torch.cuda.Stream())  # The default one cannot be captured.
    for line in sys.stdin:
        action, row, contender = json.loads(line)
        torch.manual_seed(0)
        try:
            answer = actions[action](row_type(**row), contender)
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
