"""The equivariant ops on a GPU."""

import pytest

import warpkiln

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch has no GPU")

from comparing import error  # noqa: E402
from equivariant.behaviour import with_gradients  # noqa: E402
from equivariant.checking import make_graph  # noqa: E402
from equivariant.models import SMALL, small_graph_inputs  # noqa: E402
from equivariant.products import convolution  # noqa: E402
from equivariant.suite import *  # noqa: E402, F403

from warpkiln.torch import indexed_linear, tensor_product  # noqa: E402


@pytest.fixture
def device():
    return "cuda"


@pytest.mark.parametrize(("graph", "has_order"), [("unsorted", False), ("sorted", True)])
def test_a_captured_step_follows_its_inputs(graph, has_order):
    convolve = convolution(SMALL, graph, has_order)
    tensors, later = (small_graph_inputs("cuda", *make_graph(9, 50), 9) for _ in range(2))
    expected = with_gradients(convolve, later)
    captured = torch.cuda.CUDAGraph()
    with torch.cuda.graph(captured):
        results = with_gradients(convolve, tensors)
    captured.replay()
    for tensor, values in zip(tensors, later, strict=True):
        tensor.copy_(values)
    captured.replay()
    assert max(map(error, results, expected)) < 2e-12


def test_indexed_linear_follows_the_precision():
    x, weight = torch.randn(364, 64, device="cuda", dtype=torch.float32).split([300, 64])
    exact = x.double() @ weight.double()
    compiled = torch.compile(indexed_linear, fullgraph=True, backend="eager")
    assert error(compiled(x, weight), exact) < 1e-5
    assert error(indexed_linear(x, weight, precision="tf32x3"), exact) < 1e-5
    torch.set_float32_matmul_precision("high")
    try:
        assert 1e-5 < error(compiled(x, weight), exact) < 2e-3
    finally:
        torch.set_float32_matmul_precision("highest")


@pytest.mark.parametrize(("elements", "present", "rows"), [(89, 2, 700), (89, 89, 700), (7, 7, 4300), (89, 0, 700)])
def test_weights_chosen_by_a_vector_of_elements(elements, present, rows, device):
    irreps, like = "20x0e+20x1o", {"device": device, "dtype": torch.float32}
    a, grad_out = torch.randn(2, rows, 80, **like)
    weight = torch.randn(2 * 20 * elements * 20, **like)
    b = torch.eye(elements, **like)[torch.randint(elements - max(present, 1), elements, (rows,), device=device)]
    b += (present == 0) * torch.randn_like(b)  # An embedding of the elements.
    b[5], b[6], b[7, 0] = 0, torch.randn(elements, **like), 0.5  # Not every row is one-hot.

    def ours(a, b, weight):
        return tensor_product(a, b, weight, a_irreps=irreps, b_irreps=f"{elements}x0e", out_irreps=irreps, paths="full")

    def exact(a, b, weight):
        parts = zip(a.split([20, 60], 1), weight.view(2, 20, elements, 20), strict=True)
        sums = [torch.einsum("zv,uvw,zui->zwi", b, w, x.unflatten(1, (20, -1))) for x, w in parts]
        return torch.cat([each.flatten(1) for each in sums], 1) / (20 * elements) ** 0.5

    def results(product, dtype):
        inputs = [each.detach().to(dtype).requires_grad_() for each in (a, b, weight)]
        out = product(*inputs)
        return out, *torch.autograd.grad(out, inputs, grad_out.to(dtype))

    assert max(map(error, results(ours, torch.float32), results(exact, torch.float64))) < 2e-6


def test_cupy_arrays_need_no_pytorch(runtime):
    cupy = pytest.importorskip("cupy")
    tensors = small_graph_inputs("cpu", *make_graph(9, 50), 9)
    arrays = {
        name: cupy.asarray(each.numpy())
        for name, each in zip(("a", "b", "weight", "senders", "receivers"), tensors, strict=True)
    }
    op = runtime.op("tensor_product", **SMALL, graph="sorted")
    out = cupy.empty((9, op.width("out")))
    op.run(**arrays, out=out)
    assert error(torch.from_numpy(out.get()), convolution(SMALL, "sorted")(*tensors)) < 1e-12


@pytest.mark.parametrize(("moved", "complaint"), [(0, "b: the tensor is on the CPU"), (1, "b: .*copy it to the CPU")])
def test_tensors_on_two_devices_are_refused(moved, complaint):
    tensors = small_graph_inputs("cpu", *make_graph(9, 50), 9)
    tensors[moved] = tensors[moved].cuda()
    with pytest.raises(warpkiln.ArgumentError, match=complaint):
        convolution(SMALL)(*tensors)
