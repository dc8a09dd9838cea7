"""Compares a stage's network with its module on the stage's small example."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch

from warpkiln.accelerate._comparing import largest_error, map_tensors
from warpkiln.accelerate._random_state import RandomState
from warpkiln.accelerate._stage import Mode, Run, Stage, Tensors, Unserved
from warpkiln.accelerate._weights import beside_queued_work

# A network passes if it is this close to the module in f32, or within this many times bf16's own error.
_TOLERANCE, _TIMES_AUTOCAST = 1e-2, 2

Arguments = dict[str, Any]


@contextlib.contextmanager
def _attributes(module: torch.nn.Module, values: dict[str, object]) -> Iterator[None]:
    before = {name: getattr(module, name) for name in values}
    vars(module).update(values)
    try:
        yield
    finally:
        vars(module).update(before)


class ExampleCheck:
    """`complete` adds the defaults to the method's arguments, and `stock` runs the module with or without autocast."""

    def __init__(
        self,
        stage: Stage,
        mode: Mode,
        device: torch.device,
        complete: Callable[[Arguments], Arguments],
        stock: Callable[[Arguments, torch.device, bool], Any],
    ) -> None:
        self._stage, self._mode, self._device = stage, mode, device
        self._complete, self._stock = complete, stock
        # Without autocast and with it: the module's result, and the generators as it leaves them.
        self._results: dict[bool, tuple[Any, RandomState]] = {}
        self._made: tuple[Arguments, RandomState] | None = None  # The example, and the generators after it.

    @contextlib.contextmanager
    def _example(self) -> Iterator[Arguments]:
        """The same each time. Nothing that is drawn inside moves the caller's generators."""
        stage, device = self._stage, self._device
        with RandomState(device).replayed(), torch.no_grad(), torch.autocast(device.type, enabled=False):
            if not self._made:
                RandomState(device).seed(0)
                self._made = map_tensors(lambda each: each.to(device), stage.example(self._mode)), RandomState(device)
            example, state = self._made
            state.restore()
            with _attributes(stage.module, dict(stage.example_attributes)):
                yield self._complete(map_tensors(lambda each: each, example))

    def inputs(self) -> Tensors:
        """What the network will be given. It is empty if the example fails, which `difference` reports."""
        seen: Tensors = {}

        def note(inputs: Tensors) -> Tensors:
            seen.update(inputs)
            raise Unserved

        with contextlib.suppress(Exception), self._example() as example:
            self._stage.call(note, example)
        return seen

    def _result(self, autocast: bool) -> tuple[Any, RandomState]:
        if autocast not in self._results:
            with self._example() as example:
                self._results[autocast] = self._stock(example, self._device, autocast), RandomState(self._device)
        return self._results[autocast]

    def run_module(self, autocast: bool) -> None:
        """Does the slow half early, while the network is being built. `difference` reports a failure."""
        with contextlib.suppress(Exception):
            self._result(autocast)

    def run_module_aside(self) -> bool:
        """The same in f32, beside the work that the GPU has queued. Returns whether that was still to do."""
        if False in self._results or not self._made:
            return False
        with beside_queued_work(self._device):
            self.run_module(autocast=False)
        return True

    def difference(self, run: Run) -> str:
        """How the network differs from the module, if it does."""
        try:
            exact, drawn = self._result(False)
            with self._example() as example:
                error = largest_error(self._stage.meaningful(self._stage.call(run, example), example), exact)
                if not drawn.is_current():
                    return "on a small input, the module draws other random numbers than its adapter expects"
            if error <= _TOLERANCE or error < _TIMES_AUTOCAST * largest_error(self._result(True)[0], exact):
                return ""
            return f"on a small input, {self._stage.network} is {error:.1%} away from the module"
        except torch.cuda.OutOfMemoryError:
            raise
        except Exception as error:  # Another version of the model may fail on the example in any way.
            return f"the comparison on a small input failed with {type(error).__name__}: {error}"
