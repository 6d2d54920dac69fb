"""What many files do to rates, memory, space and the time to restart."""

from __future__ import annotations

import json
import os
import re
import shutil
import subprocess
import sys
import time
from collections import defaultdict
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any, Iterator

from stage import Stage, settle

import nfs4
from cluster import Cluster, wait_until
from load import cpu_seconds
from meter import metric, run_work
from targets import Check, check, print_checks, print_table, ratios, spread

BASE_FILES = 100000
SHAPES = {"spread": "--dir-files=1000", "one directory": "--shared-dir"}
MUTATIONS = ("create", "touch_random", "rename", "remove")
LOOKUPS_PER_MUTATION = 4  # They are fast, and too few would be over in a blink.
MUTATION_SHARE, LOOKUP_SHARE = 0.7, 0.35
MEMORY_MIB, FILE_BYTES, RESTART_S = 1024, 200, 2
QUIET_CORES, QUIET_LIMIT_S = 0.1, 600
BATCH_S = 3  # Applied changes reach RocksDB within this time; see kv/writer.c.

Trees = dict[str, dict[str, Any]]  # The path and the number of files, for each of SHAPES.


def fill(stage: Stage, cluster: Cluster, files: int) -> Trees:
    trees = {}
    for (shape, flag), count in zip(SHAPES.items(), (files - files // 10, files // 10)):
        report = run_work(stage.programs, cluster, ["create"], count, flag, "--keep",
                          "--slots=64")
        rate = report["results"]["create"]["per_second"]
        trees[shape] = {"path": report["path"], "files": count, "fill_per_second": rate}
        print(f"  Made {count:,} files ({shape}) at {rate:,}/s", file=sys.stderr)
    return trees


@contextmanager
def filled(stage: Stage, home: Path, files: int) -> Iterator[tuple[Cluster, Trees]]:
    """Takes up the cluster in `home` if it was filled to the end."""
    note = home / "filled.json"
    kept = json.loads(note.read_text()) if note.exists() else None
    assert kept or not home.exists(), f"{home} was not filled to the end; remove it"
    with closing(Cluster(stage.programs, home)) as cluster:
        cluster.port = kept["port"] if kept else cluster.port
        settle(cluster.up())
        trees = kept["trees"] if kept else fill(stage, cluster, files)
        note.write_text(json.dumps({"port": cluster.port, "trees": trees}))
        yield cluster, trees


def wait_for_quiet(cluster: Cluster) -> None:
    """Compaction goes on after the work that caused it."""
    def is_quiet() -> bool:
        pids = list(map(cluster.pid, cluster.nodes))
        before = sum(map(cpu_seconds, pids))
        time.sleep(0.5)
        return sum(map(cpu_seconds, pids)) - before <= 0.5 * QUIET_CORES
    wait_until(is_quiet, "compaction to end", QUIET_LIMIT_S)


def measure_rates(stage: Stage, cluster: Cluster, shape: str, tree: dict[str, Any]) -> Any:
    files = stage.options.files
    flags = [f"--reuse={tree['path']}", f"--kept-files={tree['files']}", SHAPES[shape]]
    rows = run_work(stage.programs, cluster, ["lookup_random"], LOOKUPS_PER_MUTATION * files,
                    *flags)["results"]
    rows.update(run_work(stage.programs, cluster, MUTATIONS, files, *flags)["results"])
    wait_for_quiet(cluster)
    return rows


def peak_mib(cluster: Cluster, node: str) -> float:
    status = Path(f"/proc/{cluster.pid(node)}/status").read_text()
    return int(re.findall(r"VmHWM:\s+(\d+)", status)[0]) / 1024


def restart_a_follower(cluster: Cluster) -> float:
    """Seconds from its start until it has applied all, and so could lead at once."""
    node, wanted = cluster.followers()[0], metric(cluster, cluster.leader(), "raft_commit_index")

    def has_caught_up() -> bool:
        with suppress(OSError):
            return metric(cluster, node, "raft_applied_index") >= wanted
        return False

    cluster.kill(node)
    start = time.monotonic()
    cluster.restart(node)
    wait_until(has_caught_up, f"{node} to catch up", QUIET_LIMIT_S)
    return time.monotonic() - start


def restart_all_nodes(cluster: Cluster, path: str) -> float:
    """Seconds from their start until a client has looked `path` up."""
    client = nfs4.Client(cluster.port)
    cluster.kill(*cluster.nodes)
    start = time.monotonic()
    for node in cluster.nodes:
        cluster.restart(node)
    client.run(*nfs4.walk(path))
    return time.monotonic() - start


def table_bytes(store: Path) -> int:
    return sum(path.stat().st_size for path in store.glob("*.sst"))


def compacted_bytes(store: Path, copy: Path) -> int:
    """Of a copy of a stopped node's store, so that the next run finds the store as it was."""
    shutil.copytree(store, copy, ignore=shutil.ignore_patterns("*.sst"))
    for table in store.glob("*.sst"):
        os.link(table, copy / table.name)
    subprocess.run(["ldb", f"--db={copy}", "--try_load_options", "compact"], check=True,
                   stdout=subprocess.DEVNULL)
    return table_bytes(copy)


def judge_rates(rows: dict[tuple[str, str], dict[str, list[Any]]]) -> Iterator[Check]:
    lines = []
    for (shape, work), sizes in rows.items():
        base, full = [[row["per_second"] for row in sizes[size]] for size in ("base", "full")]
        costs = [spread([row["ordering_us_per_op"] for row in sizes[size] if not row["elections"]])
                 for size in ("base", "full")]
        lines.append([f"{work}, {shape}", spread(base), spread(full), *costs])
        yield check(f"{work} at full size, {shape}", ratios(full, base), "x",
                    at_least=MUTATION_SHARE if work in MUTATIONS else LOOKUP_SHARE)
    print_table(["WORK", "PER SECOND, SMALL", "FULL", "ORDERING US, SMALL", "FULL"], lines)


def scale(stage: Stage) -> dict[str, Any]:
    """Rates, memory, space and restarts with many files, a tenth of them in one directory"""
    options, files = stage.options, max(stage.options.scale_files, 10)
    home = (Path(options.dir).resolve() if options.keep else stage.home) / f"pontoon-scale-{files}"
    rows: dict[tuple[str, str], dict[str, list[Any]]] = defaultdict(lambda: defaultdict(list))
    with filled(stage, home, files) as (cluster, trees):
        wait_for_quiet(cluster)
        with filled(stage, stage.home / "base", min(BASE_FILES, files)) as base:
            sizes = [("base", *base), ("full", cluster, trees)]
            for turn in range(options.turns):
                for shape in SHAPES:
                    for size, each, its_trees in sizes[::-1] if turn % 2 else sizes:
                        for work, row in measure_rates(stage, each, shape,
                                                       its_trees[shape]).items():
                            rows[shape, work][size].append(row)
        peaks = {node: peak_mib(cluster, node) for node in cluster.nodes}
        one_s = restart_a_follower(cluster)
        all_s = restart_all_nodes(cluster, f"{trees['one directory']['path']}/f0")
        settle(cluster)
        time.sleep(BATCH_S)
        wait_for_quiet(cluster)
        peaks = {node: max(peak, peak_mib(cluster, node)) for node, peak in peaks.items()}
    store = home / cluster.nodes[0] / "data" / "store"
    print(f"{files:,} files against {min(BASE_FILES, files):,}. Peak memory: "
          + ", ".join(f"{node} {peak:.0f} MiB" for node, peak in peaks.items()) + "\n")
    checks = [
        *judge_rates(rows),
        check("peak memory of a node", [max(peaks.values())], " MiB", at_most=MEMORY_MIB),
        check("a restarted follower has caught up", [one_s], " s", at_most=RESTART_S),
        check("three restarted nodes serve", [all_s], " s", at_most=RESTART_S),
        check("store for each file, as it lies", [table_bytes(store) / files], " bytes")]
    if shutil.which("ldb"):
        checks.append(check("store for each file, compacted",
                            [compacted_bytes(store, stage.home / "compacted") / files], " bytes",
                            at_most=FILE_BYTES))
    print_checks(checks)
    if options.keep:
        print(f"The cluster is kept in {home}.")
    return {"files": files, "trees": trees, "peak_mib": peaks, "checks": checks,
            "rates": {f"{work}, {shape}": sizes for (shape, work), sizes in rows.items()}}
