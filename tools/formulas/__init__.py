"""Each op's formula in plain PyTorch, for the fixtures, the tests and the benchmark.

A formula is called as its op in warpkiln.torch is, but with no `precision`, `backend` or `out`, and it works in its
inputs' dtype. The benchmark times these very functions as Warpkiln's peer, so an argument that is left out must cost
nothing, and no change may make one slower.
"""

from formulas.atoms import mpnn_edge_update, mpnn_message, relative_position, windowed_attention
from formulas.basic import gated_gemm, layer_norm, linear
from formulas.diffusion import (
    adaptive_layer_norm,
    conditioned_transition,
    gated_projection,
    layer_norm_linear,
    rms_norm,
    rope,
)
from formulas.msa import bias_only_attention, outer_product_mean, pair_weighted_averaging
from formulas.pair import (
    attention_pair_bias,
    pair_bias,
    transition,
    triangle_attention,
    triangle_attention_block,
    triangle_multiply,
)
from formulas.stacks import (
    atom_transformer,
    atoms_to_tokens,
    block_modulation,
    centre_and_rotate,
    diffusion_transformer,
    rigid_align,
    stack_bias,
    tokens_to_atoms,
)

__all__ = [
    "adaptive_layer_norm",
    "atom_transformer",
    "atoms_to_tokens",
    "attention_pair_bias",
    "bias_only_attention",
    "block_modulation",
    "centre_and_rotate",
    "conditioned_transition",
    "diffusion_transformer",
    "gated_gemm",
    "gated_projection",
    "layer_norm",
    "layer_norm_linear",
    "linear",
    "mpnn_edge_update",
    "mpnn_message",
    "outer_product_mean",
    "pair_bias",
    "pair_weighted_averaging",
    "relative_position",
    "rigid_align",
    "rms_norm",
    "rope",
    "stack_bias",
    "tokens_to_atoms",
    "transition",
    "triangle_attention",
    "triangle_attention_block",
    "triangle_multiply",
    "windowed_attention",
]
