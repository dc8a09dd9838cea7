import json
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from warpkiln._errors import ArgumentError
from warpkiln.compat.cuequivariance._descriptor import descriptor_of
from warpkiln.torch import segmented_polynomial
from warpkiln.torch._hooks import dtype_names
from warpkiln.torch._polynomial import BATCHED, SHARED, constant, polynomial_of

_METHODS = ("", "naive", "uniform_1d", "fused_tp", "indexed_linear")


@constant
def _variant(descriptor: str, accesses: tuple[str, ...], dtypes: tuple[Any, ...], sorted_index: str) -> str:
    """With each operand batched as `accesses` say, and each output of its dtype."""
    document = json.loads(descriptor)
    names = sorted(set(accesses) - {BATCHED, SHARED})
    document["indices"] = [{"name": name, "order": "sorted" if name == sorted_index else "any"} for name in names]
    for operand, access in zip(document["inputs"] + document["outputs"], accesses, strict=True):
        operand["batch"] = access
    for operand, dtype in zip(document["outputs"], dtypes, strict=True):
        operand |= {"dtype": dtype_names[dtype]} if dtype else {}
    return polynomial_of(json.dumps(document)).text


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
        self.method, self.name = method, name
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
        self._descriptor = polynomial_of(json.dumps(descriptor_of(polynomial))).text

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *others: Any) -> None:
        # There the module that this stands in for keeps the polynomial's coefficients.
        for key in [key for key in state_dict if key.startswith(f"{prefix}m.")]:
            del state_dict[key]
        super()._load_from_state_dict(state_dict, prefix, *others)

    def forward(
        self,
        inputs: Sequence[torch.Tensor],
        input_indices: Mapping[int, torch.Tensor] | None = None,
        output_shapes: Mapping[int, torch.Tensor] | None = None,
        output_indices: Mapping[int, torch.Tensor] | None = None,
    ) -> list[torch.Tensor]:
        input_indices, output_shapes, output_indices = input_indices or {}, output_shapes or {}, output_indices or {}
        if len(inputs) != self.num_inputs or any(each.ndim != 2 for each in inputs):
            raise ArgumentError(f"SegmentedPolynomial takes {self.num_inputs} inputs, each [rows, width]")
        if any(at not in range(self.num_inputs) for at in input_indices) or any(
            at not in range(self.num_outputs) for at in (*output_shapes, *output_indices)
        ):
            raise ArgumentError("SegmentedPolynomial: a key of the indices or shapes is no operand's position")
        if any(at not in output_shapes for at in output_indices):
            raise ArgumentError("SegmentedPolynomial: an output with indices needs an entry in output_shapes")

        # Each operand's index, and its rows where they are given.
        operands = [(input_indices.get(at), each.shape[0]) for at, each in enumerate(inputs)]
        for at in range(self.num_outputs):
            operands.append((output_indices.get(at), output_shapes[at].shape[0] if at in output_shapes else None))
        lengths = [rows if index is None else index.shape[0] for index, rows in operands]
        batch = ([length for length in lengths if length is not None and length != 1] or [1])[0]

        accesses: list[str] = []
        indices: list[tuple[torch.Tensor, int]] = []
        sizes = []
        for at, (index, rows) in enumerate(operands):
            if index is None:
                accesses.append(SHARED if rows == 1 and batch != 1 else BATCHED)
                if at >= self.num_inputs and rows is not None and rows != 1 and rows != batch:
                    raise ArgumentError(f"SegmentedPolynomial: an output shape has {rows} rows; give it 1 or {batch}")
                continue
            same = [number for number, (other, its_rows) in enumerate(indices) if other is index and its_rows == rows]
            accesses.append(f"index{same[0] if same else len(indices)}")
            if not same:
                indices.append((index, rows))
                sizes += [rows] * (at >= self.num_inputs)
        if not indices and BATCHED not in accesses[: self.num_inputs]:
            sizes = [batch]

        wanted = [self.math_dtype or torch.float32 if at < 0 else inputs[at].dtype for at in self._dtype_sources]
        dtypes = tuple(None if dtype == inputs[0].dtype else dtype for dtype in wanted)
        descriptor = _variant(self._descriptor, tuple(accesses), dtypes, "index0" * (self.method == "indexed_linear"))
        is_mixed = len({index.dtype for index, _ in indices}) > 1
        tensors = [(index.long() if is_mixed else index).expand(batch) for index, _ in indices]
        return segmented_polynomial(inputs, tensors, descriptor, sizes, self._math)
