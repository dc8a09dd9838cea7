import pytest

pytest.importorskip("torch")
pytest.importorskip("ase")

from potential_suite import *  # noqa: F403


@pytest.fixture
def device(seeded_torch):
    return "cuda"
