"""Fills a disk cache, or finds in it the kernels that another process put there."""

import contextlib
import os
import sqlite3
import statistics
import time
from pathlib import Path
from typing import Any

import torch

import warpkiln
from peers.growth import Row

KERNELS = 100
SOURCE = "__global__ void scale(float* data) { data[threadIdx.x] *= FACTOR; }"
# Compiling every entry would take an hour, so the others are copies under random keys.
COPIES = """
BEGIN IMMEDIATE;
CREATE TEMP TABLE copies AS SELECT * FROM kernels WHERE id = {last};
WITH RECURSIVE numbers(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < {count} - 1)
INSERT INTO copies SELECT copies.* FROM copies, numbers;
UPDATE copies SET id = {last} + rowid, recipe = randomblob(length(recipe));
INSERT INTO kernels SELECT * FROM copies;
INSERT INTO cubins SELECT copies.id, cubin FROM copies, cubins WHERE cubins.id = {last};
UPDATE totals SET entries = entries + {count}, bytes = bytes + (SELECT sum(bytes) FROM copies);
DROP TABLE copies;
COMMIT;
"""


def request(runtime: warpkiln.Runtime, factor: int) -> None:
    runtime.compile(SOURCE, entry="scale", defines={"FACTOR": factor})


def fill(entries: int) -> None:
    """The kernels that will be sought lie evenly among the copies."""
    for factor in range(KERNELS):
        request(warpkiln.Runtime(), factor)
        (file,) = Path(os.environ["WARPKILN_CACHE_DIR"]).rglob("kernels.db")
        with contextlib.closing(sqlite3.connect(file)) as database:
            (last,) = database.execute("SELECT max(id) FROM kernels").fetchone()
            database.executescript(COPIES.format(last=last, count=entries // KERNELS - 1))


def resident_bytes() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def warm(row: Row, contender: str) -> dict[str, Any]:
    torch.cuda.synchronize()
    if row.fills:
        fill(row.entries)
    return {}


def measure(row: Row, contender: str) -> dict[str, Any]:
    before, runtime, times = resident_bytes(), warpkiln.Runtime(), []
    for factor in range(KERNELS):
        began = time.perf_counter()
        request(runtime, factor)
        times.append(time.perf_counter() - began)
    if runtime.counters()["cache_hits"] != KERNELS:
        return {"failure": "the cache did not hold its kernels"}
    return {"microseconds": 1e6 * statistics.median(times), "mebibytes": (resident_bytes() - before) / 2**20}
