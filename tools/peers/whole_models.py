"""What the seeded whole models share: their weights, their stand-ins for chemistry packages, and their timing."""

import contextlib
import functools
import importlib.abc
import importlib.machinery
import importlib.util
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from typing import Any
from unittest import mock

import torch

RECYCLES, STEPS, MSA_ROWS = 3, 200, 1024
# With random weights, each further pass of the trunk multiplies any rounding.
SHORT = {"recycles": 0, "steps": 2}


class _StandIns(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def __init__(self, packages: list[str]) -> None:
        self._packages = packages

    def find_spec(self, name: str, *_: Any) -> importlib.machinery.ModuleSpec | None:  # type: ignore[override]
        is_ours = name.partition(".")[0] in self._packages
        return importlib.machinery.ModuleSpec(name, self, is_package=True) if is_ours else None

    def create_module(self, spec: importlib.machinery.ModuleSpec) -> Any:
        return mock.MagicMock(__version__="0", __path__=[], __spec__=spec)

    def exec_module(self, module: Any) -> None:
        pass


def stand_in_for_missing(*packages: str) -> None:
    """Only training and the chemistry of the inputs need these, and the features here are random."""
    sys.meta_path.append(_StandIns([each for each in packages if importlib.util.find_spec(each) is None]))


def seeded(make: Callable[[], Any], device: str, *initialisers: Any) -> Any:
    """A model with random weights. The modules `initialisers` have the slow function that it would start them with."""
    with contextlib.ExitStack() as patches:
        patches.enter_context(mock.patch.object(torch.nn.Linear, "reset_parameters"))
        for module in initialisers:
            patches.enter_context(mock.patch.object(module, "trunc_normal_init_", lambda *_, **__: None))
        model = make().to(device).eval().requires_grad_(False)
    # The models start their output layers at zero, which would hide every block.
    torch.manual_seed(0)
    for name, weight in model.named_parameters():
        if weight.dim() > 1:
            weight.normal_(0, 0.5 * weight.shape[-1] ** -0.5)
        elif not name.endswith("_bins"):
            weight.normal_(float(name.endswith("weight")), 0.1)
    return model


def seeded_features(
    device: str, make: Callable[..., Any], tokens: int, *args: int, **kwargs: int
) -> dict[str, torch.Tensor]:
    torch.manual_seed(tokens)
    return {name: each.to(device) for name, each in make(tokens, *args, **kwargs).items()}


@contextlib.contextmanager
def as_in_prediction() -> Iterator[None]:
    with torch.inference_mode(), torch.autocast("cuda", torch.bfloat16):
        yield


def seconds_of(function: Callable[..., Any], *args: Any, **kwargs: Any) -> tuple[float, Any]:
    torch.cuda.synchronize()
    began = time.perf_counter()
    result = function(*args, **kwargs)
    torch.cuda.synchronize()
    return time.perf_counter() - began, result


def timed_by_stage(model: Any, stages: Mapping[str, str], predict: Callable[[], Any]) -> dict[str, float]:
    """It waits for the GPU around each stage, so their sum is a little more than an undisturbed call takes."""
    seconds: dict[str, float] = dict.fromkeys(stages, 0.0)
    depth: Counter[str] = Counter()

    def timed(stage: str, method: Callable[..., Any]) -> Callable[..., Any]:
        def call(*args: Any, **kwargs: Any) -> Any:
            depth[stage] += 1  # The confidence module calls itself for each sample.
            taken, result = seconds_of(method, *args, **kwargs)
            depth[stage] -= 1
            seconds[stage] += 0 if depth[stage] else taken
            return result

        return call

    with contextlib.ExitStack() as patches:
        for stage, path in stages.items():
            *children, name = path.split(".")
            module = functools.reduce(getattr, children, model)
            patches.enter_context(mock.patch.object(module, name, timed(stage, getattr(module, name))))
        total = seconds_of(predict)[0]
    return seconds | {"the rest": total - sum(seconds.values())}


def out_of_bounds(errors: Mapping[str, Any], problem: Any) -> list[str]:
    if missing := (problem.MOST_ERRORS.keys() | problem.MOST_ERROR_RATIOS.keys()) - errors.keys():
        return [f"{stage} was left to the model" for stage in sorted(missing)]
    ratios = problem.MOST_ERROR_RATIOS.items()
    bounds = problem.MOST_ERRORS | {stage: ratio * errors[stage].stock for stage, ratio in ratios}
    return [
        f"{stage} is off by {errors[stage].accelerated:.2g}, and may be by {bound:.2g}"
        for stage, bound in bounds.items()
        if not errors[stage].accelerated <= bound
    ]
