"""`accelerate` against the stock Boltz-2, on the same weights and the same seeds."""

import pytest

import warpkiln

torch = pytest.importorskip("torch")
whole_problem = pytest.importorskip("peers.whole_problem", reason="boltz is not installed", exc_type=ImportError)
pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch has no GPU")

from peers.whole_problem import arguments, as_in_prediction, features_on  # noqa: E402
from peers.whole_worker import ONE_PASS, inaccuracies  # noqa: E402

from warpkiln.accelerate._comparing import largest_error, tensors_in  # noqa: E402


@pytest.fixture
def model(seeded_torch):
    model = whole_problem.seeded_model("cuda", most_blocks=3)
    model.msa_module.subsample_msa, model.msa_module.num_subsampled_msa = True, 40
    return model


def features(tokens=77):
    return features_on("cuda", tokens, 65, templates=2, padding=3)


def predicted(model, given, **options):
    """With the next random number of each generator."""
    torch.manual_seed(5)
    return model(given, **options), torch.rand(1).item(), torch.rand(1, device="cuda").item()


def test_each_stage_is_as_accurate_as_the_model_under_autocast(model):
    acceleration = warpkiln.accelerate(model)
    with as_in_prediction():
        errors = acceleration.errors(features(), **ONE_PASS)
    assert not acceleration.unserved
    assert not inaccuracies(errors)


def test_a_prediction_has_the_stock_dtypes_and_uses_the_stock_random_numbers(model):
    given, options = features(), arguments(samples=2, recycles=1, steps=4)
    with as_in_prediction():
        stock, *next_draws = predicted(model, given, **options)
        acceleration = warpkiln.accelerate(model)
        ours, *our_next_draws = predicted(model, given, **options)
    assert not acceleration.unserved
    assert our_next_draws == next_draws
    assert list(ours) == list(stock)
    assert [(each.dtype, each.shape) for each in tensors_in(ours)] == [(x.dtype, x.shape) for x in tensors_in(stock)]
    assert largest_error(ours["z"], stock["z"]) < 0.05


def test_exact_without_autocast_follows_the_model_in_f32(model):
    model.structure_module.sigma_max = 1.0  # From the usual level, a few steps would leave mostly noise.
    given, options = features(), arguments(samples=2, recycles=1, steps=4)
    with torch.inference_mode():
        stock = predicted(model, given, **options)[0]
        acceleration = warpkiln.accelerate(model, precision="exact")
        ours = predicted(model, given, **options)[0]
    assert not acceleration.unserved
    for name in ("s", "z", "sample_atom_coords"):
        assert 0 < largest_error(ours[name], stock[name]) < 2e-4, name


def test_the_model_outlives_a_lack_of_memory(model):
    acceleration, small, large = warpkiln.accelerate(model), features(), features(700)
    with as_in_prediction():
        before = predicted(model, small, **ONE_PASS)[0]["z"]
        given = torch.zeros(1, 700, 700, 128, device="cuda"), torch.zeros(1, 700, 384, device="cuda"), large
        torch.cuda.empty_cache()
        torch.cuda.set_per_process_memory_fraction(
            (torch.cuda.memory_reserved() + 2**27) / torch.cuda.mem_get_info()[1]
        )
        try:
            with pytest.raises(torch.cuda.OutOfMemoryError, match="out of memory in the stage msa"):
                model.msa_module(*given)
        finally:
            torch.cuda.set_per_process_memory_fraction(1.0)
        assert largest_error(predicted(model, small, **ONE_PASS)[0]["z"], before) < 1e-3
    assert not acceleration.unserved
