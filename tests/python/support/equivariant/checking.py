"""Compares a function and its derivatives, on the device under test, with an oracle on the CPU in float64."""

import pytest
import torch
from comparing import as_list, error, require_within

import warpkiln.torch as ops

F64 = torch.float64
BANDS = {F64: 1e-12, torch.float32: 1e-5, torch.float16: 2e-3, torch.bfloat16: 1e-2}


@pytest.fixture(autouse=True)
def in_float64(runtime):
    """e3nn rounds its coefficients to the default dtype."""
    if ops.get_runtime() is not runtime:
        ops.set_runtime(runtime)
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    torch.manual_seed(1)
    torch.set_default_dtype(F64)
    yield
    torch.set_default_dtype(torch.float32)
    torch.set_num_threads(threads)


@pytest.fixture(scope="session")
def o3():
    # These only make e3nn slow to start.
    pytest.importorskip("e3nn", minversion="0.5").set_optimization_defaults(jit_script_fx=False, optimize_einsums=False)
    return pytest.importorskip("e3nn.o3")


def _derivatives(function, tensors, orders):
    """By name, the outputs, then the gradients of every input, then those of every input and cotangent, and so on."""
    leaves = [each.detach().requires_grad_() for each in tensors if each.is_floating_point()]
    remaining = iter(leaves)
    results = as_list(function(*(next(remaining) if each.is_floating_point() else each for each in tensors)))
    found = [results]
    generator = torch.Generator().manual_seed(2)
    for _ in range(orders):
        # Every dtype holds these exactly.
        cotangents = [torch.randn(each.shape, generator=generator).bfloat16().to(each) for each in results]
        live = [(each, other.requires_grad_()) for each, other in zip(results, cotangents, strict=True)]
        outputs, incoming = zip(*(pair for pair in live if pair[0].requires_grad), strict=True)
        results = torch.autograd.grad(outputs, leaves, incoming, create_graph=True, materialize_grads=True)
        found.append(results)
        leaves = leaves + cotangents
    return found


def agree(function, oracle, tensors, device, orders=2):
    """Both take `tensors` by position. The band is that of the coarsest, and twice that for derivatives."""
    band = max(BANDS.get(each.dtype, 0) for each in tensors)
    found = _derivatives(function, [each.to(device) for each in tensors], orders)
    exact = _derivatives(oracle, [each.double() if each.is_floating_point() else each for each in tensors], orders)
    for order, (ours, theirs) in enumerate(zip(found, exact, strict=True)):
        pairs = enumerate(zip(ours, theirs, strict=True))
        errors = {f"result {at} of derivative {order}": error(each.cpu(), other) for at, (each, other) in pairs}
        require_within(errors, 2 * band if order else band)
    return found


def convolution_of(product, nodes=None):
    def convolve(a, b, weight, senders, receivers):
        messages = product(a[senders], b, weight)
        return messages.new_zeros(nodes or len(a), messages.shape[1]).index_add(0, receivers, messages)

    return convolve


def make_graph(nodes, edges, is_sorted=True):
    """The first, the middle and the last node have no edges."""
    used = torch.tensor([node for node in range(1, nodes - 1) if node != nodes // 2])
    senders, receivers = used[torch.randint(len(used), (2, edges))]
    return senders, receivers.sort().values if is_sorted else receivers
