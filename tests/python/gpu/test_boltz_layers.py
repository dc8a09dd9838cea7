"""The layers of the `boltz` package, made of Warpkiln's ops with the same weights: outputs and every gradient."""

import functools

import pytest

torch = pytest.importorskip("torch")
ops = pytest.importorskip("warpkiln.torch")
pytestmark = [
    pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch has no GPU"),
    pytest.mark.usefixtures("seeded_torch"),
]

from comparing import check  # noqa: E402
from problems import F32, Problems  # noqa: E402
from torch.nn.functional import linear  # noqa: E402

DEVICE = "cuda"
DRAW = Problems(DEVICE, F32)
# PyTorch's default precision for fp32 is ieee. Some of these layers turn float64 into fp32 themselves.
BAND = 2e-5


def boltz(module):
    return pytest.importorskip(f"boltz.model.{module}", reason="boltz is not installed")


def check_layer(layer, ours, inputs, call=lambda run, **inputs: run(**inputs)):
    """`ours` takes the layer's parameters as a dict, and then the inputs. `call` runs the layer on those."""
    # As made, the last projections are zero, which would hide every error.
    parameters = {
        name: DRAW.weight(*each.shape) if each.dim() == 2 else DRAW.vector(*each.shape, mean=float("weight" in name))
        for name, each in layer.named_parameters()
    }

    def theirs(weights, **given):
        return call(lambda **keywords: torch.func.functional_call(layer, weights, (), keywords), **given)

    def by_name(function):
        return lambda **all: function({name: all[name] for name in parameters}, **{name: all[name] for name in inputs})

    check(by_name(ours), by_name(theirs), inputs | parameters, BAND, BAND)


def adaln(weights, a, s, prefix=""):
    w_scale, b_scale, w_shift, gain = (
        weights[prefix + name] for name in ("s_scale.weight", "s_scale.bias", "s_bias.weight", "s_norm.weight")
    )
    return ops.adaptive_layer_norm(a, s, w_scale, w_shift, b_scale=b_scale, cond_norm_weight=gain)


def test_adaln():
    inputs = {"a": DRAW.activations(5, 37, 768), "s": DRAW.activations(1, 37, 384)}
    check_layer(boltz("modules.transformersv2").AdaLN(768, 384), adaln, inputs)


def test_conditioned_transition_block():
    def ours(weights, a, s):
        w_b, w_a = weights["swish_gate.0.weight"].chunk(2)
        w_s, w_g = weights["b_to_a.weight"], weights["output_projection.0.weight"]
        optional = {"w_c": weights["a_to_b.weight"], "b_g": weights["output_projection.0.bias"]}
        return ops.conditioned_transition(adaln(weights, a, s, "adaln."), s, w_a, w_b, w_s, w_g, **optional)

    inputs = {"a": DRAW.activations(5, 37, 768), "s": DRAW.activations(1, 37, 384)}
    check_layer(boltz("modules.transformersv2").ConditionedTransitionBlock(768, 384), ours, inputs)


def test_outer_product_mean():
    def ours(weights, m, mask):
        optional = {"norm_weight": "norm.weight", "norm_bias": "norm.bias", "b_o": "proj_o.bias"}
        matrices = (weights[f"proj_{name}.weight"] for name in "abo")
        return ops.outer_product_mean(m, *matrices, mask=mask, **{key: weights[name] for key, name in optional.items()})

    inputs = {"m": DRAW.activations(2, 21, 37, 64), "mask": DRAW.keep(2, 21, 37).float()}
    inputs["mask"][..., -1] = 0
    check_layer(boltz("layers.outer_product_mean").OuterProductMean(64, 32, 128), ours, inputs)


def test_pair_weighted_averaging():
    def ours(weights, m, z, mask):
        norms = {f"{of}_norm_{part}": weights[f"norm_{of}.{part}"] for of in "mz" for part in ("weight", "bias")}
        return ops.pair_weighted_averaging(m, z, *(weights[f"proj_{of}.weight"] for of in "mgzo"), mask=mask, **norms)

    inputs = {"m": DRAW.activations(2, 21, 37, 64), "z": DRAW.activations(2, 37, 37, 128)}
    inputs["mask"] = DRAW.pair_mask(2, 37).float()
    check_layer(boltz("layers.pair_averaging").PairWeightedAveraging(64, 128, 32, 8), ours, inputs)


def test_the_attention_of_the_atom_transformer():
    encoders, samples, blocks = boltz("modules.encodersv2"), 3, 7

    def ours(weights, s, z, mask):
        q, k, v, gate = (linear(s, weights[f"proj_{of}.weight"], weights.get(f"proj_{of}.bias")) for of in "qkvg")
        heads = (each.unflatten(-1, (4, 32)).transpose(1, 2)[None] for each in (q, k, v))
        o = ops.windowed_attention(*heads, bias=z.flatten(1, 2).permute(0, 3, 1, 2), mask=mask)
        return ops.gated_projection(o[0].transpose(1, 2).flatten(2), gate, weights["proj_o.weight"])

    def call(run, s, z, mask):
        matrix = encoders.get_indexing_matrix(blocks, 32, 128, DEVICE).double()
        to_keys = functools.partial(encoders.single_to_keys, indexing_matrix=matrix, W=32, H=128)
        keep = to_keys(mask.repeat(samples, 1)[..., None]).view(-1, 128)
        bias = z[0].repeat(samples, 1, 1, 1)
        return run(s=s.view(-1, 32, 128), z=bias, mask=keep, k_in=to_keys(s).flatten(0, 1)).view_as(s)

    inputs = {"s": DRAW.activations(samples, 32 * blocks, 128), "z": DRAW.activations(1, blocks, 32, 128, 4)}
    inputs["mask"] = DRAW.keep(1, 32 * blocks).float()
    layer = boltz("layers.attentionv2").AttentionPairBias(c_s=128, num_heads=4, compute_pair_bias=False)
    check_layer(layer, ours, inputs, call)


def test_relative_position_encoder():
    tokens = torch.arange(90, device=DEVICE)[None]
    chains = tokens // 40
    features = {"token_index": tokens, "residue_index": tokens // 2, "asym_id": chains}
    features |= {"entity_id": chains // 2, "sym_id": chains % 2}
    same = {name: each[:, :, None] == each[:, None] for name, each in features.items()}

    def bucket(name, reach, is_near):
        offsets = features[name][:, :, None] - features[name][:, None]
        return torch.where(is_near, offsets.clamp(-reach, reach) + reach, 2 * reach + 1)

    buckets = [
        bucket("residue_index", 32, same["asym_id"]),
        bucket("token_index", 32, same["asym_id"] & same["residue_index"]),
        same["entity_id"].long() - 1,  # Out of range, and so zeros, for different entities.
        bucket("sym_id", 2, ~same["asym_id"]),
    ]
    layer = boltz("modules.encodersv2").RelativePositionEncoder(128)

    def ours(weight):
        return sum(map(ops.relative_position, buckets, weight.T.split([66, 66, 1, 6])))

    def theirs(weight):
        return torch.func.functional_call(layer, {"linear_layer.weight": weight.float()}, (features,)).double()

    check(ours, theirs, {"weight": DRAW.weight(128, 139)}, BAND, BAND)
