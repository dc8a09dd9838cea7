"""The file of results. Each figure names the run that it is from, and a later run replaces only what it measures."""

import json
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

FORMAT = 1


class Results:
    def __init__(self, file: Path) -> None:
        self.file = file
        stored = json.loads(file.read_text()) if file.exists() else {"format": FORMAT, "runs": {}, "suites": {}}
        if stored.get("format") != FORMAT:
            raise SystemExit(f"{file} is not of format {FORMAT}; remove it, or name another with --results.")
        self.runs: dict[str, dict[str, Any]] = stored["runs"]
        # For each suite, its rows by name. A row has a "unit", and the "answers" by contender.
        self.suites: dict[str, dict[str, dict[str, Any]]] = stored["suites"]
        self._run = ""

    def begin_run(self, description: Mapping[str, Any]) -> None:
        self._run = str(max(map(int, self.runs), default=0) + 1)
        self.runs[self._run] = {**description, "finished": False, "failed_suites": {}}

    def add(self, suite: str, row: Mapping[str, Any]) -> None:
        answers = self.suites.setdefault(suite, {}).setdefault(row["name"], {"unit": row["unit"], "answers": {}})[
            "answers"
        ]
        answers |= {contender: answer | {"run": self._run} for contender, answer in row["answers"].items()}
        self._save()

    def keep_only(self, suite: str, names: Collection[str]) -> None:
        self.suites[suite] = {name: self.suites[suite][name] for name in names}

    def fail(self, suite: str, reason: str) -> None:
        self.runs[self._run]["failed_suites"][suite] = reason

    def finish_run(self) -> None:
        self.runs[self._run]["finished"] = True
        self._save()

    def answers(self) -> list[tuple[str, dict[str, Any]]]:
        return [each for rows in self.suites.values() for row in rows.values() for each in row["answers"].items()]

    def _save(self) -> None:
        cited = {self._run, *(answer["run"] for _, answer in self.answers())}
        self.runs = {number: run for number, run in self.runs.items() if number in cited}
        stored = {"format": FORMAT, "runs": self.runs, "suites": self.suites}
        rounded = json.loads(json.dumps(stored), parse_float=lambda text: float(f"{float(text):.5g}"))
        self.file.parent.mkdir(parents=True, exist_ok=True)
        # A run may be killed at any time.
        partial = self.file.with_suffix(".partial")
        partial.write_text(json.dumps(rounded, indent=1, ensure_ascii=False) + "\n")
        partial.replace(self.file)
