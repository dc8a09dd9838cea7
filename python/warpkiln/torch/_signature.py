"""An op's description as PyTorch needs it: a schema, a Python signature, and the shapes of the outputs."""

import functools
import inspect
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from warpkiln import _native
from warpkiln._errors import ArgumentError
from warpkiln.torch._hooks import dtypes
from warpkiln.torch._internals import check_with


@dataclass(frozen=True)
class TensorSpec:
    name: str
    doc: str
    shape: tuple[str, ...]
    dtype: str  # The name of a parameter, or of a dtype.
    optional: bool
    row_axis: int  # It may be given as any number of axes. Negative if there is none.
    broadcasts: bool
    is_stream: bool  # A residual stream, which may stay in fp32 beside 16-bit products.
    is_matrix: bool  # Of weights.

    @property
    def is_activation(self) -> bool:
        return self.dtype == "dtype"

    @property
    def shape_text(self) -> str:
        return f"[{', '.join(self.shape)}]"

    def axes_of(self, given: Sequence[Any], axis: int) -> Sequence[Any]:
        """The sizes in `given` that make up `axis`."""
        if self.row_axis < 0 or axis < self.row_axis:
            return given[axis : axis + 1]
        end = axis + 1 + len(given) - len(self.shape)
        return given[axis if axis == self.row_axis else end - 1 : end]


# The inputs and their axes that have a size, and its value if none of them is given.
Factor = tuple[tuple[tuple[int, int], ...], int]


@dataclass(frozen=True)
class OutputSpec(TensorSpec):
    differentiable: bool
    saved: bool  # The backward takes it.
    gradient_of: int | None
    axes: tuple[tuple[Factor, ...], ...]
    dtype_inputs: tuple[int, ...]  # The first of them that is given has its dtype.
    fixed_dtype: str


@dataclass(frozen=True)
class Attribute:
    name: str
    doc: str
    default: bool | int | float | str | None  # None is a real number that the op chooses.

    def declaration(self) -> str:
        return f"{'float?' if self.default is None else type(self.default).__name__} {self.name}={self.default!r}"


# These were released with one output. Their default overloads still return a tensor, and `saving` has the others.
_RELEASED_WITH_ONE_OUTPUT = ("triangle_attention_block", "pair_weighted_averaging")


class Signature:
    def __init__(self, name: str, attributes: Mapping[str, Any]) -> None:
        description = _native.describe_op(name, dict(attributes))
        self.name = name
        self.summary: str = description["summary"]
        self.backward: str = description["backward"]
        self.inputs = [TensorSpec(**fields) for fields in description["inputs"]]
        self.outputs = [OutputSpec(**fields) for fields in description["outputs"]]
        self.attributes = [Attribute(**fields) for fields in description["attributes"]]
        requests = [Attribute(spec.name, "Whether to return it", False) for spec in self.outputs if spec.optional]
        self.keywords = self.attributes + requests
        # The registered op's return type is fixed. The function returns a main output that is alone as a tensor.
        self.returns_list = len(self.outputs) > 1 or bool(requests)
        self.overload = "saving" if name in _RELEASED_WITH_ONE_OUTPUT else "default"
        self.has_main_output = len(self.outputs) - len(requests) == 1
        self.multiplies_matrices = any(each.name == "precision" for each in self.attributes)

    def schema(self) -> str:
        name = self.name if self.overload == "default" else f"{self.name}.{self.overload}"
        return f"{name}({self._parameters(self.keywords)}) -> {'Tensor[]' if self.returns_list else 'Tensor'}"

    def main_output_schema(self) -> str:
        return f"{self.name}({self._parameters(self.attributes)}) -> Tensor"

    def _parameters(self, keywords: Sequence[Attribute]) -> str:
        words = [f"Tensor? {spec.name}=None" if spec.optional else f"Tensor {spec.name}" for spec in self.inputs]
        if keywords:
            words += ["*", *(each.declaration() for each in keywords)]
        return ", ".join(words)

    def python_signature(self) -> inspect.Signature:
        defaults: dict[str, object] = {spec.name: None for spec in self.inputs if spec.optional}
        defaults |= {each.name: each.default for each in self.keywords}
        if self.has_main_output:
            defaults["out"] = None
        parameter = inspect.Parameter
        return inspect.Signature(
            [parameter(spec.name, parameter.POSITIONAL_OR_KEYWORD) for spec in self.inputs if not spec.optional]
            + [parameter(name, parameter.KEYWORD_ONLY, default=default) for name, default in defaults.items()]
        )

    def documentation(self) -> str:
        def lines(specs: Sequence[TensorSpec]) -> list[str]:
            return [f"    {spec.name} {spec.shape_text}: {spec.doc}" for spec in specs]

        attributes = [f"    {each.name}: {each.doc}" for each in self.attributes]
        returns = "Returns a list of those asked for:" if self.returns_list else "Returns:"
        if self.returns_list and self.has_main_output:
            returns = "Returns the first, or a list of it and the others that are asked for:"
        return "\n".join(
            [self.summary, "", "Args:", *lines(self.inputs), *attributes, "", returns, *lines(self.outputs)]
        )

    def variant(self, keywords: Mapping[str, Any]) -> "Signature":
        """Attributes may change the shapes and dtypes of inputs and outputs alike."""
        given = (each.name for each in self.attributes if keywords.get(each.name) is not None)
        return signature_of(self.name, tuple((name, keywords[name]) for name in given))

    def requested(self, keywords: Mapping[str, Any]) -> list[OutputSpec]:
        return [spec for spec in self.outputs if not spec.optional or keywords.get(spec.name)]

    def fake_outputs(self, *tensors: Any, **keywords: Any) -> Any:
        """The shape function. Sizes may be symbolic."""
        given = {index: tensor for index, tensor in enumerate(tensors) if tensor is not None}
        variant = self.variant(keywords)
        variant._check(given)
        outputs = [variant._fake_output(spec, given) for spec in variant.requested(keywords)]
        return outputs if self.returns_list else outputs[0]

    def _fake_output(self, spec: OutputSpec, given: Mapping[int, Any]) -> Any:
        if spec.gradient_of is not None:
            if spec.gradient_of not in given:
                raise ArgumentError(f"{self.name}: {spec.name} needs {self.inputs[spec.gradient_of].name}; pass it")
            return given[spec.gradient_of].new_empty(given[spec.gradient_of].shape)
        shape: list[Any] = []
        for axis, factors in enumerate(spec.axes):
            parts = [part for factor in factors for part in self._parts(factor, given)]
            shape += parts if axis == spec.row_axis and len(factors) == 1 else [math.prod(parts)]
        dtype = next((given[index].dtype for index in spec.dtype_inputs if index in given), dtypes[spec.fixed_dtype])
        return given[0].new_empty(shape, dtype=dtype)

    def _parts(self, factor: Factor, given: Mapping[int, Any]) -> Sequence[Any]:
        sources, fallback = factor
        for index, axis in sources:
            if index in given:
                return self.inputs[index].axes_of(given[index].shape, axis)
        return [] if fallback == 1 else [fallback]

    def _check(self, given: Mapping[int, Any]) -> None:
        """That the tensors agree with each other. The op checks its ranges and its other rules when it runs."""
        first: dict[str, tuple[str, Any]] = {}

        def agree(name: str, what: str, value: Any, other: str, expected: Any) -> None:
            complaint = "{}: {} has {} = {}, but {} has {}; make them agree".format
            check_with(
                ArgumentError,
                value == expected,
                functools.partial(complaint, self.name, name, what, value, other, expected),
            )

        for index, tensor in given.items():
            spec = self.inputs[index]
            if tensor.dim() != len(spec.shape) if spec.row_axis < 0 else tensor.dim() + 1 < len(spec.shape):
                raise ArgumentError(f"{self.name}: {spec.name} must be {spec.shape_text}, but has {tensor.dim()} axes")
            if dtypes.get(spec.dtype, tensor.dtype) != tensor.dtype:
                raise ArgumentError(f"{self.name}: {spec.name} is {tensor.dtype}, but must be {spec.dtype}; convert it")
            readings = [("device", tensor.device), (spec.dtype, tensor.dtype)]
            for axis, size in enumerate(() if spec.broadcasts else spec.shape):
                value = math.prod(spec.axes_of(tensor.shape, axis))
                if size.isdigit():
                    agree(spec.name, f"axis {axis}", value, spec.shape_text, int(size))
                readings.append((size, value))
            for what, value in readings:
                agree(spec.name, what, value, *first.setdefault(what, (spec.name, value)))


@functools.cache
def signature_of(name: str, attributes: tuple[tuple[str, Any], ...] = ()) -> Signature:
    return Signature(name, dict(attributes))
