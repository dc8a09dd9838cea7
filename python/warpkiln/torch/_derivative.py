"""Autograd for an op, through the op that its description names as its backward."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from warpkiln.torch._signature import Signature, signature_of


def _passed_through(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """A tensor named `residual` is added to y as it is, so its gradient needs no copy."""
    residual, grad_y = arguments.get("residual"), arguments.get("grad_y")
    if not isinstance(residual, torch.Tensor) or grad_y is None:
        return {}
    return {"grad_residual": grad_y} if (residual.shape, residual.dtype) == (grad_y.shape, grad_y.dtype) else {}


class Derivative:
    def __init__(self, signature: Signature, functions: Mapping[str, Callable[..., Any]]) -> None:
        """`functions` need hold the backward only by the time that it runs."""
        self._signature = signature
        self._functions = functions
        self._inputs = [spec.name for spec in signature.inputs]
        self._attributes = {each.name for each in signature.attributes}
        self._saved = [spec.name for spec in signature.outputs if spec.saved]
        # The keywords that make the op return all that its backward can use.
        self.saved_requests = {spec.name: True for spec in signature.outputs if spec.saved and spec.optional}
        backward = signature_of(signature.backward) if signature.backward else None
        self._offered = [spec.name for spec in backward.outputs] if backward else []
        self._required = {spec.name for spec in backward.inputs if not spec.optional} if backward else set()

    def with_saved(self, asked: Mapping[str, Any]) -> dict[str, Any]:
        """`asked`, and the saved outputs. Statistics that only the backward will see take their faster form."""
        keywords = {**asked, **self.saved_requests}
        if "lse_statistics" in self._attributes and not asked.get("statistics") and not asked.get("maximum"):
            keywords["lse_statistics"] = True
        return keywords

    def asked_for(self, results: Sequence[Any], keywords: Mapping[str, Any], asked: Mapping[str, Any]) -> list[Any]:
        """Of the `results` of a call with `keywords`, those that one with `asked` returns."""
        specs = self._signature.requested(keywords)
        return [each for spec, each in zip(specs, results, strict=True) if not spec.optional or asked.get(spec.name)]

    def as_function(self, run: Callable[[tuple[Any, ...], dict[str, Any]], Any], saves: bool) -> Callable[..., Any]:
        """`run(tensors, keywords)` as `function(keywords, *tensors)`, which autograd records.

        With `saves`, it also asks for the outputs that are only saved.
        """
        requests = saves and bool(self.saved_requests)

        def forward(ctx: Any, asked: dict[str, Any], *tensors: Any) -> Any:
            keywords = self.with_saved(asked) if requests else asked
            result = run(tensors, keywords)
            if not self._signature.returns_list:
                self._save(ctx, tensors, [result], keywords, asked)
                return result
            self._save(ctx, tensors, result, keywords, asked)
            return tuple(self.asked_for(result, keywords, asked) if requests else result)

        def backward(ctx: Any, *gradients: Any) -> tuple[Any, ...]:
            return None, *self._gradients(ctx, ctx.needs_input_grad[1:], gradients)

        methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
        function: Any = type(self._signature.name.title().replace("_", ""), (torch.autograd.Function,), methods)
        return function.apply

    def _save(
        self,
        ctx: Any,
        inputs: Sequence[Any],
        results: Sequence[Any],
        keywords: Mapping[str, Any],
        asked: Mapping[str, Any],
    ) -> None:
        ctx.keywords = asked
        if len(results) == 1 and not self._saved:
            ctx.save_for_backward(*inputs)
            return
        outputs = list(zip(self._signature.requested(keywords), results, strict=True))
        saved = [each for spec, each in outputs if spec.saved]
        # Without all of them, the backward runs the forward again.
        ctx.save_for_backward(*inputs, *(saved if len(saved) == len(self._saved) else ()))
        ctx.mark_non_differentiable(*(each for spec, each in outputs if not spec.differentiable))
        ctx.set_materialize_grads(False)
        ctx.forms = {spec.name: (each.shape, each.dtype) for spec, each in outputs}

    def _gradients(self, ctx: Any, needs: Sequence[bool], gradients: Sequence[Any]) -> tuple[Any, ...]:
        signature = self._signature
        wanted = [f"grad_{name}" if need else None for name, need in zip(self._inputs, needs, strict=True)]
        for name, gradient_name in zip(self._inputs, wanted, strict=True):
            if gradient_name and gradient_name not in self._offered:
                raise NotImplementedError(f"{signature.name} has no derivative for {name}; detach that tensor")
        outputs = zip(signature.requested(ctx.keywords), gradients, strict=True)
        incoming = {spec.name: gradient for spec, gradient in outputs if spec.differentiable}
        present = next((gradient for gradient in incoming.values() if gradient is not None), None)
        if present is None:
            return (None,) * len(wanted)

        arguments = dict(zip(self._inputs + self._saved, ctx.saved_tensors, strict=False))
        arguments |= {name: value for name, value in ctx.keywords.items() if name in self._attributes}
        if "deterministic" in self._attributes and torch.are_deterministic_algorithms_enabled():
            arguments["deterministic"] = True
        for name, gradient in incoming.items():
            if gradient is None and f"grad_{name}" in self._required:
                shape, dtype = ctx.forms[name]
                gradient = present.new_zeros(shape, dtype=dtype)
            arguments[f"grad_{name}"] = gradient
        results = _passed_through(arguments)
        if requests := {name: True for name in self._offered if name in wanted and name not in results}:
            results |= zip(requests, self._functions[signature.backward](**arguments, **requests), strict=True)
        return tuple(results[name] if name else None for name in wanted)
