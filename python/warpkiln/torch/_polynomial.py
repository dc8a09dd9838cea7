"""A descriptor as PyTorch needs it: its operands, the shapes of its outputs, and its variants and derivatives."""

import functools
import json
import re
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from warpkiln import _native
from warpkiln._errors import ArgumentError

OP = "segmented_polynomial"
BATCHED, SHARED = "batched", "shared"
Document = dict[str, Any]
Size = int | str  # A batch axis by its number, or the rows that an index picks from by its name.
# An output's axis is a tensor and its axis, or one of these with a place among the free sizes, or with the size itself.
_GIVEN, _FIXED = -2, -1
_FACTOR = re.compile(r"(\w+)\[")
Result = TypeVar("Result")


@dataclass(frozen=True)
class Operand:
    name: str
    width: int
    sizes: tuple[Size | None, ...]  # Of its batch axes; None where it is shared.
    dtype: str | None

    @classmethod
    def read(cls, fields: Document, axes: int) -> "Operand":
        blocks = [each if isinstance(each, dict) else {"size": each} for each in fields["segments"]]
        batch = fields.get("batch", BATCHED)
        accesses = [batch] * axes if isinstance(batch, str) else batch
        sizes = tuple({BATCHED: axis, SHARED: None}.get(each, each) for axis, each in enumerate(accesses))
        width = sum(each.get("count", 1) * each["size"] for each in blocks)
        return cls(fields["name"], width, sizes, fields.get("dtype"))


class Polynomial:
    """`text` is a valid descriptor without derivatives. Get one from `polynomial_of`."""

    def __init__(self, text: str) -> None:
        document = json.loads(text)
        self.text = text
        operands = document["inputs"] + document["outputs"]
        axes = max((len(each["batch"]) for each in operands if isinstance(each.get("batch"), list)), default=1)
        self.inputs = [Operand.read(each, axes) for each in document["inputs"]]
        self.outputs = [Operand.read(each, axes) for each in document["outputs"]]
        # For each product, its output and then its factors.
        self.products = [_FACTOR.findall(each["formula"]) for each in document["products"]]

        indices = document.get("indices", [])
        self.orders: dict[str, str] = {each["name"]: each.get("order", "any") for each in indices}
        # The tensors of a call, with the size of each of their axes but an operand's last.
        layouts = [(each.name, each.sizes) for each in self.inputs]
        for each in indices:
            name, size = each["name"], each["name"] if each.get("order") == "counts" else each.get("axis", 0)
            layouts += [(name, (size,)), *([(f"{name}_order", (size,))] if self.orders[name] == "permuted" else [])]
        self.layouts = layouts
        self.index_names = [name for name, _ in layouts[len(self.inputs) :]]
        self.names = [name for name, _ in layouts] + [each.name for each in self.outputs]
        sources = {size: (at, axis) for at, (_, sizes) in enumerate(layouts) for axis, size in enumerate(sizes)}
        sources.pop(None, None)
        output_sizes = {size for each in self.outputs for size in each.sizes}
        self.free_sizes = [size for size in (*range(axes), *self.orders) if size in output_sizes - sources.keys()]
        self.unordered_sums = tuple(name for name in self.orders if self.orders[name] == "any" and name in output_sizes)
        sources |= {size: (_GIVEN, at) for at, size in enumerate(self.free_sizes)} | {None: (_FIXED, 1)}
        self.given_axes = [[*map(sources.__getitem__, sizes)] for _, sizes in layouts]
        self.output_axes = [[*map(sources.__getitem__, each.sizes), (_FIXED, each.width)] for each in self.outputs]
        self._variants: dict[Hashable, Polynomial] = {}

    def output_shapes(self, shapes: Sequence[Any], sizes: Sequence[Any]) -> list[list[Any]]:
        """`shapes` are those of the inputs and then the indices. Sizes may be symbolic."""
        if len(sizes) != len(self.free_sizes):
            wanted = [size if isinstance(size, str) else f"batch axis {size}" for size in self.free_sizes]
            raise ArgumentError(f"{OP}: sizes has {len(sizes)} entries, but must give the rows of {wanted}")
        return [
            [place if at == _FIXED else (sizes if at == _GIVEN else shapes[at])[place] for at, place in axes]
            for axes in self.output_axes
        ]

    def _variant(self, key: Hashable, edit: Callable[[Document], object]) -> "Polynomial":
        if key not in self._variants:
            document = json.loads(self.text)
            edit(document)
            self._variants[key] = polynomial_of(json.dumps(document, separators=(",", ":")))
        return self._variants[key]

    def typed(self, dtypes: tuple[tuple[int, str], ...]) -> "Polynomial":
        """With the dtypes of the inputs at these positions fixed."""
        return self._variant(
            ("typed", dtypes), lambda document: [document["inputs"][at].update(dtype=dtype) for at, dtype in dtypes]
        )

    def permuted(self, names: tuple[str, ...]) -> "Polynomial":
        return self._variant(
            ("permuted", names),
            lambda document: [each.update(order="permuted") for each in document["indices"] if each["name"] in names],
        )

    def derivative(self, of: tuple[int, ...], by: tuple[int, ...]) -> "Polynomial":
        """Of the outputs and by the inputs at these positions."""

        def add_step(document: Document) -> None:
            names = {"of": [self.outputs[at].name for at in of], "by": [self.inputs[at].name for at in by]}
            document["derivatives"] = [names]

        return self._variant(("derivative", of, by), add_step)


# By length and ending: the dispatcher makes a new string for each call, which is quicker to compare than to hash.
_known: dict[tuple[int, str], list[tuple[str, Polynomial]]] = {}


def polynomial_of(text: str, is_checked: bool = False) -> Polynomial:
    """`is_checked` says that the library itself wrote `text`."""
    key = len(text), text[-48:]
    for known, polynomial in _known.get(key, ()):
        if known == text:
            return polynomial
    polynomial = Polynomial(text) if is_checked else polynomial_of(_native.descriptor(OP, {"polynomial": text}), True)
    _known.setdefault(key, []).append((text, polynomial))
    return polynomial


def untraced(function: Callable[..., Result]) -> Callable[..., Result]:
    """torch.compile calls the result rather than traces it."""

    def call(*args: Hashable) -> Result:
        return function(*args)

    # What torch.compiler.assume_constant_result does, but that takes a second to import the compiler.
    vars(call)["_dynamo_marked_constant"] = True
    return call


def constant(function: Callable[..., Result]) -> Callable[..., Result]:
    return untraced(functools.cache(function))
