"""Puts an adapter's stages into a model, reports on them, and takes them out again."""

import contextlib
import types
from typing import Any

import torch

from warpkiln._errors import ArgumentError
from warpkiln.accelerate._adapters import adapter_for
from warpkiln.accelerate._comparing import StageError
from warpkiln.accelerate._other_lengths import Prewarming
from warpkiln.accelerate._replacement import Replacement, Scope, current_scope, entered

_ATTRIBUTE = "_warpkiln_acceleration"


def acceleration_of(model: Any) -> "Acceleration | None":
    found: Acceleration | None = vars(model).get(_ATTRIBUTE)
    return found


def _counted(calls: int) -> str:
    return f"{calls} call{'' if calls == 1 else 's'}"


class Acceleration:
    """What `accelerate` did to one model. Printing it shows what was replaced, what was left, and why."""

    def __init__(self, model: Any, precision: str) -> None:
        if precision not in ("fast", "exact"):
            raise ArgumentError(f"precision is {precision!r}, but must be 'fast' or 'exact'")
        adapter = adapter_for(model)
        if earlier := acceleration_of(model):
            earlier.restore()
        self._model, self._title = model, f"{adapter.title} with precision {precision}"
        self._replacements: list[Replacement] = []
        self.left: dict[str, str] = {path: why for path, why in adapter.load().LEFT.items() if _has(model, path)}
        for stage in adapter.load().stages(model):
            if stage.method in vars(stage.owner):
                self.left[stage.name] = f"other code has replaced its method {stage.method}"
            else:
                self._replacements.append(Replacement(stage, precision == "exact"))
                vars(stage.owner)[stage.method] = self._replacements[-1]
        self._prewarming: Prewarming | None = None
        self._patched_forward = vars(model).get("forward")
        vars(model).update({"forward": self._forward, _ATTRIBUTE: self})

    def _forward(self, *args: Any, **kwargs: Any) -> Any:
        forward = self._patched_forward or types.MethodType(type(self._model).forward, self._model)
        with entered(current_scope() or Scope(self._replacements)):
            result = forward(*args, **kwargs)
        self._prewarm_once()
        return result

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_prewarming": None}

    def _prewarm_once(self) -> None:
        """A runtime that has had to compile lacks the kernels of other lengths too."""
        built = [each.built for each in self._replacements if each.built and each.built.network]
        if self._prewarming or not built:
            return
        runtime = built[0].runtime
        if runtime.counters()["compiles"] and "WARPKILN_CACHE_DIR" in runtime._variables():
            arch = "sm_{}{}".format(*torch.cuda.get_device_capability(built[0].weights.device))
            with contextlib.suppress(OSError):
                self._prewarming = Prewarming(runtime, [each.network for each in built if each.network], arch)

    @property
    def served(self) -> dict[str, int]:
        """For each stage, how many calls its network has taken."""
        return {each.stage.name: each.served for each in self._replacements}

    @property
    def unserved(self) -> dict[str, dict[str, int]]:
        """For each stage that has left calls to the model's own code, their number for each reason."""
        return {each.stage.name: dict(each.unserved) for each in self._replacements if each.unserved}

    def errors(self, *args: Any, **kwargs: Any) -> dict[str, StageError]:
        """Runs the stock model on these arguments, and compares each stage's first call with its network."""
        errors: dict[str, StageError] = {}
        with entered(Scope(self._replacements, errors=errors)):
            self._model(*args, **kwargs)
        return errors

    def restore(self) -> None:
        """Gives the model its own code back, and frees the networks."""
        if acceleration_of(self._model) is not self:
            return
        for each in self._replacements:
            del vars(each.stage.owner)[each.stage.method]
            each.built = None
        self._prewarming = None
        del vars(self._model)["forward"], vars(self._model)[_ATTRIBUTE]
        if self._patched_forward:
            vars(self._model)["forward"] = self._patched_forward

    def __str__(self) -> str:
        lines = [self._title, "Replaced:"]
        for each in self._replacements:
            lines.append(f"  {each.stage.name}: {each.stage.network} has taken {_counted(each.served)}")
            lines += (f"    The model took {_counted(calls)}: {why}" for why, calls in each.unserved.items())
        return "\n".join([*lines, "Left to the model:", *(f"  {name}: {why}" for name, why in self.left.items())])


def _has(model: Any, path: str) -> bool:
    for name in path.split("."):
        model = getattr(model, name, None)
    return model is not None
