"""On inputs as trained models make them, the ops under autocast are about as accurate as PyTorch's own formulas."""

from collections import Counter

import pytest

torch = pytest.importorskip("torch")
ops = pytest.importorskip("warpkiln.torch")
pytestmark = [
    pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch has no GPU"),
    pytest.mark.usefixtures("seeded_torch"),
]

import formulas  # noqa: E402
from comparing import NO_GRADIENT  # noqa: E402
from problems import BF16, F16, F32, Problems  # noqa: E402

from warpkiln.compat.cuequivariance import triangle_multiplicative_update  # noqa: E402

DEVICE = "cuda"
DRAWS = 16


def with_outliers(x):
    return x + 300.0 * (torch.arange(x.shape[-1], device=DEVICE) % 61 == 3)


def with_offset(x):
    return 300 + 4 * x


def results(function, tensors, incoming, autocast, **attributes):
    leaves = {
        name: each.detach().to(each.dtype if autocast else torch.float64).requires_grad_()
        for name, each in tensors.items()
        if each.is_floating_point() and name not in NO_GRADIENT
    }
    with torch.autocast(DEVICE, autocast or BF16, enabled=autocast is not None):
        y = function(**tensors | leaves, **attributes)
    gradients = torch.autograd.grad(y, list(leaves.values()), incoming.to(y.dtype))
    return dict(zip(["y", *leaves], [y.detach(), *gradients], strict=True))


def require_accuracy_of_pytorch(function, formula, tensors, like, dtype, **attributes):
    # Two outlier channels carry a norm's gradient, so one draw of the incoming gradient says little of its error.
    our_squares, their_squares = Counter(), Counter()
    for _ in range(DRAWS):
        incoming = torch.randn_like(tensors[like]).to(dtype)
        exact = results(formula, tensors, incoming, None, **attributes)
        ours, theirs = (results(each, tensors, incoming, dtype, **attributes) for each in (function, formula))
        for name, right in exact.items():
            our_squares[name] += float((ours[name] - right).square().sum())
            their_squares[name] += float((theirs[name] - right).square().sum())
    ratios = {name: (our_squares[name] / their_squares[name]) ** 0.5 for name in exact}
    assert {name: ratio for name, ratio in ratios.items() if not ratio <= 1.5} == {}
    return ours["y"]


@pytest.mark.parametrize("change", [with_outliers, with_offset])
@pytest.mark.parametrize(("dtype", "residual"), [(BF16, False), (F16, True)], ids=["bf16", "f16-residual"])
@pytest.mark.parametrize("name", ["transition", "triangle_multiply", "triangle_attention_block"])
def test_a_module_reads_and_adds_to_its_input_in_f32(name, dtype, residual, change):
    tensors = getattr(Problems(DEVICE, F32), name)(length=64)
    tensors.pop("mask", None)
    tensors["x"] = change(tensors["x"])
    y = require_accuracy_of_pytorch(getattr(ops, name), getattr(formulas, name), tensors, "x", dtype, residual=residual)
    assert y.dtype == (F32 if residual else dtype)


def test_the_drop_in_reads_its_input_in_f32():
    tensors = Problems(DEVICE, F32).triangle_multiply(length=64)
    tensors["x"] = with_offset(tensors["x"])
    y = require_accuracy_of_pytorch(triangle_multiplicative_update, formulas.triangle_multiply, tensors, "x", BF16)
    assert y.dtype == BF16


@pytest.mark.parametrize("spread", [0.1, 0.03])
def test_attention_on_keys_and_values_that_are_nearly_equal(spread):
    tensors = Problems(DEVICE).triangle_attention(length=64)
    del tensors["mask"]
    for name in "qkv":
        tensors[name] = tensors[name][:, :1, :, :1] + spread * tensors[name]
    require_accuracy_of_pytorch(ops.triangle_attention, formulas.triangle_attention, tensors, "q", BF16)
