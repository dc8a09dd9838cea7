"""Runs the `warpkiln` executable that the wheel carries."""

import os
import signal
import sys
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

from warpkiln import _native
from warpkiln._errors import error_for

if TYPE_CHECKING:
    import subprocess

_EXECUTABLE = os.path.join(os.path.dirname(_native.__file__), "warpkiln")
_BAD_INPUT = 2


def site_packages() -> str:
    """Where the library is to look for NVIDIA's wheels. The working folder is no place to load a compiler from."""
    return ":".join(filter(os.path.isabs, sys.path))


def main() -> NoReturn:
    os.environ.setdefault("WARPKILN_SITE_PACKAGES", site_packages())
    # Python ignores these two, and the executable would inherit that.
    for ignored in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored, signal.SIG_DFL)
    os.execv(_EXECUTABLE, ["warpkiln", *sys.argv[1:]])


def start_command(words: Sequence[str], variables: Mapping[str, str]) -> "subprocess.Popen[bytes]":
    """The running command, whose output is dropped."""
    import subprocess

    nowhere = subprocess.DEVNULL
    return subprocess.Popen(
        [_EXECUTABLE, *words], env={**os.environ, **variables}, stdin=nowhere, stdout=nowhere, stderr=nowhere
    )


def run_command(words: Sequence[str], variables: Mapping[str, str]) -> dict[str, Any]:
    """The command's JSON report; a failure is raised."""
    # Imported late: they would double the time that `import warpkiln` takes.
    import json
    import subprocess

    done = subprocess.run(
        [_EXECUTABLE, *words, "--json"], env={**os.environ, **variables}, capture_output=True, errors="replace"
    )
    report: dict[str, Any] = json.loads(done.stdout or "{}")
    if done.returncode == 0:
        return report
    if failures := report.get("failures"):
        lines = (f"{failure['problem']} for {failure['arch']}: {failure['message']}" for failure in failures)
        raise error_for("compile_failed", "\n".join(lines))
    message = report.get("error", {}).get("message") or f"{_EXECUTABLE} ended with {done.returncode}: {done.stderr}"
    raise error_for("invalid_argument" if done.returncode == _BAD_INPUT else "unavailable", message)
