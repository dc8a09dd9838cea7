"""The microseconds that Triton or CuPy takes over a one-line kernel, with a context already made."""

import functools
import statistics
import time
from collections.abc import Callable
from typing import Any

import cupy
import torch
import triton
import triton.language as tl

from peers.names import CUPY, TRITON
from peers.runtime import Row

Launcher = Callable[[], object]
Peer = tuple[Callable[[int], Launcher], Callable[[], object]]  # A launcher for each factor; a wait for the GPU.


@triton.jit
def scale(data: tl.tensor, count: tl.tensor, factor: tl.constexpr) -> None:
    index = tl.arange(0, 128)
    tl.store(data + index, factor * tl.load(data + index, index < count), index < count)


@functools.cache
def triton_peer() -> Peer:
    data = torch.zeros(128, device="cuda")
    return lambda factor: lambda: scale[(1,)](data, 128, factor), torch.cuda.synchronize


@functools.cache
def cupy_peer() -> Peer:
    arguments = cupy.zeros(128, "float32"), cupy.int32(128)
    head = 'extern "C" __global__ void scale(float* data, int count)'

    def launcher(factor: int) -> Launcher:
        kernel = cupy.RawKernel(f"{head} {{ if (threadIdx.x < count) data[threadIdx.x] *= {factor}; }}", "scale")
        return lambda: kernel((1,), (128,), arguments)

    return launcher, cupy.cuda.Device().synchronize


PEERS = {TRITON: triton_peer, CUPY: cupy_peer}


def warm(row: Row, contender: str) -> dict[str, Any]:
    PEERS[contender]()
    return {}


def measure(row: Row, contender: str) -> dict[str, Any]:
    launcher, wait = PEERS[contender]()

    def microseconds(launch: Launcher, times: int) -> float:
        wait()
        start = time.perf_counter()
        for _ in range(times):
            launch()
        return 1e6 * (time.perf_counter() - start) / times

    first, *further = (microseconds(launcher(factor), 1) for factor in range(2, 12))
    held = launcher(2)
    launch = statistics.median(microseconds(held, 500) for _ in range(21))
    return {"first_kernel": first, "further_kernel": statistics.median(further), "launch": launch}
