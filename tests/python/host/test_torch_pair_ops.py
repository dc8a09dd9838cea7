"""The pair-stack ops on tensors that have no data: shapes, optional outputs, autograd and autocast."""

import inspect

import pytest

import warpkiln

torch = pytest.importorskip("torch", reason="PyTorch is not installed; set PYTHON to an interpreter that has it")

import formulas  # noqa: E402
from comparing import as_list  # noqa: E402
from model_problems import ModelProblems  # noqa: E402
from problems import BF16, F32  # noqa: E402
from shape_cases import SHAPE_CASES, requiring_grad  # noqa: E402
from torch._dynamo.backends.common import aot_autograd  # noqa: E402

import warpkiln.torch as ops  # noqa: E402

META = ModelProblems("meta", F32)


class Spy(torch.utils._python_dispatch.TorchDispatchMode):
    """Notes each op's tensors by name."""

    def __init__(self):
        super().__init__()
        self.calls = {}
        self.keywords = {}

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if op.namespace == "warpkiln":
            given = zip(op._schema.arguments, args, strict=False)
            self.calls[op._opname] = {each.name: tensor for each, tensor in given if tensor is not None}
            self.keywords[op._opname] = kwargs or {}
        return op(*args, **kwargs or {})


@pytest.mark.parametrize("case", SHAPE_CASES)
def test_outputs_and_gradients_are_shaped_as_the_formula_has_them(case):
    name, tensors, attributes = SHAPE_CASES[case](META)
    leaves = requiring_grad(tensors)
    result, expected = (getattr(module, name)(**tensors, **attributes) for module in (ops, formulas))
    assert type(result) is type(expected)
    outputs = as_list(result)
    assert [(each.shape, each.requires_grad) for each in outputs] == [
        (each.shape, each.requires_grad) for each in as_list(expected)
    ]
    gradients = torch.autograd.grad(sum(each.sum() for each in outputs), leaves)
    assert [each.shape for each in gradients] == [each.shape for each in leaves]


def test_real_attributes_are_floats_or_none():
    parameters = inspect.signature(ops.attention_pair_bias).parameters
    assert [parameters[name].default for name in ("eps", "inf", "scale")] == [1e-5, 1e6, None]


def test_dtypes_come_from_tensors_alone():
    for name in set(warpkiln._native.op_names()) - {"neighbour_list"}:  # No input has the dtype of its vectors.
        assert not [each for each in inspect.signature(getattr(ops, name)).parameters if each.endswith("dtype")]


@pytest.mark.parametrize("mode", ["eager", "dispatched", "compiled"])
def test_the_attention_saves_its_statistics_unasked(mode):
    tensors = META.triangle_attention()
    requiring_grad(tensors)
    if mode == "compiled":
        graphs = []

        def keep(graph, _):
            graphs.append(graph)
            return torch._functorch.aot_autograd.make_boxed_func(graph)

        backend = aot_autograd(fw_compiler=keep)
        o = torch.compile(ops.triangle_attention, backend=backend, fullgraph=True)(**tensors)
        assert "statistics = True" in graphs[0].code
    else:
        with torch.device("meta") if mode == "dispatched" else torch.enable_grad():
            o = ops.triangle_attention(**tensors)
    with Spy() as spy:
        o.sum().backward()
    assert {"o", "statistics"} <= spy.calls["triangle_attention_backward"].keys()


@pytest.mark.parametrize("name", ["triangle_attention", "triangle_attention_block"])
@pytest.mark.parametrize("mode", [False, True])
def test_deterministic_mode_reaches_the_attentions_backward(name, mode):
    tensors = getattr(META, name)()
    requiring_grad(tensors)
    with torch.device("meta"):
        result = getattr(ops, name)(**tensors)
    torch.use_deterministic_algorithms(mode)
    try:
        with Spy() as spy:
            result.sum().backward()
    finally:
        torch.use_deterministic_algorithms(False)
    assert spy.keywords[f"{name}_backward"].get("deterministic", False) == mode


def test_the_registered_attention_saves_both_or_neither():
    tensors = META.triangle_attention()
    requiring_grad(tensors)
    (o,) = torch.ops.warpkiln.triangle_attention(**tensors)
    with Spy() as spy:
        o.sum().backward()
    assert not {"o", "statistics"} & spy.calls["triangle_attention_backward"].keys()


@pytest.mark.parametrize(
    ("asked", "faster"), [({}, True), ({"lse": True}, True), ({"statistics": True}, False), ({"maximum": True}, False)]
)
def test_statistics_that_the_caller_sees_keep_their_maximum(asked, faster):
    tensors = META.triangle_attention()
    requiring_grad(tensors)
    with Spy() as spy:
        ops.triangle_attention(**tensors, **asked)
    assert spy.keywords["triangle_attention"].get("lse_statistics", False) == faster


SAVED = {
    "triangle_attention_block": {"q", "k", "v", "bias", "o", "statistics"},
    "pair_weighted_averaging": {"values", "averages"},
}


@pytest.mark.parametrize("name", SAVED)
@pytest.mark.parametrize("registered", [False, True])
def test_an_op_that_saves_activations_still_returns_one_tensor(name, registered):
    tensors = getattr(META, name)()
    requiring_grad(tensors)
    y = getattr(torch.ops.warpkiln if registered else ops, name)(**tensors)
    assert isinstance(y, torch.Tensor)
    with Spy() as spy:
        y.sum().backward()
    assert SAVED[name] & spy.calls[f"{name}_backward"].keys() == (set() if registered else SAVED[name])


@pytest.mark.parametrize("name", SAVED)
def test_a_registered_op_returns_what_it_is_asked_to_save(name):
    y, *saved = getattr(torch.ops.warpkiln, name)(**getattr(META, name)(), **dict.fromkeys(SAVED[name], True))
    assert (y.dim(), len(saved)) == (4, len(SAVED[name]))


@pytest.mark.parametrize("op", [ops.pair_bias, torch.ops.warpkiln.pair_bias])
@pytest.mark.parametrize(("used", "passed"), [(0, {"grad_y"}), (1, {"grad_y", "grad_projection"})])
def test_an_absent_gradient_is_passed_only_if_required(op, used, passed):
    tensors = META.pair_bias()
    requiring_grad(tensors)
    loss = op(**tensors, projection=True)[used].sum()
    with Spy() as spy:
        loss.backward()
    assert {name for name in spy.calls["pair_bias_backward"] if name.startswith("grad_")} == passed


def test_a_mask_that_requires_a_gradient_is_named():
    tensors = META.triangle_multiply()
    y = ops.triangle_multiply(**tensors | {"mask": tensors["mask"].float().requires_grad_()})
    with pytest.raises(NotImplementedError, match="no derivative for mask; detach"):
        y.sum().backward()


@pytest.mark.parametrize(("name", "is_cast"), [("triangle_attention", True), ("layer_norm", False)])
def test_autocast_casts_only_for_products(name, is_cast):
    forms = getattr(META, name)()
    with torch._subclasses.FakeTensorMode():
        tensors = {key: torch.empty(each.shape, dtype=each.dtype, device="cuda") for key, each in forms.items()}
        # torch.autocast turns itself off where there is no GPU.
        torch.set_autocast_enabled("cuda", True)
        try:
            output = getattr(ops, name)(**tensors)
        finally:
            torch.set_autocast_enabled("cuda", False)
    assert output.dtype == (torch.get_autocast_dtype("cuda") if is_cast else F32)


@pytest.mark.parametrize("residual", [False, True])
def test_autocast_leaves_a_residual_stream_in_f32(residual):
    seen = {}

    class Spy(torch.utils._python_dispatch.TorchDispatchMode):
        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            if op.namespace == "warpkiln":
                seen.update(x=args[0].dtype, precision=kwargs["precision"])
            return op(*args, **kwargs)

    forms = META.transition()
    with torch._subclasses.FakeTensorMode():
        tensors = {key: torch.empty(each.shape, dtype=F32, device="cuda") for key, each in forms.items()}
        torch.set_autocast_enabled("cuda", True)
        try:
            with Spy():
                output = ops.transition(**tensors, residual=residual)
        finally:
            torch.set_autocast_enabled("cuda", False)
    assert seen == {"x": F32, "precision": "f16"}
    assert output.dtype == (F32 if residual else torch.float16)


@pytest.mark.parametrize(
    ("changes", "complaint"),
    [
        ({"bias": META.activations(2, 37, 4, 37, 37)}, r"bias has axis 1 = 37, but \[B, 1, H, Q, K\] has 1"),
        ({"mask": None, "lengths": META.activations(2, 37, 1, 1, 1)}, "lengths is torch.float32, but must be i32"),
        ({"v": META.activations(2, 37, 4, 37, 32).to(BF16)}, "v has dtype = torch.bfloat16"),
        ({"scale": float("nan")}, "scale is 'nan'"),
    ],
)
def test_the_shape_function_names_a_bad_argument(changes, complaint):
    with pytest.raises(warpkiln.ArgumentError, match=complaint):
        ops.triangle_attention(**META.triangle_attention() | changes)
