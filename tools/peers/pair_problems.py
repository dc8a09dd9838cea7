"""Each benchmarked op's random inputs, by Warpkiln's names, and its formula as a model would write it in PyTorch."""

from collections.abc import Callable

import torch
from torch.nn import functional

Tensors = dict[str, torch.Tensor]
DEVICE = "cuda"
WIDTH, HEADS, SINGLE_WIDTH, SINGLE_HEADS = 128, 4, 384, 16
ATTRIBUTES: dict[str, dict[str, object]] = {
    "layer_norm": {"layout": "bdn_bnd"},
    "triangle_multiply": {"residual": True},
    "triangle_attention_block": {"residual": True},
    "transition": {"residual": True},
}


def _random(*shape: int, scale: float = 1.0, mean: float = 0.0) -> torch.Tensor:
    return (mean + scale * torch.randn(shape, device=DEVICE)).bfloat16()


def _weights(rows: int, columns: int, *names: str) -> Tensors:
    return {name: _random(rows, columns, scale=columns**-0.5) for name in names}


def _norm(prefix: str, width: int = WIDTH) -> Tensors:
    return {f"{prefix}weight": _random(width, scale=0.3, mean=1), f"{prefix}bias": _random(width, scale=0.3)}


def make_inputs(op: str, length: int) -> Tensors:
    """The main input comes first. Masks follow from one over tokens, since that is all that some peers take."""
    tokens = torch.rand(1, length, device=DEVICE) > 0.1
    keys = tokens[:, None].repeat(1, length, 1)
    # Small, or the residual would hide an error in the update.
    x = _random(1, length, length, WIDTH, scale=1 / 16)
    match op:
        case "contraction":
            return {name: _random(WIDTH, length, length) for name in "ab"}
        case "layer_norm":
            return {"x": x.view(1, WIDTH, length * length), **_norm("")}
        case "pair_bias":
            return {"z": x, "mask": tokens, **_weights(SINGLE_HEADS, WIDTH, "weight"), **_norm("norm_")}
        case "triangle_multiply":
            weights = _weights(2 * WIDTH, WIDTH, "p_in_weight", "g_in_weight")
            weights |= _weights(WIDTH, WIDTH, "p_out_weight", "g_out_weight")
            return {"x": x, "mask": keys & keys.mT, **weights, **_norm("norm_in_"), **_norm("norm_out_")}
        case "triangle_attention":
            heads = {name: _random(1, length, HEADS, length, WIDTH // HEADS) for name in "qkv"}
            return heads | {"bias": _random(1, 1, HEADS, length, length), "mask": keys[:, :, None, None]}
        case "triangle_attention_block":
            weights = _weights(WIDTH, WIDTH, "w_q", "w_k", "w_v", "w_g", "w_o") | _weights(HEADS, WIDTH, "w_bias")
            return {"x": x, "mask": keys, **weights, **_norm("norm_")}
        case "transition":
            weights = _weights(4 * WIDTH, WIDTH, "w_a", "w_b") | _weights(WIDTH, 4 * WIDTH, "w_s")
            return {"x": x, **weights, **_norm("norm_")}
        case "attention_pair_bias":
            weights = _weights(SINGLE_WIDTH, SINGLE_WIDTH, "w_q", "w_k", "w_v", "w_g", "w_o")
            weights |= _weights(SINGLE_HEADS, WIDTH, "w_z") | _norm("s_norm_", SINGLE_WIDTH)
            weights |= {"b_q": _random(SINGLE_WIDTH, scale=0.3), "z_norm_weight": _norm("")["weight"]}
            return {"s": _random(1, length, SINGLE_WIDTH, scale=1 / 16), "z": x, "mask": tokens, **weights}
    raise ValueError(f"there is no benchmark of {op}")


def _normed(x: torch.Tensor, given: Tensors, prefix: str) -> torch.Tensor:
    return functional.layer_norm(x, x.shape[-1:], given[f"{prefix}weight"], given.get(f"{prefix}bias"))


def _heads(x: torch.Tensor, count: int) -> torch.Tensor:
    return x.unflatten(-1, (count, -1)).transpose(-2, -3)


def _masked(bias: torch.Tensor, mask: torch.Tensor, huge: float) -> torch.Tensor:
    return bias + (~mask).to(bias.dtype) * -huge


def contraction(given: Tensors) -> torch.Tensor:
    return given["a"] @ given["b"].mT


def layer_norm(given: Tensors) -> torch.Tensor:
    return _normed(given["x"].mT, given, "").contiguous()


def pair_bias(given: Tensors) -> torch.Tensor:
    bias = functional.linear(_normed(given["z"], given, "norm_"), given["weight"]).movedim(-1, 1)
    return _masked(bias, given["mask"][:, None, None], 1e6).contiguous()


def triangle_multiply(given: Tensors) -> torch.Tensor:
    n = _normed(given["x"], given, "norm_in_")
    gated = functional.linear(n, given["g_in_weight"]).sigmoid() * functional.linear(n, given["p_in_weight"])
    t = torch.einsum("bikd,bjkd->bijd", *(gated * given["mask"][..., None]).chunk(2, -1))
    update = functional.linear(_normed(t, given, "norm_out_"), given["p_out_weight"])
    return given["x"] + functional.linear(n, given["g_out_weight"]).sigmoid() * update


def triangle_attention(given: Tensors) -> torch.Tensor:
    # The fused kernels take one batch axis.
    q, k, v, bias, mask = (given[name].squeeze(0) for name in ("q", "k", "v", "bias", "mask"))
    return functional.scaled_dot_product_attention(q, k, v, _masked(bias, mask, 1e9))[None]


def triangle_attention_block(
    given: Tensors, attend: Callable[[Tensors], torch.Tensor] = triangle_attention
) -> torch.Tensor:
    n = _normed(given["x"], given, "norm_")
    *projections, gate = functional.linear(n, torch.cat([given[f"w_{name}"] for name in "qkvg"])).chunk(4, -1)
    q, k, v = (_heads(each, HEADS) for each in projections)
    bias = functional.linear(n, given["w_bias"]).movedim(-1, 1)[:, None].contiguous()
    o = attend({"q": q, "k": k, "v": v, "bias": bias, "mask": given["mask"][:, :, None, None]})
    return given["x"] + functional.linear(gate.sigmoid() * o.transpose(-2, -3).flatten(-2), given["w_o"])


def transition(given: Tensors) -> torch.Tensor:
    n = _normed(given["x"], given, "norm_")
    hidden = functional.silu(functional.linear(n, given["w_a"])) * functional.linear(n, given["w_b"])
    return given["x"] + functional.linear(hidden, given["w_s"])


def attention_pair_bias(given: Tensors) -> torch.Tensor:
    n = _normed(given["s"], given, "s_norm_")
    q, k, v, gate = functional.linear(n, torch.cat([given[f"w_{name}"] for name in "qkvg"])).chunk(4, -1)
    bias = functional.linear(_normed(given["z"], given, "z_norm_"), given["w_z"]).movedim(-1, 1)
    bias = _masked(bias, given["mask"][:, None, None], 1e6).contiguous()
    q, k, v = (_heads(each, SINGLE_HEADS) for each in (q + given["b_q"], k, v))
    o = functional.scaled_dot_product_attention(q, k, v, bias)
    return functional.linear(gate.sigmoid() * o.transpose(-2, -3).flatten(-2), given["w_o"])


def formula_of(op: str) -> Callable[[Tensors], torch.Tensor]:
    formula: Callable[[Tensors], torch.Tensor] = globals()[op]
    return formula
