"""The transformer stacks against their formulas, where f16 alone would overflow or underflow."""

import pytest

torch = pytest.importorskip("torch")
ops = pytest.importorskip("warpkiln.torch")
pytestmark = [
    pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch has no GPU"),
    pytest.mark.usefixtures("seeded_torch"),
]

import formulas  # noqa: E402
from peers.stack_problem import Stack  # noqa: E402

STACKS = [Stack("diffusion_transformer", 2, 768, 16, 384), Stack("atom_transformer", 2, 128, 4, 128)]
# Each multiplies some tensors so that one kind of operand leaves the range of f16, and later weights bring it back.
FACTORS = {
    "none": {},
    "stream": {"x": 1e8, "w_o": 1e8, "w_s": 1e8},
    "conditioning": {"cond": 1e7, "w_gate": 1e-7},
    "shifts": {"w_shift": 1e6, **{f"w_{letter}": 1e-6 for letter in "qkvgabc"}},
    "queries": {"w_q": 1e7, "w_k": 1e-7},
    "keys": {"w_q": 1e-7, "w_k": 1e7},
    "values": {"w_v": 1e7, "w_o": 1e-7},
    "large hidden channels": {"w_a": 30, "w_b": 1e3, "w_c": 1e3, "w_s": 3e-8},
    "small hidden channels": {"w_b": 1e-5, "w_c": 1e-5, "w_s": 1e10},
}


def with_three_factors(stack, length, samples):
    conditioning, tensors = stack.tensors(length, samples, "cuda")
    return conditioning, tensors | {"w_c": tensors["w_b"].flip(1)}


def worst_error(stack, conditioning, tensors):
    """Over the samples, of what the stack adds to its stream."""

    def update(module, dtype):
        x, *others, w_c = (each if each.dtype == torch.half else each.to(dtype) for each in tensors.values())
        modulation = module.block_modulation(*(each.to(dtype) for each in conditioning.values()))
        return (getattr(module, stack.op)(x, *modulation, *others, w_c=w_c).double() - x).flatten(1)

    exact = update(formulas, torch.float64)
    return ((update(ops, torch.float32) - exact).norm(dim=1) / exact.norm(dim=1)).max()


@pytest.mark.parametrize("change", FACTORS)
@pytest.mark.parametrize("stack", STACKS, ids=lambda stack: stack.op)
def test_f16_operands_keep_their_accuracy_at_any_scale(stack, change):
    conditioning, tensors = with_three_factors(stack, 150, 2)
    for name, factor in FACTORS[change].items():
        (conditioning if name in conditioning else tensors)[name] *= factor

    assert worst_error(stack, conditioning, tensors) < 1.5e-3


# Five samples share their bias in a cluster, and atoms that fill more than a wave are cut in two sizes of block.
@pytest.mark.parametrize(("stack", "length", "samples"), [(0, 40, 5), (0, 333, 10), (1, 8192, 5), (1, 5001, 7)])
def test_each_of_many_samples_is_right(stack, length, samples):
    assert worst_error(STACKS[stack], *with_three_factors(STACKS[stack], length, samples)) < 1.5e-3


def test_a_gradient_is_refused():
    conditioning, _ = STACKS[1].tensors(40, 1, "cuda")
    conditioning["cond"].requires_grad_()
    with pytest.raises(Exception, match="block_modulation"):
        ops.block_modulation(**conditioning)[0].sum().backward()
