"""The background compile that `accelerate` starts for the lengths that it has not seen."""

import os

from small_network import small_network

import warpkiln
from warpkiln.accelerate._other_lengths import Prewarming


def test_it_fills_the_cache_at_the_lowest_priority(tmp_path):
    runtime = warpkiln.Runtime(cache_dir=tmp_path / "cache")
    prewarming = Prewarming(runtime, [small_network()], "sm_90")
    assert os.getpriority(os.PRIO_PROCESS, prewarming.process.pid) == 19
    assert prewarming.process.wait() == 0
    small_network().save(tmp_path / "net.json")
    report = runtime.prewarm(tmp_path / "net.json", arch="sm_90")
    assert report["compiled"] == 0 < report["cached"]


def test_it_stops_and_leaves_no_files_when_it_is_dropped(tmp_path):
    prewarming = Prewarming(warpkiln.Runtime(cache_dir=tmp_path / "cache"), [small_network()], "sm_90")
    process, saved = prewarming.process, prewarming.process.args[2]
    assert os.path.exists(saved)
    del prewarming
    assert process.returncode is not None
    assert not os.path.exists(saved)
