"""Looks at a module's weights, to tell whether a network can stand for it and whether they have changed."""

import contextlib
import functools
from collections.abc import Collection, Iterator

import torch

from warpkiln.accelerate._stage import Unserved


class Substitute:
    """Takes the place of a module's method, and gives what that would."""


def is_on_gpu(tensor: torch.Tensor) -> bool:
    return bool(tensor.is_cuda)


def _is_harmless(forward: object) -> bool:
    """FairScale's checkpointing, which Boltz-1 has, changes no result."""
    return isinstance(forward, Substitute) or (
        isinstance(forward, functools.partial) and forward.func.__module__.startswith("fairscale.nn.checkpoint")
    )


def _parameters_of(root: torch.nn.Module) -> list[torch.Tensor]:
    """Several times faster than `parameters`, which builds every name."""
    parameters, modules = [], [root]
    for module in modules:
        # Other leaves are alike in both modes, and a copy of an einops layer forgets its own.
        if module.training and (module._modules or isinstance(module, torch.nn.Dropout)):
            raise Unserved("the module is in training mode")
        is_patched = "forward" in vars(module) and not _is_harmless(module.forward)
        if module is not root and (module._forward_hooks or module._forward_pre_hooks or is_patched):
            raise Unserved("one of its layers has a hook or a patch, which a network would skip")
        parameters += [each for each in module._parameters.values() if each is not None]
        parameters += [each for each in module._buffers.values() if each is not None and each.is_floating_point()]
        modules += [each for each in module._modules.values() if each is not None]
    return parameters


_side_stream = functools.cache(torch.cuda.Stream)


@contextlib.contextmanager
def beside_queued_work(device: torch.device) -> Iterator[None]:
    """What runs inside must read nothing that the queued work writes. It has finished at the end."""
    stream = _side_stream(device) if device.type == "cuda" else None
    with torch.cuda.stream(stream) if stream else contextlib.nullcontext():
        yield
    if stream:
        stream.synchronize()


class Weights:
    """The state of a module's weights at one moment.

    Making it waits for the GPU, unless that is among the `settled`, on which nothing is left that could change them.
    """

    def __init__(self, module: torch.nn.Module, settled: Collection[torch.device] = ()) -> None:
        parameters = _parameters_of(module)
        self.device: torch.device = parameters[0].device
        if not all(map(is_on_gpu, parameters)):
            raise Unserved("its weights are not all on a GPU")
        if any(each.dtype != torch.float32 or each.device != self.device for each in parameters):
            raise Unserved("its weights are not all f32 and on one GPU")
        if torch.is_grad_enabled() and any(each.requires_grad for each in parameters):
            raise Unserved("gradients are being recorded")
        # PyTorch counts no write through `.data` or to an inference tensor, so the values are looked at too.
        versions = [0 if each.is_inference() else each._version for each in parameters]
        with torch.no_grad(), beside_queued_work(self.device) if self.device in settled else contextlib.nullcontext():
            norms = torch.stack(torch._foreach_norm(parameters)).view(torch.int32).tolist()
        self.fingerprint = ([each.data_ptr() for each in parameters], versions, norms)
