"""The suite `whole`: predictions through `warpkiln.accelerate`, beside the stock models."""

import argparse
import re
import tempfile
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from typing import Any

from peers import names
from peers.sampler import BOLTZ
from peers.workers import Answer, Job, Worker

# Beyond this, the stock model takes minutes.
MOST_STOCK_TOKENS = 512
# For each model, the module that seeds it and the name of its stock form.
MODELS = {"Boltz-2": ("whole_problem", BOLTZ), "OpenFold3": ("openfold3_problem", "OpenFold3 eager")}


@dataclass(frozen=True)
class Row:
    length: int
    samples: int
    bundle: str = ""
    model: str = "Boltz-2"

    @property
    def problem(self) -> str:
        return MODELS[self.model][0]

    @property
    def name(self) -> str:
        return f"{self.model}, L {self.length}, {self.samples} sample{'s' if self.samples > 1 else ''}"


ROWS = [Row(384, 1), Row(512, 5), Row(1024, 5), Row(211, 2), Row(512, 5, model="OpenFold3")]


def _parts(answers: dict[str, Answer], key: str) -> dict[str, dict[str, Answer]]:
    """Takes the figures by stage out of each answer, as the answers of one row for each stage."""
    by_stage: dict[str, dict[str, Answer]] = {}
    for contender, answer in answers.items():
        for stage, value in answer.pop(key, {}).items():
            by_stage.setdefault(stage, {})[contender] = {"value": value}
    return by_stage


def _predictions(arguments: argparse.Namespace) -> Iterator[dict[str, Any]]:
    with closing(Worker({})) as worker:
        for row in (each for each in ROWS if re.search(arguments.rows, each.name)):
            contenders = [names.OURS, MODELS[row.model][1]] if row.length <= MOST_STOCK_TOKENS else [names.OURS]
            answers = {
                name: worker.ask("measure", Job("whole_worker", row, name), arguments.timeout)
                for name in contenders
                if name in (arguments.peers or contenders)
            }
            times, errors = _parts(answers, "milliseconds"), _parts(answers, "percent_errors")
            yield {"name": row.name, "unit": "s", "answers": answers}
            for stage, its in times.items():
                yield {"name": f"{row.name}: {stage}", "unit": "ms", "answers": its}
            for stage, its in errors.items() if row == ROWS[0] else ():
                yield {"name": f"Boltz-2, L {row.length}: error of {stage}", "unit": "%", "answers": its}


def _in_new_process(action: str, row: Row, arguments: argparse.Namespace, **variables: str) -> Answer:
    with closing(Worker(variables)) as worker:
        return worker.ask(action, Job("whole_worker", row, names.OURS), arguments.timeout)


def _first_calls(arguments: argparse.Namespace) -> Iterator[dict[str, Any]]:
    for source in ("empty cache", "from a bundle"):
        name = f"Boltz-2, first call over a warm one, {source}"
        if not re.search(arguments.rows, name) or names.OURS not in (arguments.peers or [names.OURS]):
            continue
        with tempfile.TemporaryDirectory() as folder:
            variables, failure = {"WARPKILN_CACHE_DIR": f"{folder}/cache", "CUDA_CACHE_PATH": f"{folder}/cuda"}, {}
            if source == "from a bundle":
                variables |= {"WARPKILN_BUNDLES": f"{folder}/boltz2.wkb", "WARPKILN_COMPILE": "off"}
                failure = _in_new_process("make_bundle", Row(0, 0, variables["WARPKILN_BUNDLES"]), arguments)
            answer = failure or _in_new_process("first_call", ROWS[0], arguments, **variables)
        yield {"name": name, "unit": "s", "answers": {names.OURS: answer}}


def run(arguments: argparse.Namespace) -> Iterator[dict[str, Any]]:
    yield from _predictions(arguments)
    yield from _first_calls(arguments)
