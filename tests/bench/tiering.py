"""Tiering to an S3 store, beside rclone copying the same files there."""

from __future__ import annotations

import os
import re
import subprocess
import time
from contextlib import closing
from pathlib import Path
from typing import Any

from stage import Stage

import s3
from cluster import Cluster, wait_until
from targets import check, print_checks, ratios, spread

MIB = 2**20
LEAST_SHARE = 0.8
SMALL_BYTES = 64 * 1024
REST_S = 1.2  # Longer than the objective's time.


def rclone_seconds(store: s3.Store, source: Path, prefix: str) -> float:
    """With its defaults. It inherits nothing, and is given its endpoint and keys."""
    settings = {"TYPE": "s3", "PROVIDER": "Minio", "ENV_AUTH": "false", "REGION": "us-east-1",
                "ENDPOINT": f"http://{store.address}", "ACCESS_KEY_ID": s3.KEY_ID,
                "SECRET_ACCESS_KEY": s3.SECRET}
    env = {"PATH": os.environ["PATH"], "HOME": str(store.home), "RCLONE_CONFIG": "/dev/null",
           "AWS_EC2_METADATA_DISABLED": "true",
           **{f"RCLONE_CONFIG_STORE_{name}": value for name, value in settings.items()}}
    target = f"store:{s3.BUCKET}/{prefix}"
    began = time.monotonic()
    subprocess.run(["rclone", "copy", source, target], env=env, check=True, start_new_session=True)
    seconds = time.monotonic() - began
    subprocess.run(["rclone", "delete", target], env=env, check=True)
    return seconds


def memory_mib(pid: int, field: str) -> float:
    return int(re.findall(rf"{field}:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[0]) / 1024


def await_copies(cluster: Cluster, on_data_servers: int, in_store: int) -> None:
    leader = cluster.leader()

    def is_so() -> bool:
        time.sleep(0.03)
        servers = cluster.api("GET", "/v1/data-servers", node=leader).json
        return [sum(each["copies"] - each["dead_copies"] for each in servers
                    if each["object_store"] == cold) for cold in (False, True)] == [
                        on_data_servers, in_store]
    wait_until(is_so, "the data to move", 600)


def await_rest(cluster: Cluster) -> None:
    wait_until(lambda: not any("remove" in job["name"] or "pool" in job["name"]
                               for job in cluster.json("job", "list")), "removals to end", 600)
    os.sync()


def tier_once(cluster: Cluster, source: Path) -> tuple[float, float]:
    """The seconds until no data server has a copy, and by how much the leader grew meanwhile."""
    cluster.run("fs", "put", "-r", source, "/data/set")
    time.sleep(REST_S)
    await_rest(cluster)
    segments = sum(each["copies"] for each in cluster.json("ds", "list")) // 2
    pid = cluster.pid(cluster.leader())
    Path(f"/proc/{pid}/clear_refs").write_text("5")  # Resets its peak.
    before, began = memory_mib(pid, "VmRSS"), time.monotonic()
    cluster.run("objective", "set", "/data/set", "--after", "1s:tier=cold")
    await_copies(cluster, 0, segments)
    seconds, growth = time.monotonic() - began, memory_mib(pid, "VmHWM") - before
    cluster.run("fs", "rm", "-r", "/data/set")
    await_copies(cluster, 0, 0)
    await_rest(cluster)
    return seconds, growth


def compare(stage: Stage, cluster: Cluster, store: s3.Store, count: int, size: int) -> Any:
    ours, theirs, growths = [], [], []
    with stage.scratch() as source:
        for number in range(count):
            (source / f"f{number}").write_bytes(os.urandom(size))
        for _ in range(stage.options.turns):
            os.sync()
            theirs.append(count * size / MIB / rclone_seconds(store, source, "rclone"))
            seconds, growth = tier_once(cluster, source)
            ours.append(count * size / MIB / seconds)
            growths.append(growth)
    what = f"{count} files of {size // 1024} KiB"
    print(f"{what}: {spread(ours)} MiB/s tiered, {spread(theirs)} MiB/s by rclone")
    return [check(f"{what}: tiering / rclone", ratios(ours, theirs), "x", at_least=LEAST_SHARE),
            check(f"{what}: the leader grows by", growths, " MiB")]


def tier(stage: Stage) -> dict[str, Any]:
    """Tiering large and small files to MinIO, against rclone"""
    options = stage.options
    with closing(s3.Store(stage.home / "s3")) as store, stage.cluster() as cluster:
        cluster.run("ds", "add", "cold", store.start().url("pontoon"), "--label", "tier=cold",
                    "--credentials", store.credentials)
        checks = [*compare(stage, cluster, store, options.streams, options.size * MIB),
                  *compare(stage, cluster, store, options.files, SMALL_BYTES)]
    print()
    print_checks(checks)
    return {"checks": checks}
