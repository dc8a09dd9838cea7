"""The suite `runtime`: the costs of launching, loading and compiling, beside those of Triton and CuPy."""

import argparse
import re
import statistics
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from peers import names, workers
from peers.commands import json_of
from peers.workers import Answer

WARM_PROCESSES = 3
# For each case of `warpkiln bench runtime`: its row and unit, and the peers' figure with whether their cache is warm.
CASES: dict[str, tuple[str, str, tuple[str, bool] | None]] = {
    "launch": ("Launch a held kernel", "µs", ("launch", True)),
    "template_launch": ("Find, check and launch a template", "µs", None),
    "lookup": ("Find a loaded kernel by shape", "ns", None),
    "threaded_lookup": ("The same, on a thread for each core", "ns", None),
    "disk_hit": ("Disk hit to ready to launch", "µs", ("further_kernel", True)),
    "first_launch": ("New runtime to first launch", "ms", ("first_kernel", True)),
    "cold_compile_tiny": ("Cold compile of a one-line kernel", "ms", ("further_kernel", False)),
    "cold_compile": ("Cold compile of gated_gemm", "ms", None),
}
PER_MICROSECOND = {"ns": 1e3, "µs": 1, "ms": 1e-3}


@dataclass(frozen=True)
class Row:
    """The peers have one, whose answer holds all their figures."""


def peers_costs(arguments: argparse.Namespace) -> dict[str, list[Answer]]:
    """For each peer, a process with an empty cache, and then several with the cache that it left."""
    peers = [each for each in (names.TRITON, names.CUPY) if each in (arguments.peers or [each])]
    with tempfile.TemporaryDirectory() as cache:
        variables = {"TRITON_CACHE_DIR": cache, "CUPY_CACHE_DIR": cache, "CUDA_CACHE_DISABLE": "1"}
        jobs = [(workers.Job("runtime_worker", Row(), peer), variables) for peer in peers * (1 + WARM_PROCESSES)]
        answers = list(workers.in_fresh_processes(jobs, arguments.timeout))
    return {peer: answers[at :: len(peers)] for at, peer in enumerate(peers)}


def run(arguments: argparse.Namespace) -> Iterator[dict[str, Any]]:
    if not any(re.search(arguments.rows, name) for name, _, _ in CASES.values()):
        return
    ours = json_of(arguments.warpkiln, "bench", "runtime", "--json", timeout=arguments.timeout)["results"]
    peers = peers_costs(arguments)
    for result in ours:
        name, unit, of_peers = CASES[result["name"]]
        figures = {names.FLOOR: result["floor_microseconds"], names.OURS: result["microseconds"]}
        answers = {who: {"value": each * PER_MICROSECOND[unit]} for who, each in figures.items() if each is not None}
        if of_peers:
            figure, is_warm = of_peers
            for peer, (cold, *warm) in peers.items():
                failed = next((each for each in (cold, *warm) if "failure" in each), None)
                times = (each[figure] * PER_MICROSECOND[unit] for each in (warm if is_warm else [cold]))
                answers[peer] = failed or {"value": statistics.median(times)}
        yield {"name": name, "unit": unit, "answers": answers}
