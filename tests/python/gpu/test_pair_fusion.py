"""Random chains of pair ops in a network, against the ops' formulas."""

import random

import pytest

import warpkiln

torch = pytest.importorskip("torch")
formulas = pytest.importorskip("formulas")


def layers_of(width, inner):
    heads = inner // 32
    multiply = {"p_in_weight": (2 * inner, width), "g_in_weight": (2 * inner, width), "p_out_weight": (width, inner)}
    multiply |= {"g_out_weight": (width, width), "norm_in_weight": (width,), "norm_out_bias": (inner,)}
    attend = {f"w_{letter}": (inner, width) for letter in "qkvg"} | {"w_bias": (heads, width), "w_o": (width, inner)}
    transition = {
        "w_a": (2 * width, width),
        "w_b": (2 * width, width),
        "w_s": (width, 2 * width),
        "norm_bias": (width,),
    }
    return [
        *(("triangle_multiply", multiply, {"direction": way}) for way in ("outgoing", "incoming")),
        *(("triangle_attention_block", attend | {"b_g": (inner,)}, {"node": node}) for node in ("starting", "ending")),
        ("transition", transition, {}),
        ("pair_bias", {"weight": (8, width), "norm_weight": (width,)}, {}),
    ]


@pytest.mark.parametrize("seed", range(8))
def test_a_chain_gives_what_its_formulas_give(runtime, seed):
    draw = random.Random(seed)
    torch.manual_seed(seed)
    width, inner = [(128, 128), (64, 128), (72, 64)][seed % 3]
    batch, tokens = [(1, 260), (2, 37)][seed // 3 % 2]
    half = "f16" if seed >= 6 else "bf16"
    dtype, precision = (
        ({"f16": torch.float16, "bf16": torch.bfloat16}[half], "default") if seed % 2 else (torch.float32, half)
    )
    z = torch.randn(batch, tokens, tokens, width, device="cuda").to(dtype)
    mask = torch.rand(batch, tokens, tokens, device="cuda") < 0.9
    net, weights, expected = warpkiln.Network(), {}, {}
    symbol, exact = net.input("z", dtype, z.shape), z.float()
    net.input("mask", mask.dtype, mask.shape)
    for index in range(9):
        op, shapes, attributes = draw.choice(layers_of(width, inner))
        own = {
            port: torch.randn(shape, device="cuda") * shape[-1] ** (0.5 - len(shape) / 2)
            for port, shape in shapes.items()
        }
        weights |= {f"{index}.{port}": each for port, each in own.items()}
        tensors = {port: net.weight(f"{index}.{port}", "f32", shape) for port, shape in shapes.items()}
        if op == "pair_bias":
            net.output(f"out{index}", net.add(op, tensors | {"z": symbol}, precision=precision))
            expected[f"out{index}"] = formulas.pair_bias(exact, **own)
            continue
        if op != "transition":
            tensors["mask"], own["mask"] = "mask", mask
        symbol = net.add(op, tensors | {"x": symbol}, precision=precision, residual=True, **attributes)
        exact = getattr(formulas, op)(exact, **own, **attributes, residual=True)
        if draw.random() < 0.2:
            net.output(f"out{index}", symbol)
            expected[f"out{index}"] = exact
    net.output("z", symbol)

    found = runtime.build(net, weights)({"z": z, "mask": mask})
    for name, each in (expected | {"z": exact}).items():
        assert (found[name].float() - each).norm() / each.norm() < (3e-3 if half == "f16" else 2e-2), name
