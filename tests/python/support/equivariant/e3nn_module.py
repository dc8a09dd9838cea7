"""The stand-in for `e3nn.o3.TensorProduct`."""

import copy
import random

import pytest
import torch
from comparing import error

import warpkiln
from equivariant.checking import agree, convolution_of, make_graph
from equivariant.models import SMALL, channelwise, operands_for
from warpkiln.compat.e3nn import TensorProduct

MODES = ("uvw", "uvu", "uvv", "uuw", "uuu", "uvuv")


def random_arguments(seed, modes):
    """For the constructor. Instructions share entries where they can, and the last of the output is never reached."""
    draw = random.Random(seed)
    irreps, instructions = ([], [], []), []

    def entry(side, *fields):
        if fields not in irreps[side]:
            irreps[side].append(fields)
        return irreps[side].index(fields)

    for mode in modes:
        u, v, w = (draw.choice(choices) for choices in ((3, 8, 33), (1, 2, 5), (1, 4, 7)))
        v = u if mode[1] == "u" else v
        l1, l2, p1, p2 = draw.randint(0, 3), draw.randint(0, 2), draw.choice((1, -1)), draw.choice((1, -1))
        out = {"u": u, "v": v, "w": w, "uv": u * v}[mode[2:]], (draw.randint(abs(l1 - l2), min(3, l1 + l2)), p1 * p2)
        for has_weight in (True, "w" in mode or draw.random() < 0.5)[: draw.randint(1, 2)]:
            entries = entry(0, u, (l1, p1)), entry(1, v, (l2, p2)), entry(2, *out)
            instructions.append((*entries, mode, has_weight, draw.uniform(0.5, 2)))
    irreps[2].append((2, (1, 1)))
    options = {
        "irrep_normalization": draw.choice(["component", "norm", "none"]),
        "path_normalization": draw.choice(["element", "path", "none"]),
        "shared_weights": draw.random() < 0.5,
        "internal_weights": False,
    }
    for name, entries in zip(("in1_var", "in2_var", "out_var"), irreps, strict=True):
        options[name] = [draw.uniform(0.5, 2) for _ in entries]
    return (*irreps, instructions), options


@pytest.mark.parametrize("seed", range(len(MODES) + 2))
def test_random_instructions(o3, device, seed):
    arguments, options = random_arguments(seed, [MODES[seed]] * 3 if seed < len(MODES) else MODES)
    theirs, ours = o3.TensorProduct(*arguments, **options), TensorProduct(*arguments, **options)
    assert [(*each[:5], pytest.approx(each[5]), each[6]) for each in theirs.instructions] == ours.instructions
    assert torch.equal(ours.output_mask, theirs.output_mask)
    agree(ours.to(device), theirs, operands_for(theirs, 7), device)


def fully_connected(o3):
    return o3.FullyConnectedTensorProduct("4x0e+0x1e+3x1o+2x2e", "2x0e+1o", "5x0e+2x1o+2e")


def test_trained_weights_load_unchanged(o3, device):
    theirs = torch.nn.ModuleList([fully_connected(o3)])
    product = theirs[0]
    instructions = [each[:5] for each in product.instructions]
    irreps = (str(each) for each in (product.irreps_in1, product.irreps_in2, product.irreps_out))
    ours = torch.nn.ModuleList([TensorProduct(*irreps, instructions)])
    ours.load_state_dict(theirs.state_dict(), strict=True)
    assert [name for name, _ in ours.named_parameters()] == ["0.weight"]
    assert all(map(torch.equal, ours[0].weight_views(), product.weight_views()))
    assert torch.equal(ours[0].weight_view_for_instruction(2), product.weight_view_for_instruction(2))

    module = copy.deepcopy(ours[0]).to(device)
    agree(module, product, operands_for(product, 9)[:2], device, orders=0)
    x, y, _ = operands_for(product, 9)
    module(x.to(device), y.to(device)).sum().backward()
    product(x, y).sum().backward()
    assert error(module.weight.grad.cpu(), product.weight.grad) < 2e-12


def test_a_checkpoint_with_other_coefficients_is_refused(o3):
    theirs = fully_connected(o3)
    state = {name: -each if name.endswith("w3j_1_1_2") else each for name, each in theirs.state_dict().items()}
    with pytest.raises(RuntimeError, match=r"other Clebsch-Gordan coefficients.*keep e3nn"):
        TensorProduct.from_e3nn(theirs).load_state_dict(state)


def test_the_signs_of_older_checkpoints_are_recognised(o3):
    arguments = "2x1o", "2x2e", "2x2o", [(0, 0, 0, "uvw", True)]
    theirs = o3.TensorProduct(*arguments)
    theirs.state_dict()["_compiled_main_left_right._w3j_1_2_2"].neg_()  # As in e3nn 0.4.
    agree(TensorProduct.from_e3nn(theirs), theirs, operands_for(theirs, 3), "cpu", orders=0)
    with pytest.raises(RuntimeError, match="make the module with signs='e3nn_0_4'"):
        TensorProduct(*arguments).load_state_dict(theirs.state_dict())


def test_leading_axes_broadcast_and_weights_may_be_a_list(o3, device):
    theirs = channelwise(o3, **SMALL)
    ours = TensorProduct.from_e3nn(theirs)
    agree(ours, theirs, [torch.randn(2, 1, 32), torch.randn(3, 4), torch.randn(2, 3, 40)], device)
    tensors = [torch.randn(3, 32), torch.randn(1, 4), *torch.randn(5, 3, 8, 1)]
    agree(*(lambda x, y, *parts, each=each: each(x, y, list(parts)) for each in (ours, theirs)), tensors, device, 0)


def test_the_module_convolves(o3, device):
    theirs = channelwise(o3, **SMALL)
    ours = TensorProduct.from_e3nn(theirs)

    def convolve(x, y, weight, senders, receivers):
        return ours(x, y, weight, senders=senders, receivers=receivers, graph="sorted")

    agree(convolve, convolution_of(theirs), [*operands_for(theirs, 30, nodes=8), *make_graph(8, 30)], device, orders=1)


def test_products_with_no_weights_or_no_paths(o3, device):
    for theirs in (o3.ElementwiseTensorProduct("4x0e+4x1o", "8x1o"), o3.TensorProduct("16x0e", "8x1o", "2x0o", [])):
        agree(TensorProduct.from_e3nn(theirs), theirs, [torch.randn(2, 3, 16), torch.randn(24)], device, orders=0)


@pytest.mark.parametrize(
    ("instruction", "options", "complaint"),
    [
        ((0, 0, 0, "uvu<v", True), {}, "instruction 0 has the mode uvu<v"),
        ((0, 2, 0, "uvu", True), {}, "instruction 0 names an entry"),
        ((0, 1, 0, "uvu", True), {}, "0e times 1o holds no 0e"),
        ((0, 0, 0, "uvu", True), {"in1_var": [1, 1]}, "one number for each"),
        ((0, 0, 0, "uvu", True), {"path_normalization": "all"}, "path_normalization is 'all'"),
    ],
)
def test_bad_instructions_are_named(instruction, options, complaint):
    with pytest.raises(warpkiln.ArgumentError, match=complaint):
        TensorProduct("4x0e", "0e+1o", "4x0e", [instruction], **options)
