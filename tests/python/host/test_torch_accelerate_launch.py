"""`accelerate` builds, binds and launches every network on the fake driver, from a bundle that was made by name."""

import os

import pytest

if not os.environ.get("WARPKILN_TEST_FAKE_DRIVER") or not os.environ.get("WARPKILN_TEST_FULL"):
    pytest.skip("it compiles a whole model; set WARPKILN_TEST_FULL and the fake driver", allow_module_level=True)
pytest.importorskip("torch", minversion="2.10", reason="needs PyTorch; set PYTHON to an interpreter with it")
pytest.importorskip("peers.whole_problem", reason="boltz is not installed", exc_type=ImportError)

# In a process of its own, since it changes how all of PyTorch's tensors are read.
PREDICTIONS = """
    import os, sys
    sys.path += {paths}
    import torch, warpkiln
    from fakes import Driver, TorchOnFakeGpu
    from peers.whole_problem import arguments, features_on, seeded_model
    from warpkiln.accelerate import _replacement, _weights
    from warpkiln.accelerate._comparing import tensors_in

    driver, gpu = Driver(os.environ["WARPKILN_TEST_FAKE_DRIVER"]), TorchOnFakeGpu(torch)
    gpu.active, warpkiln._network._DLPACK_CPU = True, None
    _weights.is_on_gpu = lambda _: True
    _replacement.largest_error = lambda *_: 0  # No kernel runs, so there is nothing to compare.
    autocast = torch.autocast.__init__  # Boltz turns autocast off by the name of the GPU.
    torch.autocast.__init__ = lambda self, device_type, *args, **kwargs: autocast(self, "cpu", *args, **kwargs)

    def forms(tokens, samples):
        with torch.inference_mode(), torch.autocast("cpu", torch.bfloat16):
            results = model(features_on("cpu", tokens, 9, templates=2), **arguments(samples, recycles=0, steps=2))
        return [(each.dtype, each.shape) for each in tensors_in(results)]

    model = seeded_model("cpu", most_blocks=2)
    stock = forms(11, 2)
    acceleration = warpkiln.accelerate(model, precision="{precision}")
    assert forms(11, 2) == stock
    forms(131, 7)
    assert not acceleration.unserved, acceleration.unserved
    assert len(driver.launches()) > 1000
"""


@pytest.mark.parametrize(
    ("precision", "params"), [("fast", {}), ("exact", {"precision": "tf32x3", "single_precision": "tf32x3"})]
)
def test_a_bundle_serves_whole_predictions_with_the_stock_dtypes(
    runtime, run_python, pytestconfig, tmp_path, precision, params
):
    bundle = tmp_path / "boltz2.wkb"
    runtime.create_bundle("boltz2", arch="sm_90", output=bundle, params=params | {"token_layers": 2, "atom_layers": 2})
    paths = [str(each) for each in pytestconfig.getini("pythonpath")]
    variables = {"WARPKILN_BUNDLES": bundle, "WARPKILN_COMPILE": "off", "WARPKILN_CACHE_DIR": ""}
    run_python(PREDICTIONS.format(paths=paths, precision=precision), **variables)
