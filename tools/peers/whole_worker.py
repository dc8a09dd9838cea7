"""Checks and times one row of the suite `whole`."""

import functools
import importlib
from collections.abc import Mapping
from typing import Any

import torch

import warpkiln
from peers import names, whole_problem
from peers.whole import MOST_STOCK_TOKENS, Row
from peers.whole_models import SHORT, as_in_prediction, out_of_bounds, seconds_of, timed_by_stage

ONE_PASS = whole_problem.arguments(**SHORT)


@functools.cache
def _seeded(problem_name: str) -> tuple[Any, Any]:
    problem = importlib.import_module(f"peers.{problem_name}")
    return problem, problem.seeded_model("cuda")


def inaccuracies(errors: Mapping[str, Any]) -> list[str]:
    """Those of Boltz-2."""
    return out_of_bounds(errors, whole_problem)


@functools.cache
def _errors(problem_name: str, length: int) -> dict[str, Any]:
    problem, model = _seeded(problem_name)
    acceleration = warpkiln.accelerate(model)
    with as_in_prediction():
        errors = acceleration.errors(
            **problem.keywords(model, problem.features_on("cuda", length, templates=1), **SHORT)
        )
    acceleration.restore()
    if acceleration.unserved:
        raise RuntimeError(f"the networks left calls to the model: {acceleration.unserved}")
    return errors


def measure(row: Row, contender: str) -> dict[str, Any]:
    problem, model = _seeded(row.problem)
    features, errors = problem.features_on("cuda", row.length), _errors(row.problem, min(row.length, MOST_STOCK_TOKENS))

    def predict(**counts: int) -> Any:
        with as_in_prediction():
            return model(**problem.keywords(model, features, row.samples, **counts))

    if contender != names.OURS:
        predict(**SHORT)
        stages = timed_by_stage(model, problem.STAGES, predict)
        return _answer(
            sum(stages.values()), stages, {stage: each.stock for stage, each in errors.items() if each.stock}
        )

    if wrong := out_of_bounds(errors, problem):
        return {"failure": "; ".join(wrong)}
    acceleration = warpkiln.accelerate(model)
    try:
        predict(**SHORT)
        stages = timed_by_stage(model, problem.STAGES, predict)
        seconds, result = seconds_of(predict)
    finally:
        acceleration.restore()
    if acceleration.unserved or not problem.outputs_of(result)["positions"].isfinite().all():
        return {"failure": f"its positions are not finite, or it left calls to the model: {acceleration.unserved}"}
    return _answer(seconds, stages, {stage: each.accelerated for stage, each in errors.items()})


def _answer(seconds: float, stages: dict[str, float], errors: dict[str, float]) -> dict[str, Any]:
    return {
        "value": seconds,
        "milliseconds": {stage: 1e3 * each for stage, each in stages.items()},
        "percent_errors": {stage: 100 * each for stage, each in errors.items()},
    }


def make_bundle(row: Row, _contender: str) -> dict[str, Any]:
    major, minor = torch.cuda.get_device_capability()
    warpkiln.Runtime().create_bundle("boltz2", arch=f"sm_{major}{minor}", output=row.bundle)
    return {}


def first_call(row: Row, _contender: str) -> dict[str, Any]:
    """PyTorch loads its own libraries and kernels before the timing, in one short call of the stock model."""
    problem, model = _seeded(row.problem)
    features = problem.features_on("cuda", row.length)
    with as_in_prediction():
        model(features, **ONE_PASS)
        preparing, acceleration = seconds_of(warpkiln.accelerate, model)
        first, *later = (seconds_of(model, **problem.keywords(model, features, row.samples))[0] for _ in range(4))
    warm = min(later)
    return {"failure": str(acceleration.unserved)} if acceleration.unserved else {"value": preparing + first - warm}
