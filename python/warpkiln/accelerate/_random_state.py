"""The generators of random numbers, which a replaced module must leave as the original would."""

import contextlib
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import torch


def _as_lists(state: Sequence[Any]) -> tuple[Any, ...]:
    return tuple(each.tolist() if hasattr(each, "tolist") else each for each in state)


class RandomState:
    """That of PyTorch on the CPU and on one device, and NumPy's, when it was made."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._generators = [torch.default_generator]
        if device.type == "cuda":
            self._generators.append(torch.cuda.default_generators[device.index])
        self._states = [generator.get_state() for generator in self._generators]
        self._numpy = sys.modules.get("numpy.random")
        self._numpy_state = _as_lists(self._numpy.get_state()) if self._numpy else ()

    def restore(self) -> None:
        for generator, state in zip(self._generators, self._states, strict=True):
            generator.set_state(state)
        if self._numpy:
            self._numpy.set_state(self._numpy_state)

    def seed(self, seed: int) -> None:
        """Seeds the generators themselves."""
        for generator in self._generators:
            generator.manual_seed(seed)
        if self._numpy:
            self._numpy.seed(seed)

    def is_current(self) -> bool:
        present = RandomState(self._device)
        return self._numpy_state == present._numpy_state and all(map(torch.equal, self._states, present._states))

    @contextlib.contextmanager
    def replayed(self) -> Iterator[None]:
        """Draws from this state inside, and then puts back the present one."""
        present = RandomState(self._device)
        self.restore()
        try:
            yield
        finally:
            present.restore()


def discard_uniform_draws(shape: Sequence[int], count: int, device: torch.device) -> None:
    """Moves the generator on as `count` calls of `torch.rand` would."""
    if device.type != "cuda":
        for _ in range(count):
            torch.rand(shape, dtype=torch.float32, device=device)
    elif count > 0:
        # Each call adds the same to Philox's offset.
        generator = torch.cuda.default_generators[device.index]
        start = generator.get_offset()
        torch.rand(shape, dtype=torch.float32, device=device)
        generator.set_offset(start + count * (generator.get_offset() - start))
