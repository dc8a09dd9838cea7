"""A stage's network, built for one state of its module's weights."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import torch

from warpkiln._errors import ArgumentError, Error
from warpkiln._network import Model, Network
from warpkiln._runtime import Runtime
from warpkiln.accelerate._example_check import ExampleCheck
from warpkiln.accelerate._stage import Stage, Tensors, Unserved
from warpkiln.accelerate._weights import Weights


def _is_out_of_memory(error: Exception) -> bool:
    return isinstance(error, torch.cuda.OutOfMemoryError) or (isinstance(error, Error) and "has no room" in str(error))


@contextlib.contextmanager
def naming_lack_of_memory(stage: Stage) -> Iterator[None]:
    """Raises PyTorch's own error, in its words, since that is what models catch in order to skip an input."""
    try:
        yield
    except (Error, torch.cuda.OutOfMemoryError) as error:
        if not _is_out_of_memory(error):
            raise
        raise torch.cuda.OutOfMemoryError(
            f"the GPU ran out of memory in the stage {stage.name}; the model is still usable, so give it fewer "
            f"tokens, MSA rows or parallel samples. {error}"
        ) from None


class BuiltStage:
    def __init__(
        self, stage: Stage, parameters: dict[str, object], weights: Weights, check: ExampleCheck, runtime: Runtime
    ) -> None:
        self.runtime = runtime
        self.parameters, self.weights, self.check = parameters, weights, check
        self._is_checked = False
        self.refusal = ""  # Why the network cannot stand for the module.
        self.network: Network | None = None
        self.model: Model | None = None
        self._stage = stage

    def build(self, tokens: int | None, example: Tensors) -> None:
        """It also loads the kernels for the inputs `example`, since the other stages are compiling theirs now."""
        try:
            network = Network.builtin(self._stage.network, **self.parameters | ({"tokens": tokens} if tokens else {}))
            parameters = dict(self._stage.module.named_parameters(remove_duplicate=False))
            tensors = parameters | dict(self._stage.module.named_buffers())
            used = {id(tensors.get(name)) for name in network._network.weight_names()}  # One may have two names.
            unused = [name for name, each in parameters.items() if id(each) not in used]
            own = tuple(f"{path}." for path in self._stage.own_layers)
            if unused := [name for name in unused if not f"{name}.".startswith(own)]:
                self.refuse(f"{self._stage.network} has no place for the weight {unused[0]}")
            else:
                self.network = network
                weights = {name: each.detach() if each.requires_grad else each for name, each in tensors.items()}
                self.model = self.runtime.build(network, weights)
                with contextlib.suppress(Unserved):
                    if example:
                        self.bind(example, borrows_plans=True)
        except Error as error:
            if _is_out_of_memory(error):
                raise
            self.refuse(str(error))

    def check_once(self) -> bool:
        """Refuses the network if it differs from the module. Returns whether this was the first time."""
        if self._is_checked:
            return False
        if not self.refusal and (reason := self.check.difference(functools.partial(self.run, borrows_plans=True))):
            self.refuse(reason)
        self._is_checked = True
        return True

    def refuse(self, reason: str) -> None:
        self.refusal, self.network, self.model = reason, None, None

    def bind(self, inputs: Tensors, borrows_plans: bool = False) -> tuple[Any, Tensors]:
        """The call, and the outputs that it will write. Borrowing the plans of other sizes spares their compiles."""
        assert self.model
        inputs = {name: each.contiguous() for name, each in inputs.items()}
        try:
            outputs = self.model._new_outputs(inputs, None)
            return self.model._bind(inputs | outputs, borrows_plans), outputs
        except ArgumentError as error:
            raise Unserved(str(error)) from None

    def run(self, inputs: Tensors, borrows_plans: bool = False) -> Tensors:
        # With no graph: the GPU is slower than the launches, and each new length would pay for a capture.
        call, outputs = self.bind(inputs, borrows_plans)
        call.run()
        return outputs
