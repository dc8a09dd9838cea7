"""The stand-in for `cuequivariance_torch.SegmentedPolynomial`, against that package's naive method."""

import io
import pickle

import pytest
import torch

import warpkiln
from equivariant.checking import F64, agree, make_graph
from warpkiln.compat.cuequivariance import SegmentedPolynomial, TransposeIrrepsLayout


@pytest.fixture(scope="session")
def cue():
    return pytest.importorskip("cuequivariance")


@pytest.fixture
def naive(monkeypatch):
    # It takes seconds.
    monkeypatch.setattr(pytest.importorskip("opt_einsum_fx"), "optimize_einsums_full", lambda graph, _: graph)
    module = pytest.importorskip("cuequivariance_torch").SegmentedPolynomial
    return lambda polynomial: module(polynomial, method="naive")


def polynomial_for(cue, name):
    def irreps(*texts):
        return [cue.Irreps("O3", text) for text in texts]

    make = cue.descriptors
    return {
        "channelwise": lambda: make.channelwise_tensor_product(*irreps("8x0e+8x1o", "0e+1o+2e", "0e+1o+1e")),
        "full": lambda: make.fully_connected_tensor_product(*irreps("8x0e+4x1o", "2x0e+3x1o", "3x0e+5x1o")),
        "contraction": lambda: make.symmetric_contraction(*irreps("8x0e+8x1o", "8x0e+8x1o"), (1, 2, 3)),
        "harmonics": lambda: make.spherical_harmonics(cue.SO3(1), [0, 1, 2, 3]),
        "linear": lambda: make.linear(*irreps("8x0e+4x1o", "3x0e+5x1o")),
        "transpose": lambda: make.transpose(*irreps("4x0e+2x1o"), cue.mul_ir, cue.ir_mul),
    }[name]().polynomial


def on_inputs(module):
    return lambda *inputs: module(list(inputs))


@pytest.mark.parametrize("name", ["channelwise", "full", "contraction", "harmonics", "linear", "transpose"])
def test_each_kind_of_descriptor(cue, naive, device, name):
    polynomial = polynomial_for(cue, name)
    is_shared = name in ("full", "linear")
    inputs = [torch.randn(1 if is_shared and at == 0 else 6, each.size) for at, each in enumerate(polynomial.inputs)]
    ours, theirs = SegmentedPolynomial(polynomial, "uniform_1d"), naive(polynomial)
    ours.load_state_dict(theirs.state_dict(), strict=True)
    agree(on_inputs(ours), on_inputs(theirs), inputs, device, orders=1 if name == "transpose" else 2)


def test_several_outputs_of_which_one_is_summed(cue, naive, device):
    polynomial, _ = polynomial_for(cue, "channelwise").backward([True, True, False], [True])
    inputs = [torch.randn(6, each.size) for each in polynomial.inputs]
    modules = SegmentedPolynomial(polynomial), naive(polynomial)
    runs = (lambda *inputs, each=each: each(list(inputs), output_shapes={0: torch.empty(1, 1)}) for each in modules)
    agree(*runs, inputs, device, orders=1)


def test_indices_gather_and_scatter(cue, naive, device):
    polynomial = polynomial_for(cue, "channelwise")

    def convolve(module):
        def run(weight, x, y, senders, receivers):
            return module([weight, x, y], {1: senders}, {0: torch.empty(11, 1)}, {0: receivers})

        return run

    inputs = [torch.randn(rows, each.size) for rows, each in zip((30, 8, 30), polynomial.inputs, strict=True)]
    senders, receivers = make_graph(8, 30, is_sorted=False)
    tensors = [*inputs, senders.int(), receivers]
    agree(convolve(SegmentedPolynomial(polynomial)), convolve(naive(polynomial)), tensors, device)


class Convolution(torch.nn.Module):
    def __init__(self, product, transpose):
        super().__init__()
        self.product, self.transpose = product, transpose

    def forward(self, weight, x, y, senders, receivers):
        return self.product([weight, self.transpose(x), y], {1: senders}, {0: x}, {0: receivers})[0]


@pytest.mark.parametrize("form", ["script", "trace", "fx", "compile"])
def test_a_captured_module_serves_other_sizes_and_sharing(cue, naive, device, form):
    def tensors(weights, nodes, edges):
        shapes = zip((weights, nodes, edges), polynomial.inputs, strict=True)
        return [*(torch.randn(rows, each.size) for rows, each in shapes), *make_graph(nodes, edges)]

    polynomial = polynomial_for(cue, "channelwise")
    layouts = {"irreps": cue.Irreps("O3", "8x0e+8x1o"), "source": cue.mul_ir, "target": cue.ir_mul}
    theirs = Convolution(
        naive(polynomial), pytest.importorskip("cuequivariance_torch").TransposeIrrepsLayout(**layouts)
    )
    ours = Convolution(SegmentedPolynomial(polynomial, math_dtype=F64), TransposeIrrepsLayout(**layouts))
    if form == "fx":
        captured = torch.fx.symbolic_trace(ours)
    elif form == "compile":
        captured = torch.compile(ours, fullgraph=True, backend="eager")
    elif not hasattr(torch.jit, "save"):
        pytest.skip("this PyTorch cannot save TorchScript")
    else:
        example = [each.to(device) for each in tensors(20, 7, 20)]
        saved = io.BytesIO()
        torch.jit.save(torch.jit.script(ours) if form == "script" else torch.jit.trace(ours, example), saved)
        captured = torch.jit.load(io.BytesIO(saved.getvalue()))
    agree(captured, theirs, tensors(30, 8, 30), device, orders=1)
    agree(captured, theirs, tensors(1, 9, 11), device, orders=1)


def test_a_call_without_indices_compiles_whole(cue, naive, device):
    polynomial = polynomial_for(cue, "channelwise")
    ours = torch.compile(SegmentedPolynomial(polynomial, math_dtype=F64), fullgraph=True, backend="eager")
    theirs = naive(polynomial)
    inputs = [torch.randn(5, each.size) for each in polynomial.inputs]
    agree(lambda *each: ours(list(each)), lambda *each: theirs(list(each)), inputs, device, orders=1)


@pytest.mark.parametrize("irreps", ["8x0e+8x1o", "1x0e+1x1o", "8x0e+4x1o"])
def test_the_uniform_segments_give_the_width_of_the_weights(cue, irreps):
    """MACE 0.3.14 to 0.3.16 size their radial network by them."""
    others = cue.Irreps("O3", "0e+1o+2e"), cue.Irreps("O3", "0e+1o")
    descriptor = cue.descriptors.channelwise_tensor_product(cue.Irreps("O3", irreps), *others)
    polynomial = descriptor.flatten_coefficient_modes().squeeze_modes().polynomial
    segments = SegmentedPolynomial(polynomial, "uniform_1d").m
    assert segments.buffer_num_segments[0] * segments.operand_extent == polynomial.inputs[0].size
    if irreps != "8x0e+4x1o":
        assert segments.buffer_num_segments == [each.num_segments for each in polynomial.operands]


@pytest.mark.parametrize(("source", "target"), [("mul_ir", "ir_mul"), ("ir_mul", "mul_ir"), ("ir_mul", "ir_mul")])
def test_a_layout_is_changed_by_the_op(cue, device, source, target):
    arguments = {"irreps": cue.Irreps("O3", "4x0e+5x1o+0x1e+20x9o"), "source": getattr(cue, source)}
    arguments["target"] = getattr(cue, target)
    ours = pickle.loads(pickle.dumps(TransposeIrrepsLayout(**arguments, use_fallback=True)))
    theirs = pytest.importorskip("cuequivariance_torch").TransposeIrrepsLayout(**arguments)
    x = torch.randn(2, 3, 399)
    agree(ours, theirs, [x], device, orders=1)
    assert ("warpkiln.segmented_polynomial" in torch.fx.symbolic_trace(ours).code) == (source != target)
    assert ours(x[:0].to(device)).shape == (0, 3, 399)


def test_weights_by_sorted_indices(cue, naive, device):
    polynomial = polynomial_for(cue, "linear")
    modules = SegmentedPolynomial(polynomial, "indexed_linear"), naive(polynomial)
    runs = (lambda weight, x, kinds, each=each: each([weight, x], {0: kinds}) for each in modules)
    tensors = [torch.randn(4, 44), torch.randn(5, 20), torch.tensor([0, 0, 1, 3, 3])]
    agree(*runs, tensors, device, orders=1)


def test_the_dtypes_of_arithmetic_and_output(cue, device):
    polynomial = polynomial_for(cue, "harmonics")
    x = torch.randn(6, 3, dtype=torch.float32, device=device)
    (wide,) = SegmentedPolynomial(polynomial, math_dtype="float64", output_dtype_map=[-1])([x])
    (exact,) = polynomial(x.double().cpu().numpy())
    assert wide.dtype == F64 and abs(wide.cpu().numpy() - exact).max() < 1e-12 * abs(exact).max()


def test_what_cannot_be_converted_is_named(cue):
    product = cue.SegmentedTensorProduct.from_subscripts("ab,cd,abcd")
    product.add_path(None, None, None, c=1, dims=dict.fromkeys("abcd", 2))
    with pytest.raises(warpkiln.ArgumentError, match=r"operation 0 .* channel modes a, b, c, d, but at most three"):
        SegmentedPolynomial(cue.SegmentedPolynomial.eval_last_operand(product))
    with pytest.raises(warpkiln.ArgumentError, match=r"pass its \.polynomial"):
        SegmentedPolynomial(cue.descriptors.spherical_harmonics(cue.SO3(1), [1]))
