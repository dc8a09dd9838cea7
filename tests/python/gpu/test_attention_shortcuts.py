"""Attention where its shortcuts apply or fail: padded batches, and logits that need a shift."""

import pytest

torch = pytest.importorskip("torch")
ops = pytest.importorskip("warpkiln.torch")
pytestmark = [
    pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch has no GPU"),
    pytest.mark.usefixtures("seeded_torch"),
]

import formulas  # noqa: E402

DTYPES = pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])


def random(*shape, dtype):
    return torch.randn(shape, device="cuda").to(dtype)


def worst_row_error(found, exact):
    return float(((found.float() - exact).norm(dim=-1) / exact.norm(dim=-1).clamp(min=exact.std())).max())


def require_as_formula(q, k, v, bias, mask):
    exact = formulas.triangle_attention(q.float(), k.float(), v.float(), bias.float(), mask=mask)
    assert worst_row_error(ops.triangle_attention(q, k, v, bias, mask=mask), exact) < 2e-2


@DTYPES
@pytest.mark.parametrize("length", [70, 200, 300])
def test_a_padded_batch(dtype, length):
    q, k, v = (random(4, length, 2, length, 32, dtype=dtype) for _ in range(3))
    tokens = torch.arange(length, device="cuda") < torch.tensor([0, 33, 64, length], device="cuda")[:, None]
    mask = (tokens[:, :, None] & tokens[:, None])[:, :, None, None]
    bias = random(4, 1, 2, length, length, dtype=dtype)
    require_as_formula(q, k, v, bias, mask)
    # The masked keys are then all that some queries have.
    bias[:, :, 0, ::7, :64] = -torch.inf
    require_as_formula(q, k, v, bias, mask)


@DTYPES
@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize("length", [128, 260, 300])
def test_some_queries_have_logits_far_from_zero(dtype, masked, length):
    q, k, v = (random(1, length, 4, length, 32, dtype=dtype) for _ in range(3))
    bias = random(1, 1, 4, length, length, dtype=dtype)
    bias[:, :, 0, 5] -= 200
    bias[:, :, 1, 70, -1] += 200
    bias[:, :, 3, -1] += 100
    q[:, length // 2, 2, 100] *= 40
    require_as_formula(q, k, v, bias, torch.rand(1, length, 1, 1, length, device="cuda") > 0.1 if masked else None)


def test_the_block_makes_an_item_again_although_it_overwrites_its_queries():
    x = random(1, 260, 260, 128, dtype=torch.bfloat16)
    weights = {f"w_{name}": random(128, 128, dtype=x.dtype) / 11 for name in "qkvgo"}
    weights["w_bias"] = random(4, 128, dtype=x.dtype) / 11
    # Only a few pairs have so much of this channel that their bias is out of range.
    x[0, 3::90, 7, 0] = 100
    weights["w_bias"][1, 0] = 5
    exact = ops.triangle_attention_block(x, **weights, backend="portable").float()
    assert worst_row_error(ops.triangle_attention_block(x, **weights), exact) < 0.2
