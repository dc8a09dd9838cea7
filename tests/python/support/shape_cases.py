"""Calls that give the pair-stack ops' outputs each kind of shape. A case takes `Problems`."""

from comparing import NO_GRADIENT


def case(op, sizes=None, more=lambda problems: {}, **attributes):
    return lambda problems: (op, getattr(problems, op)(**sizes or {}) | more(problems), attributes)


def requiring_grad(tensors):
    """Makes leaves of those that have a gradient, and returns them."""
    names = [name for name, each in tensors.items() if each.is_floating_point() and name not in NO_GRADIENT]
    return [tensors[name].requires_grad_() for name in names]


SHAPE_CASES = {
    "rows": case("layer_norm", mean=True),
    "channels first": case("layer_norm", {"shape": (2, 128, 5, 7)}, layout="bdn_bnd", rstd=True),
    "channels out first": case("layer_norm", {"shape": (2, 5, 7, 128)}, layout="bnd_dbn", eps=0.1),
    "one layer": case("pair_bias", samples=3),
    "layers": case("pair_bias", {"layers": (3,), "keys": 9, "samples": 2, "extras": True}, samples=2, projection=True),
    "projected": lambda problems: ("pair_bias", {"z": problems.activations(2, 16, 5, 7)}, {"projected": True}),
    "transition": case("transition", residual=True),
    "update": case(
        "triangle_multiply",
        {"hidden": 64, "extras": True},
        lambda problems: {"dropout_scale": problems.activations(2, 1, 37, 128)},
    ),
    "attention": case("triangle_attention", {"keys": 9}, scale=0.3),
    "auxiliaries": case("triangle_attention", {"keys": 9}, scale=None, lse=True, maximum=True),
    "statistics": case("triangle_attention", statistics=True),
    "block": case("triangle_attention_block", {"width": 64}, node="ending"),
    "samples": case("attention_pair_bias", {"samples": 3, "extras": True}, norm_q=True, norm_k=True, projection=True),
    "given heads": case("attention_pair_bias", {"keys": 9}, inf=10**5),
}
