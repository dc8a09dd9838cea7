"""Calls of the cuEquivariance drop-in in all its forms, each with the formula that it must equal.

A case takes `Problems`, and returns its tensors, the call and the formula. Both take the tensors as keywords.
"""

import functools

import formulas

from warpkiln.compat import cuequivariance as drop_in

# The front end's names, in its order.
EARLIER_FORM = {
    "w_proj_z": "w_z", "w_proj_g": "w_g", "w_proj_o": "w_o", "w_ln_z": "z_norm_weight", "b_ln_z": "z_norm_bias",
    "b_proj_z": "b_z", "b_proj_g": "b_g", "b_proj_o": "b_o",
}  # fmt: skip
LATER_FORM = {
    "w_ln_a": "s_norm_weight", "b_ln_a": "s_norm_bias", "w_proj_q": "w_q", "b_proj_q": "b_q", "w_proj_k": "w_k",
    "w_proj_v": "w_v", "w_proj_g": "w_g", "w_proj_o": "w_o", "w_proj_z": "w_z", "b_proj_o": "b_o", "b_proj_z": "b_z",
    "w_ln_z": "z_norm_weight", "b_ln_z": "z_norm_bias",
}  # fmt: skip
LATER_KEYWORDS = {
    "b_proj_k": "b_k", "b_proj_v": "b_v", "w_ln_q": "q_norm_weight", "b_ln_q": "q_norm_bias",
    "w_ln_k": "k_norm_weight", "b_ln_k": "k_norm_bias", "b_proj_g": "b_g",
}  # fmt: skip


def renamed(names, tensors):
    return {theirs: tensors.get(ours) for theirs, ours in names.items()}


def update_by_position(problems):
    def call(x, mask, **weights):
        layers = ("norm_in", "p_in", "g_in", "norm_out", "p_out", "g_out")
        ordered = [weights[f"{layer}_{part}"] for layer in layers for part in ("weight", "bias")]
        return drop_in.triangle_multiplicative_update(x, "incoming", mask, *ordered, 0.1, drop_in.TriMulPrecision.IEEE)

    formula = functools.partial(formulas.triangle_multiply, direction="incoming", eps=0.1)
    return problems.triangle_multiply(extras=True), call, formula


def update_with_two_batch_axes_and_with_none(problems):
    def call(x, mask, **weights):
        nested = drop_in.triangle_multiplicative_update(x[:, None], mask=mask[:, None], **weights)
        return nested, drop_in.triangle_multiplicative_update(x[0], mask=mask[0], **weights)

    def formula(**tensors):
        update = formulas.triangle_multiply(**tensors)
        return update[:, None], update[0]

    return problems.triangle_multiply(), call, formula


def attention_with_auxiliaries(problems):
    def call(q, k, v, bias, mask):
        return drop_in.triangle_attention(q, k, v, bias, mask.float(), 0.3, True)

    formula = functools.partial(formulas.triangle_attention, scale=0.3, lse=True, maximum=True)
    return problems.triangle_attention(), call, formula


def attention_without_a_batch_axis_and_with_an_odd_head_size(problems):
    def call(**tensors):
        return drop_in.triangle_attention(**{name: tensor[0] for name, tensor in tensors.items()})

    return problems.triangle_attention(batch=1, head_size=28), call, formulas.triangle_attention


def attention_with_lengths(problems):
    tensors = problems.triangle_attention()
    tensors["mask"] = tensors["mask"].int().sort(descending=True).values.bool()

    def call(mask, **others):
        return drop_in.triangle_attention(**others, kv_lengths=drop_in.mask_to_kv_lengths(mask))

    def formula(**tensors):
        return formulas.triangle_attention(**tensors) * tensors["mask"].any(-1, keepdim=True)

    return tensors, call, formula


def earlier_pair_bias_by_position(problems):
    def call(s, q, k, v, z, mask, **weights):
        ordered = renamed(EARLIER_FORM, weights).values()
        return drop_in.attention_pair_bias(s, q, k, v, z, mask, 16, *ordered, 1e5, 0.1, 0.3)

    formula = functools.partial(formulas.attention_pair_bias, inf=1e5, eps=0.1, scale=0.3, projection=True)
    return problems.attention_pair_bias(samples=2, keys=50, extras=True), call, formula


def earlier_pair_bias_from_its_cache(problems):
    def call(s, q, k, v, z, mask, **weights):
        shared = {"s": s, "q": q, "k": k, "v": v, "mask": mask, "num_heads": 16, **renamed(EARLIER_FORM, weights)}
        _, cached = drop_in.attention_pair_bias(z=z, **shared)
        y, again = drop_in.attention_pair_bias(z=cached, **shared, is_cached_z_proj=True)
        assert again is cached
        return y

    tensors = problems.attention_pair_bias(samples=2, keys=50, extras=True)
    return tensors | {"mask": problems.keep(4, 50)}, call, formulas.attention_pair_bias


def later_pair_bias_by_position(problems):
    def call(s, z, mask, **weights):
        ordered, keywords = renamed(LATER_FORM, weights).values(), renamed(LATER_KEYWORDS, weights)
        return drop_in.attention_pair_bias(s, z, mask, 16, *ordered, 1e5, 0.1, 0.3, True, **keywords)

    attributes = {"inf": 1e5, "eps": 0.1, "scale": 0.3, "norm_q": True, "norm_k": True, "projection": True}
    tensors = problems.attention_pair_bias(samples=2, extras=True)
    return tensors, call, functools.partial(formulas.attention_pair_bias, **attributes)


def later_pair_bias_with_rms_norm_and_no_mask(problems):
    def call(s, z, **weights):
        y, projection = drop_in.attention_pair_bias(
            single_repr=s, pair_repr=z, mask=None, num_heads=16, norm_kind="rms_norm", **renamed(LATER_FORM, weights)
        )
        assert projection is None
        return y

    tensors = problems.attention_pair_bias()
    tensors = {name: each for name, each in tensors.items() if name != "mask" and not name.endswith("norm_bias")}
    return tensors, call, functools.partial(formulas.attention_pair_bias, norm="rms")


CASES = [
    update_by_position,
    update_with_two_batch_axes_and_with_none,
    attention_with_auxiliaries,
    attention_without_a_batch_axis_and_with_an_odd_head_size,
    attention_with_lengths,
    earlier_pair_bias_by_position,
    earlier_pair_bias_from_its_cache,
    later_pair_bias_by_position,
    later_pair_bias_with_rms_norm_and_no_mask,
]
