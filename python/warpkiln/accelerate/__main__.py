"""Runs a model's own command line with the model accelerated."""

import argparse
import functools
import importlib
import importlib.metadata
import importlib.util
import sys
from typing import Any

from warpkiln.accelerate import accelerate
from warpkiln.accelerate._adapters import ADAPTERS


def _accelerate_on_first_call(kind: type[Any], precision: Any, accelerations: list[object]) -> None:
    """Not in the constructor, whose signature and frame Lightning inspects to load a checkpoint."""
    from warpkiln.accelerate._acceleration import acceleration_of

    stock = kind.forward

    @functools.wraps(stock)
    def forward(model: Any, *args: Any, **kwargs: Any) -> Any:
        if acceleration_of(model):
            return stock(model, *args, **kwargs)
        accelerations.append(accelerate(model, precision=precision))
        return model.forward(*args, **kwargs)

    kind.forward = forward


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m warpkiln.accelerate", description=__doc__)
    parser.add_argument("--precision", choices=["fast", "exact"], default="fast", help="exact keeps f32's accuracy")
    parser.add_argument("command", choices=sorted({adapter.command for adapter in ADAPTERS}))
    parser.add_argument("arguments", nargs=argparse.REMAINDER, help="those of the command")
    given = parser.parse_args()
    scripts = list(importlib.metadata.entry_points(group="console_scripts", name=given.command))
    if not scripts:
        parser.error(f"the command {given.command} is not installed for {sys.executable}; install its package with pip")
    command = scripts[0].load()

    # What the networks leave may ask for cuEquivariance's kernels.
    if importlib.util.find_spec("cuequivariance_torch") is None:
        importlib.import_module("warpkiln.compat.cuequivariance").install()
    accelerations: list[object] = []
    for adapter in (each for each in ADAPTERS if each.command == given.command):
        kind = getattr(importlib.import_module(adapter.model_module), adapter.model_class)
        _accelerate_on_first_call(kind, given.precision, accelerations)
    try:
        # Click takes the words here. sys.argv stays whole, since Lightning starts each further GPU's process from it.
        command(args=given.arguments, prog_name=given.command)
    finally:
        for report in accelerations or ["no model that has an adapter was run"]:
            print(f"warpkiln: {report}", file=sys.stderr)


if __name__ == "__main__":
    main()
