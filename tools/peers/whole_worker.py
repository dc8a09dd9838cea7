"""Checks and times one row of the suite `whole`."""

import functools
from collections.abc import Mapping
from typing import Any

import torch

import warpkiln
from peers import names
from peers.whole import MOST_STOCK_TOKENS, Row
from peers.whole_problem import arguments, as_in_prediction, features_on, seconds_by_stage, seconds_of, seeded_model

# How many times the stock model's own error under autocast a stage's may be.
MOST_ERROR_RATIOS = {"templates": 1.1, "msa": 1.1, "pairformer": 1.1, "confidence": 1.1, "conditioning": 1.5}
# These two run in f32. The denoiser's is 1.5 times what PyTorch gives in TF32, which the suite `sampler` measures.
# The sampler's is wider, since aligning pure noise magnifies that.
MOST_ERRORS = {"denoiser": 1e-3, "sampler": 5e-2}
# With random weights, each further pass of the trunk multiplies any rounding.
ONE_PASS = arguments(recycles=0, steps=2)


@functools.cache
def _model() -> Any:
    return seeded_model("cuda")


def inaccuracies(errors: Mapping[str, Any]) -> list[str]:
    if missing := (MOST_ERRORS.keys() | MOST_ERROR_RATIOS.keys()) - errors.keys():
        return [f"{stage} was left to the model" for stage in sorted(missing)]
    bounds = MOST_ERRORS | {stage: ratio * errors[stage].stock for stage, ratio in MOST_ERROR_RATIOS.items()}
    return [
        f"{stage} is off by {errors[stage].accelerated:.2g}, and may be by {bound:.2g}"
        for stage, bound in bounds.items()
        if not errors[stage].accelerated <= bound
    ]


@functools.cache
def _errors(length: int) -> dict[str, Any]:
    acceleration = warpkiln.accelerate(_model())
    with as_in_prediction():
        errors = acceleration.errors(features_on("cuda", length, templates=1), **ONE_PASS)
    acceleration.restore()
    if acceleration.unserved:
        raise RuntimeError(f"the networks left calls to the model: {acceleration.unserved}")
    return errors


def measure(row: Row, contender: str) -> dict[str, Any]:
    model, features, options = _model(), features_on("cuda", row.length), arguments(row.samples)
    errors = _errors(min(row.length, MOST_STOCK_TOKENS))
    if contender != names.OURS:
        with as_in_prediction():
            model(features, **arguments(row.samples, recycles=0, steps=2))
            stages = seconds_by_stage(model, features, **options)
        return _answer(
            sum(stages.values()), stages, {stage: each.stock for stage, each in errors.items() if each.stock}
        )

    if wrong := inaccuracies(errors):
        return {"failure": "; ".join(wrong)}
    acceleration = warpkiln.accelerate(model)
    try:
        with as_in_prediction():
            model(features, **arguments(row.samples, recycles=0, steps=2))
            stages = seconds_by_stage(model, features, **options)
            seconds, result = seconds_of(model, features, **options)
    finally:
        acceleration.restore()
    if acceleration.unserved or not result["sample_atom_coords"].isfinite().all():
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
    model, features = _model(), features_on("cuda", row.length)
    with as_in_prediction():
        model(features, **ONE_PASS)
        preparing, acceleration = seconds_of(warpkiln.accelerate, model)
        first, warm = (seconds_of(model, features, **arguments(row.samples))[0] for _ in range(2))
    return {"failure": str(acceleration.unserved)} if acceleration.unserved else {"value": preparing + first - warm}
