"""The suite `prewarm`: compiling into a cold cache on eight cores, whose floor is an eighth of the time on one."""

import argparse
import re
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from peers import names
from peers.commands import json_of

CORES = 8
NAME = f"Prewarm on {CORES} cores"
GRID = ["gated_gemm", "dtype=bf16", "K=64,128,256", "N=64..256:64", "has_mask=true,false", "M=589824"]


def seconds_with(cores: int, arguments: argparse.Namespace) -> float:
    words = ["prewarm", *GRID, "--arch=80,90", f"--jobs={cores}", "--json"]
    timeout = arguments.timeout * CORES / cores
    with tempfile.TemporaryDirectory() as cache:
        began = time.monotonic()
        json_of(arguments.warpkiln, *words, timeout=timeout, WARPKILN_CACHE_DIR=cache, CUDA_CACHE_DISABLE="1")
        return time.monotonic() - began


_on_one_core: list[Future[float]] = []


def start(arguments: argparse.Namespace) -> None:
    if re.search(arguments.rows, NAME):
        _on_one_core.append(ThreadPoolExecutor(1).submit(seconds_with, 1, arguments))


def run(arguments: argparse.Namespace) -> Iterator[dict[str, Any]]:
    if _on_one_core:
        floor = _on_one_core.pop().result() / CORES
        figures = {names.OURS: seconds_with(CORES, arguments), names.FLOOR: floor}
        yield {"name": NAME, "unit": "s", "answers": {who: {"value": each} for who, each in figures.items()}}
