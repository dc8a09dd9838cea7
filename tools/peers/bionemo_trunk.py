"""BioNeMo-IR's Pairformer, set up as its Boltz-2 has it. Its weights are its own, so its result is not checked."""

from collections.abc import Callable

import torch
from bionemo_ir._torch import attention_backend
from bionemo_ir._torch.layers import triangle_nodes
from bionemo_ir._torch.layers.transformers.pairformer import PairformerModule
from bionemo_ir.configs.modules import PairformerConfig

from peers.trunk_problem import PAIR_WIDTH, SINGLE_WIDTH, Tensors


def warm_pass(blocks: int, inputs: Tensors) -> Callable[[], object]:
    """A pass with both tracks in bf16, which has already run."""
    shape = {"token_s": SINGLE_WIDTH, "token_z": PAIR_WIDTH, "num_blocks": blocks, "num_heads": 16}
    shape |= {"pairwise_num_heads": 4, "pairwise_head_width": 32}
    backends = {
        f"{kind}_attention_backend": getattr(attention_backend, f"auto_select_{kind}_attention_backend")(torch.bfloat16)
        for kind in ("triangle", "pairwise")
    }
    config = PairformerConfig(version="v2", dtype="bfloat16", attention_initial_norm=False, **shape, **backends)
    trunk = PairformerModule(config).cuda().eval().requires_grad_(False)
    for name, weight in trunk.named_parameters():
        weight.normal_(name.endswith("weight") and weight.dim() == 1, 0.5 * weight.shape[-1] ** -0.5)
    for module in trunk.modules():
        getattr(module, "post_load_weights", lambda: None)()
    triangle_nodes.set_trimul_token_padding(trunk, True)  # Its fastest multiplication needs this.
    s, z, mask, pair_mask = (inputs[name].bfloat16() for name in ("s", "z", "mask", "pair_mask"))

    @torch.inference_mode()
    def run() -> object:
        return trunk(s.clone(), z.clone(), mask, pair_mask, inplace_safe=True)

    run()
    run()
    return run
