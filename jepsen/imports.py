"""A stock server's tree that is imported in place."""

from __future__ import annotations

import itertools
import os
from collections.abc import Sequence
from typing import Any

import ganesha
import nfs4
from network import CLIENT

from . import checkers
from .pnfs import File, block_of
from .workloads import Process, Steps, Work, Workload


class Imports(Workload):
    """A tree on NFS-Ganesha grows, and is imported again and again. No fault strikes Ganesha."""

    name = "imports"
    check = staticmethod(checkers.imports)
    DIRECTORIES = 8
    FILES_PER_ROUND = 40

    def prepare(self, process: Process) -> Sequence[Work]:
        self.make_volume(self.name)
        self.top = self.cluster.scratch / "filer/export"
        port = self.cluster.guests.enter_context(ganesha.ganesha(
            self.top.parent, 3, f"""MDCACHE {{ Dir_Chunk = 0; }}
            EXPORT {{ Export_Id = 1; Path = {self.top}; Protocols = 3; SecType = sys;
                      Access_Type = RW; Squash = no_root_squash; Attr_Expiration_Time = 0;
                      FSAL {{ Name = VFS; }} }}"""))
        self.url = f"nfs://{CLIENT}:{port}{self.top}"
        self.planted: dict[int, list[int]] = {}
        for number in range(self.DIRECTORIES):
            (self.top / f"d{number}").mkdir()
        self.take_in(process, self.DIRECTORIES)
        return [self.work]

    def path(self, token: int) -> str:
        return f"d{token % self.DIRECTORIES}/{token}"

    def status(self, token: int) -> list[int]:
        status = os.stat(self.top / self.path(token))
        return [*status[:7], status.st_mtime_ns, status.st_ctime_ns]

    def plant(self, token: int) -> None:
        (self.top / self.path(token)).write_bytes(block_of(token) * 2)
        os.chown(self.top / self.path(token), token, token)
        self.planted[token] = self.status(token)

    def take_in(self, process: Process, added: int) -> None:
        expected: dict[str, Any] = {"state": "done", "files": len(self.planted), "added": added,
                                    "changed": 0, "removed": 0, "problems": 0}
        with process.record("tree", "import", expected) as op:
            begun = self.cluster.insist("POST", "/v1/imports",
                                        {"source": self.url, "path": f"/{self.name}/tree"})
            report = self.cluster.await_answer(f"/v1/imports/{begun['id']}",
                                               lambda report: report["state"] != "running")
            op.result = {key: report[key] for key in expected}

    def work(self, process: Process) -> Steps:
        mirrors = process.mirrors()
        while True:
            yield 0.5
            tokens = list(itertools.islice(self.tokens, self.FILES_PER_ROUND))
            for token in tokens:
                self.plant(token)
            self.take_in(process, len(tokens))
            for token, written in zip(process.random.sample(tokens, 2), (False, True)):
                with process.record("tree", "write" if written else "read",
                                    [[token, 0 if written else token]]) as op:
                    file = File(mirrors, f"{self.name}/tree/{self.path(token)}",
                                nfs4.BOTH if written else nfs4.READ)
                    if written:
                        file.write(1, 0)
                    op.result = [seen for seen, _ in itertools.groupby(file.read(0, 2))]
                    file.close()

    def finish(self, process: Process) -> None:
        session = process.session()
        with process.record("tree", "list", sorted(self.planted)) as op:
            op.result = sorted(int(name) for number in range(self.DIRECTORIES)
                               for name in session.names(f"{self.name}/tree/d{number}"))
        with process.record("source", "changes", [[], []]) as op:
            found = {str(path.relative_to(self.top)) for path in self.top.rglob("*")}
            op.result = [
                sorted(found ^ {*map(self.path, self.planted),
                                *(f"d{number}" for number in range(self.DIRECTORIES))}),
                [token for token, status in self.planted.items() if self.status(token) != status]]
