"""The rows of the equivariant benchmark, and who runs each."""

from dataclasses import dataclass

from peers.names import COMPILE, FLOOR, OEQ, OEQ_ORDERED, ORDERED, OURS

LARGE, MEDIUM, PRODUCT = "convolution MACE-large", "convolution MACE-medium", "product MACE-large"
CONTRACTION, LINEAR, TRANSPOSE, FULL = "symmetric_contraction", "indexed_linear", "segmented_transpose", "full product"
FORWARD, BACKWARD, DOUBLE_BACKWARD = STAGES = "forward", "backward", "double backward"


@dataclass(frozen=True)
class Row:
    problem: str
    stage: str
    dtype: str

    @property
    def name(self) -> str:
        return f"{self.problem}, {self.stage}, {self.dtype}"

    @property
    def contenders(self) -> list[str]:
        # Sorted receivers make the forward deterministic as it is.
        has_order = self.problem in (LARGE, MEDIUM, CONTRACTION) and self.stage != FORWARD
        peers = {LARGE: [OEQ, OEQ_ORDERED], MEDIUM: [OEQ, OEQ_ORDERED], PRODUCT: [OEQ]}.get(self.problem, [COMPILE])
        return [FLOOR, OURS, *[ORDERED] * has_order, *peers]

    def batch(self, contender: str) -> object:
        """Jobs that share kernels have the same one."""
        return self.problem, self.dtype

    def is_long_to_compile(self, contender: str) -> bool:
        return contender in (OEQ, OEQ_ORDERED) or (contender == COMPILE and self.problem in (CONTRACTION, FULL))


ROWS = [
    *(Row(each, stage, dtype) for dtype in ("f32", "f64") for each in (LARGE, MEDIUM, PRODUCT) for stage in STAGES[:2]),
    *(Row(LARGE, DOUBLE_BACKWARD, dtype) for dtype in ("f32", "f64")),
    *(Row(each, stage, "f32") for each in (CONTRACTION, LINEAR, FULL) for stage in STAGES[:2]),
    Row(TRANSPOSE, FORWARD, "f32"),
]
