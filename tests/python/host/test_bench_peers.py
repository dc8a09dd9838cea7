"""The benchmark's handling of its workers and results, with a script in the workers' place, and the page it writes."""

import importlib
import json
import os
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

TOOLS = Path(__file__).parents[3] / "tools"
WORKER = """
import json, os, signal, sys
for line in sys.stdin:
    module, action, row, contender = json.loads(line)
    fate = os.environ.get(f"{action} {contender}")
    if fate == "hang":
        signal.pause()
    if fate == "die":
        os._exit(1)
    if fate == "stop the run" and row["length"] == 385:
        os.kill(os.getppid(), signal.SIGTERM)
        signal.pause()
    if action == "warm":
        answer = {}
    elif module == "card":
        answer = {"gpu": "A card", "cores": 2, "terabytes_per_second": 3, "teraflops": 800, "versions": {"torch": "9"}}
    else:
        answer = {"value": row["length"] * float(os.environ.get(f"factor {contender}", 1))}
    print(json.dumps(answer), flush=True)
"""
# It stands for the CLI, the trunk's host and its worker at once.
TRUNK_PROGRAM = """
import json, os, sys
words = sys.argv[1:]
answer = {"pass_ms": 2 if "--compiled" in words else 8, "peak_memory_bytes": 2**30}
if words[0] == "compare":
    answer = {words[-1]: {"s": 0.01, "z": float(os.environ["error of z"])}, "autocast": {"s": 0.01, "z": 0.01}}
if words[0] == "--weights":
    answer |= {"lengths": [{"pass_ms": 1}], "start_up_ms": {"load_kernels": 9}, "kernels": {"cache_hits": 0}}
    answer["kernels"]["compiles"] = int("compiles" in os.environ)
print(json.dumps(answer))
"""
BLOCK = "triangle_attention_block"


@pytest.fixture
def bench(monkeypatch, tmp_path):
    """Runs the command on the pair suite, with variables that steer the workers. Returns the stored results."""
    monkeypatch.syspath_prepend(TOOLS)
    monkeypatch.setattr("peers.workers.COMMAND", [sys.executable, "-S", "-c", WORKER])
    script = importlib.import_module("bench_peers")
    handler = script.signal.getsignal(script.signal.SIGTERM)

    def bench(*words, **variables):
        files = ["--results", str(tmp_path / "results.json"), "--page", str(tmp_path / "page.md")]
        with monkeypatch.context() as patch:
            patch.setattr(sys, "argv", ["bench_peers.py", "--suites", "pair", "--only", "measure", *files, *words])
            for name, value in variables.items():
                patch.setenv(name, value)
            script.main()
        return json.loads((tmp_path / "results.json").read_text())

    yield bench
    script.signal.signal(script.signal.SIGTERM, handler)


@pytest.fixture
def only_a_hang_takes_time(bench, monkeypatch):
    """The clock stands still, and no timeout binds a worker that will answer, however loaded the machine is."""
    workers = importlib.import_module("peers.workers")
    ask = workers.Worker.ask

    def ask_patiently(worker, action, job, timeout):
        return ask(worker, action, job, timeout if os.environ.get(f"{action} {job.contender}") == "hang" else 600)

    monkeypatch.setattr(workers.Worker, "ask", ask_patiently)
    monkeypatch.setattr(workers, "time", SimpleNamespace(monotonic=lambda: 0))


@pytest.mark.usefixtures("only_a_hang_takes_time")
def test_a_peer_that_hangs_or_dies_loses_only_its_own_figure(bench):
    fates = {"warm trifast": "hang", "measure torch.compile": "die"}
    rows = bench("--rows", f"{BLOCK}.*inference", "--timeout", "3", **fates)["suites"]["pair"]
    even, odd = (rows[f"{BLOCK}, L {length}, inference"]["answers"] for length in (384, 385))
    assert (even["Warpkiln"]["value"], odd["Warpkiln"]["value"]) == (384, 385)
    assert even["torch.compile"]["failure"] == "its process died"
    assert even["trifast"]["failure"] == "no answer in 3 s"
    assert "max-autotune" not in even


@pytest.mark.usefixtures("only_a_hang_takes_time")
def test_a_slow_peer_is_stopped_when_the_time_to_compile_is_over(bench):
    words = "--rows", "transition, L 384, inference", "--also", "miniworld-engine", "--compile-seconds", "3"
    (row,) = bench(*words, **{"warm miniworld-engine": "hang"})["suites"]["pair"].values()
    assert row["answers"].pop("miniworld-engine")["failure"] == "no answer in 3 s"
    assert [each["value"] for each in row["answers"].values()] == [384] * 5


def test_a_run_that_is_stopped_keeps_what_it_has(bench, tmp_path):
    with pytest.raises(SystemExit, match="Stopped"):
        bench("--rows", BLOCK, **{"measure Warpkiln": "stop the run"})
    stored = json.loads((tmp_path / "results.json").read_text())
    assert list(stored["suites"]["pair"]) == [f"{BLOCK}, L 384, inference"]
    assert not stored["runs"]["1"]["finished"]


def test_the_page_shows_losses_published_figures_and_reruns(bench, tmp_path):
    pytest.importorskip("matplotlib")
    factors = {"factor torch.compile": "2", "factor miniworld-engine": "3", "factor Floor": "0.1"}
    bench("--rows", "transition", **factors, **{"measure portable": "die"})
    bench("--rows", "transition, L 384, training", "--peers", "torch.compile", **{"factor torch.compile": "0.5"})
    bench("--only", "render")
    page = (tmp_path / "page.md").read_text()
    assert "transition, L 384 | 38.4 | 384 | 384 | failed | 768 | 1,152 | 2.00 | best 103 | **0.27, a loss** |" in page
    assert "| 384 | failed | 192 <sup>run 2</sup> | **0.50, a loss** | best 532 | 1.39 |" in page
    assert "| transition, L 384, training, µs | 384 | 192 (torch.compile) | 0.50 |" in page
    assert "| transition, L 384, inference, µs | 384 | 103 (best, published) | 0.27 |" in page
    for text in (
        "A card",
        "from run 1 unless",
        "portable failed: its process died",
        "*Not measured.*",
        "max-autotune has no figures and miniworld-engine has 1 figure.",
    ):
        assert text in page
    assert sorted(file.name for file in (tmp_path / "page").iterdir()) == ["pair_inference.svg", "pair_training.svg"]
    assert "0.50 over torch.compile" in (tmp_path / "page/pair_training.svg").read_text()


@pytest.mark.parametrize(
    ("variables", "of_host"),
    [({}, 1), ({"error of z": "0.012"}, "its z is off by 0.012"), ({"compiles": ""}, "the bundle did not serve it")],
)
def test_the_trunks_host_counts_only_if_it_is_right_and_compiles_nothing(
    bench, monkeypatch, tmp_path, variables, of_host
):
    program = tmp_path / "program"
    program.write_text(f"#!{sys.executable} -S{TRUNK_PROGRAM}")
    program.chmod(0o755)
    monkeypatch.setattr("peers.trunk.WORKER_COMMAND", [program])
    words = "--suites", "trunk", "--rows", "pass, L 768", "--warpkiln", str(program), "--trunk-host", str(program)
    rows = bench(*words, **{"error of z": "0.01"} | variables)["suites"]["trunk"]
    found = {who: each.get("value") or each["failure"] for who, each in rows["pass, L 768"]["answers"].items()}
    if variables:
        assert found["Warpkiln"].startswith(of_host)
    else:
        assert found == {"Warpkiln": of_host, "BioNeMo-IR": 8, "Boltz compiled": 2, "Boltz eager": 8}
        assert rows["error of z, L 384"]["answers"]["Warpkiln"]["value"] == 1


def test_the_page_in_docs_is_that_of_its_results(bench, tmp_path):
    pytest.importorskip("matplotlib")
    docs = TOOLS.parent / "docs"
    (tmp_path / "results.json").write_bytes((docs / "performance/results.json").read_bytes())
    bench("--only", "render", "--page", str(tmp_path / "performance.md"))
    assert (tmp_path / "performance.md").read_text() == (docs / "performance.md").read_text()


def test_published_figures_belong_to_rows(bench):
    suites = importlib.import_module("peers.pooled").SUITES
    for suite, rows in importlib.import_module("peers.comparison").PUBLISHED["suites"].items():
        assert rows.keys() <= {row.name for row in suites[suite][1]}


def test_results_of_another_format_are_refused(bench, tmp_path):
    (tmp_path / "results.json").write_text('{"format": 2}')
    with pytest.raises(SystemExit, match="not of format 1"):
        bench()
