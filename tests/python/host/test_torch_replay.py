"""The diffusion, MSA, atom and edge ops are recorded, and a process that may not compile runs them from the bundle."""

import json
import os
from pathlib import Path

import pytest

import warpkiln

pytest.importorskip("torch", reason="PyTorch is not installed; set PYTHON to an interpreter that has it")

from model_problems import MODEL_OPS

TESTS = Path(__file__).parents[1]
TRAIN_EACH_OP = """
    import json, os, torch
    from fakes import Driver, TorchOnFakeGpu
    driver, gpu = Driver(os.environ["WARPKILN_TEST_FAKE_DRIVER"]), TorchOnFakeGpu(torch)
    gpu.active = True
    import warpkiln.torch as ops
    from comparing import NO_GRADIENT
    from model_problems import MODEL_OPS, ModelProblems

    launches = {}
    for name in MODEL_OPS:
        tensors = getattr(ModelProblems("cpu"), name)()
        floats = {key: each for key, each in tensors.items() if each.is_floating_point()}
        leaves = [each.requires_grad_() for key, each in floats.items() if key not in NO_GRADIENT]
        y = getattr(ops, name)(**tensors)
        launches[name] = [each.kernel for each in driver.launches()]
        torch.autograd.grad(y, leaves, torch.ones_like(y))
        launches[name + "_backward"] = [each.kernel for each in driver.launches()]
    print(json.dumps([launches, ops.get_runtime().counters()]))
"""


@pytest.mark.skipif(
    not os.environ.get("WARPKILN_TEST_FULL"), reason="it compiles for minutes; set WARPKILN_TEST_FULL=1"
)
def test_each_op_and_its_backward_run_from_a_bundle_of_their_record(fake_driver, run_python, tmp_path):
    record, bundle = tmp_path / "record.jsonl", tmp_path / "model.wkb"
    path = os.pathsep.join(filter(None, [str(TESTS / "host"), str(TESTS / "support"), os.environ.get("PYTHONPATH")]))
    recorded, _ = json.loads(run_python(TRAIN_EACH_OP, PYTHONPATH=path, WARPKILN_RECORD=record))
    assert len(recorded) == 2 * len(MODEL_OPS) and all(recorded.values())

    warpkiln.Runtime().create_bundle(record, arch="sm_90", output=bundle)
    deployed = {"WARPKILN_COMPILE": "off", "WARPKILN_BUNDLES": bundle, "WARPKILN_CACHE_DIR": tmp_path / "empty"}
    replayed, counters = json.loads(run_python(TRAIN_EACH_OP, PYTHONPATH=path, **deployed))
    assert replayed == recorded
    assert counters["bundle_hits"] > len(recorded) and counters["compiles"] == counters["cache_hits"] == 0
