"""File data under Flex Files layouts (RFC 8435): NFSv3 to every mirror, and what errors demand."""

from __future__ import annotations

import time
from typing import Callable, TypeVar

import nfs3
import nfs4
from nfs4 import Layout, Reader, pack

from .cluster import PATIENCE_S, Stuck
from .session import Link, Session

T = TypeVar("T")

BLOCK = 4096
GARBAGE = -1
READ3, COMMIT3 = 6, 21
NXIO = 6  # What a client reports for a data server that it cannot reach.
OP_READ, OP_WRITE = 25, 38
RETRY_S = 0.15
NO_LAYOUT = ("BADLAYOUT", "LAYOUTUNAVAILABLE")
NOT_NOW = ("RECALLCONFLICT", "LAYOUTTRYLATER")
# The metadata server passes these on while a data server is full, or has lost its disk.
DISK_TROUBLE = ("28", "IO")
CAUSES = {"28": "ds-full-disk", "IO": "ds-"}


def block_of(token: int) -> bytes:
    return pack("Q", token) * (BLOCK // 8)


def tokens_in(data: bytes, count: int) -> list[int]:
    """Past the end of a data file there are zeros."""
    data = data.ljust(count * BLOCK, b"\0")
    blocks = [data[n * BLOCK:(n + 1) * BLOCK] for n in range(count)]
    return [int.from_bytes(block[:8], "big") if block == block[:8] * (BLOCK // 8) else GARBAGE
            for block in blocks]


class MirrorError(Exception):
    def __init__(self, device: bytes, status: int) -> None:
        super().__init__(f"device {device.hex()} gave status {status}")
        self.device, self.status = device, status


class Again(Exception):
    """There is no way to the data just now."""


class Mirrors:
    """A client's connections to data servers."""

    def __init__(self, session: Session) -> None:
        self.session = session
        self._addresses: dict[bytes, tuple[str, int]] = {}
        self._links: dict[bytes, Link] = {}

    def locate(self, device: bytes) -> tuple[str, int]:
        if device not in self._addresses:
            reply = self.session.call(nfs4.getdeviceinfo(device), expect=("NOENT",))
            if reply.status:
                raise MirrorError(device, NXIO)
            host, high, low = reply.results[-1][1].decode().rsplit(".", 2)
            self._addresses[device] = host, int(high) * 256 + int(low)
        return self._addresses[device]

    def _call(self, mirror: Layout, procedure: int, arguments: bytes) -> Reader:
        device = mirror.device
        try:
            link = self._links[device] = self._links.get(device) or Link(*self.locate(device))
            link.send(nfs4.call_header(3, procedure, mirror.uid, mirror.gid)
                      + pack("sx", mirror.handle, arguments))
            reply = Reader(link.receive_result())
        except OSError:
            if device in self._links:
                self._links.pop(device).abort()
            raise MirrorError(device, NXIO) from None
        if status := reply.one("I"):
            raise MirrorError(device, status)
        if procedure != READ3:
            reply.take(24 * reply.one("I"))  # The attributes before,
        reply.take(84 * reply.one("I"))  # and after.
        return reply

    def read(self, mirror: Layout, offset: int, count: int) -> bytes:
        data, at_end = b"", False
        while len(data) < count and not at_end:
            arguments = pack("QI", offset + len(data), count - len(data))
            _, at_end, more = self._call(mirror, READ3, arguments).many("IIs")
            assert more or at_end, "an empty read"
            data += more
        return data

    def write(self, mirror: Layout, offset: int, data: bytes, stable: bool) -> None:
        """Returns once it is durable."""
        how = nfs3.FILE_SYNC if stable else nfs3.UNSTABLE
        count, committed, verifier = self._call(
            mirror, nfs3.WRITE, pack("QIIs", offset, len(data), how, data)).many("IIQ")
        if count != len(data) or (
                committed == nfs3.UNSTABLE
                and self._call(mirror, COMMIT3, pack("QI", offset, count)).one("Q") != verifier):
            raise MirrorError(mirror.device, NXIO)

    def close(self) -> None:
        for link in self._links.values():
            link.abort()


class File:
    """An open file. No read or write may cross the end of a segment."""

    def __init__(self, mirrors: Mirrors, path: str, access: int = nfs4.BOTH,
                 create: int | None = None) -> None:
        self._mirrors = mirrors
        self._session = mirrors.session
        parent, name = path.rsplit("/", 1)
        self.stateid, self._handle = self._session.run(
            *nfs4.walk(parent), nfs4.open_(name, access, create=create), nfs4.GETFH)[-2:]
        self.putfh = nfs4.putfh(self._handle)
        self._layouts: list[tuple[int, Layout]] = []

    def held_layout(self, mode: int, offset: int, count: int) -> Layout | None:
        for held_mode, layout in self._layouts:
            if held_mode == mode and offset in layout.span and offset + count - 1 in layout.span:
                return layout
        return None

    def layout(self, mode: int, offset: int, count: int) -> Layout | None:
        """None means that the I/O goes through the metadata server."""
        self.heed_recall()
        if layout := self.held_layout(mode, offset, count):
            return layout
        reply = self._session.call(self.putfh, nfs4.layoutget(self.stateid, offset, mode, count),
                                   expect=NO_LAYOUT + NOT_NOW + DISK_TROUBLE)
        if reply.outcome in NO_LAYOUT:
            return None
        if reply.status:
            raise Again(reply.outcome)
        self._layouts.append((mode, reply.results[-1]))
        return self._layouts[-1][1]

    def heed_recall(self) -> None:
        self._session.hear_callbacks()
        if self._handle in self._session.recalled:
            self._session.recalled.remove(self._handle)
            self.return_layouts()

    def return_layouts(self, report: bytes = pack("I", 0)) -> None:
        if not self._layouts:
            return
        current = pack("Ix", 0, self._layouts[-1][1].stateid[4:])
        self._layouts = []
        self._session.call(  # It may have been revoked.
            self.putfh, nfs4.op(51, pack("IIIIQQxs", 0, nfs4.FLEX_FILES, 3, 1, 0, nfs4.ALL_BYTES,
                                         current, report + pack("I", 0)), "I"),
            expect=("BAD_STATEID",))

    def _persist(self, attempt: Callable[[], T], operation: int, offset: int, count: int) -> T:
        deadline, pause = time.monotonic() + PATIENCE_S, 0.0
        while True:
            try:
                return attempt()
            except MirrorError as error:
                cause = str(error)
                self.return_layouts(pack("IQQxIxII", 1, offset, count, self.stateid, 1,
                                         error.device, error.status, operation))
            except Again as error:
                cause = str(error)
                if cause in CAUSES:
                    self._session.cluster.history.expect_cause(f"status {cause}", CAUSES[cause])
                self.return_layouts()
            if time.monotonic() > deadline:
                raise Stuck(f"I/O at {offset} has failed for {PATIENCE_S} s: {cause}")
            time.sleep(pause)
            pause = RETRY_S

    def _through_leader(self, op: nfs4.Op) -> list[bytes | int]:
        reply = self._session.call(self.putfh, op, expect=DISK_TROUBLE)
        if reply.status:
            raise Again(reply.outcome)
        return list(reply.results[-1])

    def write(self, block: int, token: int, way: str = "commit") -> None:
        """Returns once it is synced: by a "commit", a "stable" write, or the "leader"."""
        offset, data = block * BLOCK, block_of(token)

        def attempt() -> None:
            if way != "leader" and (layout := self.layout(nfs4.WRITE, offset, BLOCK)):
                for mirror in (layout, *layout.others):
                    self._mirrors.write(mirror, offset, data, way == "stable")
            else:
                done = self._through_leader(nfs4.write(offset, data, self.stateid))
                assert done[:2] == [BLOCK, nfs3.FILE_SYNC], f"a write gave {done}"
        self._persist(attempt, OP_WRITE, offset, BLOCK)

    def read(self, block: int, count: int, mode: int | None = nfs4.READ) -> list[list[int]]:
        """The tokens on each mirror of a layout of that mode; with None, what the leader reads."""
        offset, size = block * BLOCK, count * BLOCK

        def attempt() -> list[bytes]:
            if mode and (layout := self.layout(mode, offset, size)):
                return [self._mirrors.read(mirror, offset, size)
                        for mirror in (layout, *layout.others)]
            data, at_end = b"", False
            while len(data) < size and not at_end:
                end, more = self._through_leader(
                    nfs4.read(offset + len(data), size - len(data), self.stateid))
                assert isinstance(more, bytes) and (more or end), "an empty read"
                data, at_end = data + more, bool(end)
            return [data]
        return [tokens_in(data, count) for data in self._persist(attempt, OP_READ, offset, size)]

    def close(self) -> None:
        self.return_layouts()
        self._session.run(self.putfh, nfs4.close(self.stateid))
