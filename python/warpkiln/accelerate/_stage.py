"""What an adapter says about one module of a model."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, NamedTuple

import torch

Tensors = dict[str, torch.Tensor]
Run = Callable[[Tensors], Tensors]

# The usual reason for which an adapter leaves a module alone.
SMALL = "it takes a small share of the time"


class Unserved(Exception):
    """The model's own code must take this call. The message says why."""


class Mode(NamedTuple):
    exact: bool
    autocast: torch.dtype | None

    @property
    def f32_precision(self) -> str:
        """For what the model computes in f32."""
        return "tf32x3" if self.exact else "tf32"

    @property
    def autocast_precision(self) -> str:
        """For what the model leaves to autocast."""
        return {torch.bfloat16: "bf16", torch.float16: "f16"}.get(self.autocast, self.f32_precision)

    @property
    def precisions(self) -> dict[str, object]:
        """The parameters of a network for a module that follows autocast."""
        return {"pair_precision": self.autocast_precision, "single_precision": self.f32_precision}

    @property
    def sampler_precision(self) -> str:
        return "tf32x3" if self.exact else "f16"


class Stage(ABC):
    """Maps one method of a module to a built-in network, whose weights have the names of the module's state dict."""

    network: ClassVar[str]
    method: ClassVar[str] = "forward"
    # Most runs never call it, so it is not built with the others.
    is_rare: ClassVar[bool] = False
    # A call leaves the GPU busy for long.
    is_long: ClassVar[bool] = False
    # The paths of the weights that the network lacks, since `call` or another method of the module uses them.
    own_layers: ClassVar[tuple[str, ...]] = ()
    # Attributes that the module is given while it is compared with its network.
    example_attributes: ClassVar[Mapping[str, object]] = {}

    def __init__(self, name: str, module: torch.nn.Module) -> None:
        self.name = name
        self.module = getattr(module, "_orig_mod", module)  # Inside the wrapper of torch.compile.
        self.owner = self.module  # What has the method.

    @abstractmethod
    def parameters(self, mode: Mode) -> dict[str, object]:
        """Those of the network. It is built again when they change."""

    @abstractmethod
    def example(self, mode: Mode) -> dict[str, Any]:
        """The method's arguments for a small input that has padding, made with PyTorch's CPU generator."""

    @abstractmethod
    def call(self, run: Run, arguments: dict[str, Any]) -> Any:
        """What the method gives for `arguments`, which hold its defaults too. It may raise `Unserved`."""

    def meaningful(self, result: Any, arguments: dict[str, Any]) -> Any:
        """`result` without what the model never reads, and what the network therefore need not match."""
        return result

    def autocast_of(self, arguments: dict[str, Any], device: torch.device) -> torch.dtype | None:
        """The type of the autocast under which the model is being run."""
        return torch.get_autocast_dtype(device.type) if torch.is_autocast_enabled(device.type) else None


def as_f32(tensors: Mapping[str, torch.Tensor], *names: str) -> Tensors:
    return {name: tensors[name].float() for name in names}
