"""Follows each walk-through in an empty folder, on this machine's GPU or else on the fake driver.

A block is saved as a file if the sentence before it says so. A shell block is run, and each line of a text block must
be in what the last one printed.
"""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[3]
BLOCK = re.compile(r"(?:\bas\s`(?P<file>[\w./]+)`\.\n\n)?```(?P<language>\w+)\n(?P<text>.*?)```", re.DOTALL)


def setting(name):
    return Path(os.environ.get(name) or pytest.skip(f"{name} is not set; run tools/test_python.sh"))


def joined(name, *folders):
    return {name: os.pathsep.join(filter(None, [*map(str, folders), os.environ.get(name)]))}


@pytest.fixture(scope="module", params=["tree", "wheel"] if "WARPKILN_TEST_WHEEL" in os.environ else ["tree"])
def installed(request):
    """The variables that docs/installing.md has the reader set. A release has the command twice, and each is tried."""
    prefix, fake_driver = setting("WARPKILN_TEST_PREFIX"), setting("WARPKILN_TEST_FAKE_DRIVER").parent
    libraries = next(prefix.glob("**/libwarpkiln.so")).parent
    doctor = subprocess.run([prefix / "bin/warpkiln", "doctor", "--json"], capture_output=True, check=False)
    driver = [] if json.loads(doctor.stdout)["gpus"] else [fake_driver]
    commands = [prefix / "bin", Path(sys.executable).parent]
    return (
        {"CHECKOUT": CHECKOUT, "CUDA_HOME": setting("WARPKILN_TEST_CUDA_HEADERS").parent}
        | joined("PATH", *(commands if request.param == "tree" else reversed(commands)))
        | joined("PKG_CONFIG_PATH", libraries / "pkgconfig")
        | joined("LIBRARY_PATH", fake_driver)
        | joined("LD_LIBRARY_PATH", libraries, *driver)
    )


@pytest.fixture
def follow(installed, run, tmp_path):
    def follow(page, **variables):
        printed = ""
        for block in BLOCK.finditer((CHECKOUT / "docs" / page).read_text()):
            if block["file"]:
                (tmp_path / block["file"]).parent.mkdir(exist_ok=True)
                (tmp_path / block["file"]).write_text(block["text"])
            elif block["language"] == "sh":
                printed = run("bash", "-euo", "pipefail", "-c", block["text"], **installed | variables)
            else:
                assert block["language"] == "text", f"nothing says what to do with:\n{block['text']}"
                for line in block["text"].splitlines():
                    assert " ".join(line.split()) in " ".join(printed.split())
        return printed

    return follow


def test_walkthrough_of_a_kernel(follow):
    assert "0 compiled" in follow("walkthrough-kernel.md")


def test_walkthrough_of_a_structure_model(follow):
    kernels = json.loads(follow("walkthrough-structure.md"))["kernels"]
    assert kernels["bundle_hits"] > 0
    assert kernels["compiles"] == kernels["cache_hits"] == 0


def test_walkthrough_of_a_potential(follow):
    pytest.importorskip("torch", reason="PyTorch is not installed; set PYTHON to an interpreter that has it")
    # PyTorch must not take the fake driver for a GPU.
    printed = follow("walkthrough-potential.md", LD_LIBRARY_PATH=None, PYTHONPATH=setting("WARPKILN_TEST_MACE"))
    assert int(re.search(r"(\d+) modules run on Warpkiln", printed)[1]) > 0
    assert float(re.search(r"largest force is (\S+)", printed)[1]) > 1e-3
