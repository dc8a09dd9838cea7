"""Times work on the GPU, and the rates of the card that the floors are made from."""

import fcntl
import functools
import itertools
import math
import os
import statistics
from collections.abc import Callable, Sequence
from typing import Any

import torch

REPLAYS = 15
ROTATED_BYTES = 400e6  # Several times any L2 cache.


def copies_to_rotate(bytes_moved: float) -> int:
    return math.ceil(ROTATED_BYTES / bytes_moved)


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
def bytes_per_microsecond() -> float:
    """Of a kernel: `copy_` would go to the copy engines, which are slower."""
    source, target = torch.randn(2, 1 << 28, dtype=torch.float32, device="cuda")
    return 2 * float(source.nbytes) / median_microseconds(lambda: torch.neg(source, out=target))


@functools.cache
def operations_per_microsecond() -> float:
    """Of a large product in bf16."""
    side = 8192
    a, b, out = torch.randn(3, side, side, dtype=torch.bfloat16, device="cuda")
    return 2 * side**3 / median_microseconds(lambda: torch.mm(a, b.T, out=out))


def exponentials_per_microsecond() -> float:
    """Each SM finds 16 in a cycle."""
    card = torch.cuda.get_device_properties()
    return float(16 * card.multi_processor_count * card.clock_rate / 1e3)


@functools.cache
def take_turns_at_tuning() -> None:
    """Workers compile side by side, but a tuner that shared the GPU with another would choose badly."""
    import triton.testing
    from torch._inductor.runtime.benchmarking import benchmarker

    lock = os.open(os.environ["TUNING_LOCK"], os.O_RDWR | os.O_CREAT)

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
