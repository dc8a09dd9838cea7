import json
import math
from collections.abc import Mapping, Sequence
from types import SimpleNamespace
from typing import Any

import torch

from warpkiln._errors import ArgumentError
from warpkiln.compat.cuequivariance._descriptor import descriptor_of
from warpkiln.compat.cuequivariance._polynomial_call import call_polynomial
from warpkiln.torch._polynomial import polynomial_of

_METHODS = ("", "naive", "uniform_1d", "fused_tp", "indexed_linear")


def _uniform_segments(descriptor: Mapping[str, Any]) -> SimpleNamespace:
    """What models read of the front end's module for uniform_1d: each operand's segments, and their common length.

    An operand whose segments are not scalars has as many as there are such lengths in a row.
    """
    operands = [each["segments"] for each in descriptor["inputs"] + descriptor["outputs"]]
    extent = math.gcd(*(block["size"] for blocks in operands for block in blocks if block["size"] > 1)) or 1
    widths = [sum(block["count"] * block["size"] for block in blocks) for blocks in operands]
    are_scalar = [any(block["size"] == 1 for block in blocks) for blocks in operands]
    counts = [width if is_scalar else width // extent for width, is_scalar in zip(widths, are_scalar, strict=True)]
    return SimpleNamespace(buffer_num_segments=counts, operand_extent=extent)


def _or_empty(tensors: dict[int, torch.Tensor] | None) -> dict[int, torch.Tensor]:
    # TorchScript needs the type, and PyTorch 2.4 cannot trace it as an argument of torch.jit.annotate.
    empty: dict[int, torch.Tensor] = {}
    return empty if tensors is None else tensors


@torch.jit.unused  # type: ignore[misc]
def _is_traced(inputs: list[torch.Tensor]) -> bool:
    """By a tracer that would fix, or cannot tell, which operands are shared."""
    return torch.jit.is_tracing() or any([isinstance(each, torch.fx.Proxy) for each in inputs])


class SegmentedPolynomial(torch.nn.Module):  # type: ignore[misc]
    """Takes the arguments of `cuequivariance_torch.SegmentedPolynomial`. Every method runs the generated kernels."""

    __module__ = "warpkiln.compat.cuequivariance"

    def __init__(
        self,
        polynomial: Any,
        method: str = "",
        math_dtype: Any = None,
        output_dtype_map: Sequence[int] | None = None,
        name: str = "segmented_polynomial",
        options: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__()
        if not hasattr(polynomial, "operations"):
            raise ArgumentError(
                f"SegmentedPolynomial takes a cuequivariance.SegmentedPolynomial, not a {type(polynomial).__name__}; "
                "of a descriptor, pass its .polynomial"
            )
        if method not in _METHODS:
            raise ArgumentError(f"SegmentedPolynomial: method is {method!r}, but must be one of {_METHODS}")
        self.method, self.name = method or "uniform_1d", name
        self.num_inputs: int = polynomial.num_inputs
        self.num_outputs: int = polynomial.num_outputs
        self.math_dtype = getattr(torch, math_dtype, math_dtype) if isinstance(math_dtype, str) else math_dtype
        if self.math_dtype is not None and not getattr(self.math_dtype, "is_floating_point", False):
            raise ArgumentError(f"SegmentedPolynomial: math_dtype is {math_dtype!r}; use float32 or float64")
        self._math = "auto" if math_dtype is None else "f64" if self.math_dtype == torch.float64 else "f32"
        self._dtype_sources = [0] * self.num_outputs if output_dtype_map is None else list(output_dtype_map)
        if len(self._dtype_sources) != self.num_outputs or not all(
            -1 <= source < self.num_inputs for source in self._dtype_sources
        ):
            raise ArgumentError("SegmentedPolynomial: output_dtype_map must have an input, or -1, for each output")
        described = descriptor_of(polynomial)
        self._descriptor = polynomial_of(json.dumps(described)).text
        self.m = _uniform_segments(described)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *others: Any) -> None:
        # There the module that this stands in for keeps the polynomial's coefficients.
        for key in [key for key in state_dict if key.startswith(f"{prefix}m.")]:
            del state_dict[key]
        super()._load_from_state_dict(state_dict, prefix, *others)

    def forward(
        self,
        inputs: list[torch.Tensor],
        input_indices: dict[int, torch.Tensor] | None = None,
        output_shapes: dict[int, torch.Tensor] | None = None,
        output_indices: dict[int, torch.Tensor] | None = None,
    ) -> list[torch.Tensor]:
        gathers, shapes, scatters = _or_empty(input_indices), _or_empty(output_shapes), _or_empty(output_indices)
        is_sorted = self.method == "indexed_linear"
        options = self._descriptor, self.num_inputs, self._dtype_sources, self.math_dtype, self._math, is_sorted
        if not torch.jit.is_scripting() and not _is_traced(inputs):
            return call_polynomial(inputs, gathers, shapes, scatters, *options)
        return torch.ops.warpkiln.cuequivariance_polynomial(
            inputs,
            list(gathers.keys()),
            list(gathers.values()),
            list(shapes.keys()),
            list(shapes.values()),
            list(scatters.keys()),
            list(scatters.values()),
            *options,
        )
