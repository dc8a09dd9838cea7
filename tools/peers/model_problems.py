"""The random inputs of the diffusion, MSA, atom and edge ops, and their formulas as PyTorch runs them fastest."""

import functools

import torch
from torch.nn import functional
from torch.nn.functional import gelu, linear

from peers.op_problem import Draw, Problem, Tensors, masked, normed
from peers.op_rows import Row

SAMPLES, ATOM_HEADS, HEAD_SIZE, BLOCK, WINDOW = 5, 4, 32, 32, 128
DEPTH, PAIR_WIDTH, MSA_HEADS, NEIGHBOURS, BUCKETS = 1024, 128, 8, 48, 66
COND_WIDTHS = {768: 384, 128: 128}
EPS = 1e-5


def make_problem(row: Row, draw: Draw) -> Problem:
    for family in (_diffusion_problem, _atom_problem, _msa_problem, _edge_problem):
        if problem := family(row, draw):
            return problem
    raise ValueError(f"there is no benchmark of {row.op}")


def _diffusion_problem(row: Row, draw: Draw) -> Problem | None:
    width, cond_width = row.width, COND_WIDTHS.get(row.width, 0)
    shape = SAMPLES, row.length, width

    def conditioned(*weights: str) -> Tensors:
        given = {"x": draw.normal(*shape), "cond": draw.normal(1, row.length, cond_width)}
        return given | draw.weights(width, cond_width, *weights)

    match row.op:
        case "adaptive_layer_norm":
            given = conditioned("w_scale", "w_shift") | draw.biases(width, "b_scale")
            given["cond_norm_weight"] = draw.gain(cond_width)
            return Problem(given, [adaptive_layer_norm], joined=("w_scale", "w_shift"))
        case "conditioned_transition":
            given = conditioned("w_g") | draw.biases(width, "b_g") | {"residual": draw.residual(*shape)}
            factors = ("w_a", "w_b", "w_c") if row.variant else ("w_a", "w_b")
            given |= draw.weights(2 * width, width, *factors) | draw.weights(width, 2 * width, "w_s")
            return Problem(given, [conditioned_transition], joined=factors, is_module=True)
        case "layer_norm_linear":
            given = {"x": draw.normal(*shape)} | draw.weights(width, width, "weight") | draw.norm("norm_", width)
            return Problem(given, [layer_norm_linear])
        case "gated_projection":
            given = {"x": draw.normal(*shape), "gate": draw.normal(*shape), "residual": draw.residual(*shape)}
            return Problem(given | draw.weights(width, width, "weight"), [gated_projection])
        case "rms_norm" if row.variant == "plain":
            return Problem({"x": draw.normal(*shape), "weight": draw.gain(width)}, [rms_norm])
        case "rms_norm":
            return Problem(conditioned("w_scale", "w_shift"), [modulated_rms_norm], joined=("w_scale", "w_shift"))
    return None


def adaptive_layer_norm(given: Tensors) -> torch.Tensor:
    scale, shift = linear(normed(given["cond"], given, "cond_norm_"), given["joined"]).chunk(2, -1)
    return (scale + given["b_scale"]).sigmoid() * normed(given["x"], {}, "") + shift


def conditioned_transition(given: Tensors) -> torch.Tensor:
    a, *others = linear(given["x"], given["joined"]).split(given["w_s"].shape[1], -1)
    hidden = functools.reduce(torch.mul, others, functional.silu(a))
    gate = linear(given["cond"], given["w_g"], given["b_g"]).sigmoid()
    return given["residual"] + gate * linear(hidden, given["w_s"])


def layer_norm_linear(given: Tensors) -> torch.Tensor:
    return linear(normed(given["x"], given, "norm_"), given["weight"])


def gated_projection(given: Tensors) -> torch.Tensor:
    return given["residual"] + linear(given["gate"].sigmoid() * given["x"], given["weight"])


def rms_norm(given: Tensors) -> torch.Tensor:
    return functional.rms_norm(given["x"], given["x"].shape[-1:], given.get("weight"), EPS)


def modulated_rms_norm(given: Tensors) -> torch.Tensor:
    scale, shift = linear(given["cond"], given["joined"]).chunk(2, -1)
    return rms_norm(given) * (1 + scale) + shift


def _atom_problem(row: Row, draw: Draw) -> Problem | None:
    match row.op:
        case "rope":
            angles = draw.normal(1, row.length, HEAD_SIZE // 2, scale=3)
            x = draw.normal(SAMPLES, row.length, ATOM_HEADS, HEAD_SIZE)
            return Problem({"x": x, "cos": angles.cos(), "sin": angles.sin()}, [rope], {"norm": "rms"})
        case "windowed_attention":
            given = {name: draw.normal(1, SAMPLES, ATOM_HEADS, row.length, HEAD_SIZE) for name in "qkv"}
            given |= {"bias": draw.normal(1, ATOM_HEADS, row.length, WINDOW), "mask": draw.mask(1, row.length)}
            return Problem(given, [windows_by_products, windows_by_sdpa])
    return None


def rope(given: Tensors) -> torch.Tensor:
    lo, hi = rms_norm(given).chunk(2, -1)
    cos, sin = given["cos"][:, :, None], given["sin"][:, :, None]
    return torch.cat([lo * cos - hi * sin, hi * cos + lo * sin], -1)


def _windows(x: torch.Tensor) -> torch.Tensor:
    """[..., L, D] as [..., L / BLOCK, WINDOW, D]. The backward of `unfold` would use atomics."""
    margin, count = (WINDOW - BLOCK) // 2, x.shape[-2] // BLOCK
    blocks = functional.pad(x, (0, 0, margin, margin)).unflatten(-2, (-1, BLOCK))
    return torch.cat([blocks[..., at : at + count, :, :] for at in range(WINDOW // BLOCK)], -2)


def _windowed_inputs(given: Tensors) -> list[torch.Tensor]:
    """q, k, v and the masked bias, with the windows among the heads."""
    q, bias = given["q"][0].unflatten(2, (-1, BLOCK)), given["bias"].unflatten(2, (-1, BLOCK))
    bias = masked(bias, _windows(given["mask"][..., None]).mT, 1e9)
    return [each.flatten(1, 2) for each in (q, _windows(given["k"][0]), _windows(given["v"][0]), bias)]


def windows_by_products(given: Tensors) -> torch.Tensor:
    q, k, v, bias = _windowed_inputs(given)
    return ((q @ k.mT * HEAD_SIZE**-0.5 + bias).softmax(-1) @ v).view_as(given["q"])


def windows_by_sdpa(given: Tensors) -> torch.Tensor:
    return functional.scaled_dot_product_attention(*_windowed_inputs(given)).reshape_as(given["q"])


def _msa_problem(row: Row, draw: Draw) -> Problem | None:
    length, width, inner = row.length, row.width, MSA_HEADS * HEAD_SIZE
    match row.op:
        case "outer_product_mean":
            given = {"m": draw.normal(1, DEPTH, length, width), "mask": draw.mask(1, DEPTH, length)}
            given |= draw.weights(HEAD_SIZE, width, "w_a", "w_b") | draw.weights(PAIR_WIDTH, HEAD_SIZE**2, "w_o")
            given |= draw.norm("norm_", width) | draw.biases(PAIR_WIDTH, "b_o")
            return Problem(given, [outer_product_mean], joined=("w_a", "w_b"), is_module=True)
        case "pair_weighted_averaging":
            given = {"m": draw.normal(1, DEPTH, length, width), "z": draw.normal(1, length, length, PAIR_WIDTH)}
            given |= draw.weights(inner, width, "w_v", "w_g") | draw.weights(width, inner, "w_o")
            given |= draw.weights(MSA_HEADS, PAIR_WIDTH, "w_z") | draw.norm("m_norm_", width)
            given |= {"z_norm_weight": draw.gain(PAIR_WIDTH), "mask": draw.mask(1, length, length)}
            return Problem(given, [averaging_by_rows, averaging_by_channels], is_module=True)
        case "bias_only_attention":
            v, bias = draw.normal(1, MSA_HEADS, DEPTH, length, HEAD_SIZE), draw.normal(1, MSA_HEADS, length, length)
            return Problem({"v": v, "bias": bias}, [bias_only_attention])
    return None


def outer_product_mean(given: Tensors) -> torch.Tensor:
    keep = given["mask"].to(given["m"].dtype)
    a, b = (each * keep[..., None] for each in linear(normed(given["m"], given, "norm_"), given["joined"]).chunk(2, -1))
    counts = (keep.mT @ keep).clamp(min=1)[..., None]
    return linear(torch.einsum("bsic,bsjd->bijcd", a, b).flatten(-2) / counts, given["w_o"], given["b_o"])


def _averaging_weights(given: Tensors) -> torch.Tensor:
    logits = linear(normed(given["z"], given, "z_norm_"), given["w_z"]).movedim(-1, 1)
    return masked(logits, given["mask"][:, None], 1e6).softmax(-1)


def averaging_by_rows(given: Tensors) -> torch.Tensor:
    u = normed(given["m"], given, "m_norm_")
    o = torch.einsum(
        "bhij,bsjhd->bsihd", _averaging_weights(given), linear(u, given["w_v"]).unflatten(-1, (MSA_HEADS, -1))
    )
    return linear(linear(u, given["w_g"]).sigmoid() * o.flatten(-2), given["w_o"])


def averaging_by_channels(given: Tensors) -> torch.Tensor:
    """With the channels first, no tensor needs transposing."""
    u = normed(given["m"], given, "m_norm_").flatten(0, 2).T
    o = (given["w_v"] @ u).view(MSA_HEADS, -1, given["m"].shape[2]) @ _averaging_weights(given)[0].mT
    gate = (given["w_g"] @ u).sigmoid()
    return linear((gate * o.view_as(gate)).T, given["w_o"]).view_as(given["m"])


def bias_only_attention(given: Tensors) -> torch.Tensor:
    return torch.einsum("bhmn,bhtnd->bhtmd", given["bias"].softmax(-1), given["v"]).contiguous()


def _edge_problem(row: Row, draw: Draw) -> Problem | None:
    length, width = row.length, row.width
    if row.op == "relative_position":
        bucket = draw.index(BUCKETS, length, NEIGHBOURS if row.variant == "edges" else length)
        given = {"bucket": bucket, "table": draw.normal(BUCKETS, width)} | draw.biases(width, "bias")
        return Problem(given, [position_by_lookup, position_by_product])
    if row.op not in ("mpnn_message", "mpnn_edge_update"):
        return None
    given = {"e": draw.normal(1, length, NEIGHBOURS, width), "index": draw.index(length, 1, length, NEIGHBOURS)}
    given |= {name: draw.normal(1, length, width) for name in "qr"}
    given |= draw.weights(width, width, "w_e", "w_2") | draw.biases(width, "b_2")
    if row.op == "mpnn_message":
        return Problem(given | {"mask": draw.mask(1, length, NEIGHBOURS)}, [mpnn_message], is_module=True)
    given |= draw.weights(width, width, "w_3") | draw.biases(width, "b_3") | draw.norm("norm_", width)
    return Problem(given, [mpnn_edge_update], is_module=True)


def position_by_lookup(given: Tensors) -> torch.Tensor:
    return functional.embedding(given["bucket"], given["table"] + given["bias"])


def position_by_product(given: Tensors) -> torch.Tensor:
    """Its backward needs no atomics. The table is padded, so that the rows of the product are aligned."""
    table = functional.pad(given["table"] + given["bias"], (0, 0, 0, -BUCKETS % 8))
    return (given["bucket"][..., None] == torch.arange(len(table), device=table.device)).to(table.dtype) @ table


def _edge_hidden(given: Tensors) -> torch.Tensor:
    p = given["q"][:, :, None] + linear(given["e"], given["w_e"]) + functional.embedding(given["index"], given["r"][0])
    return gelu(linear(gelu(p), given["w_2"], given["b_2"]))


def mpnn_message(given: Tensors) -> torch.Tensor:
    return (given["mask"][..., None] * _edge_hidden(given)).sum(2) / 30


def mpnn_edge_update(given: Tensors) -> torch.Tensor:
    return normed(given["e"] + linear(_edge_hidden(given), given["w_3"], given["b_3"]), given, "norm_")
