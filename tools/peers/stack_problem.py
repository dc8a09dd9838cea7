"""Seeded tensors for a transformer stack and its modulation, by the names that the ops give them."""

from dataclasses import dataclass

import torch

Tensors = dict[str, torch.Tensor]


@dataclass(frozen=True)
class Stack:
    op: str
    layers: int
    width: int
    heads: int
    cond_width: int

    def tensors(self, length: int, samples: int, device: str, norms: int = 2) -> tuple[Tensors, Tensors]:
        """Those of `block_modulation`, and the stack's own, each in its op's order."""
        generator = torch.Generator(device).manual_seed(0)

        def random(*shape: int) -> torch.Tensor:
            return torch.randn(shape, generator=generator, device=device)

        def matrices(*shape: int) -> torch.Tensor:
            return random(self.layers, *shape) * 0.5 * shape[-1] ** -0.5

        width, keys = self.width, 128 if self.op == "atom_transformer" else length
        conditioning = {
            "cond": random(1, length, self.cond_width),
            **{name: matrices(norms, width, self.cond_width) for name in ("w_scale", "w_shift")},
            "w_gate": matrices(2, width, self.cond_width),
        }
        return conditioning, {
            "x": random(samples, length, width),
            "bias": random(self.layers, 1, self.heads, length, keys).half(),
            **{f"w_{letter}": matrices(width, width) for letter in "qkvgo"},
            **{f"w_{letter}": matrices(2 * width, width) for letter in "ab"},
            "w_s": matrices(width, 2 * width),
        }


TOKENS = Stack("diffusion_transformer", 24, 768, 16, 384)
ATOMS = Stack("atom_transformer", 3, 128, 4, 128)
MODULATION = ("scales", "shifts", "gates", "ranges")
