"""Warpkiln beside its peers, on one card in one run.

It needs a GPU, PyTorch and Triton. The suite `core` (gated_gemm and the runtime) also needs the CLI and CuPy, and the
suite `pair` the warpkiln package. So does the suite `equivariant`, with e3nn, MACE and OpenEquivariance. A peer that
is missing or fails is reported, and the others still run.
"""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from peers import equivariant, equivariant_rows, pair_rows, pair_stack

HERE = Path(__file__).resolve().parent
COLUMNS = ["Warpkiln", "Floor", "torch.compile", "Triton", "CuPy"]
MEMORY_ROWS = ("triangle_multiply", "triangle_attention_block")
Table = dict[str, dict[str, float]]


def json_of(command: list[str], **environment: str) -> Any:
    done = subprocess.run(command, env=os.environ | environment, stdout=subprocess.PIPE, text=True, check=True)
    return json.loads(done.stdout)


def op_rows(warpkiln: str) -> Table:
    peers = json_of([sys.executable, str(HERE / "peers/gated_gemm.py")])
    table: Table = {}
    for op in ("gated_gemm", "gated_gemm_backward"):
        ours = json_of([warpkiln, "bench", op, "masked=true", "dtype=bf16,f32", "backend=auto,portable", "--json"])
        for result in ours["results"]:
            case = f"{op} {result['params']['dtype']}"
            name = case + (", portable back end" if result["params"]["backend"] == "portable" else "")
            table[name] = {"Warpkiln": result["microseconds"], "Floor": result["floor_microseconds"], **peers[case]}
    return table


def jit_costs(peer: str) -> dict[str, float]:
    """Runs the peer in a fresh process with an empty cache, then in three more with the cache that it left."""
    with tempfile.TemporaryDirectory() as cache:
        variables = {"TRITON_CACHE_DIR": cache, "CUPY_CACHE_DIR": cache, "CUDA_CACHE_DISABLE": "1"}
        cold, *warm = (json_of([sys.executable, str(HERE / "peers/jit.py"), peer], **variables) for _ in range(4))
    return {
        "launch": statistics.median(run["launch"] for run in warm),
        "disk_hit": statistics.median(run["further_kernel"] for run in warm),
        "first_launch": statistics.median(run["first_kernel"] for run in warm),
        "cold_compile_tiny": cold["further_kernel"],
    }


def runtime_rows(warpkiln: str) -> Table:
    peers = {"Triton": jit_costs("triton"), "CuPy": jit_costs("cupy")}
    table: Table = {}
    for result in json_of([warpkiln, "bench", "runtime", "--json"])["results"]:
        row = {"Warpkiln": result["microseconds"], "Floor": result["floor_microseconds"]}
        row |= {peer: costs.get(result["name"]) for peer, costs in peers.items()}
        table[result["description"]] = {column: value for column, value in row.items() if value is not None}
    return table


def markdown(table: Table, title: str, columns: Sequence[str]) -> str:
    def cell(value: float | None) -> str:
        if value is None:
            return ""
        return f"{value:.3g}" if value < 100 else f"{value:,.0f}"

    lines = [[title, *columns], ["---", *["---:"] * len(columns)]]
    lines += [[name, *(cell(row.get(column)) for column in columns)] for name, row in table.items()]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def save(report: dict[str, Any], file: Path | None) -> None:
    if file:
        file.write_text(json.dumps(report, indent=2) + "\n")


def run_core(arguments: argparse.Namespace, report: dict[str, Any]) -> None:
    table = op_rows(arguments.warpkiln) | runtime_rows(arguments.warpkiln)
    print(markdown(table, "Case, µs", COLUMNS), end="\n\n")
    report["microseconds"] |= table
    save(report, arguments.json)


def chosen_rows(arguments: argparse.Namespace, rows: Sequence[Any]) -> list[Any]:
    chosen = [row for row in rows if re.search(arguments.rows, row.name)]
    if not chosen:
        sys.exit(f"--rows matches no row; they are named like '{rows[0].name}'.")
    return chosen


def take_row(name: str, answers: Mapping[str, Any], report: dict[str, Any]) -> dict[str, float]:
    """Prints the row's answers and adds them to the report. Returns its times."""
    for key, entry in (("failure", "failures"), ("note", "notes")):
        report[entry] += [f"{name}: {contender}: {each[key]}" for contender, each in answers.items() if key in each]
    cells = (f"{who} {each.get('failure') or round(each['microseconds'], 1)}" for who, each in answers.items())
    print(f"{name}: {'; '.join(cells)}", file=sys.stderr, flush=True)
    times = {contender: each["microseconds"] for contender, each in answers.items() if "failure" not in each}
    report["microseconds"][name] = times
    return times


def print_table(title: str, table: Table, contenders: Sequence[str]) -> None:
    if columns := [name for name in contenders if any(name in row for row in table.values())]:
        print(markdown(table, title, columns), end="\n\n", flush=True)


def run_equivariant(arguments: argparse.Namespace, report: dict[str, Any]) -> None:
    rows, contenders = chosen_rows(arguments, equivariant_rows.ROWS), equivariant_rows.CONTENDERS
    times: Table = {}
    for row, answers in equivariant.run(rows, arguments.peers or contenders, arguments.timeout):
        times[row.name] = take_row(row.name, answers, report)
        save(report, arguments.json)
    print_table("Case, µs", times, contenders)


def run_pair(arguments: argparse.Namespace, report: dict[str, Any]) -> None:
    rows = chosen_rows(arguments, pair_rows.ROWS)
    times: Table = {}
    memory: Table = report.setdefault("pair_tensors", {})
    odd: Table = report.setdefault("odd_length_ratio", {})
    for row, answers in pair_stack.run(rows, arguments.peers or pair_rows.USUAL_CONTENDERS, arguments.timeout):
        measured = {name: answer for name, answer in answers.items() if "failure" not in answer}
        times[row.name] = take_row(row.name, answers, report)
        if row.op in MEMORY_ROWS and not row.trains:
            memory[row.name] = {name: answer["pair_tensors"] for name, answer in measured.items()}
        even = times.get(pair_rows.Row(row.op, 384, row.trains).name, {})
        if row.length == 385:
            odd[row.name] = {name: value / even[name] for name, value in times[row.name].items() if name in even}
        save(report, arguments.json)
    titles = {"Case, µs": times, "Peak extra memory, output included, in pair tensors": memory, "Over L 384": odd}
    for title, table in titles.items():
        print_table(title, table, pair_rows.CONTENDERS)


def gpu_name(arguments: argparse.Namespace) -> str:
    cli = [arguments.warpkiln] if "core" in arguments.suites else [sys.executable, "-m", "warpkiln"]
    gpus = json_of([*cli, "doctor", "--json"])["gpus"]
    if not gpus:
        sys.exit("This benchmark needs a GPU; `warpkiln doctor` says why none was found.")
    return str(gpus[0]["name"])


def main() -> None:
    suites = {"core": run_core, "pair": run_pair, "equivariant": run_equivariant}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--suites", nargs="+", choices=suites, default=["core"], help="default: core")
    parser.add_argument("--json", type=Path, help="also write the figures here, as they come")
    parser.add_argument("--warpkiln", default=str(HERE.parent / "build/bin/warpkiln"), help="core: the CLI to measure")
    parser.add_argument("--rows", default="", help="not core: only the rows that this regular expression finds")
    parser.add_argument(
        "--peers",
        nargs="+",
        choices=dict.fromkeys(pair_rows.CONTENDERS + equivariant_rows.CONTENDERS),
        help="not core: who runs; by default all but max-autotune and miniworld-engine, which compile for minutes",
    )
    parser.add_argument("--timeout", type=float, default=100, help="not core: the seconds that a peer has for a row")
    arguments = parser.parse_args()
    report: dict[str, Any] = {"gpu": gpu_name(arguments), "microseconds": {}, "failures": [], "notes": []}
    print(report["gpu"], end="\n\n", flush=True)
    for suite in arguments.suites:
        suites[suite](arguments, report)
    for line in (*report["notes"], *(f"Failed: {failure}" for failure in report["failures"])):
        print(line)


if __name__ == "__main__":
    main()
