"""Data that goes to MinIO and comes back."""

from __future__ import annotations

import time
from collections.abc import Sequence
from typing import Any

import nfs4
import s3
from network import CLIENT

from . import checkers
from .cluster import PATIENCE_S
from .pnfs import BLOCK, File, Mirrors
from .workloads import SEGMENT_BLOCKS, WAYS, Process, Steps, Work, Workload


class Tiering(Workload):
    """Files rest until they are in an S3 store alone, and are then read or changed."""

    name = "tiering"
    check = staticmethod(checkers.tiering)
    # The first is in the second part of an upload.
    BLOCKS = {"large": 9 * SEGMENT_BLOCKS, **{f"small{n}": n for n in range(5)}}

    def prepare(self, process: Process) -> Sequence[Work]:
        cluster = self.cluster
        cluster.store = self.store = s3.Store(cluster.scratch / "s3", host=CLIENT)
        cluster.parent.submit(self.store.start).result()
        cluster.insist("POST", "/v1/data-servers", {
            "name": "s3", "url": self.store.url(self.name), "labels": {"tier": "s3"},
            "credentials": {"access_key_id": s3.KEY_ID, "secret_access_key": s3.SECRET}})
        self.make_volume(self.name)
        cluster.insist("PATCH", f"/v1/volumes/{self.name}",
                       {"segment_size": 16 * SEGMENT_BLOCKS * BLOCK})
        cluster.insist("PUT", "/v1/objectives", {"path": f"/{self.name}", "after": "1s:tier=s3"})
        mirrors = process.mirrors()
        for name in self.BLOCKS:
            File(mirrors, f"{self.name}/{name}", create=0o644).close()
            self.use(process, mirrors, name, "write")
        # Before any fault, or a cluster that tiered nothing would pass.
        cluster.await_answer(f"/v1/explain?path=/{self.name}/large", self.is_cold)
        return [self.work]

    @staticmethod
    def is_cold(explained: Any) -> bool:
        return [copy["server"] for each in explained["segments"]
                for copy in each["copies"]] == ["s3"]

    def use(self, process: Process, mirrors: Mirrors, name: str, f: str) -> None:
        path, block = f"{self.name}/{name}", self.BLOCKS[name]
        was_cold = self.is_cold({"segments": []} | self.cluster.api(
            "GET", f"/v1/explain?path=/{path}")[1])
        file = File(mirrors, path)
        with process.record(name, f"cold {f}" if was_cold else f) as op:
            if f == "write":
                op.value = next(self.tokens)
                file.write(block, op.value, process.random.choice(WAYS))
            else:
                op.result = file.read(block, 1, process.random.choice([nfs4.READ, nfs4.READ, None]))
        file.close()

    def work(self, process: Process) -> Steps:
        mirrors = process.mirrors()
        while True:
            yield 0.5
            self.use(process, mirrors, process.random.choice(list(self.BLOCKS)),
                     process.random.choice(["read", "write"]))

    def finish(self, process: Process) -> None:
        mirrors = process.mirrors()
        for name in self.BLOCKS:
            self.use(process, mirrors, name, "read")
        self.cluster.insist("DELETE", f"/v1/volumes/{self.name}")
        deadline = time.monotonic() + PATIENCE_S
        while left := [*self.store.objects(self.name), *self.store.uploads()]:
            assert time.monotonic() < deadline, f"the store still has {left}"
            time.sleep(0.1)
