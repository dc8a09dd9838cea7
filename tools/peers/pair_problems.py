"""The pair stack's random inputs, and each op's formula as a model would write it in PyTorch."""

import torch
from torch.nn import functional

from peers.op_problem import Draw, Formula, Problem, Tensors, masked, normed
from peers.op_rows import Row

WIDTH, HEADS, SINGLE_WIDTH, SINGLE_HEADS = 128, 4, 384, 16
QKVG = ("w_q", "w_k", "w_v", "w_g")


def make_problem(row: Row, draw: Draw) -> Problem:
    """Masks follow from one over tokens, since that is all that some peers take."""
    length = row.length
    tokens = draw.mask(1, length)
    keys = tokens[:, None].repeat(1, length, 1)
    x = draw.residual(1, length, length, WIDTH)
    match row.op:
        case "contraction":
            return Problem({name: draw.normal(WIDTH, length, length) for name in "ab"}, [contraction])
        case "layer_norm":
            given = {"x": x.view(1, WIDTH, length * length), **draw.norm("", WIDTH)}
            return Problem(given, [layer_norm], {"layout": "bdn_bnd"})
        case "pair_bias":
            given = {"z": x, "mask": tokens, **draw.weights(SINGLE_HEADS, WIDTH, "weight"), **draw.norm("norm_", WIDTH)}
            return Problem(given, [pair_bias])
        case "triangle_multiply":
            given = {"x": x, "mask": keys & keys.mT} | draw.weights(2 * WIDTH, WIDTH, "p_in_weight", "g_in_weight")
            given |= draw.weights(WIDTH, WIDTH, "p_out_weight", "g_out_weight")
            given |= draw.norm("norm_in_", WIDTH) | draw.norm("norm_out_", WIDTH)
            return Problem(given, [triangle_multiply], {"residual": True}, is_module=True)
        case "triangle_attention":
            given = {name: draw.normal(1, length, HEADS, length, WIDTH // HEADS) for name in "qkv"}
            given |= {"bias": draw.normal(1, 1, HEADS, length, length), "mask": keys[:, :, None, None]}
            return Problem(given, [triangle_attention])
        case "triangle_attention_block":
            given = {"x": x, "mask": keys} | draw.weights(WIDTH, WIDTH, *QKVG, "w_o")
            given |= draw.weights(HEADS, WIDTH, "w_bias") | draw.norm("norm_", WIDTH)
            return Problem(given, [triangle_attention_block], {"residual": True}, QKVG, is_module=True)
        case "transition":
            given = {"x": x} | draw.weights(4 * WIDTH, WIDTH, "w_a", "w_b") | draw.weights(WIDTH, 4 * WIDTH, "w_s")
            return Problem(given | draw.norm("norm_", WIDTH), [transition], {"residual": True}, is_module=True)
        case "attention_pair_bias":
            given = {"s": draw.residual(1, length, SINGLE_WIDTH), "z": x, "mask": tokens}
            given |= draw.weights(SINGLE_WIDTH, SINGLE_WIDTH, *QKVG, "w_o") | draw.biases(SINGLE_WIDTH, "b_q")
            given |= draw.weights(SINGLE_HEADS, WIDTH, "w_z") | draw.norm("s_norm_", SINGLE_WIDTH)
            given["z_norm_weight"] = draw.gain(WIDTH)
            return Problem(given, [attention_pair_bias], joined=QKVG, is_module=True)
    raise ValueError(f"there is no benchmark of {row.op}")


def _heads(x: torch.Tensor, count: int) -> torch.Tensor:
    return x.unflatten(-1, (count, -1)).transpose(-2, -3)


def contraction(given: Tensors) -> torch.Tensor:
    return given["a"] @ given["b"].mT


def layer_norm(given: Tensors) -> torch.Tensor:
    return normed(given["x"].mT, given, "").contiguous()


def pair_bias(given: Tensors) -> torch.Tensor:
    bias = functional.linear(normed(given["z"], given, "norm_"), given["weight"]).movedim(-1, 1)
    return masked(bias, given["mask"][:, None, None], 1e6).contiguous()


def triangle_multiply(given: Tensors) -> torch.Tensor:
    n = normed(given["x"], given, "norm_in_")
    gated = functional.linear(n, given["g_in_weight"]).sigmoid() * functional.linear(n, given["p_in_weight"])
    t = torch.einsum("bikd,bjkd->bijd", *(gated * given["mask"][..., None]).chunk(2, -1))
    update = functional.linear(normed(t, given, "norm_out_"), given["p_out_weight"])
    return given["x"] + functional.linear(n, given["g_out_weight"]).sigmoid() * update


def triangle_attention(given: Tensors) -> torch.Tensor:
    # The fused kernels take one batch axis.
    q, k, v, bias, mask = (given[name].squeeze(0) for name in ("q", "k", "v", "bias", "mask"))
    return functional.scaled_dot_product_attention(q, k, v, masked(bias, mask, 1e9))[None]


def triangle_attention_block(given: Tensors, attend: Formula = triangle_attention) -> torch.Tensor:
    n = normed(given["x"], given, "norm_")
    *projections, gate = functional.linear(n, given["joined"]).chunk(4, -1)
    q, k, v = (_heads(each, HEADS) for each in projections)
    bias = functional.linear(n, given["w_bias"]).movedim(-1, 1)[:, None].contiguous()
    o = attend({"q": q, "k": k, "v": v, "bias": bias, "mask": given["mask"][:, :, None, None]})
    return given["x"] + functional.linear(gate.sigmoid() * o.transpose(-2, -3).flatten(-2), given["w_o"])


def transition(given: Tensors) -> torch.Tensor:
    n = normed(given["x"], given, "norm_")
    hidden = functional.silu(functional.linear(n, given["w_a"])) * functional.linear(n, given["w_b"])
    return given["x"] + functional.linear(hidden, given["w_s"])


def attention_pair_bias(given: Tensors) -> torch.Tensor:
    n = normed(given["s"], given, "s_norm_")
    q, k, v, gate = functional.linear(n, given["joined"]).chunk(4, -1)
    bias = functional.linear(normed(given["z"], given, "z_norm_"), given["w_z"]).movedim(-1, 1)
    bias = masked(bias, given["mask"][:, None, None], 1e6).contiguous()
    q, k, v = (_heads(each, SINGLE_HEADS) for each in (q + given["b_q"], k, v))
    o = functional.scaled_dot_product_attention(q, k, v, bias)
    return functional.linear(gate.sigmoid() * o.transpose(-2, -3).flatten(-2), given["w_o"])
