"""The suite `growth`: the time and memory of a hit, in a small disk cache and in a large one."""

import argparse
import functools
import re
import statistics
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from peers import names, workers

ENTRIES = (1000, 100_000)
PROCESSES = 3
QUANTITIES = {"Time of a hit": ("µs", "microseconds"), "Memory added": ("MiB", "mebibytes")}


@dataclass(frozen=True)
class Row:
    entries: int
    fills: bool = False


@functools.cache
def _folder() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory()


def _answers(rows: list[Row], arguments: argparse.Namespace) -> list[workers.Answer]:
    jobs = [
        (workers.Job("growth_worker", row, names.OURS), {"WARPKILN_CACHE_DIR": f"{_folder().name}/{row.entries}"})
        for row in rows
    ]
    return list(workers.in_fresh_processes(jobs, arguments.timeout))


def _name(quantity: str, entries: int) -> str:
    return f"{quantity}, among {entries:,} entries"


def _is_chosen(arguments: argparse.Namespace) -> bool:
    return any(re.search(arguments.rows, _name(quantity, entries)) for quantity in QUANTITIES for entries in ENTRIES)


def warm(arguments: argparse.Namespace) -> None:
    """If it fails, the measurement finds its kernels missing."""
    if _is_chosen(arguments):
        _answers([Row(entries, fills=True) for entries in ENTRIES], arguments)


def run(arguments: argparse.Namespace) -> Iterator[dict[str, Any]]:
    if not _is_chosen(arguments):
        return
    answers = _answers(PROCESSES * [Row(entries) for entries in ENTRIES], arguments)
    for quantity, (unit, figure) in QUANTITIES.items():
        for at, entries in enumerate(ENTRIES):
            its = answers[at :: len(ENTRIES)]
            failed = next((each for each in its if "failure" in each), None)
            answer = failed or {"value": statistics.median(each[figure] for each in its)}
            yield {"name": _name(quantity, entries), "unit": unit, "answers": {names.OURS: answer}}
