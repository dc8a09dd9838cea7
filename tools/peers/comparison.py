"""A row of the results beside what others have published, and who wins it."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from peers import names
from peers.results import Results

PUBLISHED = json.loads(Path(__file__).with_name("published.json").read_text())


@dataclass
class Comparison:
    suite: str
    name: str
    unit: str
    answers: Mapping[str, Mapping[str, Any]]
    published: Mapping[str, float]

    @property
    def values(self) -> dict[str, float]:
        return {who: answer["value"] for who, answer in self.answers.items() if "value" in answer}

    @property
    def peers(self) -> dict[str, float]:
        return {who: value for who, value in self.values.items() if who not in (names.FLOOR, *names.OUR_FORMS)}

    def lead_over(self, others: Mapping[str, float]) -> float | None:
        """The best of `others` over Warpkiln's plain call. Below 1 it is a loss."""
        ours = self.values.get(names.OURS)
        return min(others.values()) / ours if ours and others else None


def comparisons_of(results: Results) -> list[Comparison]:
    return [
        Comparison(suite, name, row["unit"], row["answers"], PUBLISHED["suites"].get(suite, {}).get(name, {}))
        for suite, rows in results.suites.items()
        for name, row in rows.items()
    ]
