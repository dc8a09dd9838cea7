"""PyTorch's generators, which a replaced module must leave as the original would."""

import contextlib
from collections.abc import Iterator, Sequence

import torch


class RandomState:
    """That of the CPU and of one device, when it was made."""

    def __init__(self, device: torch.device) -> None:
        self._generators = [torch.default_generator]
        if device.type == "cuda":
            self._generators.append(torch.cuda.default_generators[device.index])
        self._states = [generator.get_state() for generator in self._generators]

    def restore(self) -> None:
        for generator, state in zip(self._generators, self._states, strict=True):
            generator.set_state(state)

    def is_current(self) -> bool:
        return all(map(torch.equal, self._states, (generator.get_state() for generator in self._generators)))

    @contextlib.contextmanager
    def replayed(self) -> Iterator[None]:
        """Draws from this state inside, and then puts back the present one."""
        present = [generator.get_state() for generator in self._generators]
        self.restore()
        try:
            yield
        finally:
            for generator, state in zip(self._generators, present, strict=True):
                generator.set_state(state)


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
