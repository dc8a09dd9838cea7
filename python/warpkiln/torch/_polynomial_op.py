"""The custom op behind every equivariant op. Its derivative is the same op with another descriptor."""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch.autograd import forward_ad
from torch.compiler import is_dynamo_compiling

from warpkiln._errors import ArgumentError
from warpkiln.torch import _hooks
from warpkiln.torch._ops import library
from warpkiln.torch._polynomial import OP, Polynomial, polynomial_of
from warpkiln.torch._polynomial_launch import Call, fake_outputs, launch, shortcut_for, typed_for

_PLAIN_TYPES = {_hooks.tensor_type, _hooks.parameter_type}


@functools.cache
def _read_by_gradients(polynomial: Polynomial, needs: tuple[bool, ...]) -> list[bool]:
    """For each input, whether a gradient that is needed depends on it."""
    needed = {each.name for each, need in zip(polynomial.inputs, needs, strict=True) if need}
    read: set[str] = set()
    for _, *factors in polynomial.products:
        for position in (position for position, name in enumerate(factors) if name in needed):
            read.update(factors[:position], factors[position + 1 :])
    return [each.name in read for each in polynomial.inputs]


@functools.cache
def _step(polynomial: Polynomial, given: tuple[bool, ...], needs: tuple[bool, ...]) -> tuple[tuple[int, ...], ...]:
    """The positions of the outputs and of the inputs of the derivative, from the cotangents that are given."""
    outputs = {each.name for each, is_given in zip(polynomial.outputs, given, strict=True) if is_given}
    reached = {name for output, *factors in polynomial.products if output in outputs for name in factors}
    by = tuple(at for at, each in enumerate(polynomial.inputs) if needs[at] and each.name in reached)
    # An output that alone gives some size stays, with a cotangent of zeros.
    sizes = {size for each in polynomial.outputs if each.name in outputs for size in each.sizes}
    lost = set(polynomial.free_sizes) - sizes
    return tuple(at for at, each in enumerate(polynomial.outputs) if given[at] or lost & set(each.sizes)), by


def _save(ctx: Any, call: Call, inputs: Sequence[Any], indices: Sequence[Any], outputs: Sequence[Any]) -> None:
    ctx.polynomial = typed_for(call.polynomial, tuple([each.dtype for each in inputs]))[0]
    ctx.math_dtype = call.math_dtype
    ctx.forms = [(each.shape, each.dtype) for each in (*inputs, *outputs)]
    read = _read_by_gradients(ctx.polynomial, tuple([each.requires_grad for each in inputs]))
    ctx.save_for_backward(*(each if is_read else None for each, is_read in zip(inputs, read, strict=True)), *indices)
    ctx.set_materialize_grads(False)


def _gradients(ctx: Any, needs: Sequence[bool], cotangents: Sequence[Any]) -> list[Any]:
    count = len(needs)
    given = tuple([each is not None and not each._is_zerotensor() for each in cotangents])
    of, by = _step(ctx.polynomial, given, tuple(needs))
    gradients: list[Any] = [None] * count
    if not by:
        return gradients
    beside = cotangents[given.index(True)]

    def zeros(position: int) -> Any:
        shape, dtype = ctx.forms[position]
        return beside.new_zeros(shape[-1], dtype=dtype).expand(shape)

    saved = ctx.saved_tensors
    inputs = [zeros(at) if each is None else each for at, each in enumerate(saved[:count])]
    inputs += [cotangents[at] if given[at] else zeros(count + at) for at in of]
    results = evaluate(ctx.polynomial.derivative(of, by), inputs, saved[count:], (), ctx.math_dtype)
    for at, result in zip(by, results, strict=True):
        gradients[at] = result if result.ndim == inputs[at].ndim else result.view(inputs[at].shape)
    return gradients


def _is_wanted(node: Any) -> bool:
    """Whether this backward pass reaches `node`. One for forces does not reach the weights, though they are trained."""
    try:
        return node is not None and bool(torch._C._will_engine_execute_node(node))
    except (AttributeError, RuntimeError):  # It is private, and refuses the leaves that `grad` was asked for.
        return True


class SegmentedPolynomial(torch.autograd.Function):  # type: ignore[misc]
    """The dispatcher's own route to autograd takes several times as long."""

    @staticmethod
    def forward(ctx: Any, call: Call, indices: Sequence[Any], *inputs: Any) -> tuple[Any, ...]:
        outputs = launch(call, inputs, indices)
        _save(ctx, call, inputs, indices, outputs)
        return tuple(outputs)

    @staticmethod
    def backward(ctx: Any, *cotangents: Any) -> tuple[Any, ...]:
        return None, None, *_gradients(ctx, [_is_wanted(node) for node, _ in ctx.next_functions], cotangents)


def evaluate(
    polynomial: Polynomial,
    inputs: Sequence[Any],
    indices: Sequence[Any],
    sizes: Sequence[int],
    math_dtype: str,
    check_indices: bool = False,
) -> list[Any]:
    """An eager call. It skips the dispatcher unless a tensor subclass, a mode or a tracer has a part in it."""
    has_tangents = forward_ad._current_level >= 0  # Autograd then refuses them, rather than dropping them.
    shortcut = None if has_tangents else shortcut_for(polynomial, math_dtype, check_indices)
    results = shortcut and shortcut(inputs, indices, sizes)
    if isinstance(results, list):
        return results
    call = Call(polynomial, sizes, math_dtype, check_indices)
    if results is NotImplemented:
        return list(SegmentedPolynomial.apply(call, indices, *inputs))

    is_plain = _PLAIN_TYPES.issuperset(map(type, (*inputs, *indices)))
    for each in () if is_plain else (*inputs, *indices):
        if not isinstance(each, torch.Tensor):
            raise ArgumentError(f"{OP} takes PyTorch tensors, not a {type(each).__name__}; Runtime.op takes others")
    if not is_plain or any([check() for check in _hooks.interceptors]) or (inputs and inputs[0].is_meta):
        return list(_op(inputs, indices, call.polynomial.text, *call[1:]))
    if has_tangents or (_hooks.is_grad_enabled() and any([each.requires_grad for each in inputs])):
        return list(SegmentedPolynomial.apply(call, indices, *inputs))
    return launch(call, inputs, indices)


def segmented_polynomial(
    inputs: Sequence[torch.Tensor],
    indices: Sequence[torch.Tensor],
    descriptor: str,
    sizes: Sequence[int] = (),
    math_dtype: str = "auto",
    check_indices: bool = False,
) -> list[torch.Tensor]:
    """Evaluates a polynomial that is described in JSON, and returns its outputs.

    Args:
        inputs: In the descriptor's order, each [rows, width]. They may differ in dtype.
        indices: Likewise; a permuted index is followed by its order.
        sizes: The rows of the outputs, for each batch axis and then each index of which no given tensor tells them.
        math_dtype: auto, f32 or f64.
        check_indices: Waits for the result, and raises if an index is out of range or out of its promised order.
    """
    if not isinstance(descriptor, str):
        raise ArgumentError(f"{OP}: the descriptor is a {type(descriptor).__name__}; pass JSON text, from json.dumps")
    if is_dynamo_compiling():
        return list(_op(inputs, indices, descriptor, sizes, math_dtype, check_indices))
    return evaluate(polynomial_of(descriptor), inputs, indices, sizes, math_dtype, check_indices)


def _split(inputs: Any, indices: Any, descriptor: str, *options: Any) -> tuple[Call, Any, Any]:
    return Call(polynomial_of(descriptor), *options), inputs, indices


def _setup_context(ctx: Any, inputs: Any, output: Any) -> None:
    _save(ctx, *_split(*inputs), output)


def _backward(ctx: Any, cotangents: Any) -> tuple[Any, ...]:
    needs, *others = ctx.needs_input_grad
    return _gradients(ctx, needs, cotangents), *(
        [None] * len(each) if isinstance(each, list) else None for each in others
    )


library.define(
    f"{OP}(Tensor[] inputs, Tensor[] indices, str descriptor, SymInt[] sizes=[], str math_dtype='auto', "
    "bool check_indices=False) -> Tensor[]",
    tags=[torch.Tag.pt2_compliant_tag],
)
_op = torch.ops.warpkiln.segmented_polynomial.default
library.impl(OP, lambda *args: launch(*_split(*args)), "CompositeExplicitAutograd")
torch.library.register_fake(_op, lambda *args: fake_outputs(*_split(*args)), lib=library)
torch.library.register_autograd(_op, _backward, setup_context=_setup_context, lib=library)
