"""Turns a `cuequivariance.SegmentedPolynomial` into a descriptor, whose coefficients are scalars.

So the modes that coefficients have are unrolled: each value of theirs is a segment. The rest are channel modes.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from warpkiln._errors import ArgumentError

_CHANNEL_MODES = "uvw"
# By custom these count an irrep's components, which are few. Kernels do better with them unrolled.
_COMPONENT_MODES, _MOST_COMPONENTS = "ijk", 25
Axes = set[tuple[int, int]]  # Each an operand and an axis of its segments.


class _Operation(NamedTuple):
    product: Any
    factors: list[tuple[int, int, str]]  # The output first. Each is its place in the product, its operand, its modes.

    def modes_on(self, axes: Axes) -> set[str]:
        return {mode for _, operand, modes in self.factors for at, mode in enumerate(modes) if (operand, at) in axes}


def _operations(polynomial: Any) -> Iterator[_Operation]:
    for operation, product in polynomial.operations:
        modes = product.subscripts.operands
        factors = [(place, operand, str(modes[place])) for place, operand in enumerate(operation.buffers)]
        yield _Operation(product, sorted(factors, key=lambda factor: factor[1] < polynomial.num_inputs))


def _unrolled_axes(operands: Sequence[Any], operations: Sequence[_Operation]) -> Axes:
    """An axis that one operation unrolls is unrolled for all, and an operand's channel axes must be adjacent."""
    axes: Axes = set()
    while True:
        before = len(axes)
        for each in operations:
            extents = each.product.get_dimensions_dict()
            modes = each.modes_on(axes) | set(each.product.coefficient_subscripts)
            modes |= {mode for mode in _COMPONENT_MODES if max(extents.get(mode) or [0]) <= _MOST_COMPONENTS}
            axes |= {(operand, at) for _, operand, own in each.factors for at, mode in enumerate(own) if mode in modes}
        for number, operand in enumerate(operands):
            channels = [at for at in range(operand.ndim) if (number, at) not in axes]
            axes |= {(number, at) for at, after in itertools.pairwise(channels) if after > at + 1}
        if len(axes) == before:
            return axes


def _blocks(shape: Sequence[int], channels: Sequence[int]) -> list[dict[str, Any]]:
    start, end = (channels[0], channels[-1] + 1) if channels else (len(shape), len(shape))
    before, size, after = (math.prod(part) for part in (shape[:start], shape[start:end], shape[end:]))
    if before * size * after == 0:
        return []
    if after == 1:
        return [{"count": before, "size": size}]
    return [{"count": after, "size": size, "interleaved": True}] * before


def _unrolled_paths(operation: _Operation, path: Any, unrolled: set[str]) -> Iterator[tuple[float, list[int]]]:
    """Each coefficient that is not zero, and for each factor which piece of its segment it takes."""
    extents = operation.product.get_path_dimensions_dict(path)
    dense = str(operation.product.coefficient_subscripts)
    others = sorted(unrolled - set(dense))
    coefficients = path.coefficients
    for values in zip(*coefficients.nonzero(), strict=True) if dense else [()] * bool(coefficients):
        for other_values in itertools.product(*(range(extents[mode]) for mode in others)):
            value_of = dict(zip((*dense, *others), (*values, *other_values), strict=True))
            pieces = [0] * len(operation.factors)
            for factor, (_, _, modes) in enumerate(operation.factors):
                for mode in filter(unrolled.__contains__, modes):
                    pieces[factor] = pieces[factor] * extents[mode] + int(value_of[mode])
            yield float(coefficients[values]), pieces


def descriptor_of(polynomial: Any) -> dict[str, Any]:
    """Its operands are called input0, input1, ... and output0, ..., and all are batched."""
    operands, operations = polynomial.operands, list(_operations(polynomial))
    inputs = polynomial.num_inputs
    names = [f"input{at}" if at < inputs else f"output{at - inputs}" for at in range(len(operands))]
    axes = _unrolled_axes(operands, operations)
    described, firsts = [], []
    for number, operand in enumerate(operands):
        channels = [at for at in range(operand.ndim) if (number, at) not in axes]
        blocks = [_blocks(shape, channels) for shape in operand.segments]
        described.append({"name": names[number], "segments": list(itertools.chain(*blocks))})
        firsts.append([0, *itertools.accumulate(sum(block["count"] for block in each) for each in blocks)])

    products: dict[tuple[str, tuple[int, ...]], list[list[float]]] = {}
    for number, operation in enumerate(operations):
        unrolled = operation.modes_on(axes) | set(operation.product.coefficient_subscripts)
        modes = list(dict.fromkeys(mode for factor in operation.factors for mode in factor[2] if mode not in unrolled))
        for path in operation.product.paths:
            extents = operation.product.get_path_dimensions_dict(path)
            if 0 in extents.values():
                continue
            kept = [mode for mode in modes if extents[mode] > 1]
            if len(kept) > len(_CHANNEL_MODES):
                raise ArgumentError(
                    f"SegmentedPolynomial: operation {number} ({operation.product.subscripts}) has the channel modes "
                    f"{', '.join(kept)}, but at most three can run; join or unroll some, as with flatten_modes"
                )
            output, *factors = (
                f"{names[operand]}[{''.join(_CHANNEL_MODES[kept.index(mode)] for mode in own if mode in kept)}]"
                for _, operand, own in operation.factors
            )
            key = f"{output} += {' '.join(factors) or 1}", tuple(extents[mode] for mode in kept)
            starts = [firsts[operand][path.indices[place]] for place, operand, _ in operation.factors]
            for coefficient, pieces in _unrolled_paths(operation, path, unrolled):
                products.setdefault(key, []).append([coefficient, *map(sum, zip(starts, pieces, strict=True))])
    return {
        "format": 1,
        "inputs": described[:inputs],
        "outputs": described[inputs:],
        "products": [
            {"formula": formula, "extents": dict(zip(_CHANNEL_MODES, extents, strict=False)), "paths": paths}
            for (formula, extents), paths in products.items()
        ],
    }
