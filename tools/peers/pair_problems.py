"""The pair stack's random inputs, and the way in which PyTorch runs each op."""

import formulas
import torch

from peers import rewrites
from peers.op_problem import Draw, Problem
from peers.op_rows import Row

WIDTH, HEADS, SINGLE_WIDTH, SINGLE_HEADS = 128, 4, 384, 16
HEAD_WIDTH = WIDTH // HEADS
QKVG = ("w_q", "w_k", "w_v", "w_g")


def make_problem(row: Row, draw: Draw) -> Problem:
    """Masks follow from one over tokens, since that is all that some peers take."""
    length, width, heads = row.length, row.width, row.width // HEAD_WIDTH
    tokens = draw.mask(1, length)
    keys = tokens[:, None].repeat(1, length, 1)
    x = draw.residual(1, length, length, width)
    match row.op:
        case "contraction":
            return Problem({name: draw.normal(width, length, length) for name in "ab"}, [contraction])
        case "layer_norm":
            given = {"x": x.view(1, width, length * length), **draw.norm("", width)}
            return Problem(given, [formulas.layer_norm], {"layout": "bdn_bnd"})
        case "pair_bias":
            given = {"z": x, "mask": tokens, **draw.weights(SINGLE_HEADS, width, "weight"), **draw.norm("norm_", width)}
            return Problem(given, [formulas.pair_bias])
        case "triangle_multiply":
            given = {"x": x, "mask": keys & keys.mT} | draw.weights(2 * width, width, "p_in_weight", "g_in_weight")
            given |= draw.weights(width, width, "p_out_weight", "g_out_weight")
            given |= draw.norm("norm_in_", width) | draw.norm("norm_out_", width)
            return Problem(given, [formulas.triangle_multiply], {"residual": True}, is_module=True)
        case "triangle_attention":
            given = {name: draw.normal(1, length, heads, length, width // heads) for name in "qkv"}
            given |= {"bias": draw.normal(1, 1, heads, length, length), "mask": keys[:, :, None, None]}
            return Problem(given, [rewrites.attention_by_sdpa])
        case "triangle_attention_block":
            given = {"x": x, "mask": keys} | draw.weights(width, width, *QKVG, "w_o")
            given |= draw.weights(heads, width, "w_bias") | draw.norm("norm_", width)
            return Problem(given, [rewrites.block_by_sdpa], {"residual": True}, QKVG, is_module=True)
        case "transition":
            given = {"x": x} | draw.weights(4 * width, width, "w_a", "w_b") | draw.weights(width, 4 * width, "w_s")
            return Problem(given | draw.norm("norm_", width), [formulas.transition], {"residual": True}, is_module=True)
        case "attention_pair_bias":
            given = {"s": draw.residual(1, length, SINGLE_WIDTH), "z": x, "mask": tokens}
            given |= draw.weights(SINGLE_WIDTH, SINGLE_WIDTH, *QKVG, "w_o") | draw.biases(SINGLE_WIDTH, "b_q")
            given |= draw.weights(SINGLE_HEADS, WIDTH, "w_z") | draw.norm("s_norm_", SINGLE_WIDTH)
            given["z_norm_weight"] = draw.gain(WIDTH)
            return Problem(given, [formulas.attention_pair_bias], joined=QKVG, is_module=True)
    raise ValueError(f"there is no benchmark of {row.op}")


def contraction(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    return a @ b.mT
