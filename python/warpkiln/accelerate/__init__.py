"""Runs the slow modules of a whole structure model as networks. docs/models.md is the guide."""

from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    from warpkiln.accelerate._acceleration import Acceleration


def accelerate(model: Any, *, precision: Literal["fast", "exact"] = "fast") -> "Acceleration":
    """Changes `model` in place, and returns what reports on the change and can undo it.

    With "fast", what the model computes in f32 is computed at TF32's accuracy; "exact" keeps f32's. What it computes
    under autocast has autocast's type either way.
    """
    from warpkiln.accelerate._acceleration import Acceleration  # Only now, since it imports PyTorch.

    return Acceleration(model, precision)
