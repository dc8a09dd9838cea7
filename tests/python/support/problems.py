"""Random inputs of the pair-stack ops, by the names that warpkiln.torch gives them."""

import torch

BF16, F16, F32 = torch.bfloat16, torch.float16, torch.float32


class Problems:
    """A method named for an op makes its usual tensors, and with `extras` the other optional ones too."""

    def __init__(self, device, dtype=BF16, weight_dtype=None):
        self.device, self.dtype, self.weight_dtype = device, dtype, weight_dtype or dtype

    def activations(self, *shape):
        return torch.randn(shape, device=self.device).to(self.dtype)

    def weight(self, *shape):
        return (torch.randn(shape, device=self.device) / shape[-1] ** 0.5).to(self.weight_dtype)

    def vector(self, *shape, mean=0.0):
        return (mean + 0.3 * torch.randn(shape, device=self.device)).to(self.weight_dtype)

    def norm(self, prefix, *shape):
        return {f"{prefix}weight": self.vector(*shape, mean=1.0), f"{prefix}bias": self.vector(*shape)}

    def keep(self, *shape):
        return torch.rand(shape, device=self.device) < 0.8

    def pair_mask(self, batch, length):
        """It is not symmetric, and the last two tokens are padding, whose rows are fully masked."""
        mask = self.keep(batch, length, length)
        mask[:, -2:] = mask[:, :, -2:] = False
        return mask

    def layer_norm(self, shape=(2, 37, 128), width=128):
        return {"x": self.activations(*shape) + 0.5, **self.norm("", width)}

    def pair_bias(self, batch=2, length=37, keys=None, width=128, heads=16, layers=(), samples=1, extras=False):
        tensors = {
            "z": self.activations(batch, length, keys or length, width),
            "weight": self.weight(*layers, heads, width),
            "mask": self.keep(batch * samples, keys or length),
            **self.norm("norm_", *layers, width),
        }
        return tensors | ({"bias": self.vector(*layers, heads)} if extras else {})

    def transition(self, batch=2, length=37, width=128, hidden=512):
        weights = {name: self.weight(hidden, width) for name in ("w_a", "w_b")} | {"w_s": self.weight(width, hidden)}
        return {"x": self.activations(batch, length, length, width), **weights, **self.norm("norm_", width)}

    def triangle_multiply(self, batch=2, length=37, width=128, hidden=128, extras=False):
        shapes = {"p_in": (2 * hidden, width), "g_in": (2 * hidden, width), "p_out": (width, hidden)}
        shapes["g_out"] = (width, width)
        tensors = {"x": self.activations(batch, length, length, width), "mask": self.pair_mask(batch, length)}
        tensors |= {f"{name}_weight": self.weight(*shape) for name, shape in shapes.items()}
        tensors |= self.norm("norm_in_", width) | self.norm("norm_out_", hidden)
        return tensors | ({f"{name}_bias": self.vector(shape[0]) for name, shape in shapes.items()} if extras else {})

    def triangle_attention(self, batch=2, length=37, keys=None, heads=4, head_size=32):
        """Laid out as models pass them: the heads of a token are side by side."""
        keys = keys or length
        counts = {"q": length, "k": keys, "v": keys}
        tensors = {
            name: self.activations(batch, length, count, heads, head_size).transpose(2, 3)
            for name, count in counts.items()
        }
        mask = self.keep(batch, length, 1, 1, keys)
        mask[:, -2:] = False
        return tensors | {"bias": self.activations(batch, 1, length, keys, heads).movedim(-1, 2), "mask": mask}

    def triangle_attention_block(self, batch=2, length=37, width=128, heads=4, head_size=32, extras=False):
        inner = heads * head_size
        tensors = {"x": self.activations(batch, length, length, width), "mask": self.pair_mask(batch, length)}
        tensors |= {name: self.weight(inner, width) for name in ("w_q", "w_k", "w_v", "w_g")}
        tensors |= {"w_bias": self.weight(heads, width), "w_o": self.weight(width, inner), **self.norm("norm_", width)}
        if extras:
            tensors |= {"b_g": self.vector(inner), "b_o": self.vector(width)}
            tensors |= {name: self.vector(head_size, mean=1.0) for name in ("q_norm_weight", "k_norm_weight")}
        return tensors

    def attention_pair_bias(
        self, batch=2, length=37, samples=1, width=384, pair_width=128, heads=16, head_size=24, keys=None, extras=False
    ):
        """With `keys`, q, k and v are given rather than their weights."""
        inner, rows = heads * head_size, batch * samples
        tensors = {
            "s": self.activations(rows, length, width),
            "z": self.activations(batch, length, keys or length, pair_width),
            "mask": self.keep(batch, keys or length),
            "w_g": self.weight(inner, width),
            "w_o": self.weight(width, inner),
            "w_z": self.weight(heads, pair_width),
            **self.norm("z_norm_", pair_width),
        }
        if extras:
            tensors |= {"b_g": self.vector(inner), "b_o": self.vector(width), "b_z": self.vector(heads)}
        if keys:
            counts = {"q": length, "k": keys, "v": keys}
            return tensors | {name: self.activations(rows, heads, count, head_size) for name, count in counts.items()}
        tensors |= {name: self.weight(inner, width) for name in ("w_q", "w_k", "w_v")}
        tensors |= {"b_q": self.vector(inner), **self.norm("s_norm_", width)}
        if extras:
            tensors |= {"b_k": self.vector(inner), "b_v": self.vector(inner)}
            tensors |= self.norm("q_norm_", inner) | self.norm("k_norm_", inner)
        return tensors
