"""The suite `host_time`: the figures of bench_host_time.py, with `torch.add_` as their floor."""

import argparse
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from peers import names
from peers.commands import json_of

SCRIPT = Path(__file__).parents[1] / "bench_host_time.py"


def run(arguments: argparse.Namespace) -> Iterator[dict[str, Any]]:
    times = json_of(sys.executable, str(SCRIPT), "--json", timeout=arguments.timeout)
    for name, microseconds in times.items():
        if not name.startswith("torch.") and re.search(arguments.rows, name):
            answers = {names.FLOOR: {"value": times["torch.add_"]}, names.OURS: {"value": microseconds}}
            yield {"name": name, "unit": "µs", "answers": answers}
