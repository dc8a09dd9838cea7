"""The suite `prewarm`: compiling into a cold cache on eight cores, whose floor is an eighth of the time on one."""

import argparse
import re
import tempfile
import time
from collections.abc import Iterator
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


def run(arguments: argparse.Namespace) -> Iterator[dict[str, Any]]:
    if re.search(arguments.rows, NAME):
        figures = {names.OURS: seconds_with(CORES, arguments), names.FLOOR: seconds_with(1, arguments) / CORES}
        yield {"name": NAME, "unit": "s", "answers": {who: {"value": each} for who, each in figures.items()}}
