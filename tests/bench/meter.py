"""Runs `pontoon bench meta` step by step, and watches what each work costs the cluster."""

from __future__ import annotations

import json
import re
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any, Iterable

from load import cpu_seconds, highest_term

from cluster import Cluster

DRAIN_LIMIT_S = 600
DRAIN_POLL_S = 0.1
SOON_MS = 5000  # A job that is due later than this waits for its time, not for its turn.

Row = dict[str, Any]


def main_thread_seconds(pid: int) -> float:
    return int(Path(f"/proc/{pid}/task/{pid}/schedstat").read_text().split()[0]) / 1e9


def metric(cluster: Cluster, node: str, name: str) -> int:
    text = cluster.api("GET", "/metrics", node=node).body.decode()
    return int(re.findall(rf"^pontoon_{name} (\d+)$", text, re.MULTILINE)[0])


def drain(cluster: Cluster) -> None:
    """Waits until no job is due."""
    deadline = time.monotonic() + DRAIN_LIMIT_S
    while True:
        answer = cluster.api("GET", "/v1/jobs")
        if answer.status == 200 and all(job["next_attempt_ms"] > SOON_MS
                                        for job in answer.json["items"]):
            return
        assert time.monotonic() < deadline, f"jobs are still due: {answer.body[:500]!r}"
        time.sleep(DRAIN_POLL_S)


class Watch:
    """Of one work. Each method is called at the step of its name."""

    def __init__(self, cluster: Cluster, client: int) -> None:
        self._cluster = cluster
        drain(cluster)
        self._term, leader = highest_term(cluster), cluster.leader()
        self._leader = cluster.pid(leader)
        self._pids = {"client": [client], "leader": [self._leader],
                      "followers": [cluster.pid(node) for node in cluster.nodes if node != leader],
                      "data_servers": list(map(cluster.pid, cluster.data_servers))}
        self._start = self._stop = self._end = self._read_clocks()

    def _read_clocks(self) -> dict[str, float]:
        return {"wall": time.monotonic(), "ordering": main_thread_seconds(self._leader),
                **{name: sum(map(cpu_seconds, pids)) for name, pids in self._pids.items()}}

    def stop(self) -> None:
        self._stop = self._read_clocks()

    def counted(self) -> None:
        drain(self._cluster)
        self._end = self._read_clocks()
        self._elections = highest_term(self._cluster) - self._term

    def add_to(self, row: Row) -> None:
        end = self._end if row.get("backlog", {}).get("jobs") else self._stop
        row["drain_s"] = end["wall"] - self._stop["wall"]
        row["sustained_per_second"] = row["operations"] / (row["elapsed_us"] / 1e6 + row["drain_s"])
        row["elections"] = self._elections
        if not self._elections:
            for name in "ordering", *self._pids:
                row[f"{name}_us_per_op"] = (end[name] - self._start[name]) * 1e6 / row["operations"]


def run_work(programs: Path, cluster: Cluster | None, work: Iterable[str], files: int,
             *flags: str) -> Any:
    """Returns the report, with its results by name. Without a cluster, `flags` name a server."""
    command = [str(programs / "pontoon"), "bench", "meta", "--json", "--step", f"--files={files}",
               f"--work={','.join(work)}", *flags]
    watches: dict[str, Watch] = {}
    with tempfile.TemporaryFile() as output, subprocess.Popen(
            command, env=cluster.env if cluster else None, stdin=subprocess.PIPE, stdout=output,
            stderr=subprocess.PIPE, text=True, bufsize=1) as client:
        assert client.stdin and client.stderr
        errors = ""
        try:
            for line in client.stderr:
                step, _, name = line.strip().partition(" ")
                assert step != "failed", f"{' '.join(command)}: {line}"
                if step not in ("start", "stop", "counted"):
                    errors += line
                    continue
                if cluster and step == "start":
                    watches[name] = Watch(cluster, client.pid)
                elif cluster:
                    getattr(watches[name], step)()
                client.stdin.write("\n")
        except BaseException:
            client.kill()
            raise
        assert client.wait() == 0, f"{' '.join(command)}: {errors}"
        output.seek(0)
        report = json.load(output)
    report["results"] = {row["name"]: row for row in report["results"]}
    for name, watch in watches.items():
        watch.add_to(report["results"][name])
    return report
