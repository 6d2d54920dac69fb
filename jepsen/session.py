"""An NFSv4.1 session that follows the leader, and resends on the same slot until it is answered."""

from __future__ import annotations

import select
import socket
import struct
import time
from typing import Any

import nfs4
from network import FLOATING
from nfs4 import pack

from .cluster import NFS_PORT, PATIENCE_S, Cluster, Stuck

CONNECT_S = 0.25
POLL_S = 0.1
SILENCE_S = 1.5  # Then TCP is backing off, and a new connection is quicker.
CB_LAYOUTRECALL = 5
PATH_DOWN = 0x201


class Link(nfs4.Connection):
    def __init__(self, host: str, port: int = NFS_PORT) -> None:
        self.socket = socket.create_connection((host, port), CONNECT_S)
        self.socket.settimeout(SILENCE_S)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._calls = []

    def has_input(self, timeout: float) -> bool:
        poller = select.poll()
        poller.register(self.socket, select.POLLIN)
        return bool(poller.poll(timeout * 1000))

    def abort(self) -> None:
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.socket.close()


class Session(nfs4.Client):
    """It never recovers state: the loss of any is an error.

    Without a back channel it hears no recall, and must be fenced. A loyal one stays with its node
    until that closes the connection or is silent for long, whoever has been elected meanwhile.
    """

    def __init__(self, cluster: Cluster, *, floating: bool = False, back_channel: bool = False,
                 loyal: bool = False) -> None:
        self.cluster = cluster
        self.recalled: set[bytes] = set()  # File handles.
        self._floating, self._has_back_channel, self._loyal = floating, back_channel, loyal
        self._link: Link | None = None
        self._term = 0
        super().__init__(NFS_PORT, implementation="pontoon jepsen", back_channel=back_channel)

    def disconnect(self) -> None:
        if self._link:
            self._link.abort()
        self._link = None

    def _is_outdated(self) -> bool:
        return self._term != self.cluster.term and not self._loyal

    def _answer_callback(self, link: Link, call: nfs4.Reader) -> None:
        xid = call.many("IIIIIIIsIs")[0]
        count, _, session, sequence = call.many("sIIIISIIIII")[3:7]
        results = pack("IIxIIII", 11, 0, session, sequence, 0, 0, 0)
        if count > 1:
            number = call.one("I")
            results += pack("II", number, 0)
            if number == CB_LAYOUTRECALL:
                self.recalled.add(call.many("IIIIs")[-1])
        link.send(pack("IIIIsIIsIx", xid, 1, 0, 0, b"", 0, 0, b"", count, results))

    def _try(self, request: nfs4.Request) -> nfs4.Reply:
        if self._is_outdated():
            self.disconnect()
        if not self._link:
            self._term = self.cluster.term
            self._link = Link(FLOATING if self._floating else self.cluster.leader.ip)
        link = self._link
        link.send(request.record)
        deadline = time.monotonic() + SILENCE_S * (2 if self._loyal else 1)
        while time.monotonic() < deadline and not self._is_outdated():
            if not link.has_input(POLL_S):
                continue
            record = link.receive_call()
            if record.data[4:8] == bytes(4):
                self._answer_callback(link, record)
                continue
            xid, _, denied, _, _, refused = record.many("IIIIsI")
            assert (pack("I", xid), denied, refused) == (request.record[:4], 0, 0), "a bad reply"
            return nfs4.Reply.parse(record.data[record.at:], request.ops)
        raise TimeoutError

    def exchange(self, request: nfs4.Request, patience: float = PATIENCE_S) -> nfs4.Reply:
        deadline = time.monotonic() + patience
        while time.monotonic() < deadline:
            try:
                return self._try(request)
            except OSError:
                self.disconnect()
                self.cluster.await_leader_after(self._term, 2 * POLL_S)
        raise Stuck(f"an NFS request got no answer in {patience} s")

    def call(self, *ops: nfs4.Op, expect: tuple[str, ...] = (), minor: int = 1,
             uid: int = 0) -> nfs4.Reply:
        """Asks again after DELAY, so only the last operation that can wait may change anything."""
        deadline = time.monotonic() + PATIENCE_S
        while (reply := self.exchange(self.prepare(*ops, minor=minor, uid=uid))).outcome == "DELAY":
            if time.monotonic() > deadline:
                raise Stuck(f"an NFS request was delayed for {PATIENCE_S} s")
            time.sleep(POLL_S)
        if reply.outcome not in expect:
            reply.checked()
        if self._has_back_channel and reply.results[0][-1] & PATH_DOWN:
            self.bind_back_channel()
        return reply

    def run(self, *ops: nfs4.Op, uid: int = 0, gid: int = 0) -> list[Any]:
        return self.call(*ops).results[1:]

    def handle(self, path: str) -> bytes:
        return bytes(self.run(*nfs4.walk(path), nfs4.GETFH)[-1])

    def hear_callbacks(self) -> None:
        try:
            while self._link and self._link.has_input(0):
                self._answer_callback(self._link, self._link.receive_call())
        except OSError:
            self.disconnect()
