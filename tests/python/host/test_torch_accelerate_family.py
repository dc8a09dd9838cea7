"""`accelerate` on small forms of Boltz-1, OpenFold3 and Protenix, with their networks evaluated on the CPU."""

import functools
import random
import sys
from importlib.metadata import EntryPoint

import pytest

import warpkiln

torch = pytest.importorskip("torch", reason="PyTorch is not installed; set PYTHON to an interpreter that has it")

import numpy  # noqa: E402
from network_interpreter import InterpretingRuntime  # noqa: E402
from peers.whole_models import SHORT  # noqa: E402

from warpkiln.accelerate import __main__ as launcher  # noqa: E402
from warpkiln.accelerate._comparing import largest_error  # noqa: E402
from warpkiln.accelerate._stage import Mode  # noqa: E402

CLOSE = 2e-5
TOKENS = 10
# How often two passes of the trunk and three samples call each stage.
CALLS = {
    "boltz1": {"msa": 2, "pairformer": 2, "sampler": 1, "confidence_msa": 3, "confidence_pairformer": 3},
    "openfold3": {"templates": 2, "msa": 2, "pairformer": 2, "sampler": 1, "confidence": 1},
    "protenix": {
        "templates": 2,
        "msa": 2,
        "pairformer": 2,
        "conditioning": 1,
        "sampler": 1,
        "confidence_pairformer": 3,
    },
}
COMMANDS = {"boltz1": "boltz", "openfold3": "run_openfold", "protenix": "protenix"}
only = functools.partial(pytest.mark.parametrize, "seeded", indirect=True)


@pytest.fixture(autouse=True)
def interpreter(monkeypatch):
    return InterpretingRuntime.in_place_of_gpu(monkeypatch)


class Seeded:
    def __init__(self, name):
        self.name = name
        self.problem = pytest.importorskip(
            f"peers.{name}_problem", reason=f"{name} is not installed", exc_type=ImportError
        )
        self.model = self.problem.seeded_model("cpu", most_blocks=2)

    def features(self, tokens=TOKENS, padding=0):
        return self.problem.features_on("cpu", tokens, 7, templates=2, padding=padding)

    def predict(self, features, samples=1, **counts):
        """The outputs that are floats, and the next number of each generator."""
        for seed in (torch.manual_seed, numpy.random.seed, random.seed):
            seed(3)
        with torch.inference_mode():
            outputs = self.problem.outputs_of(
                self.model(**self.problem.keywords(self.model, features, samples, **counts))
            )
        floats = {name: each for name, each in outputs.items() if torch.is_tensor(each) and each.is_floating_point()}
        return floats, (torch.rand(1).item(), numpy.random.rand())


@pytest.fixture(scope="module", params=CALLS)
def seeded(request):
    seeded = Seeded(request.param)
    # With few steps from the usual level, the noise would hide the denoiser.
    if seeded.name == "boltz1":
        seeded.model.structure_module.sigma_max, seeded.model.structure_module.sigma_min = 1.0, 0.01
        seeded.model.msa_module.subsample_msa, seeded.model.msa_module.num_subsampled_msa = True, 5
    elif seeded.name == "openfold3":
        seeded.model.config.architecture.noise_schedule.update(s_max=1.0, s_min=0.01)
    else:
        seeded.model.inference_noise_scheduler.s_max = 1.0
        seeded.model.configs.infer_setting.sample_diffusion_chunk_size = 2
    return seeded


@pytest.fixture(autouse=True)
def restored(seeded):
    yield
    warpkiln.accelerate(seeded.model).restore()


def test_a_whole_prediction_is_that_of_the_stock_model(seeded, interpreter):
    given, names = seeded.features(), list(seeded.model.state_dict())
    stock, next_draws = seeded.predict(given, 3, recycles=1, steps=3)
    acceleration = warpkiln.accelerate(seeded.model)
    ours, our_next_draws = seeded.predict(given, 3, recycles=1, steps=3)

    assert not acceleration.unserved
    assert acceleration.served == CALLS[seeded.name]
    assert interpreter.builds == len(CALLS[seeded.name])
    assert our_next_draws == next_draws
    assert list(seeded.model.state_dict()) == names
    torch.testing.assert_close(ours, stock, rtol=1e-3, atol=1e-3)
    assert largest_error(ours, stock) < 1e-4


def test_each_stage_follows_its_module_on_a_padded_input(seeded):
    acceleration = warpkiln.accelerate(seeded.model)
    with torch.inference_mode():
        # There are more atoms than a window has keys.
        errors = acceleration.errors(**seeded.problem.keywords(seeded.model, seeded.features(27, 3), 2, **SHORT))
    assert errors.keys() == CALLS[seeded.name].keys()
    assert 0 < max(error.accelerated for error in errors.values()) < CLOSE, errors


def test_the_launcher_accelerates_the_model_that_its_command_calls(seeded, monkeypatch, capsys):
    def command(args, prog_name):
        assert [prog_name, *args] == [COMMANDS[seeded.name], "predict"]
        seeded.predict(seeded.features(), **SHORT)

    adapters = [each for each in launcher.ADAPTERS if each.module == f"_{seeded.name}"]
    monkeypatch.setattr(launcher, "ADAPTERS", adapters)
    monkeypatch.setattr(type(seeded.model), "forward", type(seeded.model).forward)
    monkeypatch.setattr(EntryPoint, "load", lambda _: command)
    monkeypatch.setattr(sys, "argv", ["", COMMANDS[seeded.name], "predict"])
    launcher.main()
    assert f"{seeded.name}_sampler has taken 1 call\n" in capsys.readouterr().err


@only(["openfold3"])
def test_openfold3_takes_a_padded_batch_and_samples_in_turn(seeded, monkeypatch):
    monkeypatch.setattr(seeded.model.aux_heads, "per_sample_token_cutoff", 0)
    whole, padded = seeded.features(20), seeded.features(20, 2)
    given = {}
    for name, each in whole.items():
        margins = [
            side for ours, theirs in zip(each.shape, padded[name].shape, strict=True) for side in (ours - theirs, 0)
        ]
        given[name] = torch.cat([each, torch.nn.functional.pad(padded[name], margins[::-1])])
    stock = seeded.predict(given, 2, **SHORT)[0]
    acceleration = warpkiln.accelerate(seeded.model)
    ours = seeded.predict(given, 2, **SHORT)[0]
    assert not acceleration.unserved and acceleration.served["confidence"] == 2
    for name in ("positions", "plddt_logits"):
        assert largest_error(ours[name], stock[name]) < 1e-4
    assert largest_error(ours["pae_logits"][:, :, :18, :18], stock["pae_logits"][:, :, :18, :18]) < 1e-4


@only(["openfold3"])
def test_the_16_bit_form_of_openfold3s_ending_node_has_the_same_maths(seeded, interpreter):
    warpkiln.accelerate(seeded.model)
    replacement, mode = seeded.model.pairformer_stack.forward, Mode(exact=False, autocast=torch.bfloat16)
    given = replacement.stage.example(mode)
    exact = replacement.original(**given)
    with torch.autocast("cpu", torch.bfloat16):
        ours = seeded.model.pairformer_stack(**given)
    assert replacement.built.parameters["pair_precision"] == "bf16"
    assert 0 < largest_error(*(replacement.stage.meaningful(each, given) for each in (ours, exact))) < CLOSE


@only(["openfold3"])
def test_a_changed_buffer_is_noticed(seeded, monkeypatch):
    acceleration, given = warpkiln.accelerate(seeded.model), seeded.features()
    before = seeded.predict(given, **SHORT)[0]["positions"]
    fourier = seeded.model.diffusion_module.diffusion_conditioning.fourier_emb
    monkeypatch.setattr(fourier, "w", -fourier.w)
    ours = seeded.predict(given, **SHORT)[0]["positions"]
    acceleration.restore()
    assert largest_error(ours, seeded.predict(given, **SHORT)[0]["positions"]) < CLOSE < largest_error(ours, before)


@only(["protenix"])
def test_protenix_may_leave_its_conditioning_to_the_sampler(seeded, monkeypatch):
    monkeypatch.setattr(seeded.model, "enable_diffusion_shared_vars_cache", False)
    given = seeded.features()
    stock = seeded.predict(given, **SHORT)[0]
    acceleration = warpkiln.accelerate(seeded.model)
    assert largest_error(seeded.predict(given, **SHORT)[0], stock) < 1e-4
    assert acceleration.served["conditioning"] == acceleration.served["sampler"] == 1


@only(["boltz1"])
def test_boltz1s_checkpointed_layers_are_served(seeded):
    if not isinstance(getattr(pytest.importorskip("fairscale"), "__file__", None), str):
        pytest.skip("fairscale is not installed")
    model = seeded.problem.seeded_model("cpu", most_blocks=1, activation_checkpointing=True)
    acceleration = warpkiln.accelerate(model)
    with torch.inference_mode():
        assert (
            acceleration.errors(seeded.features(), **seeded.problem.whole_problem.arguments(**SHORT))[
                "sampler"
            ].accelerated
            < 1e-3
        )
