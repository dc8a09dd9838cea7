"""e3nn's irreps and instructions, in any of the forms that it takes them, and how it normalises them."""

import math
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from warpkiln._errors import ArgumentError

# For each mode, which of the multiplicities of in1, in2 and out are the axes of its weights, and which are summed.
_MODES = {
    "uvw": ((0, 1, 2), (0, 1)),
    "uvu": ((0, 1), (1,)),
    "uvv": ((0, 1), (0,)),
    "uuw": ((0, 2), (0,)),
    "uuu": ((0,), ()),
    "uvuv": ((0, 1), ()),
}


class Entry(NamedTuple):
    copies: int
    degree: int
    parity: str

    @property
    def components(self) -> int:
        return 2 * self.degree + 1

    @property
    def width(self) -> int:
        return self.copies * self.components

    def __str__(self) -> str:
        return f"{self.copies}x{self.degree}{self.parity}"


class Instruction(NamedTuple):
    """As e3nn's: `path_weight` is the factor that normalisation arrived at."""

    i_in1: int
    i_in2: int
    i_out: int
    connection_mode: str
    has_weight: bool
    path_weight: float
    path_shape: tuple[int, ...]


def _spelling(entry: Any) -> str:
    if isinstance(entry, str) or hasattr(entry, "l"):
        return str(entry)
    copies, irrep = entry
    return f"{copies}x{irrep if isinstance(irrep, str) else str(irrep[0]) + ('e' if irrep[1] > 0 else 'o')}"


def read_irreps(irreps: Any) -> list[Entry]:
    is_text = isinstance(irreps, str) or hasattr(irreps, "l")
    entries = []
    for word in str(irreps).split("+") if is_text else map(_spelling, irreps or ()):
        if match := re.fullmatch(r"\s*(?:(\d+)\s*x\s*)?(\d+)([eoy])\s*", word):
            entries.append(Entry(int(match[1] or 1), int(match[2]), match[3]))
        elif str(irreps).strip():
            raise ArgumentError(f"TensorProduct: {word!r} is not an irrep; write them as in 128x0e+128x1o")
    return entries


def _factor(option: str, choice: str, factors: dict[str, float]) -> float:
    if choice not in factors:
        raise ArgumentError(f"TensorProduct: {option} is {choice!r}, but must be one of {', '.join(factors)}")
    return factors[choice]


def normalised(
    irreps: Sequence[Sequence[Entry]],
    given: Sequence[Sequence[Any]],
    variances: Sequence[Any],
    irrep_normalization: str,
    path_normalization: str,
) -> list[Instruction]:
    """`irreps` and `variances` are those of in1, in2 and out."""
    in1_var, in2_var, out_var = variances = [
        [1.0] * len(entries) if each is None else [float(value) for value in each]
        for entries, each in zip(irreps, variances, strict=True)
    ]
    if list(map(len, variances)) != list(map(len, irreps)):
        raise ArgumentError("TensorProduct: in1_var, in2_var and out_var must have one number for each of their irreps")

    instructions, inflows = [], []
    for number, (in1, in2, out, mode, has_weight, *scale) in enumerate(given):
        if mode not in _MODES:
            raise ArgumentError(f"TensorProduct: instruction {number} has the mode {mode}; use one of {list(_MODES)}")
        if not all(0 <= at < len(entries) for at, entries in zip((in1, in2, out), irreps, strict=True)):
            raise ArgumentError(f"TensorProduct: instruction {number} names an entry that its irreps lack")
        copies = irreps[0][in1].copies, irreps[1][in2].copies, irreps[2][out].copies
        shape, summed = (tuple(copies[axis] for axis in axes) for axes in _MODES[mode])
        instructions.append(Instruction(in1, in2, out, mode, bool(has_weight), float(scale[0]) if scale else 1, shape))
        inflows.append(in1_var[in1] * in2_var[in2] * math.prod(summed))

    def with_norm(each: Instruction, inflow: float) -> Instruction:
        alike = [other for rival, other in zip(instructions, inflows, strict=True) if rival.i_out == each.i_out]
        pairs = irreps[0][each.i_in1].components * irreps[1][each.i_in2].components
        by_irreps: dict[str, float] = {"component": irreps[2][each.i_out].components, "norm": pairs, "none": 1}
        by_paths = {"element": sum(alike), "path": inflow * len(alike), "none": 1}
        square = _factor("irrep_normalization", irrep_normalization, by_irreps) * out_var[each.i_out] * each.path_weight
        square /= _factor("path_normalization", path_normalization, by_paths) or 1
        return each._replace(path_weight=math.sqrt(square))

    return list(map(with_norm, instructions, inflows))
