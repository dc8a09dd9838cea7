"""Times a first call from the irreps to the result, with the package imported and the inputs on the GPU."""

import importlib
import time
from typing import Any

import torch

from peers import names
from peers.equivariant_contenders import call_for
from peers.equivariant_problems import DTYPES, make_inputs
from peers.equivariant_rows import Row


def warm(row: Row, contender: str) -> dict[str, Any]:
    importlib.import_module("warpkiln.torch" if contender == names.OURS else "openequivariance")
    return {}


def measure(row: Row, contender: str) -> dict[str, Any]:
    inputs = make_inputs(row.problem, row.dtype, "cuda")
    torch.empty(inputs.out_shape, dtype=DTYPES[row.dtype], device="cuda")  # The allocator keeps the block.
    torch.cuda.synchronize()
    began = time.perf_counter()
    call_for(row, contender, inputs.indices, "cuda").run(**inputs.values)
    torch.cuda.synchronize()
    return {"value": 1e3 * (time.perf_counter() - began)}
