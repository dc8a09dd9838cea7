"""Warms, measures and checks the contenders of the suites `core`, `pair` and `model`."""

import functools
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from peers import core_problems, model_problems, names, pair_problems, timing
from peers.op_contenders import COMPILE_MODES, call_for
from peers.op_problem import DTYPES, Draw, Formula, Problem, Tensors
from peers.op_rows import Row

DEVICE = "cuda"
PROBLEMS = {"core": core_problems, "pair": pair_problems, "model": model_problems}
BANDS = {"bf16": 1e-2, "f16": 2e-3, "f32": 2e-3}  # Twice this for whole modules and gradients.
NO_GRADIENT = ("mask", "cos", "sin")
MASKED = -1e4
MEMORY_OPS = ("triangle_multiply", "triangle_attention_block")
# Three passes read x twice, write y, and write and read a, b and their contraction.
TRIANGLE_MULTIPLY_TENSORS = 9


def make_problem(row: Row, device: str) -> Problem:
    problem: Problem = PROBLEMS[row.suite].make_problem(row, Draw(device, DTYPES[row.dtype]))
    for name, tensor in problem.given.items():
        tensor.requires_grad_(row.trains and tensor.is_floating_point() and name not in NO_GRADIENT)
    return problem


class Step:
    """A contender's work on one set of inputs."""

    def __init__(self, row: Row, contender: str, formula: Formula) -> None:
        self.row = row
        self.problem = make_problem(row, DEVICE)
        self.call = call_for(row, contender, self.problem, formula)
        self.incoming: torch.Tensor | None = None

    def __call__(self) -> Tensors:
        torch.set_float32_matmul_precision("high")
        with torch.set_grad_enabled(self.row.trains):
            output = self.call.run()
        if not self.row.trains:
            return {"output": output}
        if self.incoming is None:
            self.incoming = torch.randn_like(output)
        return {"output": output.detach(), **gradients(output, self.call.inputs, self.incoming)}

    def faults(self, results: Tensors) -> list[str]:
        expected = self._expected()
        results = results | {"output": self.call.as_formula(results["output"]).detach()}
        faults = []
        for name in sorted(results.keys() & expected.keys()):
            band = BANDS[self.row.dtype] * (1 if name == "output" and not self.problem.is_module else 2)
            error = relative_error(results[name].float(), expected[name], self.row.op == "pair_bias")
            if not error <= band:
                faults.append(f"{name if name == 'output' else 'grad_' + name} is off by {error:.2g}")
        return faults

    def _expected(self) -> Tensors:
        torch.set_float32_matmul_precision("highest")
        exact = {
            name: each.detach().float().requires_grad_(each.requires_grad) if each.is_floating_point() else each
            for name, each in self.problem.given.items()
        }
        inputs = self.problem.for_formulas(exact)
        with sdpa_kernel(SDPBackend.MATH):
            output = self.problem.bind(self.problem.formulas[0], inputs)()
        expected = {} if self.incoming is None else gradients(output, exact | inputs, self.incoming.float())
        return expected | {"output": output.detach()}


def gradients(output: torch.Tensor, inputs: Tensors, incoming: torch.Tensor) -> Tensors:
    leaves = {name: each for name, each in inputs.items() if each.requires_grad}
    return dict(zip(leaves, torch.autograd.grad(output, list(leaves.values()), incoming), strict=True))


def relative_error(found: torch.Tensor, exact: torch.Tensor, has_masked_entries: bool) -> float:
    if has_masked_entries:  # Their size would hide every error.
        found, exact = (each.masked_fill(each < MASKED, -8) for each in (found, exact))
    return float((found - exact).norm() / exact.norm())


def peak_bytes(step: Step) -> int:
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    step()
    return int(torch.cuda.max_memory_allocated() - before)


@functools.cache
def least_work(row: Row) -> tuple[int, int]:
    """The bytes of each input, result and gradient, once, and the operations of the products."""
    problem = make_problem(row, "meta")
    with FlopCounterMode(display=False) as counter:
        output = problem.bind(problem.formulas[0], problem.for_formulas(problem.given))()
        moved = [*problem.given.values(), output]
        if row.trains:
            found = gradients(output, problem.given, torch.empty_like(output))
            moved += [output, *(each for name, each in found.items() if name != "residual")]
    if row.op == "triangle_multiply" and not row.trains:
        moved = TRIANGLE_MULTIPLY_TENSORS * [output]
    return sum(each.nbytes for each in moved), counter.get_total_flops()


def floor_microseconds(row: Row) -> float:
    bytes_moved, operations = least_work(row)
    heads = row.width // pair_problems.HEAD_WIDTH
    exponentials = heads * row.length**3 if row.op.startswith("triangle_attention") else 0
    return max(
        bytes_moved / timing.bytes_per_microsecond(),
        operations * (2 if row.dtype == "f32" else 1) / timing.operations_per_microsecond(),  # TF32 has half the rate.
        exponentials / timing.exponentials_per_microsecond(),
    )


def formulas_for(row: Row, contender: str) -> list[Formula]:
    return list(make_problem(row, "meta").formulas[: None if contender in COMPILE_MODES else 1])


def warm(row: Row, contender: str) -> dict[str, Any]:
    least_work(row)
    if contender not in (names.FLOOR, *names.OUR_FORMS):
        timing.take_turns_at_tuning()
    if contender != names.FLOOR:
        for formula in formulas_for(row, contender):
            Step(row, contender, formula)()
    return {}


def measure_formula(row: Row, contender: str, formula: Formula) -> dict[str, Any]:
    steps = [Step(row, contender, formula) for _ in range(max(2, timing.copies_to_rotate(least_work(row)[0])))]
    for step in steps:
        step()
    answer = {}
    if row.op in MEMORY_OPS and not row.trains:
        answer["pair_tensors"] = peak_bytes(steps[0]) / steps[0].problem.given["x"].nbytes
    microseconds, results = timing.replay_microseconds(steps)
    if faults := steps[0].faults(results):
        return {"failure": f"it took {microseconds:.1f} µs, but {', '.join(faults)}"}
    return answer | {"value": microseconds}


def measure(row: Row, contender: str) -> dict[str, Any]:
    if contender == names.FLOOR:
        return {"value": floor_microseconds(row)}
    answers = {each.__name__: measure_formula(row, contender, each) for each in formulas_for(row, contender)}
    best = min(answers.values(), key=lambda answer: answer.get("value", float("inf")))
    if len(answers) == 1:
        return best
    return best | {"formulas": {name: answer.get("value", answer.get("failure")) for name, answer in answers.items()}}
