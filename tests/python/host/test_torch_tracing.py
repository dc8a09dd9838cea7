"""The registered ops on tensors that have no data: schemas, shapes, autograd, autocast and tracing."""

import inspect

import pytest

import warpkiln

torch = pytest.importorskip("torch", reason="PyTorch is not installed; set PYTHON to an interpreter that has it")
ops = pytest.importorskip("warpkiln.torch")


def meta(*shape, dtype=torch.bfloat16, **options):
    return torch.empty(shape, dtype=dtype, device="meta", **options)


def test_every_op_is_registered_and_exported():
    for name in warpkiln._native.op_names():
        assert name in ops.__all__
        overloads = getattr(torch.ops.warpkiln, name)
        schema = getattr(overloads, "saving", overloads.default)._schema
        assert {each.name for each in schema.arguments} == set(inspect.signature(getattr(ops, name)).parameters) - {
            "out"
        }


def test_the_signature_comes_from_the_description():
    assert str(inspect.signature(ops.gated_gemm)) == (
        "(x, w1, w2, *, x2=None, b1=None, b2=None, mask=None, precision='default', backend='auto', "
        "transpose_output=False, out=None)"
    )
    assert "w1 [N, K]: The gate's weights" in ops.gated_gemm.__doc__


@pytest.mark.parametrize("rows", [(), (0,), (5,), (2, 3, 4)])
def test_leading_axes_are_kept(rows):
    x, weight = meta(*rows, 16), meta(8, 16, dtype=torch.float32)
    y = ops.gated_gemm(x, weight, weight, mask=meta(*rows, dtype=torch.bool))
    assert (y.shape, y.dtype) == ((*rows, 8), torch.bfloat16)
    assert ops.gated_gemm(x, weight, weight, transpose_output=True).shape == (8, *rows)


@pytest.mark.parametrize(
    ("changes", "complaint"),
    [
        ({"w2": meta(8, 24)}, "w2 has K = 24, but x has 16"),
        ({"mask": meta(3)}, "mask has M = 3, but x has 4"),
        ({"w1": meta(16)}, r"w1 must be \[N, K\], but has 1 axes"),
        ({"x2": meta(4, 16, dtype=torch.float16)}, "x2 has dtype = torch.float16"),
        ({"precision": "best"}, "precision is 'best'"),
    ],
)
def test_the_shape_function_names_a_bad_argument(changes, complaint):
    with pytest.raises(warpkiln.ArgumentError, match=complaint):
        ops.gated_gemm(**{"x": meta(4, 16), "w1": meta(8, 16), "w2": meta(8, 16)} | changes)


@pytest.mark.parametrize("op", [ops.gated_gemm, torch.ops.warpkiln.gated_gemm])
def test_each_gradient_is_shaped_and_typed_as_its_input(op):
    shapes = {"x": (2, 3, 16), "x2": (6, 16), "w1": (8, 16), "w2": (8, 16), "b1": (8,), "b2": (8,), "mask": (6,)}
    tensors = {
        name: meta(*shape, dtype=torch.bfloat16 if "x" in name else torch.float32, requires_grad=name != "w2")
        for name, shape in shapes.items()
    }
    op(**tensors, transpose_output=True).sum().backward()
    assert tensors.pop("w2").grad is None
    assert all((each.grad.shape, each.grad.dtype) == (each.shape, each.dtype) for each in tensors.values())


def test_a_second_derivative_is_refused():
    x, weight = meta(4, 16, requires_grad=True), meta(8, 16)
    (gradient,) = torch.autograd.grad(ops.gated_gemm(x, weight, weight).sum(), x, create_graph=True)
    with pytest.raises(NotImplementedError, match="gated_gemm_backward has no derivative for x"):
        gradient.sum().backward()


def test_autocast_casts_the_activations_alone():
    seen = []

    class Spy(torch.utils._python_dispatch.TorchDispatchMode):
        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            if op.namespace == "warpkiln":
                seen.extend(getattr(tensor, "dtype", None) for tensor in args)
            return op(*args, **kwargs)

    with torch._subclasses.FakeTensorMode():
        x, weight, mask = (torch.empty(shape, device="cuda") for shape in ((4, 16), (8, 16), (4,)))
        # torch.autocast turns itself off where there is no GPU.
        torch.set_autocast_enabled("cuda", True)
        try:
            with Spy():
                ops.gated_gemm(x, weight, weight, x2=x, mask=mask)
        finally:
            torch.set_autocast_enabled("cuda", False)
    half, full = torch.get_autocast_dtype("cuda"), torch.float32
    assert seen == [half, full, full, half, None, None, full]


def test_export_keeps_the_op_and_a_dynamic_length():
    class Layer(torch.nn.Module):
        def forward(self, x, weight):
            return ops.gated_gemm(x, weight, weight)

    shapes = {"x": {1: torch.export.Dim("length")}, "weight": None}
    program = torch.export.export(Layer(), (meta(2, 5, 16), meta(8, 16)), dynamic_shapes=shapes)
    assert torch.ops.warpkiln.gated_gemm.default in [node.target for node in program.graph.nodes]
    assert program.module()(meta(2, 9, 16), meta(8, 16)).shape == (2, 9, 8)
