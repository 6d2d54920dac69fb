"""One run: a new cluster, work under faults, final reads, and the verdict."""

from __future__ import annotations

import json
import shutil
import tempfile
import threading
import time
import traceback
from collections import Counter
from contextlib import closing
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, Callable

from network import inside, make_switch

from . import report
from .catalog import WORKLOADS
from .cluster import PATIENCE_S, Cluster, Stuck
from .faults import FAULTS, Nemesis
from .history import NEMESIS, OK, History
from .workloads import Process, drive

DATA_SERVERS = 3
MAX_PROBLEMS = 10  # Of each checker, in a verdict.
WIND_DOWN_S = 3  # After a violation, since the cluster may never answer again.


@dataclass(frozen=True)
class Plan:
    seed: int = 1
    time: float = 60
    nodes: int = 3
    copies: int = 2
    workloads: list[str] = field(default_factory=lambda: list(WORKLOADS))
    faults: list[str] = field(default_factory=lambda: list(FAULTS))
    until_violation: bool = False  # Checks all along, which is too slow for a long run.


def find_faketime() -> Path:
    for path in Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1"):
        return path
    raise FileNotFoundError("the fault 'clock' needs the package libfaketime")


class Run:
    def __init__(self, plan: Plan, cluster: Cluster) -> None:
        self.plan = plan
        self.cluster = cluster
        self.history = cluster.history
        self.workloads = [WORKLOADS[name](cluster, plan.seed, plan.copies)
                          for name in plan.workloads]
        self.stop = threading.Event()
        self.problems: dict[str, list[str]] = {
            "servers": cluster.problems, "errors": [], "progress": [], "fsck": []}

    def guard(self, who: str, work: Callable[[], None]) -> None:
        """Whatever goes wrong ends the run early, and is part of the verdict."""
        try:
            work()
            return
        except Stuck as stuck:
            self.problems["progress"].append(f"{who}: {stuck}")
        except Exception as error:
            self.problems["errors"].append(f"{who}: {error!r}")
            with open(self.cluster.out / "errors.log", "a") as log:
                log.write(f"{self.history.now():.3f} {who}: {traceback.format_exc()}\n")
        self.stop.set()

    def _spawn(self, who: str, work: Callable[[], None]) -> threading.Thread:
        thread = threading.Thread(target=self.guard, args=[who, work], name=who, daemon=True)
        thread.start()
        return thread

    def _violations(self) -> dict[str, list[str]]:
        return {workload.name: workload.check(self.history.of(workload.name))
                for workload in self.workloads}

    def _is_decided(self) -> bool:
        return self.plan.until_violation and any(self._violations().values())

    def _join(self, threads: list[threading.Thread]) -> None:
        deadline = time.monotonic() + 2 * PATIENCE_S
        for thread in threads:
            while thread.is_alive() and not self.cluster.is_broken and time.monotonic() < deadline:
                if self._is_decided():
                    deadline = min(deadline, time.monotonic() + WIND_DOWN_S)
                thread.join(0.2)
            if thread.is_alive():
                self.problems["progress"].append(f"{thread.name} did not finish")

    def _prepare(self) -> dict[str, Callable[[], None]]:
        clients: dict[str, Callable[[], None]] = {}
        for workload in self.workloads:
            for work in workload.prepare(Process(workload, self.history.new_process())):
                process = Process(workload, self.history.new_process())
                steps = work(process)
                next(steps)
                clients[f"{workload.name} process {process.number}"] = partial(
                    drive, process, steps, self.stop)
        # So that a server which never syncs loses the work, which is checked, not its setting.
        for machine in self.cluster.machines:
            machine.stall_disk()
            machine.resume_disk()
        return clients

    def _await_repair(self) -> None:
        self.cluster.await_answer("/v1/status", lambda status: status["health"] == "ok")

    def _fsck(self) -> None:
        for _ in range(5):  # A failover ends a scan.
            self.cluster.insist("POST", "/v1/fsck")
            while (answer := self.cluster.api("GET", "/v1/fsck"))[1].get("state") == "running":
                time.sleep(0.1)
            if answer[0] == 200:
                if answer[1]["state"] != "clean":
                    self.problems["fsck"].append(f"{answer[1]['state']}: {answer[1]['findings']}")
                return
        raise Stuck("no scan came to its end")

    def perform(self) -> None:
        self.cluster.up(self.plan.nodes, DATA_SERVERS)
        threads = [self._spawn(who, work) for who, work in self._prepare().items()]
        nemesis = Nemesis(self.cluster, self.plan.seed, self.plan.faults, self.stop)
        threads += [self._spawn(f"{lane.name} faults", lane.run) for lane in nemesis.lanes]
        deadline = time.monotonic() + self.plan.time
        while time.monotonic() < deadline and not self.stop.wait(0.5):
            if self.cluster.problems or self._is_decided():
                break
        self.stop.set()
        self._join(threads)
        if self.problems["progress"] or self.cluster.is_broken or self._is_decided():
            return
        self._join([self._spawn("repair", self._await_repair)])
        self._join([self._spawn(f"final {workload.name}", partial(
            workload.finish, Process(workload, self.history.new_process())))
            for workload in self.workloads] + [self._spawn("fsck", self._fsck)])

    def verdict(self) -> dict[str, Any]:
        problems = self._violations() | self.problems
        done = Counter(op.workload for op in self.history.ops if op.type == OK)
        problems["progress"] += [f"{name} finished no operation" for name in self.plan.workloads
                                 if not done[name]]
        return {
            "valid": not any(problems.values()),
            "plan": asdict(self.plan),
            "leader_changes": max(len(self.cluster.reigns) - 1, 0),
            "operations": {name: done[name] for name in self.plan.workloads},
            "kinds": dict(Counter(f"{op.workload} {op.f} {op.type}" for op in self.history.ops
                                  if op.workload != NEMESIS)),
            "faults": dict(Counter(op.f for op in self.history.of(NEMESIS))),
            "problems": {name: found[:MAX_PROBLEMS] for name, found in problems.items()},
        }


def run(plan: Plan, programs: Path, out: Path) -> dict[str, Any]:
    """Leaves its files in `out`, in place of an earlier run's, and returns the verdict."""
    if (out / "verdict.json").exists():
        shutil.rmtree(out)
    out.mkdir(parents=True, exist_ok=True)
    history = History()
    faketime = find_faketime() if "clock" in plan.faults else None
    with inside(None), tempfile.TemporaryDirectory(prefix="jepsen-") as scratch:
        make_switch()
        with closing(Cluster(programs, Path(scratch), out, history, faketime)) as cluster:
            this = Run(plan, cluster)
            try:
                this.guard("the run", this.perform)
            finally:
                this.stop.set()
            verdict = this.verdict()
            history.save(out)
    (out / "verdict.json").write_text(json.dumps(verdict, indent=2) + "\n")
    (out / "report.html").write_text(report.page(verdict, history, cluster.reigns))
    return verdict
