"""Checks and times one row of the suite `potentials`."""

import functools
import json
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch

import warpkiln
from peers import names
from peers.potential_problem import mace_calculator, mace_model, relative_errors, sevennet_calculator, water
from peers.potentials import MOST_STOCK_SIDE, SYMMETRIX, Row

if folder := os.environ.get("PEERS_POTENTIAL_PATH"):
    sys.path.insert(0, folder)

_model = functools.cache(mace_model)


def median_milliseconds(step: Callable[[], object], seconds: float = 0.5) -> float:
    times: list[float] = []
    while len(times) < 6 or sum(times[3:]) < seconds:  # TorchScript optimises on the second and third calls.
        start = time.perf_counter()
        step()
        torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times[3:])


def simulation_step(calculator: Any, atoms: Any) -> Callable[[], object]:
    """It moves the atoms a little, and asks for what a barostat would."""
    atoms, moves = atoms.copy(), np.random.default_rng(1).normal(0, 1e-4, atoms.positions.shape)
    atoms.calc = calculator

    def step() -> object:
        atoms.positions += moves
        return atoms.get_forces(), atoms.get_potential_energy(), atoms.get_stress()

    return step


def _calculator(row: Row, widened: bool = False) -> Any:
    if row.model == "SevenNet":
        return sevennet_calculator("cuda")
    dtype = torch.float64 if row.is_f64 else torch.float32
    return mace_calculator(_model(dtype), "cuda", torch.float64 if widened else dtype)


def _force_error(calculator: Any, row: Row) -> float:
    atoms, stock = water(min(row.side, MOST_STOCK_SIDE)), _calculator(row, widened=True)
    for each in (calculator, stock):
        each.calculate(atoms, ["energy", "forces", "stress"])
    return relative_errors(calculator.results, stock.results)["forces"]


def _inaccuracy(calculator: Any, row: Row) -> str:
    error, bound = _force_error(calculator, row), 1e-11 if row.is_f64 else 1e-5
    return "" if error <= bound else f"its forces are off by {error:.2g}, and may be by {bound:.2g}"


@functools.cache
def _exported_for_symmetrix(dtype: torch.dtype) -> str:
    """With hydrogen and oxygen alone."""
    from symmetrix.extract_mace_data import extract_mace_data

    with tempfile.NamedTemporaryFile(suffix=".model") as file:
        torch.save(_model(dtype), file.name)
        return json.dumps(extract_mace_data(file.name, species=[1, 8]))


def _by_symmetrix(row: Row) -> dict[str, Any]:
    """It is not held to our bounds, but its error is recorded beside its time."""
    from symmetrix import Symmetrix

    dtype = "float64" if row.is_f64 else "float32"
    with tempfile.TemporaryDirectory() as folder:
        exported = Path(folder, "model.json")
        exported.write_text(_exported_for_symmetrix(getattr(torch, dtype)))
        calculator = Symmetrix(exported, dtype=dtype, execution_profile="speed")
    error = _force_error(calculator, row)
    torch.cuda.empty_cache()
    return {"value": median_milliseconds(simulation_step(calculator, water(row.side))), "error": error}


def _model_alone(row: Row, contender: str) -> dict[str, Any]:
    from warpkiln.compat.cuequivariance import install

    install()
    calculator = mace_calculator(_model(torch.float32), "cuda", torch.float32, enable_cueq=contender == names.OURS)
    if contender == names.OURS and (wrong := _inaccuracy(calculator, row)):
        return {"failure": wrong}
    model, batch = calculator.models[0], calculator._atoms_to_batch(water(row.side))
    return {"value": median_milliseconds(lambda: model(batch.clone().to_dict(), compute_stress=True))}


def measure(row: Row, contender: str) -> dict[str, Any]:
    if row.is_drop_in:
        return _model_alone(row, contender)
    if contender == SYMMETRIX:
        return _by_symmetrix(row)
    calculator = _calculator(row)
    if contender != names.OURS:
        return {"value": median_milliseconds(simulation_step(calculator, water(row.side)))}
    acceleration = warpkiln.accelerate(calculator)
    wrong = _inaccuracy(calculator, row)
    torch.cuda.empty_cache()
    milliseconds = median_milliseconds(simulation_step(calculator, water(row.side)))
    return {"failure": wrong or str(acceleration)} if wrong or acceleration.unserved else {"value": milliseconds}
