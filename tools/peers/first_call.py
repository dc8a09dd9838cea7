"""The suite `first_call`: a convolution's first call in a new process, with empty caches and with those it left."""

import argparse
import re
import tempfile
from collections.abc import Iterator
from typing import Any

from peers import names, workers
from peers.equivariant_rows import FORWARD, LARGE, Row


def run(arguments: argparse.Namespace) -> Iterator[dict[str, Any]]:
    rows = [f"{LARGE}, first call, {state}" for state in ("cold", "warm")]
    contenders = [each for each in (names.OURS, names.OEQ) if each in (arguments.peers or [each])]
    if not any(re.search(arguments.rows, name) for name in rows):
        return
    with tempfile.TemporaryDirectory() as folder:
        jobs = [
            (
                workers.Job("first_call_worker", Row(LARGE, FORWARD, "f32"), contender),
                {name: f"{folder}/{contender}-{name}" for name in ("WARPKILN_CACHE_DIR", "CUDA_CACHE_PATH")},
            )
            for contender in contenders
        ]
        for name in rows:
            answers = list(workers.in_fresh_processes(jobs, arguments.timeout))
            yield {"name": name, "unit": "ms", "answers": dict(zip(contenders, answers, strict=True))}
