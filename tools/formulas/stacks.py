"""The transformer stacks of a diffusion sampler, and the ops around them."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import linear, one_hot, silu

from formulas.layers import for_samples, merge_heads, normed, product_of, softmax_without, split_heads, sum_of

QUERIES, KEYS = 32, 128
# From q, k and v [S, H, U, D], and one layer's bias [S or 1, H, U, keys].
Attend = Callable[[Tensor, Tensor, Tensor, Tensor], Tensor]


def block_modulation(
    cond: Tensor, w_scale: Tensor, w_shift: Tensor, w_gate: Tensor, *, b_scale: Tensor | None = None,
    b_gate: Tensor | None = None, cond_norm_weight: Tensor | None = None, eps: float = 1e-5,
) -> list[Tensor]:  # fmt: skip
    def project(rows: Tensor, weights: Tensor) -> Tensor:
        return linear(rows, weights.flatten(0, 2)).unflatten(-1, weights.shape[:3])

    if cond_norm_weight is not None:
        w_scale, w_shift = (each * cond_norm_weight[:, :, None] for each in (w_scale, w_shift))
    rows = normed(cond, eps=eps)
    ranges = w_shift.norm(dim=-1).flatten(1).amax(1).clamp(min=2**-40) * cond.shape[-1] ** 0.5 / 2**15
    scales, gates = sum_of(project(rows, w_scale), b_scale), sum_of(project(cond, w_gate), b_gate)
    return [scales.sigmoid(), project(rows, w_shift) / ranges[:, None, None], gates.sigmoid(), ranges]


def stack_bias(z: Tensor) -> Tensor:
    return z.permute(3, 0, 4, 1, 2).contiguous()


def _stack(
    attend: Attend, x: Tensor, scales: Tensor, shifts: Tensor, gates: Tensor, ranges: Tensor, bias: Tensor, w_q: Tensor,
    w_k: Tensor, w_v: Tensor, w_g: Tensor, w_o: Tensor, w_a: Tensor, w_b: Tensor, w_s: Tensor, *,
    w_c: Tensor | None = None, b_q: Tensor | None = None, key_norm: str = "shared", eps: float = 1e-5,
) -> Tensor:  # fmt: skip
    def part(tensor: Tensor, layer: int, which: int) -> Tensor:
        return for_samples(tensor[:, :, layer, which].to(x.dtype), len(x))

    def modulated(rows: Tensor, layer: int, norm: int) -> Tensor:
        return part(scales, layer, norm) * normed(rows, eps=eps) + ranges[layer] * part(shifts, layer, norm)

    for layer, own_bias in enumerate(bias):
        for_queries = for_keys = modulated(x, layer, 0)
        if key_norm != "shared":
            for_keys = modulated(for_queries if key_norm == "chained" else x, layer, 1)
        q = linear(for_queries, w_q[layer], None if b_q is None else b_q[layer])
        k, v = linear(for_keys, w_k[layer]), linear(for_keys, w_v[layer])
        q, k, v = (split_heads(each, len(own_bias[0])) for each in (q, k, v))
        o = merge_heads(attend(q * q.shape[-1] ** -0.5, k, v, for_samples(own_bias.to(x.dtype), len(x))))
        x = x + part(gates, layer, 0) * linear(linear(for_queries, w_g[layer]).sigmoid() * o, w_o[layer])
        rows = modulated(x, layer, -1)
        a, *others = (linear(rows, each[layer]) for each in (w_a, w_b, w_c) if each is not None)
        x = x + part(gates, layer, 1) * linear(product_of(silu(a), *others), w_s[layer])
    return x


def diffusion_transformer(x: Tensor, *tensors: Tensor, mask: Tensor | None = None, **others: Any) -> Tensor:
    def attend(q: Tensor, k: Tensor, v: Tensor, bias: Tensor) -> Tensor:
        logits = q @ k.mT + bias
        if mask is not None:
            logits = logits.masked_fill(for_samples(mask, len(x))[:, None, None] == 0, -1e9)
        return logits.softmax(-1) @ v

    return _stack(attend, x, *tensors, **others)


def atom_transformer(
    x: Tensor, *tensors: Tensor, mask: Tensor | None = None, edges: str = "drop", **others: Any
) -> Tensor:
    samples, length = x.shape[:2]
    kept = x.new_ones(1, length, dtype=torch.bool) if mask is None else for_samples(mask != 0, samples)
    kept = kept.expand(samples, -1)
    first = torch.arange(0, length, QUERIES, device=x.device).expand(samples, -1) - (KEYS - QUERIES) // 2
    if edges == "shift":
        first = torch.minimum(first, kept.sum(1, keepdim=True) - KEYS).clamp(min=0)
    keys = first[..., None] + torch.arange(KEYS, device=x.device)
    inside = keys.clamp(0, length - 1)
    sample = torch.arange(samples, device=x.device)[:, None, None]
    dropped = ((keys != inside) | ~kept[sample, inside])[:, None, :, None]

    def by_window(rows: Tensor) -> Tensor:
        return torch.nn.functional.pad(rows, (0, 0, 0, -length % QUERIES)).unflatten(2, (-1, QUERIES))

    def attend(q: Tensor, k: Tensor, v: Tensor, bias: Tensor) -> Tensor:
        k, v = (each[sample, :, inside].permute(0, 3, 1, 2, 4) for each in (k, v))
        return (softmax_without(by_window(q) @ k.mT + by_window(bias), dropped) @ v).flatten(2, 3)[:, :, :length]

    return _stack(attend, x, *tensors, **others)


def _membership(token: Tensor, tokens: int, like: Tensor) -> Tensor:
    """[S or 1, A, U]"""
    return for_samples(one_hot(token.long() + 1, tokens + 1)[..., 1:].to(like.dtype), len(like))


def atoms_to_tokens(x: Tensor, token: Tensor, base: Tensor) -> Tensor:
    members = _membership(token, base.shape[1], x)
    return for_samples(base, len(x)) + (members / members.sum(1, keepdim=True).clamp(min=1)).mT @ x.relu()


def tokens_to_atoms(x: Tensor, token: Tensor, base: Tensor) -> Tensor:
    return base + _membership(token, x.shape[1], x) @ x


def _weights(x: Tensor, mask: Tensor | None) -> Tensor:
    weights = torch.ones_like(x[..., :1]) if mask is None else for_samples(mask.to(x.dtype), len(x))[..., None]
    return weights / weights.sum(1, keepdim=True)


def centre_and_rotate(x: Tensor, quaternion: Tensor, translation: Tensor, *, mask: Tensor | None = None) -> Tensor:
    centred = x - (_weights(x, mask) * x).sum(1, keepdim=True)
    unit = torch.nn.functional.normalize(quaternion, dim=-1)[:, None]
    real, axis = unit[..., :1], unit[..., 1:]
    turned = 2 * torch.linalg.cross(centred, axis)
    return centred + real * turned + torch.linalg.cross(turned, axis) + translation[:, None]


def rigid_align(x: Tensor, target: Tensor, *, mask: Tensor | None = None) -> Tensor:
    weights = _weights(x, mask)
    centred, centre = x - (weights * x).sum(1, keepdim=True), (weights * target).sum(1, keepdim=True)
    left, _, right = torch.linalg.svd((weights * centred).mT @ (target - centre))
    signs = torch.ones_like(left[:, :1])
    signs[:, 0, -1] = torch.linalg.det(left @ right)
    return centred @ (left * signs) @ right + centre
