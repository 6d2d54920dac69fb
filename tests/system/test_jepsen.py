"""A slice of the fault harness in jepsen/."""

import json
import os
import shutil
import subprocess
import sys
from contextlib import closing

import pytest

from disks import MIB
from jepsen import ROOT, planted
from jepsen.catalog import WORKLOADS
from jepsen.cluster import DISK_MIB, Cluster, Machine
from jepsen.history import History
from network import inside, make_switch, may_make_namespaces

needs_root = pytest.mark.skipif(not may_make_namespaces(), reason="this needs root")


def harness(programs, out, *arguments):
    done = subprocess.run([sys.executable, "-m", "jepsen", "--out", out, *map(str, arguments)],
                          cwd=ROOT, env={**os.environ, "PONTOON_BIN": str(programs)}, text=True,
                          stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    assert done.returncode == 0, done.stdout


@needs_root
@pytest.mark.slow
@pytest.mark.parametrize("seed, nodes, seconds", [(1, 3, 22), (2, 5, 7)])
def test_no_promise_is_broken_under_mixed_faults(programs, tmp_path, seed, nodes, seconds):
    harness(programs, tmp_path, "--seed", seed, "--nodes", nodes, "--time", seconds)
    out = tmp_path / f"seed-{seed}"
    verdict = json.loads((out / "verdict.json").read_text())
    assert verdict["valid"] and verdict["faults"]
    assert all(verdict["operations"][name] for name in WORKLOADS)
    events = [json.loads(line) for line in (out / "history.jsonl").read_text().splitlines()]
    assert sum(event["type"] == "ok" for event in events) == sum(verdict["operations"].values())
    assert len((out / "history.edn").read_text().splitlines()) == len(events)
    page = (out / "report.html").read_text()
    assert all(f"<title>{name} " in page for name in verdict["faults"])


@needs_root
def test_a_power_cut_does_not_fill_a_freed_disk_again(programs, tmp_path):
    with inside(None), closing(Cluster(programs, tmp_path, tmp_path, History(), None)) as cluster:
        make_switch()
        cluster.mounts.tmpfs("images", DISK_MIB * MIB)
        cluster.machines.append(machine := Machine(cluster, "mds1", 1))
        machine.disk.fill()
        machine.stall_disk()
        machine.resume_disk()
        machine.free_disk()
        machine.lose_unsynced()
        assert shutil.disk_usage(machine.disk.path).free > DISK_MIB * MIB / 2


def test_each_planted_fault_has_a_patch_that_applies():
    assert sorted(path.stem for path in planted.PATCHES.iterdir()) == sorted(planted.HUNTS)
    for name in planted.HUNTS:
        planted.apply(name, ROOT, "--dry-run")


@pytest.mark.parametrize("source, count", [("b\n", 0), ("b\na\nb\na\n", 2)])
def test_a_patch_must_fit_exactly_one_place(monkeypatch, tmp_path, source, count):
    monkeypatch.setattr(planted, "ROOT", tmp_path)
    monkeypatch.setattr(planted, "PATCHES", tmp_path)
    (tmp_path / "x.c").write_text(source)
    (tmp_path / "x.patch").write_text("--- a/x.c\n+++ b/x.c\n@@ -2 +2 @@\n-a\n+c\n")
    with pytest.raises(ValueError, match=f"fits {count} places"):
        planted.apply("x", tmp_path)


@needs_root
@pytest.mark.long
def test_each_planted_fault_is_caught(programs, tmp_path):
    harness(programs, tmp_path, "planted")
