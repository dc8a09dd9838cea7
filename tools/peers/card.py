"""Describes the card, the machine and the packages of a run, in a worker."""

import contextlib
import os
from dataclasses import dataclass
from importlib import metadata
from typing import Any

import torch

from peers import timing

PACKAGES = (
    "warpkiln", "torch", "triton", "cupy-cuda12x", "cupy-cuda13x", "trifast", "miniworld-engine", "openequivariance",
    "e3nn", "mace-torch", "symmetrix-xl", "boltz", "bionemo-ir", "openfold3", "sevenn",
)  # fmt: skip


@dataclass(frozen=True)
class Row:
    name: str


def warm(row: Row, contender: str) -> dict[str, Any]:
    return {}


def measure(row: Row, contender: str) -> dict[str, Any]:
    versions = {"CUDA": str(torch.version.cuda)}
    for package in PACKAGES:
        with contextlib.suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return {
        "gpu": torch.cuda.get_device_name(),
        "cores": os.cpu_count(),
        "terabytes_per_second": timing.bytes_per_microsecond() / 1e6,
        "teraflops": timing.operations_per_microsecond() / 1e6,
        "versions": versions,
    }
