"""`accelerate` on a small Boltz-2, with its networks evaluated on the CPU by the ops' formulas."""

import copy
import pickle
import sys
from importlib.metadata import EntryPoint

import pytest

import warpkiln

torch = pytest.importorskip("torch", reason="PyTorch is not installed; set PYTHON to an interpreter that has it")
whole_problem = pytest.importorskip("peers.whole_problem", reason="boltz is not installed", exc_type=ImportError)

from boltz.model.layers import pairformer  # noqa: E402
from boltz.model.modules import trunkv2  # noqa: E402
from network_interpreter import InterpretedModel, InterpretingRuntime  # noqa: E402

from warpkiln.accelerate import __main__ as launcher  # noqa: E402
from warpkiln.accelerate import _boltz2_confidence, _weights  # noqa: E402
from warpkiln.accelerate._acceleration import acceleration_of  # noqa: E402
from warpkiln.accelerate._comparing import largest_error  # noqa: E402

CLOSE = 2e-5
TOKENS = 10


@pytest.fixture(autouse=True)
def interpreter(monkeypatch):
    return InterpretingRuntime.in_place_of_gpu(monkeypatch)


@pytest.fixture(scope="module")
def seeded():
    model = whole_problem.seeded_model("cpu", most_blocks=2)
    model.msa_module.subsample_msa, model.msa_module.num_subsampled_msa = True, 5
    # With few steps from the usual level, the noise would hide the denoiser.
    model.structure_module.sigma_max, model.structure_module.sigma_min = 1.0, 0.01
    return model


@pytest.fixture
def model(seeded):
    yield seeded
    warpkiln.accelerate(seeded).restore()


def features(tokens=TOKENS, padding=1):
    return whole_problem.features_on("cpu", tokens, 7, templates=2, padding=padding)


def batch_of_two():
    first, second = features(padding=0), features(padding=3)
    second = {name: each.flip(1) if name.startswith(("msa", "template")) else each for name, each in second.items()}
    return {name: torch.cat([first[name], second[name]]) for name in first}


def after_seed(function, *args, **kwargs):
    """The result, and the next random number."""
    torch.manual_seed(3)
    return function(*args, **kwargs), torch.rand(1)


def pairformer_arguments():
    torch.manual_seed(1)
    return torch.randn(1, 6, 384), torch.randn(1, 6, 6, 128), torch.ones(1, 6), torch.ones(1, 6, 6)


def stock_pairformer(model):
    return pairformer.PairformerModule.forward(model.pairformer_module, *pairformer_arguments())


def pairformer_error(model):
    return largest_error(model.pairformer_module(*pairformer_arguments()), stock_pairformer(model))


def test_a_whole_prediction_is_that_of_the_stock_model(model):
    given, options = features(), whole_problem.arguments(samples=3, recycles=1, steps=3) | {"max_parallel_samples": 2}
    names = list(model.state_dict())
    stock, next_draw = after_seed(model, given, **options)
    acceleration = warpkiln.accelerate(model)
    ours, our_next_draw = after_seed(model, given, **options)

    served = {"templates": 2, "msa": 2, "pairformer": 2, "conditioning": 1, "sampler": 1, "confidence": 1}
    assert acceleration.served == served | {"denoiser": 0, "confidence_pairformer": 0}
    assert not acceleration.unserved
    assert our_next_draw == next_draw
    assert list(model.state_dict()) == names
    torch.testing.assert_close(ours, stock, rtol=1e-3, atol=1e-3)
    assert largest_error(ours, stock) < 1e-4
    assert "boltz2_msa has taken 2 calls" in str(acceleration)
    assert "input_embedder" in acceleration.left and "affinity_module" not in acceleration.left

    errors = acceleration.errors(given, **whole_problem.arguments(recycles=0, steps=2))
    assert errors.keys() == acceleration.served.keys()
    assert all(0 < error.accelerated < CLOSE and error.stock == 0 for error in errors.values())


def test_the_stages_take_a_padded_batch(model):
    given = batch_of_two()
    mask = given["token_pad_mask"]
    s, z, pair_mask = torch.randn(2, TOKENS, 384), torch.randn(2, TOKENS, TOKENS, 128), mask[:, :, None] * mask[:, None]
    names = ("q", "c", "to_keys", "atom_enc_bias", "atom_dec_bias", "token_trans_bias")

    def stages():
        conditioning = dict(zip(names, model.diffusion_conditioning(s, z, z.flip(1), given), strict=True))
        conditions = {"s_trunk": s, "s_inputs": -s, "feats": given, "diffusion_conditioning": conditioning}
        noisy = 500 * given["ref_pos"].repeat_interleave(2, 0).cumsum(0)
        denoised = model.structure_module.preconditioned_network_forward(noisy, 900.0, conditions | {"multiplicity": 2})
        trunk = model.template_module(z, given, pair_mask), model.msa_module(z, s, given)
        scores = model.confidence_module(-s, s, z, 4 * given["ref_pos"], given, z[..., :64])
        return *trunk, model.pairformer_module(s, z, mask, pair_mask), conditioning, denoised, scores

    stock = after_seed(stages)
    acceleration = warpkiln.accelerate(model)
    assert largest_error(after_seed(stages), stock) < CLOSE
    assert sum(acceleration.served.values()) == 6


def test_the_first_version_of_the_template_module_is_served(model, monkeypatch):
    monkeypatch.setattr(model.template_module, "__class__", trunkv2.TemplateModule)
    given = torch.randn(1, TOKENS, TOKENS, 128), features(), torch.ones(1, TOKENS, TOKENS)
    stock = model.template_module(*given)
    acceleration = warpkiln.accelerate(model)
    assert largest_error(model.template_module(*given), stock) < CLOSE
    assert acceleration.served["templates"] == 1


@pytest.mark.parametrize(("in_turn", "is_usual"), [(True, True), (False, True), (True, False)])
def test_the_samples_scores_do_not_depend_on_how_many_are_made_together(model, monkeypatch, in_turn, is_usual):
    monkeypatch.setattr(_boltz2_confidence, "_MOST_PAIRS_AT_ONCE", 2 * TOKENS**2)
    monkeypatch.setattr(model.confidence_module, "return_latent_feats", not is_usual)
    given, s, z = features(), torch.randn(1, TOKENS, 384), torch.randn(1, TOKENS, TOKENS, 128)
    arguments = -s, s, z, 6 * torch.randn(3, *given["ref_pos"].shape[1:]), given, z[..., :64], 3, in_turn
    stock = after_seed(model.confidence_module, *arguments)
    acceleration = warpkiln.accelerate(model)
    assert largest_error(after_seed(model.confidence_module, *arguments), stock) < CLOSE
    served = acceleration.served
    assert (served["confidence"], served["confidence_pairformer"]) == ((1, 0) if is_usual else (0, 3))


def test_restraints_keep_the_models_own_loop_around_the_denoiser(model):
    given = features() | {
        "contact_pair_index": torch.tensor([[[0], [40]]]),
        "contact_union_index": torch.tensor([[0]]),
        "contact_negation_mask": torch.tensor([[True]]),
        "contact_thresholds": torch.tensor([[1.0]]),
    }
    options = whole_problem.arguments(recycles=0, steps=3)
    stock = after_seed(model, given, **options)[0]["sample_atom_coords"]
    free = after_seed(model, features(), **options)[0]["sample_atom_coords"]
    acceleration = warpkiln.accelerate(model)
    assert largest_error(after_seed(model, given, **options)[0]["sample_atom_coords"], stock) < CLOSE
    assert largest_error(free, stock) > 100 * CLOSE
    assert (acceleration.served["sampler"], acceleration.served["denoiser"]) == (0, 3)
    assert "potentials steer" in str(acceleration)


def test_the_stock_sampler_takes_the_conditioning_of_the_network(model):
    given, options = features(), whole_problem.arguments(samples=2, recycles=0, steps=2)
    stock = after_seed(model, given, **options)
    acceleration = warpkiln.accelerate(model)
    with model.structure_module.score_model.register_forward_hook(lambda *_: None):
        assert largest_error(after_seed(model, given, **options), stock) < 1e-4
    assert [acceleration.served[name] for name in ("conditioning", "sampler", "denoiser")] == [1, 0, 0]


def test_changed_weights_are_noticed(model, interpreter):
    warpkiln.accelerate(model)
    layer = model.pairformer_module.layers[1].transition_z.fc3
    changes = [
        lambda: layer.weight.neg_(),
        lambda: layer.weight.data.mul_(2),
        lambda: layer.load_state_dict({"weight": layer.weight.flip(0)}, assign=True),
    ]
    assert pairformer_error(model) < CLOSE and pairformer_error(model) < CLOSE
    for builds, change in enumerate(changes, 2):
        change()
        assert pairformer_error(model) < CLOSE
        assert interpreter.builds == builds


def test_training_gradients_and_hooks_run_the_models_own_code(model, monkeypatch):
    acceleration, module = warpkiln.accelerate(model), model.pairformer_module
    with monkeypatch.context() as patch:
        patch.setattr(module.layers[0], "training", True)
        assert pairformer_error(model) == 0
    with module.layers[1].register_forward_hook(lambda _, __, result: (2 * result[0], result[1])):
        assert pairformer_error(model) == 0
    s, *others = pairformer_arguments()
    assert module(s.requires_grad_(), *others)[0].requires_grad
    monkeypatch.setattr(module.layers[0].pre_norm_s.bias, "requires_grad", True)
    assert module(*pairformer_arguments())[0].requires_grad
    monkeypatch.setattr(_weights, "is_on_gpu", lambda _: False)
    assert pairformer_error(model) == 0
    assert acceleration.served["pairformer"] == 0
    assert list(acceleration.unserved["pairformer"].values()) == [1, 1, 2, 1]


def other_formula(patch, layer):
    stock = type(layer.transition_z).forward
    patch.setattr(type(layer.transition_z), "forward", lambda *arguments: 1.5 * stock(*arguments))


def other_draws(patch, _):
    patch.setattr(pairformer, "get_dropout_mask", lambda *_, **__: 1)


def another_weight(patch, layer):
    patch.setitem(layer._parameters, "scale", torch.nn.Parameter(torch.ones(1), requires_grad=False))


def other_width(patch, layer):
    patch.setitem(layer._modules, "transition_z", type(layer.transition_z)(128, 64).eval().requires_grad_(False))


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (other_formula, "away from the module"),
        (other_draws, "other random numbers"),
        (another_weight, "no place for the weight layers.0.scale"),
        (other_width, "transition_z.fc1.weight"),
    ],
)
def test_a_module_that_differs_is_left_alone(model, monkeypatch, change, words):
    change(monkeypatch, model.pairformer_module.layers[0])
    acceleration = warpkiln.accelerate(model)
    with pytest.warns(UserWarning, match=words):
        assert pairformer_error(model) == 0
    assert pairformer_error(model) == 0
    assert words in str(acceleration)


def test_a_call_that_the_network_rejects_draws_no_extra_numbers(model, monkeypatch):
    acceleration, given = warpkiln.accelerate(model), pairformer_arguments()
    served = after_seed(model.pairformer_module, *given)

    def reject(*_):
        raise warpkiln.ArgumentError("U is too large")

    monkeypatch.setattr(InterpretedModel, "_bind", reject)
    assert largest_error(after_seed(model.pairformer_module, *given), served) < CLOSE
    assert acceleration.unserved == {"pairformer": {"U is too large": 1}}


@pytest.mark.parametrize(
    ("owner", "method", "error"),
    [
        (InterpretingRuntime, "build", warpkiln.Error("the GPU has no room for 1 GiB of weights")),
        (InterpretedModel, "_bind", torch.cuda.OutOfMemoryError("tried to allocate 1 GiB")),
    ],
)
def test_lack_of_memory_names_the_stage_and_leaves_the_model_usable(model, monkeypatch, owner, method, error):
    def fail(*_):
        raise error

    acceleration = warpkiln.accelerate(model)
    with monkeypatch.context() as patch:
        patch.setattr(owner, method, fail)
        with pytest.raises(torch.cuda.OutOfMemoryError, match=r"out of memory in the stage pairformer.*1 GiB"):
            model.pairformer_module(*pairformer_arguments())
    assert pairformer_error(model) < CLOSE
    assert acceleration.served["pairformer"] == 1


def test_copies_have_networks_of_their_own_and_restore_leaves_nothing(model):
    before = [set(vars(module)) for module in model.modules()]
    acceleration = warpkiln.accelerate(model)
    assert pairformer_error(model) < CLOSE
    for other in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        other.pairformer_module.layers[0].transition_z.fc3.weight.neg_()
        assert pairformer_error(other) < CLOSE
        assert acceleration_of(other).served["pairformer"] == 2
    assert acceleration.served["pairformer"] == 1
    acceleration.restore()
    assert [set(vars(module)) for module in model.modules()] == before


@pytest.mark.parametrize(
    ("precision", "autocast", "expected"),
    [
        ("fast", True, "bf16 tf32"),
        ("exact", True, "bf16 tf32x3"),
        ("fast", False, "tf32 tf32"),
        ("exact", False, "tf32x3 tf32x3"),
    ],
)
def test_the_precisions_follow_autocast(model, precision, autocast, expected):
    warpkiln.accelerate(model, precision=precision)
    with torch.autocast("cpu", torch.bfloat16, autocast):
        model.pairformer_module(*pairformer_arguments())
    parameters = model.pairformer_module.forward.built.parameters
    assert [parameters["pair_precision"], parameters["single_precision"]] == expected.split()


def test_bad_arguments_name_the_remedy(model):
    with pytest.raises(warpkiln.ArgumentError, match=r"no adapter for Linear.*boltz2\.Boltz2"):
        warpkiln.accelerate(torch.nn.Linear(1, 1))
    with pytest.raises(warpkiln.ArgumentError, match="'fast' or 'exact'"):
        warpkiln.accelerate(model, precision="bf16")


def test_the_launcher_accelerates_the_model_that_its_command_calls(model, monkeypatch, capsys):
    def command(args, prog_name):
        assert [prog_name, *args] == ["boltz", "predict", "--precision", "x.yaml"]
        model(features(), **whole_problem.arguments(recycles=0, steps=2))

    monkeypatch.setattr(launcher, "ADAPTERS", [each for each in launcher.ADAPTERS if each.title == "Boltz-2"])
    monkeypatch.setattr(type(model), "forward", type(model).forward)
    monkeypatch.setattr(EntryPoint, "load", lambda _: command)
    monkeypatch.setattr(sys, "argv", ["", "--precision=exact", "boltz", "predict", "--precision", "x.yaml"])
    launcher.main()
    report = capsys.readouterr().err
    assert "precision exact" in report and "boltz2_sampler has taken 1 call\n" in report
