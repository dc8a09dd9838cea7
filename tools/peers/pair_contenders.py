"""How each contender runs a row. What it needs to rearrange its inputs is done once, outside the timing."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from peers import pair_problems, pair_rows
from peers.pair_problems import HEADS, SINGLE_HEADS, SINGLE_WIDTH, WIDTH, Tensors
from peers.pair_rows import Row


@dataclass
class Call:
    run: Callable[[], torch.Tensor]
    # Training finds the gradients of all that have one. Those that keep their names and layouts are checked.
    inputs: Tensors
    as_formula: Callable[[torch.Tensor], torch.Tensor] = lambda output: output


def _ours(backend: str, row: Row, given: Tensors) -> Call:
    import warpkiln.torch as ops

    if row.op == "contraction":
        return _our_contraction(ops.get_runtime(), backend, given)
    attributes = pair_problems.ATTRIBUTES.get(row.op, {}) | ({} if backend == "auto" else {"backend": backend})
    return Call(functools.partial(getattr(ops, row.op), **given, **attributes), given)


def _our_contraction(runtime: Any, backend: str, given: Tensors) -> Call:
    uses_hopper = backend == "auto" and torch.cuda.get_device_capability() == (9, 0)
    matmul = runtime._engine.builtin_template("matmul_hopper" if uses_hopper else "matmul_portable").specialise()
    batch, length, _ = given["a"].shape

    def run() -> torch.Tensor:
        out = torch.empty_like(given["a"])
        outs = [out, out] if uses_hopper else [out]
        strides = 3 * [length]
        matmul.launch(given["a"], given["b"], *outs, *strides, rows=length, columns=length, depth=length, batch=batch)
        return out

    return Call(run, given)


def _eager(row: Row, given: Tensors) -> Call:
    return Call(functools.partial(pair_problems.formula_of(row.op), given), given)


def _compiled(mode: str | None, row: Row, given: Tensors) -> Call:
    compiled = torch.compile(pair_problems.formula_of(row.op), fullgraph=True, dynamic=False, mode=mode)
    return Call(functools.partial(compiled, given), given)


def _in_trifast_layout(given: Tensors) -> list[torch.Tensor]:
    heads = (given[name].transpose(1, 2).contiguous() for name in "qkv")
    return [*heads, given["bias"].squeeze(1), ~given["mask"].flatten(2)]


@functools.cache
def _block_around_trifast() -> Callable[[Tensors], torch.Tensor]:
    import trifast

    # Traced, its kernels would lose their own tuner.
    kernel = torch.compiler.disable(trifast.triangle_attention)

    def attend(given: Tensors) -> torch.Tensor:
        return kernel(*_in_trifast_layout(given)).transpose(1, 2)

    def block(given: Tensors) -> torch.Tensor:
        return pair_problems.triangle_attention_block(given, attend)

    return torch.compile(block, dynamic=False)


def _trifast(row: Row, given: Tensors) -> Call:
    import trifast

    if row.op == "triangle_attention_block":
        return Call(functools.partial(_block_around_trifast(), given), given)
    q, k, v, bias, dropped = (each.detach().requires_grad_(each.requires_grad) for each in _in_trifast_layout(given))
    inputs = {"its q": q, "its k": k, "its v": v, "bias": bias}
    return Call(lambda: trifast.triangle_attention(q, k, v, bias, dropped).transpose(1, 2), inputs)


def _miniworld_module(op: str, given: Tensors) -> tuple[Any, Tensors]:
    """The module, and its parameters from `given`."""
    from miniworld_engine import modules

    def norm(theirs: str, ours: str) -> Tensors:
        return {f"{theirs}.{part}": given[ours + part] for part in ("weight", "bias") if ours + part in given}

    def linears(**names: str) -> Tensors:
        return {f"{theirs}.weight": given[ours] for theirs, ours in names.items()}

    fast = {"implementation": modules.ImplementationType.MINIWORLD}
    if op == "transition":
        state = norm("ln_in", "norm_") | linears(expand_a="w_a", expand_b="w_b", squeeze="w_s")
        return modules.Transition(WIDTH, 4, **fast), state
    if op == "triangle_multiply":
        state = norm("ln_pair", "norm_in_") | norm("ln_out", "norm_out_")
        state |= linears(to_gate="g_out_weight", to_out="p_out_weight")
        for suffix, ours in (("", "p_in_weight"), ("_gate", "g_in_weight")):
            state[f"to_left{suffix}.weight"], state[f"to_right{suffix}.weight"] = given[ours].chunk(2)
        return modules.TriangleMultiplication(WIDTH, p_drop=0.0, **fast), state
    state = linears(to_query="w_q", to_key="w_k", to_value="w_v", to_gate="w_g", to_out="w_o")
    if op == "triangle_attention_block":
        state |= norm("ln_pair", "norm_") | linears(to_bias="w_bias")
        return modules.TriangleAttention(WIDTH, HEADS, p_drop=0.0, **fast), state
    state |= norm("ln_single", "s_norm_") | norm("ln_pair", "z_norm_") | linears(to_bias="w_z")
    return modules.AttentionPairBias(SINGLE_WIDTH, WIDTH, SINGLE_HEADS, **fast), state | {"to_query.bias": given["b_q"]}


def _miniworld(row: Row, given: Tensors) -> Call:
    module, state = _miniworld_module(row.op, given)
    module.to(pair_problems.DEVICE, torch.bfloat16).train(row.trains).load_state_dict(state)
    activations = {name: given[name] for name in ("x", "s", "z") if name in given}
    arguments = list(activations.values())
    if "mask" in given:
        arguments.append(given["mask"] if given["mask"].dim() == 2 else given["mask"].any(1))
    run = functools.partial(torch.compile(module, dynamic=False), *arguments)
    parameters = {f"its {name}": each for name, each in module.named_parameters()}
    if row.op == "attention_pair_bias":  # It adds a residual, which the formula does not.
        return Call(run, {"its s": given["s"], "z": given["z"], **parameters}, lambda y: y - given["s"])
    return Call(run, activations | parameters)


CALLS: dict[str, Callable[[Row, Tensors], Call]] = {
    pair_rows.OURS: functools.partial(_ours, "auto"),
    pair_rows.PORTABLE: functools.partial(_ours, "portable"),
    pair_rows.CUBLAS: _eager,
    pair_rows.COMPILE: functools.partial(_compiled, None),
    pair_rows.AUTOTUNE: functools.partial(_compiled, "max-autotune-no-cudagraphs"),
    pair_rows.TRIFAST: _trifast,
    pair_rows.MINIWORLD: _miniworld,
}
