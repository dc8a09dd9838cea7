"""Measures Warpkiln beside its peers on one card, and writes docs/performance.md and its plots.

Measuring needs a GPU, the warpkiln package, PyTorch and Triton; a peer that is missing or fails is reported, and the
others still run. Rendering needs only matplotlib and the file of results.
"""

import argparse
import math
import os
import signal
import sys
from pathlib import Path

from peers import measuring, names
from peers.results import Results

ROOT = Path(__file__).resolve().parents[1]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--only", choices=["measure", "render"], help="do one of the two steps")
    add("--results", type=Path, default=ROOT / "docs/performance/results.json", help="a run adds to this file")
    add("--page", type=Path, default=ROOT / "docs/performance.md", help="its plots go into a folder of its name")
    add("--suites", nargs="+", choices=measuring.SUITES, default=measuring.SUITES, help="default: all")
    add("--rows", default="", help="only the rows that this regular expression finds")
    add("--peers", nargs="+", metavar="NAME", help="only these contenders, by the names of the page's columns")
    add("--also", nargs="+", choices=names.SLOW_PEERS, default=[], help="add peers that compile for minutes")
    add("--jobs", type=int, default=os.cpu_count() or 1, help="the workers that compile; default: one for each core")
    add("--compile-seconds", type=float, default=math.inf, help="start no compile after this, and stop slow peers")
    add("--timeout", type=float, default=180, help="the seconds that a contender has for a row")
    add("--warpkiln", default=str(ROOT / "build/bin/warpkiln"), help="the CLI to measure")
    for module in measuring.LONE_SUITES.values():
        if hasattr(module, "add_arguments"):
            module.add_arguments(parser)
    arguments = parser.parse_args()
    if arguments.jobs < 1:
        parser.error("--jobs must be 1 or more")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    results = Results(arguments.results)
    if arguments.only != "render":
        # So that the workers end too.
        signal.signal(signal.SIGTERM, lambda *_: sys.exit("Stopped. `--only render` shows what was measured."))
        measuring.run(arguments, results)
    if arguments.only != "measure":
        if not results.suites:
            sys.exit(f"{arguments.results} has no results; measure first.")
        from peers import page

        page.write(results, arguments.page)


if __name__ == "__main__":
    main()
