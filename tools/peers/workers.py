"""Processes that compile their contenders side by side, then measure them one at a time."""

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
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

Job = tuple[Any, str]  # A row, which is a dataclass with a name, and a contender.
Answer = dict[str, Any]  # "microseconds" and other figures, or "failure".


class Worker:
    """A process that keeps what it has compiled, and is started afresh after a crash or a timeout."""

    def __init__(self, command: Sequence[str], timeout: float, variables: Mapping[str, str]) -> None:
        self._command = command
        self._variables = variables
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
            self.close()
            return {"failure": "its process died" if answered else f"no answer in {self._timeout:g} s; raise --timeout"}
        answer: Answer = json.loads(line)
        if answer.pop("needs_restart", False):
            self.close()
        return answer

    def finish(self) -> None:
        """Lets the process end by itself, and so complete what it writes to its caches."""
        if self._process:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.communicate(timeout=self._timeout)

    def close(self) -> None:
        if self._process:
            with self._process, contextlib.suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)  # With its compilers.
        self._process = None

    def _start(self) -> subprocess.Popen[str]:
        paths = [str(Path(__file__).resolve().parents[1]), *filter(None, [os.environ.get("PYTHONPATH")])]
        return subprocess.Popen(
            self._command,
            env={**os.environ, **self._variables, "PYTHONPATH": os.pathsep.join(paths)},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )


def _warm(workers: Sequence[Worker], batches: Sequence[Sequence[Job]]) -> dict[Job, Worker | Answer]:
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
        list(pool.map(warm_batch, batches))
    return outcomes


def run(
    command: Sequence[str], count: int, jobs: Sequence[Job], batches: Sequence[Sequence[Job]], timeout: float
) -> Iterator[tuple[Any, dict[str, Answer]]]:
    """Each row with its contenders' answers, as it is measured. Each batch goes to one of `count` workers."""
    threads = "TORCHINDUCTOR_COMPILE_THREADS"
    variables = {threads: os.environ.get(threads, str(max(1, (os.cpu_count() or 1) // count)))}
    with tempfile.NamedTemporaryFile() as lock, contextlib.ExitStack() as cleanup:
        workers = [Worker([*command, lock.name], timeout, variables) for _ in range(count)]
        for worker in workers:
            cleanup.callback(worker.close)
        outcomes = _warm(workers, batches)
        for row in dict.fromkeys(row for row, _ in jobs):
            answers = {}
            for job in (job for job in jobs if job[0] == row):
                outcome = outcomes[job]
                answers[job[1]] = outcome.ask("measure", job) if isinstance(outcome, Worker) else outcome
            yield row, answers
