"""Registers each op with PyTorch, from its description alone."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.compiler import is_dynamo_compiling

from warpkiln import _native
from warpkiln._errors import ArgumentError
from warpkiln._runtime import Runtime
from warpkiln.torch import _hooks
from warpkiln.torch._autocast import cast_call
from warpkiln.torch._derivative import Derivative
from warpkiln.torch._forward_mode import refuse_tangents
from warpkiln.torch._internals import below_autograd, forward_mode, without_autocast
from warpkiln.torch._signature import Signature, signature_of


class _Launchers(dict[str, _native.TorchOp]):
    """The native side of each op under one runtime, both made on first use."""

    runtime: Runtime | None = None

    def __missing__(self, name: str) -> _native.TorchOp:
        return self.setdefault(name, _native.TorchOp(get_runtime()._engine, name, _hooks))


_launchers = _Launchers()
# What else was made from the runtime, and goes with it.
made_by_runtime: dict[Any, Any] = {}
library = torch.library.Library("warpkiln", "DEF")
functions: dict[str, Callable[..., Any]] = {}


def get_runtime() -> Runtime:
    """The runtime that the ops use. Unless one was set, it is made from the environment on first use."""
    # Of threads that race here, setdefault lets one win, with no lock for a fork to inherit.
    return vars(_launchers).get("runtime") or vars(_launchers).setdefault("runtime", Runtime())


def set_runtime(runtime: Runtime) -> None:
    """Makes the ops use `runtime` from now on, in compiled graphs too."""
    if not isinstance(runtime, Runtime):
        raise ArgumentError(f"set_runtime takes a warpkiln.Runtime, but was given {runtime!r}")
    _launchers.runtime = runtime
    _launchers.clear()
    made_by_runtime.clear()


def _overload(signature: Signature) -> Any:
    return getattr(getattr(torch.ops.warpkiln, signature.name), signature.overload)


def _needs_gradient(arguments: Sequence[Any]) -> bool:
    return torch.is_grad_enabled() and any(isinstance(each, torch.Tensor) and each.requires_grad for each in arguments)


def _register_autograd(signature: Signature, derivative: Derivative) -> None:
    """torch.library.register_autograd would drop tangents."""
    op = _overload(signature)

    def run_unrecorded(tensors: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        with below_autograd():
            return op(*tensors, **keywords)

    recorded = derivative.as_function(run_unrecorded, saves=False)

    def record_and_run(*tensors: Any, **keywords: Any) -> Any:
        refuse_tangents(signature.name, tensors)
        if not _needs_gradient(tensors):
            return run_unrecorded(tensors, keywords)
        # The dispatcher drops trailing arguments that have their defaults.
        result = recorded(keywords, *tensors, *[None] * (len(signature.inputs) - len(tensors)))
        return list(result) if signature.returns_list else result

    library.impl(op, record_and_run, "Autograd")


def _register_autocast(signature: Signature) -> None:
    op = _overload(signature)

    def cast_and_run(*tensors: Any, **keywords: Any) -> Any:
        with without_autocast():
            cast = cast_call(signature, tensors, keywords)
            return op(*cast, **keywords)

    library.impl(op, cast_and_run, "AutocastCUDA")


def _function_for(signature: Signature, derivative: Derivative, autocasts: bool) -> Callable[..., Any]:
    name = signature.name
    op = _overload(signature)
    positional = sum(not spec.optional for spec in signature.inputs)

    def dispatch(*args: Any, out: Any = None, **kwargs: Any) -> Any:
        if len(args) > positional:
            raise ArgumentError(
                f"{name} takes {positional} tensors by position, but was given {len(args)}; name the others"
            )
        if out is not None and not signature.has_main_output:
            raise ArgumentError(f"{name} has no one main output, so it takes no out")
        if not signature.returns_list:
            results = [op(*args, **kwargs)]
        elif derivative.saved_requests and _needs_gradient((*args, *kwargs.values())):
            keywords = derivative.with_saved(kwargs)
            results = derivative.asked_for(op(*args, **keywords), keywords, kwargs)
        else:
            results = op(*args, **kwargs)
        if out is not None:
            main = results[0]
            if out.dtype != main.dtype or out.shape != main.shape or out.device != main.device:
                raise ArgumentError(f"{name}: out must be {main.dtype} {list(main.shape)} on {main.device}")
            results = [out.copy_(main), *results[1:]]
        return results[0] if signature.has_main_output and len(results) == 1 else results

    def run_unrecorded(tensors: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        # A meta tensor, or one that the dispatcher must first resolve, cannot be read directly.
        if tensors[0].is_meta or any(tensor is not None and tensor.is_neg() for tensor in tensors):
            return op(*tensors, **keywords)
        return _launchers[name].run(tensors, keywords)

    # The dispatcher's own route to autograd takes several times as long.
    recorded = derivative.as_function(run_unrecorded, saves=True)

    def run_recorded(args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        tensors = [*args, *(keywords.pop(spec.name, None) for spec in signature.inputs[len(args) :])]
        keywords.pop("out", None)
        if autocasts and _hooks.is_autocast_enabled():
            tensors = cast_call(signature, tensors, keywords)
        result = recorded(keywords, *tensors)
        if not signature.returns_list:
            return result
        return result[0] if signature.has_main_output and len(result) == 1 else list(result)

    def function(*args: Any, **kwargs: Any) -> Any:
        if not is_dynamo_compiling() and forward_mode._current_level < 0:
            result = _launchers[name].run_directly(args, kwargs)
            if result is NotImplemented:
                return run_recorded(args, kwargs)
            if result is not None:
                return result
        return dispatch(*args, **kwargs)

    function.__name__ = function.__qualname__ = name
    function.__module__ = "warpkiln.torch"
    function.__doc__ = signature.documentation()
    vars(function)["__signature__"] = signature.python_signature()
    return function


def _define(signature: Signature) -> None:
    tags = [torch.Tag.pt2_compliant_tag]
    if signature.overload == "default":
        library.define(signature.schema(), tags=tags)
        return
    # A call that names no overload takes the first that fits it.
    library.define(signature.main_output_schema(), tags=tags)
    library.define(signature.schema(), tags=tags)
    op = _overload(signature)
    library.impl(signature.name, lambda *args, **kwargs: op(*args, **kwargs)[0], "CompositeImplicitAutograd")


def _register(signature: Signature, is_backward: bool) -> None:
    name = signature.name

    def run(*args: Any, **kwargs: Any) -> Any:
        return _launchers[name].run(args, kwargs)

    _define(signature)
    # For every device, so that a tensor on the wrong one is refused by name.
    library.impl(_overload(signature), run, "CompositeExplicitAutograd")
    torch.library.register_fake(_overload(signature), signature.fake_outputs, lib=library)
    derivative = Derivative(signature, functions)
    _register_autograd(signature, derivative)
    # A backward keeps the dtypes that its forward ran with.
    autocasts = signature.multiplies_matrices and not is_backward
    if autocasts:
        _register_autocast(signature)
    functions[name] = _function_for(signature, derivative, autocasts)


def _register_all() -> None:
    signatures = [signature_of(name) for name in _native.op_names()]
    backwards = {signature.backward for signature in signatures}
    for signature in signatures:
        _register(signature, signature.name in backwards)


_register_all()
