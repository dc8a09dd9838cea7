"""`accelerate` builds, binds and launches every network on the fake driver, from a bundle that was made by name."""

import os

import pytest

if not os.environ.get("WARPKILN_TEST_FAKE_DRIVER") or not os.environ.get("WARPKILN_TEST_FULL"):
    pytest.skip("it compiles a whole model; set WARPKILN_TEST_FULL and the fake driver", allow_module_level=True)
pytest.importorskip("torch", minversion="2.10", reason="needs PyTorch; set PYTHON to an interpreter with it")

# In a process of its own, since it changes how all of PyTorch's tensors are read.
PREDICTIONS = """
    import os, sys
    sys.path += {paths}
    import torch, warpkiln
    from fakes import Driver, TorchOnFakeGpu
    from peers import {problem} as problem
    from warpkiln.accelerate import _example_check, _weights
    from warpkiln.accelerate._comparing import tensors_in

    driver, gpu = Driver(os.environ["WARPKILN_TEST_FAKE_DRIVER"]), TorchOnFakeGpu(torch)
    gpu.active, warpkiln._network._DLPACK_CPU = True, None
    _weights.is_on_gpu = lambda _: True
    _example_check.largest_error = lambda *_: 0  # No kernel runs, so there is nothing to compare.
    autocast = torch.autocast.__init__  # Boltz turns autocast off by the name of the GPU.
    torch.autocast.__init__ = lambda self, device_type, *args, **kwargs: autocast(self, "cpu", *args, **kwargs)

    def forms(tokens, samples):
        with torch.inference_mode(), torch.autocast("cpu", torch.bfloat16, {autocast}):
            features = problem.features_on("cpu", tokens, 9, templates=2)
            results = problem.outputs_of(model(**problem.keywords(model, features, samples, recycles=0, steps=2)))
        return [(each.dtype, each.shape) for each in tensors_in(results)]

    model = problem.seeded_model("cpu", most_blocks=2)
    stock = forms(11, 2)
    acceleration = warpkiln.accelerate(model, precision="{precision}")
    assert forms(11, 2) == stock
    assert not acceleration.unserved, acceleration.unserved
    forms(131, 7)
    assert not acceleration.unserved, acceleration.unserved
    assert len(driver.launches()) > 500
"""


EXACT = {"precision": "tf32x3", "single_precision": "tf32x3"}


@pytest.mark.parametrize(
    ("name", "precision", "autocast", "params"),
    [
        ("boltz2", "fast", True, {}),
        ("boltz2", "exact", True, EXACT),
        ("boltz1", "fast", False, {}),
        ("openfold3", "fast", False, {}),
        ("openfold3", "fast", True, {"pair_precision": "bf16"}),
        ("openfold3", "exact", False, EXACT | {"pair_precision": "tf32x3"}),
        ("protenix", "fast", True, {}),
    ],
)
def test_a_bundle_serves_whole_predictions_with_the_stock_dtypes(
    runtime, run_python, pytestconfig, tmp_path, name, precision, autocast, params
):
    problem = "whole_problem" if name == "boltz2" else f"{name}_problem"
    pytest.importorskip(f"peers.{problem}", reason=f"{name} is not installed", exc_type=ImportError)
    bundle = tmp_path / "model.wkb"
    runtime.create_bundle(name, arch="sm_90", output=bundle, params=params | {"token_layers": 2, "atom_layers": 2})
    paths = [str(each) for each in pytestconfig.getini("pythonpath")]
    variables = {"WARPKILN_BUNDLES": bundle, "WARPKILN_COMPILE": "off", "WARPKILN_CACHE_DIR": ""}
    run_python(PREDICTIONS.format(paths=paths, problem=problem, precision=precision, autocast=autocast), **variables)
