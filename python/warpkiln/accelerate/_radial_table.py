"""Tabulates a model's radial functions as polynomial pieces, and checks each piece against them."""

import itertools
import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

import torch
from torch.autograd import forward_ad

from warpkiln.accelerate._stage import Unserved

# From lengths in f64 to tensors [pairs, lengths, columns]. Each tensor's error is judged by its own size.
RadialFunctions = Callable[[torch.Tensor], list[torch.Tensor]]

_SHORTEST = 1 / 32  # Of the cutoff. No table can follow a repulsion all the way to zero.
_NARROWEST = 1e-5  # Likewise, for a piece.
_MOST_PIECES, _MOST_BYTES = 2048, 8 << 30


class _Accuracy(NamedTuple):
    terms: int
    value: float  # The largest relative errors anywhere in a piece.
    slope: float


_ACCURACIES = {torch.float32: _Accuracy(8, 3e-7, 2e-6), torch.float64: _Accuracy(12, 1e-12, 3e-12)}


class RadialTable(NamedTuple):
    intervals: torch.Tensor  # [pieces, 2]
    coefficients: list[torch.Tensor]  # For each function, [pairs, pieces, terms, columns].


def _with_slopes(functions: RadialFunctions, lengths: torch.Tensor) -> list[torch.Tensor]:
    """For each function, [2, pairs, lengths, columns]: its values and its derivatives."""
    with forward_ad.dual_level():
        results = [forward_ad.unpack_dual(each) for each in functions(forward_ad.make_dual(lengths, lengths**0))]
        return [torch.stack([value, value * 0 if slope is None else slope]) for value, slope in results]


def _size(values: torch.Tensor) -> torch.Tensor:
    return values.square().mean((-2, -1), keepdim=True).sqrt()


class _Fitter:
    def __init__(self, functions: RadialFunctions, cutoff: float, like: torch.Tensor) -> None:
        self._functions, self._dtype, self._accuracy = functions, like.dtype, _ACCURACIES[like.dtype]
        terms = self._accuracy.terms
        steps = torch.arange(2 * terms - 1, dtype=torch.float64, device=like.device)
        # The odd ones are Chebyshev's nodes. The error peaks at the even ones, which include both ends.
        self._points = torch.cos(steps * math.pi / (2 * terms - 2))
        self._powers = self._points[:, None] ** steps[:terms]
        self._slopes = steps[:terms] * self._points[:, None] ** (steps[:terms] - 1).clamp(min=0)
        # Where a function fades away, its error is judged by its size in the outer half of the cutoff. A repulsion ends
        # before that, and takes a small share of its size at short range instead.
        outer = _with_slopes(functions, cutoff * (0.75 + 0.25 * self._points[1:]))
        inner = _with_slopes(functions, cutoff * _SHORTEST * (2 + self._points))
        self._typical = [
            torch.where(_size(far[:, :, :1]) > 0, _size(far), 1e-3 * _size(near))
            for far, near in zip(outer, inner, strict=True)
        ]
        self._tolerance = steps.new_tensor(self._accuracy[1:]).view(2, 1, 1, 1)

    def piece(self, begin: float, end: float) -> list[torch.Tensor] | None:
        """Each function's coefficients, if they are all accurate enough."""
        half, fitted = (end - begin) / 2, []
        sampled = _with_slopes(self._functions, begin + half * (1 + self._points))
        for exact, typical in zip(sampled, self._typical, strict=True):
            if not exact.isfinite().all():
                raise Unserved(f"its radial functions are not finite between {begin:.3g} and {end:.3g}")
            # It is the derivative that is interpolated, since that of an interpolant magnifies every error.
            higher = torch.linalg.solve(self._slopes[None, 1::2, 1:], half * exact[1, :, 1::2])
            constant = (exact[0] - self._powers[:, 1:] @ higher).mean(1, keepdim=True)
            coefficients = torch.cat([constant, higher], 1).to(self._dtype)
            ours = torch.stack([self._powers, self._slopes / half])[:, None] @ coefficients.double()
            errors = (ours - exact).square().mean(-1, keepdim=True).sqrt()
            if (errors > self._tolerance * torch.maximum(_size(exact), typical)).any():
                return None
            fitted.append(coefficients)
        return fitted


def tabulate(functions: RadialFunctions, cutoff: float, kinks: Iterable[float], like: torch.Tensor) -> RadialTable:
    """Halves each piece until it matches. `kinks` are lengths at which the functions are not smooth, and `like` has
    the table's dtype and device."""

    def rounded(length: float) -> float:
        return torch.tensor(length, dtype=like.dtype).item()

    knots = [cutoff * _SHORTEST, cutoff]
    for kink in kinks:
        if knots[0] < kink < cutoff and all(abs(kink - knot) > cutoff * _NARROWEST for knot in knots):
            knots.append(kink)
    fitter = _Fitter(functions, cutoff, like)
    waiting = [*itertools.pairwise(sorted(map(rounded, knots)))][::-1]
    intervals, pieces = [], []
    while waiting:
        begin, end = waiting.pop()
        if piece := fitter.piece(begin, end):
            intervals.append((begin, end))
            pieces.append(piece)
            if len(pieces) * sum(each.nbytes for each in piece) > _MOST_BYTES:
                raise Unserved(f"the radial tables of these elements would take over {_MOST_BYTES >> 30} GiB")
        elif end - begin < cutoff * _NARROWEST or len(pieces) >= _MOST_PIECES:
            raise Unserved(f"its radial functions are too rough near {begin:.4g} for a table to match them")
        else:
            middle = rounded((begin + end) / 2)
            waiting += [(middle, end), (begin, middle)]
    return RadialTable(like.new_tensor(intervals), [torch.stack(each, 1) for each in zip(*pieces, strict=True)])
