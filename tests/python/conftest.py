"""A process has one driver, so host/ (on the fake one) and gpu/ (on the real one) are run apart."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import warpkiln

pytest.register_assert_rewrite("equivariant")


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        for name in ("BUNDLES", "TRUSTED_KEYS", "RECORD", "COMPILE", "TUNE", "LOG"):
            patch.delenv(f"WARPKILN_{name}", raising=False)
        # The processes of pytest-xdist share one, so that no kernel is compiled twice.
        folder = tmp_path_factory.getbasetemp()
        cache = (folder.parent if "PYTEST_XDIST_WORKER" in os.environ else folder) / "cache"
        cache.mkdir(mode=0o700, exist_ok=True)
        patch.setenv("WARPKILN_CACHE_DIR", str(cache))
        yield


@pytest.fixture(scope="session")
def runtime(own_cache):
    return warpkiln.Runtime()


@pytest.fixture(scope="session")
def scale_folder():
    return Path(__file__).parents[2] / "examples/scale"


@pytest.fixture(scope="session")
def scale(runtime, scale_folder):
    return runtime.load_template(scale_folder).specialise(T="f32", WIDTH=64)


@pytest.fixture
def run(tmp_path):
    """Runs a command in a folder of its own, and requires it to succeed. A variable that is None is unset."""

    def run(*words, **variables):
        environment = {name: str(value) for name, value in (os.environ | variables).items() if value is not None}
        done = subprocess.run(words, env=environment, cwd=tmp_path, capture_output=True, text=True, timeout=600)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return run


@pytest.fixture
def run_python(run):
    return lambda code, **variables: run(sys.executable, "-c", textwrap.dedent(code), **variables)
