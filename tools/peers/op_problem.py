"""What the benchmark knows of an op's row, and the random tensors that it is made of."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import torch
from formulas.layers import Joined

Tensors = dict[str, torch.Tensor]
Formula = Callable[..., torch.Tensor]  # It takes the op's tensors and attributes as keywords.
DTYPES = {"bf16": torch.bfloat16, "f16": torch.float16, "f32": torch.float32}


@dataclass
class Problem:
    given: Tensors  # By Warpkiln's names.
    formulas: Sequence[Formula]  # Ways to write it in PyTorch. The fastest counts, and the first is the reference.
    attributes: dict[str, object] = field(default_factory=dict)
    joined: Sequence[str] = ()  # The weights that the formulas take as one matrix, named "joined".
    is_module: bool = False

    def for_formulas(self, given: Tensors) -> Tensors:
        apart = {name: each for name, each in given.items() if name not in self.joined}
        return apart | ({"joined": torch.cat([given[name] for name in self.joined])} if self.joined else {})

    def bind(self, formula: Formula, inputs: Tensors) -> Callable[[], torch.Tensor]:
        """`inputs` are from `for_formulas`."""
        apart = {name: each for name, each in inputs.items() if name != "joined"}
        joined = {name: Joined(inputs["joined"]) for name in self.joined}
        return functools.partial(formula, **apart, **joined, **self.attributes)


@dataclass
class Draw:
    device: str
    dtype: torch.dtype

    def normal(self, *shape: int, scale: float = 1.0, mean: float = 0.0) -> torch.Tensor:
        return torch.empty(shape, device=self.device, dtype=self.dtype).normal_(mean, scale)

    def residual(self, *shape: int) -> torch.Tensor:
        """Small, or it would hide an error in the update."""
        return self.normal(*shape, scale=1 / 16)

    def weights(self, rows: int, columns: int, *names: str) -> Tensors:
        return {name: self.normal(rows, columns, scale=columns**-0.5) for name in names}

    def biases(self, width: int, *names: str) -> Tensors:
        return {name: self.normal(width, scale=0.3) for name in names}

    def gain(self, width: int) -> torch.Tensor:
        return self.normal(width, scale=0.3, mean=1)

    def norm(self, prefix: str, width: int) -> Tensors:
        return {f"{prefix}weight": self.gain(width), **self.biases(width, f"{prefix}bias")}

    def mask(self, *shape: int) -> torch.Tensor:
        return torch.rand(shape, device=self.device) > 0.1

    def index(self, count: int, *shape: int) -> torch.Tensor:
        return torch.randint(count, shape, device=self.device)
