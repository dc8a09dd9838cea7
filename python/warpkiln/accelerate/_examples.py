"""The small random inputs on which modules are compared with their networks."""

import torch

SINGLE_WIDTH, PAIR_WIDTH = 384, 128
EXAMPLE_TOKENS = 24


def example_single(width: int = SINGLE_WIDTH) -> torch.Tensor:
    return torch.randn(1, EXAMPLE_TOKENS, width)


def example_pairs() -> torch.Tensor:
    return torch.randn(1, EXAMPLE_TOKENS, EXAMPLE_TOKENS, PAIR_WIDTH)


def example_noise_levels() -> torch.Tensor:
    """At these, the result of two steps depends on both the denoiser and the loop."""
    return torch.tensor([16, 8, 0.5])


def pair_mask_of(mask: torch.Tensor) -> torch.Tensor:
    return mask[..., None] * mask[..., None, :]
