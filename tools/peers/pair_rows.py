"""The rows of the pair-stack benchmark, and who runs each. All are bf16 at pair width 128."""

from dataclasses import dataclass

OURS, PORTABLE = "Warpkiln", "portable"
CUBLAS, COMPILE, AUTOTUNE, TRIFAST, MINIWORLD = "cuBLAS", "torch.compile", "max-autotune", "trifast", "miniworld-engine"
CONTENDERS = (OURS, PORTABLE, CUBLAS, COMPILE, AUTOTUNE, TRIFAST, MINIWORLD)
# The other two compile for minutes.
USUAL_CONTENDERS = (OURS, PORTABLE, CUBLAS, COMPILE, TRIFAST)

# The lengths at which each op meets its peers in inference. In training that is 384.
LENGTHS = {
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


@dataclass(frozen=True)
class Row:
    op: str
    length: int
    trains: bool = False

    @property
    def name(self) -> str:
        return f"{self.op}, L {self.length}, {'training' if self.trains else 'inference'}"

    @property
    def contenders(self) -> list[str]:
        if self.op == "contraction":
            return [OURS, PORTABLE, CUBLAS]
        if self.length not in ((384,) if self.trains else LENGTHS[self.op]):
            return [OURS]
        ours = [OURS] if self.op == "layer_norm" else [OURS, PORTABLE]  # It has one back end.
        return [*ours, COMPILE, AUTOTUNE, *(peer for peer, ops in _SPECIALISTS.items() if self.op in ops)]


ROWS = [
    *(Row(op, length) for op, lengths in LENGTHS.items() for length in sorted({384, 385, *lengths})),
    Row("contraction", 768),
    *(Row(op, length, trains=True) for op in LENGTHS for length in (384, 385)),
]
