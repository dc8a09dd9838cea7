"""Runs the pair-stack benchmark: workers compile side by side, then measure one at a time."""

import contextlib
import dataclasses
import json
import os
import queue
import select
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from peers import pair_rows
from peers.pair_rows import Row

WORKERS = 4
WORKER_COMMAND = [sys.executable, "-m", "peers.pair_worker"]
Job = tuple[Row, str]
Answer = dict[str, Any]  # "microseconds" and "pair_tensors", or "failure".


class Worker:
    """A process that keeps what it has compiled, and is started afresh after a crash or a timeout."""

    def __init__(self, lock_file: str, timeout: float) -> None:
        self._lock_file = lock_file
        self._timeout = timeout
        self._process: subprocess.Popen[str] | None = None

    def ask(self, action: str, job: Job) -> Answer:
        process = self._process = self._process or self._start()
        assert process.stdin and process.stdout
        with contextlib.suppress(BrokenPipeError):
            os.write(process.stdin.fileno(), f"{json.dumps([action, dataclasses.asdict(job[0]), job[1]])}\n".encode())
        answered = select.select([process.stdout], [], [], self._timeout)[0]
        line = process.stdout.readline() if answered else ""
        if not line:
            self.stop()
            return {"failure": "its process died" if answered else f"no answer in {self._timeout:g} s; raise --timeout"}
        answer: Answer = json.loads(line)
        if answer.pop("needs_restart", False):
            self.stop()
        return answer

    def stop(self) -> None:
        if self._process:
            with self._process, contextlib.suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)  # With its compilers.
        self._process = None

    def _start(self) -> subprocess.Popen[str]:
        paths = [str(Path(__file__).resolve().parents[1]), *filter(None, [os.environ.get("PYTHONPATH")])]
        variables = {"TORCHINDUCTOR_COMPILE_THREADS": str(max(1, (os.cpu_count() or 1) // WORKERS)), **os.environ}
        return subprocess.Popen(
            [*WORKER_COMMAND, self._lock_file],
            env=variables | {"PYTHONPATH": os.pathsep.join(paths)},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )


def _batches(jobs: Sequence[Job]) -> list[list[Job]]:
    """Jobs that share kernels go to one worker. The slowest to compile come first."""
    batches: dict[tuple[str, bool, str], list[Job]] = {}
    for row, contender in sorted(jobs, key=lambda job: (-pair_rows.CONTENDERS.index(job[1]), not job[0].trains)):
        key = contender, row.trains, "" if contender == pair_rows.TRIFAST else row.op
        batches.setdefault(key, []).append((row, contender))
    return list(batches.values())


def _warm(workers: Sequence[Worker], jobs: Sequence[Job]) -> dict[Job, Worker | Answer]:
    """For each job, the worker that is ready to measure it, or else its failure."""
    outcomes: dict[Job, Worker | Answer] = {}
    idle: queue.SimpleQueue[Worker] = queue.SimpleQueue()
    for worker in workers:
        idle.put(worker)

    def warm_batch(batch: Sequence[Job]) -> None:
        worker = idle.get()
        try:
            for job in batch:
                began = time.monotonic()
                answer = worker.ask("warm", job)
                outcomes[job] = answer or worker
                outcome = answer.get("failure", f"warm in {time.monotonic() - began:.1f} s")
                sys.stderr.write(f"{job[0].name}: {job[1]}: {outcome}\n")
        finally:
            idle.put(worker)

    with ThreadPoolExecutor(len(workers)) as pool:
        list(pool.map(warm_batch, _batches(jobs)))
    return outcomes


def run(rows: Sequence[Row], contenders: Sequence[str], timeout: float) -> Iterator[tuple[Row, dict[str, Answer]]]:
    """Each row with its contenders' answers, as it is measured."""
    jobs = [(row, contender) for row in rows for contender in row.contenders if contender in contenders]
    with tempfile.NamedTemporaryFile() as lock, contextlib.ExitStack() as cleanup:
        workers = [Worker(lock.name, timeout) for _ in range(WORKERS)]
        for worker in workers:
            cleanup.callback(worker.stop)
        outcomes = _warm(workers, jobs)
        for row in rows:
            answers = {}
            for job in (job for job in jobs if job[0] == row):
                outcome = outcomes[job]
                answers[job[1]] = outcome.ask("measure", job) if isinstance(outcome, Worker) else outcome
            if answers:
                yield row, answers
