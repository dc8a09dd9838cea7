"""A pytest plugin under which the unedited tests of cuequivariance-torch judge the drop-in.

Their reference, the method `naive`, stays theirs. Tests that ask for a GPU take the CPU path where there is none.
"""

import inspect

import cuequivariance_torch
import pytest
import torch

from warpkiln.compat import cuequivariance as drop_in

# It checks that the front end hands its arguments to NVIDIA's package, which the drop-in never calls.
_OF_THEIR_KERNELS = "test_attention_pair_bias_forwards_generalized_projection_and_defaults"
_THEIRS, _SKIP = cuequivariance_torch.SegmentedPolynomial, pytest.skip
_NAMES_THE_DEVICE = "test_channel_wise_indexing"


def _polynomial(polynomial, method="", *args, **kwargs):
    return (_THEIRS if method == "naive" else drop_in.SegmentedPolynomial)(polynomial, method, *args, **kwargs)


def pytest_configure():
    drop_in.install()
    cuequivariance_torch.SegmentedPolynomial = _polynomial


def pytest_collection_modifyitems(items):
    items[:] = [each for each in items if each.name != _OF_THEIR_KERNELS]
    for each in items:
        # These would pass with nothing done.
        if "if torch.cuda.is_available():" in inspect.getsource(each.function) and not torch.cuda.is_available():
            each.add_marker(pytest.mark.skip(reason="PyTorch has no GPU"))
        given = each.callspec.params if hasattr(each, "callspec") else {}
        if given.get("mode") == "export" and given.get("grad") and torch.__version__ < "2.5":
            each.add_marker(pytest.mark.skip(reason="this PyTorch exports no module that calls torch.autograd.grad"))


@pytest.hookimpl(wrapper=True)
def pytest_pyfunc_call(pyfuncitem):
    with pytest.MonkeyPatch.context() as patch:
        if not torch.cuda.is_available() and pyfuncitem.name != _NAMES_THE_DEVICE:
            patch.setattr(pytest, "skip", lambda reason: reason == "CUDA is not available" or _SKIP(reason))
            patch.setattr(torch.Tensor, "cuda", lambda tensor: tensor)
        return (yield)
