"""The built-in networks of Boltz-2's sampler against the boltz package, on the same weights and the same noise."""

import pytest

import warpkiln

torch = pytest.importorskip("torch")
pytest.importorskip("boltz.model.modules.diffusionv2", reason="boltz is not installed")
pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch has no GPU")

from peers.sampler_problem import Problem, error, f32_products, seeded_module  # noqa: E402

LAYERS = 3


@pytest.fixture(scope="module")
def module(gpu):
    return seeded_module(LAYERS, "cuda")


def build(runtime, module, name, **params):
    return runtime.build(warpkiln.Network.builtin(name, token_layers=LAYERS, **params), module.state_dict())


@pytest.mark.parametrize(("precision", "ratio"), [("f16", 1.5), ("tf32", 1.5), ("tf32x3", 0.02), ("bf16", 12)])
def test_a_denoiser_call_on_a_padded_batch_is_as_accurate_as_its_mode(runtime, module, precision, ratio):
    model = build(runtime, module, "boltz2_denoiser", precision=precision)
    for tokens, samples, batch, sigma in [(77, 3, 2, 2000.0), (8, 1, 1, 20.0)]:
        problem = Problem(module, tokens, samples, batch)
        noisy = sigma * problem.random(batch, samples, problem.atoms, 3)
        with f32_products("highest"):
            exact = problem.real_atoms(problem.denoised_by_boltz(noisy, sigma))
        with f32_products("high"):
            in_tf32 = problem.real_atoms(problem.denoised_by_boltz(noisy, sigma))
        ours = model(problem.inputs | {"noisy": noisy, "sigma": noisy.new_full([1], sigma)})["denoised"]
        assert error(problem.real_atoms(ours), exact) < ratio * error(in_tf32, exact)


@pytest.mark.parametrize(("precision", "band"), [("tf32x3", 1e-4), ("f16", 1e-2)])
def test_a_roll_out_follows_that_of_boltz(runtime, module, precision, band):
    problem = Problem(module, 50, 2)
    noise = problem.noise_for(12)
    with f32_products("highest"):
        exact = problem.sampled_by_boltz(noise)
    ours = build(runtime, module, "boltz2_sampler", precision=precision)(problem.inputs | noise)["positions"]
    assert error(problem.real_atoms(ours), problem.real_atoms(exact)) < band
