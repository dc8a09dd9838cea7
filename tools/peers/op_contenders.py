"""How each contender runs a row of the suites `core`, `pair` and `model`."""

import functools

import torch

from peers import names, pair_contenders
from peers.op_call import Call, formula_call
from peers.op_problem import Formula, Problem
from peers.op_rows import Row

COMPILE_MODES = {names.COMPILE: None, names.AUTOTUNE: "max-autotune-no-cudagraphs"}


def _ours(backend: str, row: Row, problem: Problem) -> Call:
    import warpkiln.torch as ops

    if row.op == "contraction":
        return pair_contenders.our_contraction(backend, problem.given)
    attributes = problem.attributes | ({} if backend == "auto" else {"backend": backend})
    return Call(functools.partial(getattr(ops, row.op), **problem.given, **attributes), problem.given)


def _prepared(row: Row, problem: Problem) -> Call:
    import warpkiln.torch as ops

    y = torch.zeros_like(_ours("auto", row, problem).run())
    op, tensors = ops.get_runtime().op(row.op, **problem.attributes), problem.given | {"y": y}
    packed = y.new_empty(op.prepared_bytes(**tensors), dtype=torch.uint8)
    op.prepare(prepared=packed, **tensors)

    def run() -> torch.Tensor:
        op.run(prepared=packed, **tensors)
        return y

    return Call(run, problem.given)


@functools.cache
def _compiled(formula: Formula, mode: str | None) -> Formula:
    return torch.compile(formula, fullgraph=True, dynamic=False, mode=mode)


def call_for(row: Row, contender: str, problem: Problem, formula: Formula) -> Call:
    match contender:
        case names.OURS | names.PORTABLE:
            return _ours("auto" if contender == names.OURS else "portable", row, problem)
        case names.PREPARED:
            return _prepared(row, problem)
        case names.COMPILE | names.AUTOTUNE:
            return formula_call(_compiled(formula, COMPILE_MODES[contender]), problem)
        case names.CUBLAS:
            return formula_call(formula, problem)
        case names.TRITON:
            from peers import triton_gated_gemm

            return formula_call(triton_gated_gemm.run, problem)
        case names.TRIFAST:
            return pair_contenders.with_trifast(row, problem)
        case names.MINIWORLD:
            return pair_contenders.with_miniworld(row, problem)
    raise ValueError(f"{contender} does not run {row.op}")
