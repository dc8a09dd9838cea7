"""The suite `sampler`: the transformer stacks beside miniworld-engine's blocks, and Boltz-2's sampler."""

import argparse
import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from typing import Any

from peers import names
from peers.workers import Answer, Job, Worker

BOLTZ = "Boltz eager"


@dataclass(frozen=True)
class Row:
    kind: str  # token, atom or step.
    length: int
    samples: int

    @property
    def name(self) -> str:
        subject = {
            "token": f"token block, L {self.length}",
            "atom": f"atom block, {self.length} atoms",
            "step": f"Boltz-2 sampling step, L {self.length}",
        }[self.kind]
        return f"{subject}, {self.samples} sample{'s' if self.samples > 1 else ''}"


ROWS = [
    *(Row("token", length, samples) for length, samples in ((384, 5), (768, 5), (384, 1), (200, 3), (1104, 2))),
    *(Row("atom", length, samples) for length, samples in ((4096, 5), (8192, 5), (3008, 1))),
    *(Row("step", length, samples) for length, samples in ((384, 1), (384, 5), (123, 2), (1021, 5))),
]
_failed_builds: dict[tuple[Row, str], Answer] = {}


def _contenders(row: Row, arguments: argparse.Namespace) -> list[str]:
    peers = [BOLTZ] if row.kind == "step" else [name for name in arguments.also if name == names.MINIWORLD]
    return [name for name in (names.OURS, *peers) if not arguments.peers or name in arguments.peers]


def _rows(arguments: argparse.Namespace) -> list[Row]:
    return [row for row in ROWS if re.search(arguments.rows, row.name)]


def warm(arguments: argparse.Namespace) -> None:
    """miniworld-engine builds for minutes. These processes leave only those builds, and none of their tuning."""

    def build(row: Row) -> None:
        with closing(Worker({})) as worker:
            answer = worker.ask("measure", Job("sampler_worker", row, names.MINIWORLD), arguments.timeout)
        if "failure" in answer:
            _failed_builds[row, names.MINIWORLD] = answer

    with ThreadPoolExecutor(len(ROWS)) as threads:
        list(threads.map(build, (row for row in _rows(arguments) if names.MINIWORLD in _contenders(row, arguments))))


def run(arguments: argparse.Namespace) -> Iterator[dict[str, Any]]:
    with closing(Worker({})) as worker:
        for row in _rows(arguments):
            answers = {
                name: _failed_builds.get((row, name))
                or worker.ask("measure", Job("sampler_worker", row, name), arguments.timeout)
                for name in _contenders(row, arguments)
            }
            errors = {name: {"value": each.pop("error")} for name, each in answers.items() if "error" in each}
            yield {"name": row.name, "unit": "ms" if row.kind == "step" else "µs", "answers": answers}
            if errors and (row.length, row.samples) == (384, 1):
                yield {"name": "error of a denoiser call, L 384", "unit": "‰", "answers": errors}
