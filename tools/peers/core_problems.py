"""gated_gemm's random inputs and formula."""

import torch

from peers.op_problem import Draw, Problem, Tensors
from peers.op_rows import Row

OUTPUT_WIDTH = 256


def make_problem(row: Row, draw: Draw) -> Problem:
    given = {"x": draw.normal(row.length**2, row.width), "mask": draw.mask(row.length**2).to(draw.dtype)}
    return Problem(given | draw.weights(OUTPUT_WIDTH, row.width, "w1", "w2"), [gated_gemm])


def gated_gemm(given: Tensors) -> torch.Tensor:
    return given["mask"][:, None] * torch.sigmoid(given["x"] @ given["w1"].T) * (given["x"] @ given["w2"].T)
