"""The suites whose contenders share one pool of workers, and so compile side by side."""

import argparse
import re
from collections.abc import Iterator, Sequence
from typing import Any

from peers import equivariant_rows, names, op_rows
from peers.workers import Job, Pool

# The module that a worker runs each suite with, and the suite's rows.
SUITES: dict[str, tuple[str, Sequence[Any]]] = {
    "core": ("op_worker", op_rows.CORE),
    "pair": ("op_worker", op_rows.PAIR),
    "equivariant": ("equivariant_worker", equivariant_rows.ROWS),
    "model": ("op_worker", op_rows.MODEL),
}


def jobs_of(suite: str, arguments: argparse.Namespace) -> list[Job]:
    def runs(row: Any, contender: str) -> bool:
        if contender == names.FLOOR or contender in arguments.also:
            return True
        if arguments.peers:
            return contender in arguments.peers
        return contender not in names.SLOW_PEERS or row.always_has(contender)

    module, rows = SUITES[suite]
    chosen = (row for row in rows if re.search(arguments.rows, row.name))
    return [Job(module, row, contender) for row in chosen for contender in row.contenders if runs(row, contender)]


def batches_of(jobs: Sequence[Job]) -> list[list[Job]]:
    """Long compiles come first, so that they end with the rest. What matters least comes last, where time runs out."""

    def rank(job: Job) -> tuple[bool, ...]:
        is_extra = job.contender in names.SLOW_PEERS and not job.row.always_has(job.contender)
        is_model = job.row in op_rows.MODEL
        is_short = not job.row.is_long_to_compile(job.contender)
        trains = getattr(job.row, "trains", False)
        return is_extra, is_short, is_model, job.contender == names.PORTABLE, trains

    batches: dict[object, list[Job]] = {}
    for job in sorted(jobs, key=rank):
        owner = names.OURS if job.contender in (names.ORDERED, names.PREPARED) else job.contender
        batches.setdefault((job.module, owner, job.row.batch(job.contender)), []).append(job)
    return list(batches.values())


def measure(pool: Pool, jobs: Sequence[Job]) -> Iterator[dict[str, Any]]:
    for row in dict.fromkeys(job.row for job in jobs):
        answers = {job.contender: pool.measure(job) for job in jobs if job.row == row}
        yield {"name": row.name, "unit": "µs", "answers": answers}
