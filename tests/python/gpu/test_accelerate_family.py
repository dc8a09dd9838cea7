"""`accelerate` against the stock Boltz-1, OpenFold3 and Protenix, on the same weights and the same seeds."""

import random

import pytest

import warpkiln

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch has no GPU")

import numpy  # noqa: E402
from peers.whole_models import SHORT, as_in_prediction, out_of_bounds  # noqa: E402

from warpkiln.accelerate._comparing import tensors_in  # noqa: E402


@pytest.fixture(params=["boltz1", "openfold3", "protenix"])
def problem(request, seeded_torch):
    name = request.param
    return pytest.importorskip(f"peers.{name}_problem", reason=f"{name} is not installed", exc_type=ImportError)


def model_and_arguments(problem):
    model, features = (
        problem.seeded_model("cuda", most_blocks=3),
        problem.features_on("cuda", 77, 65, templates=2, padding=3),
    )
    return model, lambda: problem.keywords(model, features, 2, **SHORT)


def test_each_stage_is_as_accurate_as_the_model_under_autocast(problem):
    model, arguments = model_and_arguments(problem)
    acceleration = warpkiln.accelerate(model)
    with as_in_prediction():
        errors = acceleration.errors(**arguments())
    assert not acceleration.unserved
    assert not out_of_bounds(errors, problem)


@pytest.mark.parametrize(("precision", "scale"), [("fast", 1), ("exact", 0.05)])
def test_each_stage_follows_the_model_in_f32(problem, precision, scale):
    model, arguments = model_and_arguments(problem)
    acceleration = warpkiln.accelerate(model, precision=precision)
    with torch.inference_mode():
        errors = acceleration.errors(**arguments())
    assert errors.keys() == acceleration.served.keys()
    assert all(each.accelerated < scale * problem.MOST_ERRORS.get(name, 4e-3) for name, each in errors.items()), errors


def test_a_prediction_has_the_stock_dtypes_and_uses_the_stock_random_numbers(problem):
    model, arguments = model_and_arguments(problem)

    def forms_and_next_draws():
        for seed in (torch.manual_seed, numpy.random.seed, random.seed):
            seed(5)
        with as_in_prediction():
            forms = [(each.dtype, each.shape) for each in tensors_in(problem.outputs_of(model(**arguments())))]
        return forms, torch.rand(1).item(), torch.rand(1, device="cuda").item(), numpy.random.rand()

    stock = forms_and_next_draws()
    acceleration = warpkiln.accelerate(model)
    assert forms_and_next_draws() == stock
    assert not acceleration.unserved
