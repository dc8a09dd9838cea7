"""The adapters of potentials and their networks, on an interpreter."""

import pytest

torch = pytest.importorskip("torch")
pytest.importorskip("ase")
pytest.importorskip("mace.modules")  # Before e3nn, whose version 0.4.4 needs a setting that MACE makes.

from potential_suite import *  # noqa: E402, F403
from step_interpreter import StepRuntime  # noqa: E402

from warpkiln.accelerate import _built_step, _weights  # noqa: E402
from warpkiln.accelerate._radial_table import tabulate  # noqa: E402
from warpkiln.accelerate._stage import Unserved  # noqa: E402


@pytest.fixture
def device(monkeypatch):
    monkeypatch.setattr(_weights, "is_on_gpu", lambda _: True)
    monkeypatch.setattr(_built_step, "get_runtime", StepRuntime)
    monkeypatch.setattr(_built_step, "pinned_like", torch.empty_like)
    return "cpu"


def test_a_table_is_refused_for_a_kink_that_it_is_not_told_of():
    def kinked(lengths):
        return [(lengths - 2.1).abs()[None, :, None]]

    like = torch.zeros((), dtype=torch.float64)
    with pytest.raises(Unserved, match=r"too rough near 2\.1"):
        tabulate(kinked, 5.0, [], like)
    assert tabulate(lambda r: [each**2 * r[:, None] for each in kinked(r)], 5.0, [2.1], like).intervals[0, 1] == 2.1
