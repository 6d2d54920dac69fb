"""A cluster at rest and under load."""

from __future__ import annotations

import os
import re
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Callable

from stage import Stage, settle, verdict

from cluster import Cluster

MEMORY_TARGET_MIB = 100
CPU_TARGET_PERCENT = 2
SOAK_FILE_BYTES = 64 * 2**20


def cpu_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rsplit(")", 1)[1].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def resident_mib(pid: int) -> float:
    return int(re.findall(r"VmRSS:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[0]) / 1024


def idle(stage: Stage) -> list[dict[str, Any]]:
    """The memory and processor time of each process at rest"""
    seconds = stage.options.idle
    with stage.cluster() as cluster:
        settle(cluster)
        leader, pids = cluster.leader(), cluster.pids()
        before = {name: cpu_seconds(pid) for name, pid in pids.items()}
        time.sleep(seconds)
        rows: list[dict[str, Any]] = [
            {"name": name, "leader": name == leader, "memory_mib": resident_mib(pid),
             "cpu_percent": 100 * (cpu_seconds(pid) - before[name]) / seconds}
            for name, pid in pids.items()]
    print(f"Idle. Targets {MEMORY_TARGET_MIB} MiB and {CPU_TARGET_PERCENT}% of a core")
    for row in rows:
        met = row["memory_mib"] < MEMORY_TARGET_MIB and row["cpu_percent"] < CPU_TARGET_PERCENT
        print(f"  {row['name'] + (' (leader)' if row['leader'] else ''):14}"
              f"{row['memory_mib']:6.1f} MiB{row['cpu_percent']:6.2f}%  {verdict(met)}")
    return rows


def bench_meta(cluster: Cluster, files: int, *where: str) -> list[Any]:
    rows: list[Any] = cluster.json("bench", "meta", "--files", files, *where)["results"]
    return rows


def highest_term(cluster: Cluster) -> int:
    return max(int(cluster.api("GET", "/v1/status", node=node).json["term"])
               for node in cluster.nodes)


def repeat_for(seconds: float, *works: Callable[[], int]) -> list[int]:
    """Runs them side by side, again and again, and sums the results of each."""
    deadline, failed = time.monotonic() + seconds, threading.Event()

    def repeat(work: Callable[[], int]) -> int:
        total = 0
        try:
            while time.monotonic() < deadline and not failed.is_set():
                total += work()
        except BaseException:
            failed.set()
            raise
        return total

    with ThreadPoolExecutor(len(works)) as pool:
        return list(pool.map(repeat, works))


def soak(stage: Stage) -> dict[str, Any]:
    """Elections under metadata and data load, while a spinning process takes each core"""
    content, spinners = os.urandom(SOAK_FILE_BYTES), len(os.sched_getaffinity(0))
    with stage.cluster() as cluster, ExitStack() as stack:
        def metadata() -> int:
            return sum(row["operations"] for row in bench_meta(cluster, stage.options.files))

        def data() -> int:
            cluster.run_bytes("fs", "put", "-", "/data/soak", stdin=content)
            same = cluster.run_bytes("fs", "get", "/data/soak", "-").stdout == content
            assert same, "the file read back differs"
            return len(content)

        for _ in range(spinners):
            # A session each, as the servers have: the scheduler may share the cores by session.
            spinner = subprocess.Popen(["setpriv", "--pdeathsig", "KILL", "sh", "-c",
                                        "while :; do :; done"], start_new_session=True)
            stack.callback(stack.enter_context(spinner).kill)
        first_term, start = highest_term(cluster), time.monotonic()
        operations, written = repeat_for(60 * stage.options.minutes, metadata, data)
        elections, seconds = highest_term(cluster) - first_term, time.monotonic() - start
        if elections:
            for node in cluster.nodes:
                print(f"The end of the log of {node}:", *cluster.log(node).splitlines()[-20:],
                      sep="\n  ")
    print(f"Soak of {seconds:.0f} s beside {spinners} spinning processes: {operations} metadata "
          f"operations, {written >> 20} MiB written and read, {elections} elections. "
          f"Target none: {verdict(elections == 0)}")
    return {"seconds": seconds, "operations": operations, "bytes": written, "elections": elections}
