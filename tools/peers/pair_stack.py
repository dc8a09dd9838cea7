"""Runs the pair-stack benchmark."""

import sys
from collections.abc import Iterator, Sequence

from peers import pair_rows, workers
from peers.pair_rows import Row
from peers.workers import Answer, Job

WORKERS = 4
WORKER_COMMAND = [sys.executable, "-m", "peers.pair_worker"]


def _batches(jobs: Sequence[Job]) -> list[list[Job]]:
    """Jobs that share kernels go to one worker. The slowest to compile come first."""
    batches: dict[tuple[str, bool, str], list[Job]] = {}
    for row, contender in sorted(jobs, key=lambda job: (-pair_rows.CONTENDERS.index(job[1]), not job[0].trains)):
        key = contender, row.trains, "" if contender == pair_rows.TRIFAST else row.op
        batches.setdefault(key, []).append((row, contender))
    return list(batches.values())


def run(rows: Sequence[Row], contenders: Sequence[str], timeout: float) -> Iterator[tuple[Row, dict[str, Answer]]]:
    """Each row with its contenders' answers, as it is measured."""
    jobs = [(row, contender) for row in rows for contender in row.contenders if contender in contenders]
    return workers.run(WORKER_COMMAND, WORKERS, jobs, _batches(jobs), timeout)
