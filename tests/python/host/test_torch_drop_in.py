"""How the cuEquivariance drop-in maps its arguments, with PyTorch formulas standing in for the ops."""

import inspect

import pytest

import warpkiln

torch = pytest.importorskip("torch", reason="PyTorch is not installed; set PYTHON to an interpreter that has it")

import formulas  # noqa: E402
from comparing import check  # noqa: E402
from drop_in_cases import CASES, LATER_FORM, renamed  # noqa: E402
from problems import BF16, F32, Problems  # noqa: E402

import warpkiln.torch as ops  # noqa: E402
from warpkiln.compat import cuequivariance as drop_in  # noqa: E402

SERVING_OPS = ("triangle_multiply", "triangle_attention", "attention_pair_bias")
NARROW = {"length": 5, "width": 16}
PROBLEMS = Problems("cpu", F32)


@pytest.fixture
def calls(monkeypatch):
    """The arguments of each call of an op. The real op sees them too, without their data."""
    seen = []

    def stand_in(op, formula):
        def run(*args, **kwargs):
            arguments = inspect.signature(op).bind(*args, **kwargs).arguments
            seen.append(arguments)
            tensors = {name: each for name, each in arguments.items() if isinstance(each, torch.Tensor)}
            op(**arguments | {name: each.detach().to("meta") for name, each in tensors.items()})
            return formula(**arguments | {name: each.float() for name, each in tensors.items()})

        return run

    for name in SERVING_OPS:
        monkeypatch.setattr(ops, name, stand_in(getattr(ops, name), getattr(formulas, name)))
    torch.manual_seed(1)
    return seen


@pytest.mark.parametrize("case", CASES)
def test_each_form(calls, case):
    tensors, call, formula = case(PROBLEMS)
    check(call, formula, tensors, 1e-5, 2e-5)
    assert calls


@pytest.mark.parametrize(
    ("given", "setting", "precision"),
    [
        (None, "highest", "tf32x3"),
        (None, "high", "tf32"),
        (drop_in.TriMulPrecision.NONE, "highest", "tf32x3"),
        (drop_in.TriMulPrecision.TF32, "highest", "tf32"),
        (drop_in.TriMulPrecision.TF32x3, "high", "tf32x3"),
        (drop_in.TriMulPrecision.IEEE, "high", "ieee"),
    ],
)
def test_the_precision_of_the_update(calls, given, setting, precision):
    torch.set_float32_matmul_precision(setting)
    try:
        drop_in.triangle_multiplicative_update(**PROBLEMS.triangle_multiply(**NARROW), precision=given)
    finally:
        torch.set_float32_matmul_precision("highest")
    assert calls[0]["precision"] == precision


def test_bfloat16_rounds_everything_and_keeps_gradients(calls):
    tensors = PROBLEMS.triangle_multiply(**NARROW)
    tensors |= {"mask": tensors["mask"].float(), "p_in_weight": tensors["p_in_weight"].requires_grad_()}
    drop_in.triangle_multiplicative_update(**tensors, precision="bfloat16").sum().backward()
    assert {calls[0][name].dtype for name in tensors} == {BF16} and tensors["p_in_weight"].grad.any()


def test_weights_of_mixed_dtypes_are_widened(calls):
    tensors = Problems("cpu", BF16).triangle_multiply(**NARROW)
    drop_in.triangle_multiplicative_update(**tensors)
    drop_in.triangle_multiplicative_update(**tensors | {"norm_in_weight": tensors["norm_in_weight"].float()})
    assert calls[0]["p_in_weight"] is tensors["p_in_weight"]
    assert (calls[1]["p_in_weight"].dtype, calls[1]["x"].dtype) == (F32, BF16)


def test_a_mask_that_rows_share_is_expanded(calls):
    tensors = PROBLEMS.triangle_attention(length=5) | {"mask": PROBLEMS.keep(2, 1, 1, 1, 5)}
    check(drop_in.triangle_attention, formulas.triangle_attention, tensors, 1e-5, 2e-5)
    assert calls[0]["mask"].shape == (2, 5, 1, 1, 5)


def update(**changes):
    return drop_in.triangle_multiplicative_update(**PROBLEMS.triangle_multiply(**NARROW) | changes)


def pair_bias(**changes):
    tensors = PROBLEMS.attention_pair_bias(**NARROW)
    arguments = {"mask": None, "num_heads": 16, **renamed(LATER_FORM, tensors)}
    return drop_in.attention_pair_bias(tensors["s"], tensors["z"], **arguments | changes)


@pytest.mark.parametrize(
    ("call", "complaint"),
    [
        (lambda: update(g_in_weight=None), "pass g_in_weight"),
        (lambda: update(direction="both"), "direction is 'both'"),
        (lambda: update(precision="fp8"), "precision is 'fp8'"),
        (lambda: update(x=torch.zeros(5, 16)), "has 2 axes"),
        (lambda: pair_bias(num_heads=8), "num_heads is 8, but w_proj_z .* has 16"),
        (lambda: pair_bias(is_cached_z_proj=True), "the cached projection .* has 5"),
        (lambda: pair_bias(w_proj_z=None), "pass w_proj_z"),
        (lambda: pair_bias(norm_kind="rms_norm"), "rms_norm has no bias"),
        (lambda: pair_bias(norm_kind="batch"), "norm_kind is 'batch'"),
        (lambda: drop_in.triangle_attention(**PROBLEMS.triangle_attention(), kv_lengths=torch.ones(1)), "keep one"),
        (lambda: drop_in.mask_to_kv_lengths(torch.tensor([1, 0, 1])), "a kept key follows a masked one"),
        (lambda: drop_in.mask_to_kv_lengths(torch.ones(2, 3, 3)), r"must be \[B, N, 1, 1, K\]"),
    ],
)
def test_a_bad_argument_is_named(call, complaint):
    with pytest.raises(warpkiln.ArgumentError, match=complaint):
        call()


@pytest.mark.parametrize("case", [CASES[1], CASES[2], CASES[5], CASES[7]])
def test_it_compiles_without_a_graph_break(case):
    tensors, call, formula = case(Problems("meta", F32))
    compiled = torch.compile(call, fullgraph=True, backend="eager")
    assert [each.shape for each in compiled(**tensors)] == [each.shape for each in formula(**tensors)]


@pytest.mark.parametrize("is_installed", [False, True])
def test_install_serves_every_way_of_importing(run_python, tmp_path, is_installed):
    if is_installed:
        primitives = tmp_path / "cuequivariance_torch/primitives"
        primitives.mkdir(parents=True)
        (primitives / "triangle.py").write_text("triangle_attention = 'theirs'\n")
        (primitives.parent / "__init__.py").write_text("from .primitives.triangle import *\nLinear = 'theirs'\n")
    report = run_python("""
        import importlib.util
        from warpkiln.compat import cuequivariance as ours

        ours.install()
        ours.install()
        import cuequivariance_torch
        from cuequivariance_torch.primitives.triangle import triangle_attention

        assert triangle_attention is ours.triangle_attention and importlib.util.find_spec("cuequivariance_torch")
        for module in (cuequivariance_torch, cuequivariance_torch.primitives.triangle):
            names = set(ours.__all__) - {"install", "SegmentedPolynomial"}
            assert all(getattr(module, name) is getattr(ours, name) for name in names)
        assert cuequivariance_torch.SegmentedPolynomial is ours.SegmentedPolynomial
        print(getattr(cuequivariance_torch, "Linear", "absent"))
    """)
    assert not is_installed or report == "theirs\n"
