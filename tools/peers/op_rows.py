"""The rows of the suites `core`, `pair` and `model`, and who runs each."""

from dataclasses import dataclass

from peers.names import AUTOTUNE, COMPILE, CUBLAS, FLOOR, MINIWORLD, OURS, PORTABLE, PREPARED, TRIFAST, TRITON

# The lengths at which each op of the pair stack meets its peers in inference. In training that is 384.
PAIR_LENGTHS = {
    "layer_norm": (768,),
    "pair_bias": (768,),
    "triangle_multiply": (384, 768),
    "triangle_attention": (768,),
    "triangle_attention_block": (384,),
    "transition": (384,),
    "attention_pair_bias": (384,),
}
_SPECIALISTS = {
    TRIFAST: ("triangle_attention", "triangle_attention_block"),
    MINIWORLD: ("triangle_multiply", "triangle_attention_block", "transition", "attention_pair_bias"),
}
_QUICK_OPS = {AUTOTUNE: ("gated_gemm",), MINIWORLD: ("triangle_multiply", "transition")}
_ONE_BACK_END = ("layer_norm", "rope", "windowed_attention", "relative_position")
_NO_WEIGHTS = ("layer_norm", "triangle_attention")  # None to pack.


@dataclass(frozen=True)
class Row:
    suite: str
    op: str
    length: int
    width: int = 128
    dtype: str = "bf16"
    trains: bool = False
    variant: str = ""

    @property
    def name(self) -> str:
        unusual = [word for word in (f"C {self.width}", self.dtype) if word not in ("C 128", "bf16")]
        sizes = {"core": [self.dtype], "pair": unusual, "model": [f"C {self.width}", self.dtype]}[self.suite]
        words = [self.op, self.variant, f"L {self.length}", *sizes, "training" if self.trains else "inference"]
        return ", ".join(filter(None, words))

    @property
    def contenders(self) -> list[str]:
        if self.op == "contraction":
            return [FLOOR, OURS, PORTABLE, CUBLAS]
        if self.suite == "pair" and self.length not in ((384,) if self.trains else PAIR_LENGTHS[self.op]):
            return [FLOOR, OURS, *[MINIWORLD] * (self.trains and self.length == 768)]
        ours = [OURS]
        if self.suite != "model" and not self.trains and self.op not in _NO_WEIGHTS:
            ours.append(PREPARED)
        if self.op not in _ONE_BACK_END and self.variant != "plain" and not (self.suite == "model" and self.trains):
            ours.append(PORTABLE)
        peers = [peer for peer, ops in _SPECIALISTS.items() if self.op in ops]
        if self.suite == "core" and not self.trains:
            peers = [TRITON]
        return [FLOOR, *ours, COMPILE, AUTOTUNE, *peers]

    def batch(self, contender: str) -> object:
        """Jobs that share kernels have the same one."""
        if contender == TRIFAST:
            return self.trains
        return (self.op, self.trains) if self.suite == "pair" else self

    def always_has(self, slow_peer: str) -> bool:
        """Where it compiles in about a minute."""
        return not self.trains and self.op in _QUICK_OPS.get(slow_peer, ())

    def is_long_to_compile(self, contender: str) -> bool:
        is_trained_module = self.suite == "pair" and self.trains and contender == COMPILE
        return is_trained_module or contender == TRIFAST or self.always_has(contender)


_TOKENS, _ATOMS, _ALIGNMENT, _RESIDUES = (768, 768), (8000, 128), (384, 64), (4096, 128)
_MODEL_CASES = [
    *(("adaptive_layer_norm", sizes, "f32", "") for sizes in (_TOKENS, _ATOMS)),
    *(("conditioned_transition", sizes, "f32", "") for sizes in (_TOKENS, _ATOMS)),
    ("conditioned_transition", _TOKENS, "bf16", ""),
    ("conditioned_transition", _TOKENS, "f32", "with w_c"),
    *((op, sizes, "f32", "") for op in ("layer_norm_linear", "gated_projection") for sizes in (_TOKENS, _ATOMS)),
    *(("rms_norm", _TOKENS, "f32", variant) for variant in ("plain", "modulated")),
    ("rope", _ATOMS, "f32", ""),
    *(("windowed_attention", _ATOMS, dtype, "") for dtype in ("f32", "bf16")),
    *((op, _ALIGNMENT, "bf16", "") for op in ("outer_product_mean", "pair_weighted_averaging")),
    ("bias_only_attention", (384, 256), "bf16", ""),
    ("relative_position", (4096, 16), "f32", "edges"),
    ("relative_position", (768, 128), "bf16", "pairs"),
    *((op, _RESIDUES, dtype, "") for op in ("mpnn_message", "mpnn_edge_update") for dtype in ("f32", "bf16")),
]

CORE = [Row("core", "gated_gemm", 768, 128, dtype, trains) for trains in (False, True) for dtype in ("bf16", "f32")]
PAIR = [
    *(Row("pair", op, length) for op, lengths in PAIR_LENGTHS.items() for length in sorted({384, 385, *lengths})),
    Row("pair", "triangle_multiply", 3000),
    *(Row("pair", "triangle_multiply", 517, width) for width in (256, 384)),
    Row("pair", "triangle_attention_block", 517, 256),
    Row("pair", "triangle_attention_block", 517, dtype="f16"),
    Row("pair", "contraction", 768),
    *(Row("pair", op, length, trains=True) for op in PAIR_LENGTHS for length in (384, 385)),
    Row("pair", "triangle_attention_block", 768, trains=True),
]
MODEL = [
    Row("model", op, *sizes, dtype, trains, variant)
    for trains in (False, True)
    for op, sizes, dtype, variant in _MODEL_CASES
]
