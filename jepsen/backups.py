"""Backups are taken while a deaf client writes. At the end, those still held are rehearsed."""

from __future__ import annotations

import base64
import itertools
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import nfs4

from . import checkers
from .checkers import CELLS
from .cluster import NFS_PORT, PATIENCE_S, TOKEN
from .history import FAIL, Op
from .pnfs import tokens_in
from .workloads import WAYS, Cells, Process, Steps, Work, Workload


class Backups(Workload):
    """A backup promises what a snapshot does, so it has the same checker."""

    name = "backups"
    check = staticmethod(checkers.snapshots)
    KEPT = 2

    def prepare(self, process: Process) -> Sequence[Work]:
        self.make_volume(self.name)
        Cells(process.mirrors(), self.name, create=0o644).close()
        self.held: list[Op] = []
        self.back_up(process)
        return [self.write, self.take]

    def write(self, process: Process) -> Steps:
        cells = Cells(process.mirrors(back_channel=False), self.name)
        for token in itertools.count(1):
            yield 0.15
            with process.record(self.name, "write", token):
                cells.write(token % CELLS, token, process.random.choice(WAYS))

    def fetch(self, name: str) -> bool:
        """A failover ends the transfer."""
        with open(self.cluster.scratch / name, "wb") as file:
            for number in itertools.count():
                status, part = self.cluster.api("GET", f"/v1/backups/{name}/parts/{number}")
                if status == 404:
                    return False
                assert status == 200, part
                file.write(base64.b64decode(part["data"]))
                if part["last"]:
                    break
        return True

    def release(self, name: str) -> None:
        self.cluster.insist("DELETE", f"/v1/backups/{name}")
        (self.cluster.scratch / name).unlink()

    def back_up(self, process: Process) -> None:
        with process.record(self.name, "snapshot") as op:
            status, answer = self.cluster.api("POST", "/v1/backups", {})
            if status == 422:  # A data server is away.
                self.cluster.history.expect_cause(answer["detail"], "")
                op.type, op.result = FAIL, answer["detail"]
                return
            assert status == 201, answer
            op.value = answer["name"]
        if self.fetch(op.value):
            self.held.append(op)
        else:
            self.release(op.value)
        if len(self.held) > self.KEPT:
            self.release(self.held.pop(process.random.randrange(self.KEPT)).value)

    def take(self, process: Process) -> Steps:
        while True:
            yield 4
            self.back_up(process)

    @contextmanager
    def rehearsal(self, backup: Path) -> Iterator[nfs4.Client]:
        """On the clients' machine."""
        config, program = backup.with_suffix(".conf"), self.cluster.programs / "pontoon-mds"
        config.write_text(
            f"name = rehearsal\ndata_dir = {backup}.restored\ncluster_name = rehearsal\n"
            f"secret = {TOKEN}-too\nadmin_token = {TOKEN}\nnfs = 127.0.0.1:{NFS_PORT}\n"
            "open_networks = 127.0.0.1\nlog_size = 65M\n"
            "[members]\nrehearsal = 127.0.0.1:2060, 127.0.0.1:2050\n")
        with open(self.cluster.out / "rehearsal.log", "a") as log:
            subprocess.run([program, "restore", backup, "--read-only", "--config", config],
                           stdout=log, stderr=log, check=True, timeout=PATIENCE_S)
            with subprocess.Popen(["setpriv", "--pdeathsig", "KILL", program, "--config", config],
                                  stdout=log, stderr=log) as server:
                try:
                    yield nfs4.Client(NFS_PORT)
                finally:
                    server.kill()

    def read(self, client: nfs4.Client) -> list[int]:
        paths = [f"{self.name}/{name}" for name in "fg"]
        f, g = [tokens_in(client.get(path), 2) for path in paths]
        return [f[0], g[0], f[1], g[1], *(int(client.stat(path)["owner"]) for path in paths)]

    def finish(self, process: Process) -> None:
        for taking in self.held:
            with (self.rehearsal(self.cluster.scratch / taking.value) as client,
                  process.record(self.name, "read", taking.value) as op):
                try:
                    op.result = [self.read(client)]
                except nfs4.Refused as refusal:
                    # A backup does not know of the copies that repairs have made since.
                    self.cluster.history.expect_cause(str(refusal), "ds-loss")
                    op.type, op.result = FAIL, str(refusal)
            self.release(taking.value)  # It also holds what other workloads delete.
