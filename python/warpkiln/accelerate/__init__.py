"""Runs the slow modules of a whole structure model as networks. docs/models.md is the guide."""

from typing import Any, Literal

from warpkiln.accelerate._adapters import POTENTIALS, adapter_for


def accelerate(model: Any, *, precision: Literal["fast", "exact"] = "fast") -> Any:
    """Changes `model` in place, and returns what reports on the change and can undo it.

    With "fast", what the model computes in f32 is computed at TF32's accuracy; "exact" keeps f32's. What it computes
    under autocast has autocast's type either way.
    """
    from warpkiln.accelerate._acceleration import Acceleration  # Only now, since it imports PyTorch.

    if (adapter := adapter_for(model)) in POTENTIALS:  # They keep the accuracy of their own dtype.
        return adapter.load().acceleration(model)
    return Acceleration(model, precision)
