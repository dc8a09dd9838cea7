"""The stand-in for `cuequivariance_torch.SegmentedPolynomial`, against that package's naive method."""

import pytest
import torch

import warpkiln
from equivariant.checking import F64, agree, make_graph
from warpkiln.compat.cuequivariance import SegmentedPolynomial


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
