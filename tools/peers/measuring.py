"""One run of the chosen suites: all compile side by side, and then each is measured on an idle machine."""

import argparse
import contextlib
import datetime
import importlib
import sys
import time
import traceback
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from peers import names, pooled
from peers.results import Results
from peers.workers import Job, Pool

# Each has `run(arguments)`, which yields rows, and may have `add_arguments(parser)` and `warm(arguments)`.
# The first may have `start(arguments)`, for work on one core while the pooled suites are timed on the card.
# The trunk is last, since its longest passes take as long as all the others here, and a run may be cut short.
LONE_SUITES = {
    name: importlib.import_module(f"peers.{name}")
    for name in (
        "prewarm",
        "runtime",
        "compiling",
        "host_time",
        "first_call",
        "growth",
        "sampler",
        "whole",
        "potentials",
        "trunk",
    )
}
SUITES = [*pooled.SUITES, *LONE_SUITES]
_BEGAN = time.monotonic()


@dataclass(frozen=True)
class _Card:
    name: str = "The card"


def _say(text: str) -> None:
    print(f"[{time.monotonic() - _BEGAN:3.0f} s] {text}", flush=True)


def _take(suite: str, rows: Iterable[dict[str, Any]], arguments: argparse.Namespace, results: Results) -> None:
    taken = []
    try:
        for row in rows:
            results.add(suite, row)
            taken.append(row["name"])
            cells = (f"{who} {each.get('failure') or round(each['value'], 2)}" for who, each in row["answers"].items())
            _say(f"{row['name']}, {row['unit']}: {'; '.join(cells)}")
    except Exception as error:
        traceback.print_exc()
        results.fail(suite, type(error).__name__)
        return
    if taken and not arguments.rows and not arguments.peers:
        results.keep_only(suite, taken)


def _description(card: dict[str, Any], arguments: argparse.Namespace) -> dict[str, Any]:
    if "failure" in card:
        sys.exit(f"This benchmark needs PyTorch and a GPU, but its first worker failed: {card['failure']}")
    choices = {name: getattr(arguments, name) for name in ("suites", "rows", "peers", "also")}
    return {"date": datetime.date.today().isoformat(), **card, **choices}


def run(arguments: argparse.Namespace, results: Results) -> None:
    jobs = {suite: pooled.jobs_of(suite, arguments) for suite in arguments.suites if suite in pooled.SUITES}
    lone = {suite: LONE_SUITES[suite] for suite in arguments.suites if suite in LONE_SUITES}
    if not lone and not any(jobs.values()):
        sys.exit("--rows matches no row of these suites; docs/performance.md has their names.")
    card = Job("card", _Card(), "")
    every_job = [job for each in jobs.values() for job in each]
    # The floors share the card's worker, and so the rates that the page states.
    floors = [job for job in every_job if job.contender == names.FLOOR]
    batches = [[card, *floors], *pooled.batches_of([job for job in every_job if job.contender != names.FLOOR])]
    with contextlib.closing(Pool(min(len(batches), arguments.jobs), arguments.timeout)) as pool:
        threads = ThreadPoolExecutor()
        warming = [threads.submit(module.warm, arguments) for module in lone.values() if hasattr(module, "warm")]
        pool.warm(batches, arguments.compile_seconds)
        for error in filter(None, (each.exception() for each in warming)):
            traceback.print_exception(error)  # That suite may still run.
        _say("Compiled")
        results.begin_run(_description(pool.measure(card), arguments))
        for module in lone.values():
            if hasattr(module, "start"):
                module.start(arguments)
        for suite, its_jobs in jobs.items():
            _take(suite, pooled.measure(pool, its_jobs), arguments, results)
    for suite, module in lone.items():
        _take(suite, module.run(arguments), arguments, results)
    results.finish_run()
