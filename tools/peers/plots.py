"""The page's plots: Warpkiln's lead on each row."""

from collections.abc import Sequence
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from peers import names
from peers.comparison import Comparison
from peers.tables import number

WIN, LOSS = "#2a7ab0", "#c8452f"
FINE_TICKS, COARSE_TICKS = (0.125, 0.25, 0.5, 0.7, 1, 1.5, 2, 3, 5, 10, 30), (0.1, 0.3, 1, 3, 10, 30, 100, 300, 1000)
# Text stays text, and ids repeat, so the files are small and change only with the figures.
STYLE = {"svg.fonttype": "none", "svg.hashsalt": "warpkiln", "font.size": 8, "font.family": "DejaVu Sans"}


def write_leads(rows: Sequence[Comparison], suffix: str, file: Path) -> bool:
    """Returns whether any row has a peer, and so whether there is a plot."""
    leads = [(row, lead) for row in rows if (lead := row.lead_over(row.peers))]
    if not leads:
        return False
    with matplotlib.rc_context(STYLE):
        figure = Figure(figsize=(7.5, 0.9 + 0.19 * len(leads)), layout="constrained")
        axes = figure.subplots()
        colours = [WIN if lead >= 1 else LOSS for _, lead in leads]
        axes.barh(range(len(leads)), [lead - 1 for _, lead in leads], left=1, color=colours)
        for place, (row, lead) in enumerate(leads):
            ratio = f"{lead:.2f}" if lead < 10 else number(lead)
            label = f"  {ratio} over {min(row.peers, key=row.peers.__getitem__)}"
            axes.text(max(lead, 1, row.lead_over(row.published) or 1), place, label, va="center", fontsize=7)
        published = [(lead, at) for at, (row, _) in enumerate(leads) if (lead := row.lead_over(row.published))]
        if published:
            label = "Over the best published figure, not reproduced"
            axes.scatter(*zip(*published, strict=True), s=14, c="white", edgecolors="black", zorder=3, label=label)
            figure.legend(loc="outside upper right", frameon=False)
        ends = [1, *(lead for _, lead in leads), *(lead for lead, _ in published)]
        low, high = min(ends) / 1.1, max(ends) * 1.1
        axes.set_xscale("log")
        ticks = [each for each in (FINE_TICKS if high / low < 100 else COARSE_TICKS) if low <= each <= high]
        axes.set_xticks(ticks, [f"{each:g}" for each in ticks])
        axes.xaxis.set_minor_locator(NullLocator())
        axes.set_yticks(range(len(leads)), [row.name.removesuffix(suffix) for row, _ in leads])
        axes.set(xlim=(low, high * (high / low) ** 0.5), ylim=(len(leads) - 0.4, -0.6))
        axes.set_xlabel(f"The best measured peer over {names.OURS}; left of 1 is a loss")
        axes.axvline(1, color="black", linewidth=0.8)
        axes.spines[["top", "right"]].set_visible(False)
        figure.savefig(file, metadata={"Date": None, "Creator": None, "Type": None, "Format": None})
    return True
