"""Stands in for one method of a module, and decides for each call whether the network or the original takes it."""

import collections
import contextlib
import contextvars
import functools
import inspect
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from warpkiln.accelerate._built_stage import BuiltStage, naming_lack_of_memory
from warpkiln.accelerate._comparing import StageError, largest_error, tensors_in, widened
from warpkiln.accelerate._example_check import ExampleCheck
from warpkiln.accelerate._progress import run_with_progress
from warpkiln.accelerate._random_state import RandomState
from warpkiln.accelerate._stage import Mode, Stage, Unserved
from warpkiln.accelerate._weights import Substitute, Weights
from warpkiln.torch import get_runtime


@dataclass
class Scope:
    """One outermost call into the model, within which its weights are taken not to change."""

    replacements: Sequence["Replacement"] = ()  # Those that it is likely to call.
    weights: dict["Replacement", Weights] = field(default_factory=dict)
    errors: dict[str, StageError] | None = None  # If they are being measured.
    is_stock: bool = False
    checks: list[ExampleCheck] = field(default_factory=list)  # Of the networks that this call has built.


_scope: contextvars.ContextVar[Scope | None] = contextvars.ContextVar("scope", default=None)
_building = threading.RLock()


@contextlib.contextmanager
def entered(scope: Scope) -> Iterator[Scope]:
    token = _scope.set(scope)
    try:
        yield scope
    finally:
        _scope.reset(token)


def current_scope() -> Scope | None:
    return _scope.get()


class Replacement(Substitute):
    def __init__(self, stage: Stage, exact: bool) -> None:
        self.stage, self._exact = stage, exact
        self.served = 0
        self.unserved: collections.Counter[str] = collections.Counter()  # By reason.
        self.built: BuiltStage | None = None

    def __getstate__(self) -> dict[str, Any]:
        """A copy of the model builds networks of its own."""
        return vars(self) | {"built": None}

    @property
    def original(self) -> Callable[..., Any]:
        module = self.stage.owner
        method: Callable[..., Any] = getattr(type(module), self.stage.method).__get__(module)
        return method

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_compiling():
            return self.original(*args, **kwargs)
        with entered(current_scope() or Scope()) as scope:
            if not scope.is_stock:
                try:
                    return self._serve(scope, self._named(args, kwargs))
                except Unserved as reason:
                    self.unserved[str(reason)] += 1
            return self.original(*args, **kwargs)

    def _named(self, args: Sequence[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
        signature = inspect.signature(self.original)
        bound = signature.bind(*args, **kwargs)
        bound.apply_defaults()
        named = dict(bound.arguments)
        for name, parameter in signature.parameters.items():
            if parameter.kind is parameter.VAR_KEYWORD:
                named |= named.pop(name)
        return named

    def _serve(self, scope: Scope, arguments: dict[str, Any]) -> Any:
        if torch.is_grad_enabled() and any(each.requires_grad for each in tensors_in(arguments)):
            raise Unserved("gradients are being recorded")
        device = self._weights(scope).device
        mode = Mode(self._exact, self.stage.autocast_of(arguments, device))
        state = RandomState(device)
        try:
            with naming_lack_of_memory(self.stage):
                built = self._ready(scope, mode, arguments)
                if scope.errors is not None:
                    return self._measure(built, arguments, scope.errors)
                result = self.stage.call(built.run, arguments)
        except Unserved:
            state.restore()
            raise
        self.served += 1
        # A later stage's module can take its example while the GPU is busy.
        while scope.checks and self.stage.is_long:
            with _building:
                if scope.checks.pop(0).run_module_aside():
                    break
        return result

    def _weights(self, scope: Scope) -> Weights:
        if self not in scope.weights:
            scope.weights[self] = Weights(self.stage.module, {each.device for each in scope.weights.values()})
        return scope.weights[self]

    def _outdated(self, scope: Scope, mode: Mode) -> BuiltStage | None:
        """What must be built in place of the present network, if that no longer stands for the module."""
        weights, built = self._weights(scope), self.built
        try:
            parameters = self.stage.parameters(mode)
        except AttributeError as error:
            raise Unserved(f"this version of the model differs: {error}") from None
        if built and built.parameters == parameters and built.weights.fingerprint == weights.fingerprint:
            built.weights = weights  # Comparing it with itself is quick.
            return None
        self.built = None
        check = ExampleCheck(self.stage, mode, weights.device, functools.partial(self._named, ()), self._stock)
        return BuiltStage(self.stage, parameters, weights, check, get_runtime())

    def _ready(self, scope: Scope, mode: Mode, arguments: dict[str, Any]) -> BuiltStage:
        with _building:
            if own := self._outdated(scope, mode):
                # The others are built now too, so that all of their kernels compile at once.
                due = {self: own}
                for other in scope.replacements:
                    with contextlib.suppress(Unserved):
                        if other is not self and not other.stage.is_rare and (its := other._outdated(scope, mode)):
                            due[other] = its
                torch.cuda.empty_cache()  # The networks' weights lie outside PyTorch's pool.
                # The pairs, if this stage has them, tell for which length to load kernels.
                tokens = arguments["z"].shape[-2] if torch.is_tensor(arguments.get("z")) else None
                builds = [functools.partial(each.build, tokens, each.check.inputs()) for each in due.values()]
                checks = [each.check for each in due.values()]
                meanwhile = [functools.partial(each.run_module, cast) for cast in (False, True) for each in checks]
                run_with_progress(own.runtime, builds, meanwhile)
                scope.checks += checks
                for replacement, each in due.items():
                    replacement.built = each
            built = self.built
            assert built
            if built.check_once() and built.refusal:
                warnings.warn(f"warpkiln leaves {self.stage.name} to the model: {built.refusal}", stacklevel=1)
        if built.refusal:
            raise Unserved(built.refusal)
        return built

    def _stock(self, arguments: dict[str, Any], device: torch.device, autocast: bool) -> Any:
        with entered(Scope(is_stock=True)), torch.autocast(device.type, torch.bfloat16, autocast, cache_enabled=False):
            return self.stage.meaningful(self.original(**widened(arguments)), arguments)

    def _ours(self, built: BuiltStage, arguments: dict[str, Any]) -> Any:
        return self.stage.meaningful(self.stage.call(built.run, arguments), arguments)

    def _measure(self, built: BuiltStage, arguments: dict[str, Any], errors: dict[str, StageError]) -> Any:
        """Gives the stock result, so that each stage is measured on the input that the stock model gives it."""
        if self.stage.name in errors:
            return self.original(**arguments)
        device = built.weights.device
        start = RandomState(device)
        with start.replayed():
            ours = self._ours(built, arguments)
        exact = None
        if torch.is_autocast_enabled(device.type):
            with start.replayed():
                exact = self._stock(arguments, device, autocast=False)
        stock = self.original(**arguments)  # Last, since it may overwrite its arguments.
        theirs = self.stage.meaningful(stock, arguments)
        exact = theirs if exact is None else exact
        errors[self.stage.name] = StageError(largest_error(ours, exact), largest_error(theirs, exact))
        return stock
