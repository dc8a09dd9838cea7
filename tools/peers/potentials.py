"""The suite `potentials`: a step of molecular dynamics through ASE, with `warpkiln.accelerate` and without."""

import argparse
import re
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from typing import Any

from peers import names
from peers.workers import Job, Worker

STOCK, SYMMETRIX = "Stock model", "Symmetrix-XL"
# Beyond this, the stock models do not fit on the card.
MOST_STOCK_SIDE = 10


@dataclass(frozen=True)
class Row:
    model: str
    side: int  # Molecules of water along each edge of the cell.
    is_f64: bool = False
    is_drop_in: bool = False

    @property
    def name(self) -> str:
        subject = "model through the drop-in" if self.is_drop_in else "step"
        return f"{self.model} {subject}, {3 * self.side**3} atoms{', f64' if self.is_f64 else ''}"

    @property
    def contenders(self) -> list[str]:
        peers = {STOCK: self.side <= MOST_STOCK_SIDE, SYMMETRIX: self.model == "MACE" and not self.is_drop_in}
        return [names.OURS, *(peer for peer, runs in peers.items() if runs)]


ROWS = [
    *(Row("MACE", side) for side in (10, 4, 7, 20, 41)),
    Row("MACE", 10, is_f64=True),
    Row("MACE", 10, is_drop_in=True),
    *(Row("SevenNet", side) for side in (10, 4)),
]


def run(arguments: argparse.Namespace) -> Iterator[dict[str, Any]]:
    for model in ("MACE", "SevenNet"):
        # The two need different versions of e3nn.
        path = getattr(arguments, f"{model.lower()}_path")
        with closing(Worker({"PEERS_POTENTIAL_PATH": path})) as worker:
            for row in (each for each in ROWS if each.model == model and re.search(arguments.rows, each.name)):
                answers = {
                    name: worker.ask("measure", Job("potentials_worker", row, name), arguments.timeout)
                    for name in row.contenders
                    if name in (arguments.peers or row.contenders)
                }
                yield {"name": row.name, "unit": "ms", "answers": answers}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    for model in ("mace", "sevennet"):
        parser.add_argument(f"--{model}-path", default="", help="a folder with the e3nn that this model needs")
