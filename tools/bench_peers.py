"""Warpkiln beside its peers, on one card in one run.

It needs a GPU, PyTorch and Triton. The suite `core` (gated_gemm and the runtime) also needs the CLI and CuPy, and the
suite `pair` the warpkiln package. A peer that is missing or fails is reported, and the others still run.
"""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from peers import pair_rows, pair_stack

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


def run_pair(arguments: argparse.Namespace, report: dict[str, Any]) -> None:
    rows = [row for row in pair_rows.ROWS if re.search(arguments.rows, row.name)]
    if not rows:
        sys.exit(f"--rows matches no row; they are named like '{pair_rows.ROWS[0].name}'.")
    times: Table = {}
    memory: Table = report.setdefault("pair_tensors", {})
    odd: Table = report.setdefault("odd_length_ratio", {})
    failures: list[str] = report.setdefault("failures", [])
    for row, answers in pair_stack.run(rows, arguments.peers, arguments.timeout):
        measured = {name: answer for name, answer in answers.items() if "failure" not in answer}
        failures += [f"{row.name}: {name}: {each['failure']}" for name, each in answers.items() if "failure" in each]
        times[row.name] = {name: answer["microseconds"] for name, answer in measured.items()}
        if row.op in MEMORY_ROWS and not row.trains:
            memory[row.name] = {name: answer["pair_tensors"] for name, answer in measured.items()}
        even = times.get(pair_rows.Row(row.op, 384, row.trains).name, {})
        if row.length == 385:
            odd[row.name] = {name: value / even[name] for name, value in times[row.name].items() if name in even}
        cells = (f"{name} {each.get('failure') or round(each['microseconds'], 1)}" for name, each in answers.items())
        print(f"{row.name}: {'; '.join(cells)}", file=sys.stderr, flush=True)
        report["microseconds"] |= times
        save(report, arguments.json)
    titles = {"Case, µs": times, "Peak extra memory, output included, in pair tensors": memory, "Over L 384": odd}
    for title, table in titles.items():
        columns = [name for name in pair_rows.CONTENDERS if any(name in row for row in table.values())]
        if columns:
            print(markdown(table, title, columns), end="\n\n")
    for failure in failures:
        print(f"Failed: {failure}")


def gpu_name(arguments: argparse.Namespace) -> str:
    cli = [arguments.warpkiln] if "core" in arguments.suites else [sys.executable, "-m", "warpkiln"]
    gpus = json_of([*cli, "doctor", "--json"])["gpus"]
    if not gpus:
        sys.exit("This benchmark needs a GPU; `warpkiln doctor` says why none was found.")
    return str(gpus[0]["name"])


def main() -> None:
    suites = {"core": run_core, "pair": run_pair}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--suites", nargs="+", choices=suites, default=["core"], help="default: core")
    parser.add_argument("--json", type=Path, help="also write the figures here, as they come")
    parser.add_argument("--warpkiln", default=str(HERE.parent / "build/bin/warpkiln"), help="core: the CLI to measure")
    parser.add_argument("--rows", default="", help="pair: only the rows that this regular expression finds")
    parser.add_argument(
        "--peers",
        nargs="+",
        choices=pair_rows.CONTENDERS,
        default=pair_rows.USUAL_CONTENDERS,
        help="pair: who runs; by default all but max-autotune and miniworld-engine, which compile for minutes",
    )
    parser.add_argument("--timeout", type=float, default=100, help="pair: the seconds that a peer has for a row")
    arguments = parser.parse_args()
    report: dict[str, Any] = {"gpu": gpu_name(arguments), "microseconds": {}}
    print(report["gpu"], end="\n\n", flush=True)
    for suite in arguments.suites:
        suites[suite](arguments, report)


if __name__ == "__main__":
    main()
