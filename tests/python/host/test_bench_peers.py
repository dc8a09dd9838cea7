"""The pair-stack benchmark's handling of its workers, with a script in their place."""

import importlib
import sys
from pathlib import Path

WORKER = """
import json, os, sys, time
for line in sys.stdin:
    action, row, contender = json.loads(line)
    if contender == "trifast":
        time.sleep(60)
    if contender == "torch.compile" and action == "measure":
        os._exit(1)
    print(json.dumps({"microseconds": row["length"]} if action == "measure" else {}), flush=True)
"""


def test_a_peer_that_hangs_or_dies_loses_only_its_own_figure(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[3] / "tools")
    pair_stack = importlib.import_module("peers.pair_stack")
    monkeypatch.setattr(pair_stack, "WORKER_COMMAND", [sys.executable, "-S", "-c", WORKER])
    monkeypatch.setattr(pair_stack, "WORKERS", 1)
    rows = [pair_stack.Row("triangle_attention_block", length) for length in (384, 385)]
    first, second = (answers for _, answers in pair_stack.run(rows, ["Warpkiln", "torch.compile", "trifast"], 3))
    assert first == {
        "Warpkiln": {"microseconds": 384},
        "torch.compile": {"failure": "its process died"},
        "trifast": {"failure": "no answer in 3 s; raise --timeout"},
    }
    assert second == {"Warpkiln": {"microseconds": 385}}
