"""Runs builds side by side, and shows how far they are while kernels compile."""

import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait

from warpkiln._runtime import Runtime

_WIDTH = 30

Jobs = Sequence[Callable[[], None]]


def run_with_progress(runtime: Runtime, builds: Jobs, meanwhile: Jobs) -> None:
    """The calling thread does as many of the jobs `meanwhile` as it has time for."""
    before, compiled = runtime.counters()["compiles"], 0
    is_terminal = sys.stderr.isatty()
    with ThreadPoolExecutor(len(builds)) as threads:
        pending = futures = {threads.submit(build) for build in builds}
        jobs = iter(meanwhile)
        while pending:
            if job := next(jobs, None):
                job()
            pending = wait(pending, timeout=0 if job else 0.1).not_done
            compiled = int(runtime.counters()["compiles"] - before)
            if compiled and (is_terminal or not pending):
                done = len(builds) - len(pending)
                bar = f"[{'#' * (_WIDTH * done // len(builds)):{_WIDTH}}] {done}/{len(builds)} networks"
                ending = "\r" if pending else "\n"
                print(f"warpkiln: {bar}, {compiled} kernels compiled", end=ending, file=sys.stderr, flush=True)
    for future in futures:
        future.result()
