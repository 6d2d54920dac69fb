"""Snapshots that are sent to a replica, which is promoted at the end."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from .cluster import API_PORT, TOKEN
from .history import Op
from .pnfs import Mirrors
from .workloads import Cells, Process, Snapshots, Steps, Work


class Replicas(Snapshots):
    """The cluster is its own other site, which it reaches through its API as it would any."""

    name = "replicas"
    SOURCE, REPLICA = "east", "west"
    PATH = f"/v1/volumes/{SOURCE}/replication"

    def prepare(self, process: Process) -> Sequence[Work]:
        self.make_volume(self.SOURCE)
        Cells(process.mirrors(), self.SOURCE, create=0o644).close()
        self.cluster.insist("POST", self.PATH, {
            "endpoints": [f"https://{machine.ip}:{API_PORT}" for machine in self.cluster.machines
                          if machine.is_node],
            "token": TOKEN, "ca": (self.cluster.scratch / "ca.pem").read_text(),
            "volume": self.REPLICA, "every_ms": 10**9, "keep": 20})
        self.cluster.await_answer(self.PATH, lambda state: bool(state["snapshot"]))
        self.export(self.REPLICA)
        return [partial(self.write, self.SOURCE), self.send]

    def send(self, process: Process) -> Steps:
        """A snapshot is read at both sites, and the checker wants the same of both."""
        mirrors = process.mirrors()
        while True:
            yield 0.5
            with process.record(self.SOURCE, "snapshot") as taking:
                state = self.cluster.insist("POST", f"{self.PATH}/sync")
                awaited = state["awaited_serial"]
                while state["serial"] <= awaited:
                    assert state["state"] != "refused", state["problem"]
                    yield 0.1
                    state = self.cluster.insist("GET", self.PATH)
                taking.value = state["snapshot"]
            self.read_both(process, mirrors, taking)

    def read_both(self, process: Process, mirrors: Mirrors, taking: Op) -> None:
        self.read(process, mirrors, self.SOURCE, taking)
        self.read(process, mirrors, self.SOURCE, taking, self.REPLICA)

    def finish(self, process: Process) -> None:
        with process.record(self.SOURCE, "snapshot") as taking:
            awaited = self.cluster.insist("POST", f"{self.PATH}/sync")["awaited_serial"]
            self.cluster.await_answer(self.PATH, lambda state: state["serial"] > awaited)
            taking.value = self.cluster.insist(
                "POST", f"/v1/volumes/{self.REPLICA}/replication/promote")["snapshot"]
        mirrors = process.mirrors()
        self.read_both(process, mirrors, taking)
        with process.record(self.SOURCE, "read", taking.value) as op:
            op.result = Cells(mirrors, self.REPLICA).read_and_close()
