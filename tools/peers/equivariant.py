"""Runs the equivariant benchmark."""

import contextlib
import os
import sys
import tempfile
from collections.abc import Iterator, Sequence

from peers import equivariant_rows as rows
from peers import workers
from peers.equivariant_rows import Row
from peers.workers import Answer, Job

WORKER_COMMAND = [sys.executable, "-m", "peers.equivariant_worker"]


def _batches(jobs: Sequence[Job]) -> list[list[Job]]:
    """Jobs that share kernels go to one worker. The slowest to compile come first."""
    batches: dict[object, list[Job]] = {}
    for row, contender in sorted(jobs, key=lambda job: -rows.CONTENDERS.index(job[1])):
        owner = rows.OURS if contender == rows.ORDERED else contender
        batches.setdefault(owner if owner == rows.FLOOR else (owner, row.problem, row.dtype), []).append(
            (row, contender)
        )
    return list(batches.values())


def _first_calls(jobs: Sequence[Job], timeout: float) -> Iterator[tuple[Row, dict[str, Answer]]]:
    """Each in a process of its own, on an idle machine. A warm call finds the caches that the cold one left."""
    with tempfile.TemporaryDirectory() as folder:

        def call(job: Job) -> Answer:
            caches = {name: f"{folder}/{job[1]}-{name}" for name in ("WARPKILN_CACHE_DIR", "CUDA_CACHE_PATH")}
            with contextlib.closing(workers.Worker(WORKER_COMMAND, timeout, caches)) as worker:
                answer = worker.ask("first call", job)
                worker.finish()
                return answer

        for row in dict.fromkeys(row for row, _ in jobs):
            contenders = [contender for each, contender in jobs if each == row]
            if not any(each.stage == rows.COLD for each, _ in jobs):
                for contender in contenders:
                    call((row, contender))
            yield row, {contender: call((row, contender)) for contender in contenders}


def run(chosen: Sequence[Row], contenders: Sequence[str], timeout: float) -> Iterator[tuple[Row, dict[str, Answer]]]:
    """Each row with its contenders' answers, as it is measured."""
    jobs = [(row, contender) for row in chosen for contender in row.contenders if contender in contenders]
    steady = [job for job in jobs if job[0].stage in rows.STAGES]
    batches = _batches(steady)
    if batches:
        yield from workers.run(WORKER_COMMAND, min(len(batches), os.cpu_count() or 1), steady, batches, timeout)
    yield from _first_calls([job for job in jobs if job not in steady], timeout)
