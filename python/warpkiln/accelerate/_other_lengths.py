"""Compiles, in the background, the kernels that inputs of other lengths will need."""

import os
import subprocess
import tempfile
import weakref
from collections.abc import Sequence

from warpkiln._cli import start_command
from warpkiln._network import Network
from warpkiln._runtime import Runtime

_LOWEST_PRIORITY = 19


def _stop(process: "subprocess.Popen[bytes]", folder: "tempfile.TemporaryDirectory[str]") -> None:
    process.kill()  # What it has compiled so far stays in the cache.
    process.wait()
    folder.cleanup()


class Prewarming:
    """`warpkiln prewarm` for these networks, on idle cores. It stops when this object or the program ends.

    A failure only means that a later call compiles for itself, and reports what goes wrong then.
    """

    def __init__(self, runtime: Runtime, networks: Sequence[Network], arch: str) -> None:
        folder = tempfile.TemporaryDirectory(prefix="warpkiln-")
        files = [os.path.join(folder.name, f"{index}.json") for index in range(len(networks))]
        for network, file in zip(networks, files, strict=True):
            network.save(file)
        self.process = start_command(["prewarm", *files, f"--arch={arch}"], runtime._variables())
        os.setpriority(os.PRIO_PROCESS, self.process.pid, _LOWEST_PRIORITY)
        weakref.finalize(self, _stop, self.process, folder)
