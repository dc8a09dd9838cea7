"""Measures how far one result of a module is from another."""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import torch


class StageError(NamedTuple):
    """Each is ‖result - exact‖ / ‖exact‖ for the worst of a stage's results, where exact is the model's own in f32."""

    accelerated: float
    stock: float  # The model's own code, under the caller's autocast.


def tensors_in(value: Any) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, Mapping | tuple | list):
        for each in value.values() if isinstance(value, Mapping) else value:
            yield from tensors_in(each)


def map_tensors(function: Callable[[torch.Tensor], torch.Tensor], value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: map_tensors(function, each) for key, each in value.items()}
    return function(value) if isinstance(value, torch.Tensor) else value


def widened(arguments: dict[str, Any]) -> Any:
    """A copy, since some modules work in place."""
    narrow = (torch.bfloat16, torch.float16)
    return map_tensors(lambda each: each.float() if each.dtype in narrow else each.clone(), arguments)


@torch.no_grad()
def _error(found: torch.Tensor, exact: torch.Tensor) -> float:
    if found.shape != exact.shape:
        return math.inf
    distance, size = float((found.float() - exact.float()).norm()), float(exact.float().norm())
    if distance == 0:
        return 0
    return distance / size if size > 0 and math.isfinite(distance) else math.inf


def largest_error(found: Any, exact: Any) -> float:
    """Infinite if the two differ in form, or if either is not finite."""
    ours, theirs = list(tensors_in(found)), list(tensors_in(exact))
    if type(found) is not type(exact) or len(ours) != len(theirs):
        return math.inf
    return max(map(_error, ours, theirs))
