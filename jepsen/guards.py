"""Guards as registers: a write sets a rule, and a read finds out by trying what it governs."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Callable

import nfs4
from nfs4 import pack

from . import checkers
from .session import Session
from .workloads import Process, Steps, Work, Workload

STRANGER = 1001
ACL_ATTRIBUTE = 12
ALLOW, READ_DATA = 0, 1
VOLUMES = ("acl", "export", "quota")

Setter = Callable[[Session, bool], None]
Trial = Callable[[Session], bool]


class Guards(Workload):
    """1 means that the guard refuses. Loyal clients go on trying a deposed leader."""

    name = "guards"
    check = staticmethod(checkers.register)

    def prepare(self, process: Process) -> Sequence[Work]:
        self.guards: dict[str, tuple[Setter, Trial]] = {
            "acl": (self.set_acl, self.acl_refuses),
            "export": (self.set_export, self.export_refuses),
            "quota": (self.set_quota, self.quota_refuses),
            "token": (self.set_token, self.token_refuses)}
        for volume in VOLUMES:
            self.make_volume(volume)
        session = process.session()
        self.files = {volume: session.open(f"{volume}/file", 0o600)[0] for volume in VOLUMES}
        self.secret = ""
        for setter, _ in self.guards.values():
            setter(session, False)
        return [self.administer, partial(self.probe, False), partial(self.probe, True)]

    def set_acl(self, session: Session, refusing: bool) -> None:
        entry = pack("IIIIs", 1, ALLOW, 0, READ_DATA, str(STRANGER + refusing))
        session.run(self.files["acl"], nfs4.op(
            34, nfs4.ANONYMOUS + pack("IIs", 1, 1 << ACL_ATTRIBUTE, entry), "b"))

    def acl_refuses(self, session: Session) -> bool:
        return bool(session.call(self.files["acl"], nfs4.read(0, 1), expect=("ACCESS",),
                                 uid=STRANGER).status)

    def set_export(self, _: Session, refusing: bool) -> None:
        self.export("export", read_only=refusing)

    def export_refuses(self, session: Session) -> bool:
        return bool(session.call(self.files["export"], nfs4.setattr_(mode=0o600),
                                 expect=("ROFS",)).status)

    def set_quota(self, _: Session, refusing: bool) -> None:
        self.cluster.insist("PATCH", "/v1/volumes/quota", {"quota_files": 1 if refusing else 99})

    def quota_refuses(self, session: Session) -> bool:
        name = f"d{next(self.tokens)}"
        return bool(session.call(*nfs4.walk("quota"), nfs4.SAVEFH, nfs4.mkdir(name),
                                 nfs4.RESTOREFH, nfs4.remove(name), expect=("DQUOT",)).status)

    def set_token(self, _: Session, refusing: bool) -> None:
        if refusing:
            self.cluster.insist("DELETE", "/v1/tokens/visitor")
        else:
            self.secret = self.cluster.insist("POST", "/v1/tokens",
                                              {"name": "visitor", "role": "reader"})["token"]

    def token_refuses(self, _: Session) -> bool:
        """The secret changes only within a write, with which this read then overlaps."""
        status, answer = self.cluster.api("GET", "/v1/volumes/acl", token=self.secret)
        assert status in (200, 401), answer
        return status == 401

    def read(self, process: Process, session: Session, key: str) -> None:
        with process.record(key, "read") as op:
            op.result = int(self.guards[key][1](session))

    def administer(self, process: Process) -> Steps:
        session, refusing = process.session(), dict.fromkeys(self.guards, False)
        while True:
            yield 0.2
            key = process.random.choice(sorted(self.guards))
            refusing[key] = not refusing[key]
            with process.record(key, "write", int(refusing[key])):
                self.guards[key][0](session, refusing[key])

    def probe(self, loyal: bool, process: Process) -> Steps:
        session = process.session(loyal=loyal)
        while True:
            yield 0.15
            self.read(process, session, process.random.choice(sorted(self.guards)))

    def finish(self, process: Process) -> None:
        session = process.session()
        for key in self.guards:
            self.read(process, session, key)
