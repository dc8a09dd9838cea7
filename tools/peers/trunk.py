"""The suite `trunk`: examples/pairformer_host beside the `boltz` package on the same weights, and BioNeMo-IR.

Each measurement is a new process, which finds the weights in the page cache and its kernels already compiled: the
host's in a signed bundle, and PyTorch's in its own cache.
"""

import argparse
import functools
import itertools
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from peers import names

TOOLS = Path(__file__).resolve().parents[1]
WORKER_COMMAND = [sys.executable, "-m", "peers.trunk_worker"]
HOST, BIONEMO, COMPILED, EAGER = CONTENDERS = (names.OURS, "BioNeMo-IR", "Boltz compiled", "Boltz eager")
BLOCKS = 48
PASSES = {384: 15, 768: 5, 1536: 3}  # The host's, for each length.
CHECKED_LENGTH = 384
# The rows of a triangle attention that Boltz takes at once, where all of them would not fit. Its own choice, 128
# above 384 tokens, is slower.
CHUNKS = {1536: 512}
# Each with its unit, the figure that it comes from, and that figure's worth in the unit.
QUANTITIES = {
    "pass": ("ms", "pass_ms", 1),
    "pass in bf16": ("ms", "bf16_pass_ms", 1),
    "start to first result": ("s", "start_seconds", 1),
    "peak memory": ("GiB", "peak_memory_bytes", 2**-30),
    "kernels loaded": ("ms", "load_kernels", 1),
}
# The host's error over that of PyTorch's autocast. The single track has TF32 products, where Boltz has f32 ones.
MOST_ERROR_RATIOS = {"z": 1.1, "s": 1.5}

Figures = dict[str, Any]  # Or "failure".


class Bench:
    """A folder with the weights and the bundle, and the processes that use them."""

    def __init__(self, cli: str, host: str, workload: str, timeout: float) -> None:
        self._cli, self._host, self._workload, self._timeout = cli, host, workload, timeout
        self._temporary = tempfile.TemporaryDirectory()
        self._weights, self._inputs, self._outputs, self._bundle, self._key, self._inductor = (
            Path(self._temporary.name, name) for name in ("weights", "inputs", "outputs", "bundle", "key", "inductor")
        )

    def _run(self, *words: object, **variables: object) -> Figures:
        environment = os.environ | {name: str(value) for name, value in variables.items()}
        began = time.time()
        try:
            done = subprocess.run(
                [str(word) for word in words], env=environment, capture_output=True, text=True, timeout=self._timeout
            )
        except subprocess.TimeoutExpired:
            return {"failure": f"no answer in {self._timeout:g} s; raise --timeout"}
        except OSError as error:
            return {"failure": str(error)}
        if done.returncode != 0:
            sys.stderr.write(done.stderr)
            return {"failure": (done.stderr.strip().splitlines() or ["its process died"])[-1]}
        figures: Figures = json.loads(done.stdout)
        return figures | {"start_seconds": figures.get("first_result_unix_time", time.time()) - began}

    def _run_worker(self, action: str, *words: object) -> Figures:
        paths = os.pathsep.join(filter(None, [str(TOOLS), os.environ.get("PYTHONPATH")]))
        files = ["--weights", self._weights, "--inputs", self._inputs]
        return self._run(
            *WORKER_COMMAND, action, *files, *words, PYTHONPATH=paths, TORCHINDUCTOR_CACHE_DIR=self._inductor
        )

    def _run_boltz(self, action: str, length: int, *words: str) -> Figures:
        chunk = ["--chunk", CHUNKS[length]] if length in CHUNKS else []
        return self._run_worker(action, "--length", length, *chunk, *words)

    def _run_host(self, *words: object) -> Figures:
        # It is free to compile, so that it can be seen not to.
        figures = self._run(
            *(self._host, "--weights", self._weights, *words),
            WARPKILN_BUNDLES=self._bundle,
            WARPKILN_TRUSTED_KEYS=f"{self._key}.pub",
            WARPKILN_CACHE_DIR=Path(self._temporary.name, "empty"),
        )
        if "failure" in figures:
            return figures
        if figures["kernels"]["compiles"] or figures["kernels"]["cache_hits"]:
            return {"failure": "the bundle did not serve it; build the host and the CLI from one commit"}
        return figures | figures["lengths"][0] | {"load_kernels": figures["start_up_ms"]["load_kernels"]}

    @functools.cached_property
    def errors(self) -> Figures:
        """Makes the weights and the bundle, and gives the host's and autocast's errors against a run in f32."""
        create = ["create", self._workload, "-o", self._bundle, "--sign", self._key]
        for step in (
            lambda: self._run_worker("make_problem", "--blocks", BLOCKS, "--length", CHECKED_LENGTH),
            lambda: self._run(self._cli, "bundle", "keygen", self._key, "--json"),
            lambda: self._run(self._cli, "bundle", *create, "--json"),
            lambda: self._run_host("--inputs", self._inputs, "--outputs", self._outputs, "--passes", 1),
            lambda: self._run_worker("compare", "--outputs", self._outputs),
        ):
            if "failure" in (figures := step()):
                return figures
        return {HOST: figures[str(self._outputs)], EAGER: figures["autocast"]}

    def compile(self, length: int) -> None:
        """If it fails, the measurement will compile, and report what goes wrong."""
        self._run_boltz("compile_block", length)

    def forget_tuning(self) -> None:
        """Inductor chose among each kernel's configs on a busy card. It chooses again when it has the card alone."""
        for file in self._inductor.rglob("*.best_config"):
            file.unlink()

    def measure(self, contender: str, length: int) -> Figures:
        if "failure" in self.errors:
            return self.errors
        if contender == BIONEMO:
            return self._run_worker("measure_bionemo", "--blocks", BLOCKS, "--length", length)
        if contender != HOST:
            return self._run_boltz("measure", length, *(["--compiled"] if contender == COMPILED else []))
        for track, error in self.errors[HOST].items():
            if not error <= MOST_ERROR_RATIOS[track] * self.errors[EAGER][track]:
                return {"failure": f"its {track} is off by {error:.2g}"}
        rounded = self._run_host(length, "--passes", PASSES[length], "--pair", "bf16")
        figures = self._run_host(length, "--passes", PASSES[length])
        return rounded if "failure" in rounded else figures | {"bf16_pass_ms": rounded["pass_ms"]}


_bench_for = functools.cache(Bench)


def _bench(arguments: argparse.Namespace) -> Bench:
    return _bench_for(arguments.warpkiln, arguments.trunk_host, arguments.trunk_workload, arguments.timeout)


def _contenders(arguments: argparse.Namespace) -> list[str]:
    return [name for name in CONTENDERS if not arguments.peers or name in arguments.peers]


def _quantities(arguments: argparse.Namespace, length: int) -> list[str]:
    return [quantity for quantity in QUANTITIES if re.search(arguments.rows, f"{quantity}, L {length}")]


def _lengths(arguments: argparse.Namespace) -> list[int]:
    return [length for length in PASSES if _quantities(arguments, length)]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    host, workload = TOOLS.parent / "build/bin/pairformer_host", TOOLS.parent / "examples/pairformer_host/workload.json"
    parser.add_argument("--trunk-host", default=str(host), help="trunk: the program to measure")
    parser.add_argument("--trunk-workload", default=str(workload), help="trunk: what its bundle is made from")


def warm(arguments: argparse.Namespace) -> None:
    """All that can share the card and the cores."""
    lengths = _lengths(arguments)
    if not lengths:
        return
    bench = _bench(arguments)
    with ThreadPoolExecutor() as pool:
        checked = pool.submit(lambda: bench.errors)
        list(pool.map(bench.compile, lengths if COMPILED in _contenders(arguments) else []))
        checked.result()
    bench.forget_tuning()


def run(arguments: argparse.Namespace) -> Iterator[dict[str, Any]]:
    """Each contender's figures, as they are measured. The slowest passes come last."""
    lengths = _lengths(arguments)
    if not lengths:
        return
    bench = _bench(arguments)
    turns = itertools.product(lengths, _contenders(arguments))
    for length, name in sorted(turns, key=lambda turn: turn[1] != HOST):
        figures = bench.measure(name, length)
        for quantity in _quantities(arguments, length):
            unit, figure, worth = QUANTITIES[quantity]
            if "failure" in figures or figure in figures:
                answer = figures if "failure" in figures else {"value": figures[figure] * worth}
                yield {"name": f"{quantity}, L {length}", "unit": unit, "answers": {name: answer}}
        if (length, name) == (lengths[-1], HOST) and "failure" not in bench.errors:
            for track in "zs":
                answers = {who: {"value": 100 * errors[track]} for who, errors in bench.errors.items()}
                yield {"name": f"error of {track}, L {CHECKED_LENGTH}", "unit": "%", "answers": answers}
