"""Fills in the template of docs/performance.md from the results."""

import re
import string
from collections import Counter
from pathlib import Path

from peers import names, plots, tables
from peers.comparison import PUBLISHED, comparisons_of
from peers.results import Results

TEMPLATE = Path(__file__).with_name("performance.md.in")
INFERENCE, TRAINING = ", inference", ", training"
# Each table's suite, and what ends the names of its rows.
TABLES = {
    **{
        suite: (suite, "")
        for suite in (
            "whole",
            "sampler",
            "potentials",
            "trunk",
            "core",
            "equivariant",
            "first_call",
            "runtime",
            "compiling",
            "growth",
            "prewarm",
            "host_time",
        )
    },
    **{f"{suite}_{mode[2:]}": (suite, mode) for suite in ("pair", "model") for mode in (INFERENCE, TRAINING)},
}
PLOTTED = ("trunk", "pair_inference", "pair_training", "model_inference", "model_training", "equivariant")


def _who_ran(results: Results) -> str:
    def sentence(peer: str) -> str:
        count = sum(who == peer and "value" in answer for who, answer in results.answers())
        return f"{peer} has {count or 'no'} figure{'' if count == 1 else 's'}"

    return " and ".join(map(sentence, names.SLOW_PEERS))


def write(results: Results, page: Path) -> None:
    rows = comparisons_of(results)
    figures_by_run = Counter(answer["run"] for _, answer in results.answers())
    main_run = figures_by_run.most_common(1)[0][0]
    provenance = f"Every figure is from run {main_run}."
    if len(figures_by_run) > 1:
        provenance = f"A figure is from run {main_run} unless it is marked with another. Runs differ by a few percent."
    pair = [row for row in rows if row.suite == "pair"]
    fields = {
        "runs": tables.runs({key: run for key, run in results.runs.items() if key in figures_by_run}),
        "provenance": provenance,
        "slow_peers": _who_ran(results),
        "published_source": PUBLISHED["source"],
        "losses": tables.losses(rows),
        "odd_lengths": tables.odd_lengths(pair),
        "peak_memory": tables.peak_memory(pair),
    }
    folder = page.with_suffix("")
    folder.mkdir(parents=True, exist_ok=True)
    for key, (suite, suffix) in TABLES.items():
        chosen = [row for row in rows if row.suite == suite and row.name.endswith(suffix)]
        fields[key] = tables.figures(chosen, main_run, suffix)
        plot = folder / f"{key}.svg"
        plot.unlink(missing_ok=True)
        if key in PLOTTED and plots.write_leads(chosen, suffix, plot):
            fields[key] = f"![Warpkiln's lead on the rows below]({folder.name}/{plot.name})\n\n{fields[key]}"
    text = string.Template(TEMPLATE.read_text()).substitute(fields)
    page.write_text(re.sub(r"\n{3,}", "\n\n", text))
