"""The equivariant ops that build their polynomial from attributes. `warpkiln list NAME` shows those."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from warpkiln import _native
from warpkiln._errors import ArgumentError
from warpkiln.torch._polynomial import constant, polynomial_of
from warpkiln.torch._polynomial_op import segmented_polynomial


@constant
def _describe(op: str, attributes: tuple[tuple[str, Any], ...], given: tuple[str, ...]) -> tuple[Any, ...]:
    """The descriptor for a call with the tensors `given`, and the names of its inputs and of its indices."""
    for name, _ in attributes:
        if name.endswith("dtype") or name.startswith("has_") or name == "accumulate":
            raise ArgumentError(f"{op}: the tensors decide {name} here; leave it out, or use Runtime.op")
    polynomial = polynomial_of(_native.descriptor(op, dict(attributes)), is_checked=True)
    if permuted := tuple(name for name in polynomial.orders if f"{name}_order" in given):
        polynomial = polynomial.permuted(permuted)
    inputs, indices = tuple(each.name for each in polynomial.inputs), tuple(polynomial.index_names)
    if sorted(given) != sorted(inputs + indices):
        raise ArgumentError(f"{op} takes {', '.join(inputs + indices)} here, but was given {', '.join(given)}")
    return polynomial.text, inputs, indices


def _plain(value: Any) -> Any:
    """Hashable, and in a compiled graph a constant."""
    if not isinstance(value, int | float):
        return str(value)
    return torch.fx.experimental.symbolic_shapes.guard_scalar(value) if is_dynamo_compiling() else value


def _run(op: str, tensors: Mapping[str, Any], attributes: dict[str, Any], sizes: tuple[int, ...] = ()) -> Tensor:
    options = attributes.pop("math_dtype", "auto"), attributes.pop("check_indices", False)
    given = tuple([name for name, tensor in tensors.items() if tensor is not None])
    plain = tuple(
        [(name, value if type(value) in (str, bool) else _plain(value)) for name, value in attributes.items()]
    )
    descriptor, inputs, indices = _describe(op, plain, given)
    arguments = [tensors[name] for name in inputs], [tensors[name] for name in indices]
    return segmented_polynomial(*arguments, descriptor, sizes, *options)[0]


def _run_on_rows(op: str, rows: dict[str, Tensor], others: Mapping[str, Any], attributes: dict[str, Any]) -> Tensor:
    """The leading axes of `rows` broadcast, and the result has them too."""
    shapes = [each.shape for each in rows.values()]
    if all([len(shape) == 2 and shape[0] == shapes[0][0] for shape in shapes]):
        return _run(op, {**others, **rows}, attributes)
    leading = torch.broadcast_shapes(*[shape[:-1] for shape in shapes])
    flat = {name: each.expand(*leading, -1).reshape(-1, each.shape[-1]) for name, each in rows.items()}
    out = _run(op, {**others, **flat}, attributes)
    return out.view(*leading, out.shape[-1])


def tensor_product(
    a: Tensor,
    b: Tensor | None = None,
    weight: Tensor | None = None,
    *,
    senders: Tensor | None = None,
    receivers: Tensor | None = None,
    senders_order: Tensor | None = None,
    receiver_count: int | None = None,
    **attributes: Any,
) -> Tensor:
    """The Clebsch-Gordan product of a and b, as in e3nn, optionally summed over a graph's edges.

    Leading axes broadcast, and an operand without any is shared. With `senders` and `receivers`, a has a row for each
    node, b and weight one for each edge, and the result `receiver_count` rows, by default as many as a.
    `graph="sorted"` promises that the receivers never decrease; `senders_order` is `senders.argsort()`.
    """
    operands = {name: each for name, each in (("a", a), ("b", b), ("weight", weight)) if each is not None}
    indices = {"senders": senders, "senders_order": senders_order, "receivers": receivers}
    is_graph = senders is not None or receivers is not None
    rows = {name: each for name, each in operands.items() if each.ndim > 1} or ({} if is_graph else operands)
    if len(rows) < len(operands):
        attributes |= {f"shared_{name}": True for name in operands if name not in rows}
    if not is_graph:
        return _run_on_rows("tensor_product", rows, {**operands, **indices}, attributes)
    sizes = (a.shape[0] if receiver_count is None else receiver_count,)
    return _run("tensor_product", {**operands, **indices}, {"graph": "unsorted", **attributes}, sizes)


def symmetric_contraction(
    x: Tensor, weight: Tensor, elements: Tensor, *, elements_order: Tensor | None = None, **attributes: Any
) -> Tensor:
    """MACE's product basis: a polynomial in each channel of x, with weights by element.

    x is [atoms, width], or [atoms, channels, components] as in MACE. weight is [elements, paths, channels], flattened
    or not. `elements_order` is `elements.argsort()`, which spares the weight's gradient its atomics.
    """
    if x.ndim == 3:
        x, attributes = x.flatten(1), {"x_layout": "mace", **attributes}
    weight = weight.flatten(1) if weight.ndim == 3 else weight
    tensors = {"x": x, "weight": weight, "elements": elements, "elements_order": elements_order}
    return _run("symmetric_contraction", tensors, attributes)


def indexed_linear(x: Tensor, weight: Tensor, counts: Tensor | None = None, **attributes: Any) -> Tensor:
    """x times the matrix of each row's group. The rows are sorted by group, and `counts` says how many each has.

    weight is [groups, in, out], or [groups, out, in] with `weight_layout="out_in"`. Without `counts` it is one matrix,
    or one for each row.
    """
    if weight.ndim != 3 and (weight.ndim != 2 or counts is not None):
        raise ArgumentError(f"indexed_linear: weight has {weight.ndim} axes; give it 3, or 2 and no counts")
    names = ("out_channels", "in_channels")[:: 1 if attributes.get("weight_layout") == "out_in" else -1]
    attributes |= {names[0]: weight.shape[-2], names[1]: weight.shape[-1]}
    attributes["weights"] = "shared" if weight.ndim == 2 else "per_row" if counts is None else "grouped"
    others = {"weight": weight.flatten(-2), "counts": counts}
    return _run_on_rows("indexed_linear", {"x": x}, others, attributes)


def segmented_transpose(x: Tensor, **attributes: Any) -> Tensor:
    """Transposes each of the `blocks` of each row: converts `to` the layout ir_mul or mul_ir from the other."""
    return _run_on_rows("segmented_transpose", {"x": x}, {}, attributes)
