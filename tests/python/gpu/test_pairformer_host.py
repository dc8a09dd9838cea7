"""examples/pairformer_host against the boltz package, on the same weights."""

import importlib
import os
from pathlib import Path

import pytest

torch = pytest.importorskip("torch")
pytest.importorskip("boltz.model.layers.pairformer", reason="boltz is not installed")
files = pytest.importorskip("safetensors.torch", reason="safetensors is not installed")

DEVICE = "cuda"
BLOCKS = 3  # Odd, so that z ends in its second buffer.
BANDS = {"bf16": 2e-2, "f16": 4e-3, "f32": 4e-3}
OUTPUT_LAYERS = ("p_out", "linear_o", "fc3", "proj_o", "proj_z.1")


@pytest.fixture
def problem(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[3] / "tools")
    return importlib.import_module("peers.trunk_problem")


@pytest.fixture
def host(run, tmp_path):
    program = os.environ.get("WARPKILN_TEST_PAIRFORMER_HOST")
    if not program:
        pytest.skip("WARPKILN_TEST_PAIRFORMER_HOST does not name build/bin/pairformer_host")

    def result_of(weights, inputs, *options):
        files.save_file(weights, tmp_path / "weights")
        files.save_file(inputs, tmp_path / "inputs")
        run(program, "--weights", "weights", "--inputs", "inputs", "--outputs", "outputs", "--passes", "1", *options)
        return files.load((tmp_path / "outputs").read_bytes())

    return result_of


@pytest.mark.parametrize(
    ("length", "pair", "single"), [(77, "bf16", "f32"), (77, "f16", "f32"), (64, "f32", "f32"), (64, "bf16", "bf16")]
)
def test_it_matches_boltz_in_f32(problem, host, length, pair, single):
    weights, inputs = problem.seeded_weights(BLOCKS, DEVICE), problem.seeded_inputs(length, DEVICE, padding=5)
    exact = problem.result_of(problem.trunk_with(weights), inputs)
    errors = problem.errors(host(weights, inputs, "--pair", pair, "--single", single), exact)
    assert all(error < BANDS[pair] for error in errors.values()), errors


def test_the_band_would_notice_any_one_layer_left_out(problem):
    weights, inputs = problem.seeded_weights(BLOCKS, DEVICE), problem.seeded_inputs(64, DEVICE, padding=5)
    exact = problem.result_of(problem.trunk_with(weights), inputs)
    names = [name for name in weights if name.removesuffix(".weight").endswith(OUTPUT_LAYERS)]
    assert len(names) == 8 * BLOCKS
    trunk = problem.trunk_with(weights)
    for name in names:
        trunk.load_state_dict(weights | {name: 0 * weights[name]}, assign=True)
        assert max(problem.errors(problem.result_of(trunk, inputs), exact).values()) > BANDS["bf16"], name


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_neither_the_form_of_the_file_nor_the_second_stream_changes_a_bit(problem, host, dtype):
    weights = {name: each.to(dtype) for name, each in problem.seeded_weights(BLOCKS, DEVICE).items()}
    inputs = problem.seeded_inputs(77, DEVICE, padding=5)
    plain = host({name: each.float() for name, each in weights.items()}, inputs, "--one-stream")
    as_boltz_1 = {"trunk." + name.replace("pre_norm_s", "attention.norm_s"): each for name, each in weights.items()}
    other = host(as_boltz_1, inputs)
    assert all(torch.equal(plain[name], other[name]) for name in "sz")
