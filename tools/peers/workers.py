"""Processes that compile their contenders side by side, then measure them one at a time."""

import contextlib
import dataclasses
import json
import math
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
from typing import Any, NamedTuple

from peers.names import SLOW_PEERS

COMMAND = [sys.executable, "-m", "peers.serving"]
Answer = dict[str, Any]  # "value", perhaps with a "note" and other figures; or "failure".


class Job(NamedTuple):
    module: str  # Of this package. It has the class Row, and a function for each action.
    row: Any
    contender: str


class Worker:
    """A process that keeps what it has compiled, and is started afresh after a crash or a timeout."""

    def __init__(self, variables: Mapping[str, str]) -> None:
        self._variables = variables
        self._process: subprocess.Popen[str] | None = None

    def ask(self, action: str, job: Job, timeout: float) -> Answer:
        process = self._process = self._process or self._start()
        assert process.stdin and process.stdout
        request = json.dumps([job.module, action, dataclasses.asdict(job.row), job.contender])
        with contextlib.suppress(BrokenPipeError):
            os.write(process.stdin.fileno(), f"{request}\n".encode())
        answered = select.select([process.stdout], [], [], timeout)[0]
        line = process.stdout.readline() if answered else ""
        if not line:
            self.close()
            return {"failure": "its process died" if answered else f"no answer in {timeout:.0f} s"}
        answer: Answer = json.loads(line)
        if answer.pop("needs_restart", False):
            self.close()
        return answer

    def finish(self, timeout: float) -> None:
        """Lets the process end by itself, and so complete what it writes to its caches."""
        if self._process:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.communicate(timeout=timeout)

    def kill(self) -> None:
        """With its compilers. Any thread may call this."""
        if process := self._process:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)

    def close(self) -> None:
        if self._process:
            with self._process:
                self.kill()
        self._process = None

    def _start(self) -> subprocess.Popen[str]:
        paths = [str(Path(__file__).resolve().parents[1]), *filter(None, [os.environ.get("PYTHONPATH")])]
        return subprocess.Popen(
            COMMAND,
            env={**os.environ, **self._variables, "PYTHONPATH": os.pathsep.join(paths)},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )


class Pool:
    """Warms jobs on `count` workers, and measures each on the worker that warmed it."""

    def __init__(self, count: int, timeout: float) -> None:
        self._timeout, self._deadline = timeout, math.inf
        self._folder = tempfile.TemporaryDirectory()
        self._variables = {"TUNING_LOCK": f"{self._folder.name}/lock", "OMP_NUM_THREADS": "1"}
        threads = "TORCHINDUCTOR_COMPILE_THREADS"
        self._variables[threads] = os.environ.get(threads, str(max(1, (os.cpu_count() or 1) // count)))
        self._workers = [Worker(self._variables) for _ in range(count)]
        self._idle: queue.SimpleQueue[Worker] = queue.SimpleQueue()
        for worker in self._workers:
            self._idle.put(worker)
        self._threads = ThreadPoolExecutor(count)
        self._outcomes: dict[Job, Worker | Answer] = {}

    def warm(self, batches: Sequence[Sequence[Job]], seconds: float = math.inf) -> None:
        """Each batch goes to one worker. No job starts after `seconds`, and a slow peer is stopped then."""
        self._deadline = time.monotonic() + seconds
        list(self._threads.map(self._warm_batch, batches))

    def measure(self, job: Job) -> Answer:
        outcome = self._outcomes[job]
        return outcome.ask("measure", job, self._timeout) if isinstance(outcome, Worker) else outcome

    def close(self) -> None:
        self._deadline = -math.inf
        for worker in self._workers:
            worker.kill()
        self._threads.shutdown()
        for worker in self._workers:
            worker.close()
        self._folder.cleanup()

    def _warm_batch(self, batch: Sequence[Job]) -> None:
        shared = worker = self._idle.get()
        is_slow = batch[0].contender in SLOW_PEERS
        if is_slow:  # Stopping it must not lose what others have compiled.
            worker = Worker(self._variables)
            self._workers.append(worker)
        try:
            for job in batch:
                began = time.monotonic()
                if began >= self._deadline:
                    self._outcomes[job] = {"failure": "no time was left to compile it"}
                    continue
                timeout = min(self._timeout, self._deadline - began) if is_slow else self._timeout
                answer = worker.ask("warm", job, timeout)
                self._outcomes[job] = answer or worker
                outcome = answer.get("failure", f"warm in {time.monotonic() - began:.1f} s")
                sys.stderr.write(f"{job.row.name}: {job.contender}: {outcome}\n")
        finally:
            self._idle.put(shared)


def in_fresh_processes(jobs: Sequence[tuple[Job, Mapping[str, str]]], timeout: float) -> Iterator[Answer]:
    """Each job in a new process with its variables. All start together; each is then measured alone, in order."""
    workers = [Worker(variables) for _, variables in jobs]
    with ThreadPoolExecutor() as threads:
        try:
            failures = list(threads.map(lambda worker, each: worker.ask("warm", each[0], timeout), workers, jobs))
            for worker, (job, _), failure in zip(workers, jobs, failures, strict=True):
                yield failure or worker.ask("measure", job, timeout)
            list(threads.map(lambda worker: worker.finish(timeout), workers))
        finally:
            for worker in workers:
                worker.kill()
