"""Checks and times one row of the suite `sampler`."""

import functools
import time
from typing import Any

import formulas
import torch

import warpkiln
import warpkiln.torch
from peers import names, timing
from peers.sampler import Row
from peers.stack_problem import ATOMS, MODULATION, TOKENS, Stack

BAND = 4e-3
# A denoiser call may be off by this many times as much as Boltz's own in TF32.
MOST_ERROR_RATIO = 1.5
# So high that the result is all the network's, and none of it the noisy input.
CHECKED_SIGMA = 2000.0
STEPS, BOLTZ_STEPS = 200, 5


def _our_block(row: Row, stack: Stack) -> dict[str, Any]:
    conditioning, tensors = stack.tensors(row.length, row.samples, "cuda")
    x, *others = tensors.values()
    exact = getattr(formulas, stack.op)(x, *formulas.block_modulation(**conditioning), *others)
    tensors |= dict(zip(MODULATION, warpkiln.torch.block_modulation(**conditioning), strict=True))
    network = warpkiln.Network()
    for name, tensor in tensors.items():
        (network.weight if name.startswith("w_") else network.input)(name, tensor.dtype, tensor.shape)
    network.output("y", network.add(stack.op, {name: name for name in tensors}))
    model = warpkiln.torch.get_runtime().build(network, tensors)
    inputs = {name: tensor for name, tensor in tensors.items() if not name.startswith("w_")}
    moved = sum(each.nbytes for each in inputs.values())
    copies = [{name: each.clone() for name, each in inputs.items()} for _ in range(timing.copies_to_rotate(moved))]
    model(inputs)
    microseconds, result = timing.replay_microseconds([functools.partial(model, copy) for copy in copies])
    # Of what the stack adds, which the unchanged part of the stream would hide.
    error = float((result["y"] - exact).norm() / (exact - x).norm())
    return {"value": microseconds / stack.layers} if error < BAND else {"failure": f"it is off by {error:.2g}"}


def _miniworld_block(row: Row, stack: Stack) -> dict[str, Any]:
    """In bf16, with its conditioning and its bias hoisted. It has weights of its own, so its result is not checked."""
    from miniworld_engine import modules
    from miniworld_engine.kernels import _capture
    from miniworld_engine.modules.dit import DiTBlock
    from miniworld_engine.modules.local_dit import LocalDiTBlock

    def random(*shape: int) -> torch.Tensor:
        return torch.randn(shape, device="cuda", dtype=torch.bfloat16)

    kind = DiTBlock if stack is TOKENS else functools.partial(LocalDiTBlock, cross_attention=True)
    block = kind(implementation=modules.ImplementationType.MINIWORLD).to("cuda", torch.bfloat16).eval()
    for weight in block.requires_grad_(False).parameters():
        if weight.dim() > 1:
            weight.normal_(0, 0.5 * weight.shape[-1] ** -0.5)
    x = random(row.samples, 1, row.length, stack.width)
    cond = random(1, 1, row.length, stack.cond_width).expand(row.samples, -1, -1, -1)
    pairs = random(1, row.length, row.length, 128) if stack is TOKENS else random(1, row.length // 32, 32, 128, 16)
    with torch.no_grad(), _capture.static_weights(True), _capture.static_inputs(True):
        for _ in range(3):
            block(x, cond, pairs)
        return {"value": timing.replay_microseconds([functools.partial(block, x, cond, pairs)] * stack.layers)[0]}


@functools.cache
def _module() -> Any:
    from peers import sampler_problem

    return sampler_problem.seeded_module(TOKENS.layers, "cuda")


@functools.cache
def _model(name: str) -> warpkiln.Model:
    return warpkiln.torch.get_runtime().build(warpkiln.Network.builtin(name), _module().state_dict())


def _step(row: Row, contender: str) -> dict[str, Any]:
    from peers.sampler_problem import Problem, error, f32_products

    problem = Problem(_module(), row.length, row.samples)
    noisy = CHECKED_SIGMA * problem.random(1, row.samples, problem.atoms, 3)

    def by_boltz(precision: str) -> torch.Tensor:
        with f32_products(precision):
            return problem.real_atoms(problem.denoised_by_boltz(noisy, CHECKED_SIGMA))

    exact = by_boltz("highest")
    error_in_tf32 = error(by_boltz("high"), exact)
    if contender != names.OURS:
        with f32_products("high"):
            noise = problem.noise_for(BOLTZ_STEPS)
            problem.sampled_by_boltz(problem.noise_for(2))
            began = time.perf_counter()
            problem.sampled_by_boltz(noise).cpu()
            return {"value": 1e3 * (time.perf_counter() - began) / BOLTZ_STEPS, "error": 1e3 * error_in_tf32}

    given = {"noisy": noisy, "sigma": noisy.new_full([1], CHECKED_SIGMA)}
    own_error = error(problem.real_atoms(_model("boltz2_denoiser")(problem.inputs | given)["denoised"]), exact)
    if not own_error <= MOST_ERROR_RATIO * error_in_tf32:
        return {"failure": f"its denoiser is off by {own_error:.2g}, and Boltz's in TF32 by {error_in_tf32:.2g}"}
    call = _model("boltz2_sampler").bind(problem.inputs | problem.noise_for(STEPS) | {"positions": noisy})
    marks = [torch.cuda.Event(enable_timing=True) for _ in range(2)]
    for mark in marks:
        call.replay()
        mark.record()
    if not noisy.isfinite().all():
        return {"failure": "its positions are not finite"}
    return {"value": marks[0].elapsed_time(marks[1]) / STEPS, "error": 1e3 * own_error}


def measure(row: Row, contender: str) -> dict[str, Any]:
    if row.kind == "step":
        return _step(row, contender)
    stack = TOKENS if row.kind == "token" else ATOMS
    return (_our_block if contender == names.OURS else _miniworld_block)(row, stack)
