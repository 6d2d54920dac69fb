"""A small NFSv4.1 client, written from RFC 8881, that shares no code with the server.

It sends exactly what it is told to, so a test can repeat a request, or break one.
"""

from __future__ import annotations

import os
import socket
import struct
import time
from dataclasses import dataclass
from typing import Any, Callable

STATUS_NAMES = {
    0: "OK", 1: "PERM", 2: "NOENT", 5: "IO", 13: "ACCESS", 17: "EXIST", 18: "XDEV", 20: "NOTDIR",
    21: "ISDIR", 22: "INVAL", 63: "NAMETOOLONG", 66: "NOTEMPTY", 70: "STALE", 10001: "BADHANDLE",
    30: "ROFS", 69: "DQUOT", 10032: "ATTRNOTSUPP", 10039: "BADOWNER",
    10008: "DELAY", 10010: "DENIED", 10025: "BAD_STATEID", 10036: "BADXDR", 10041: "BADNAME",
    10038: "OPENMODE", 10040: "BADCHAR", 10049: "BADIOMODE",
    10052: "BADSESSION", 10059: "LAYOUTUNAVAILABLE", 10061: "RECALLCONFLICT",
    10063: "SEQ_MISORDERED", 10004: "NOTSUPP", 10007: "BADTYPE", 10012: "LOCKED",
    10015: "SHARE_DENIED", 10021: "MINOR_VERS_MISMATCH", 10024: "OLD_STATEID", 10033: "NO_GRACE",
    10044: "OP_ILLEGAL", 10050: "BADLAYOUT", 10058: "LAYOUTTRYLATER", 10083: "WRONG_TYPE"}

DIRECTORY, SYMLINK = 2, 5
READ, WRITE, BOTH = 1, 2, 3
WANT_NO_DELEGATION = 0x400
FLEX_FILES = 4
ALL_BYTES = 2**64 - 1
ANONYMOUS = bytes(16)
CURRENT_STATEID = struct.pack(">I12x", 1)
LAST_FRAGMENT = 1 << 31

# Name: (number, format), in order of number.
ATTRIBUTES = {"type": (1, "I"), "change": (3, "Q"), "size": (4, "Q"), "fileid": (20, "Q"),
              "maxname": (29, "I"), "mode": (33, "I"), "links": (35, "I"), "owner": (36, "s"),
              "group": (37, "s"), "device": (41, "Q")}


def pack(layout: str, *values: Any) -> bytes:
    """XDR. I and Q are integers, s is a counted string, and x is bytes as they are."""
    parts = []
    for kind, value in zip(layout, values, strict=True):
        if kind in "IQ":
            parts.append(struct.pack(">" + kind, value))
            continue
        data = value.encode() if isinstance(value, str) else value
        parts.append(data if kind == "x" else pack("Ix", len(data), data + bytes(-len(data) % 4)))
    return b"".join(parts)


class Reader:
    def __init__(self, data: bytes) -> None:
        self.data = data
        self.at = 0

    def take(self, size: int) -> bytes:
        assert self.at + size <= len(self.data), "the reply is cut short"
        self.at += size
        return self.data[self.at - size:self.at]

    def one(self, kind: str) -> Any:
        """As in `pack`; also S, a stateid or session id, and b, a list of words."""
        if kind in "IQ":
            return int.from_bytes(self.take(struct.calcsize(">" + kind)), "big")
        if kind == "S":
            return self.take(16)
        count = self.one("I")
        if kind == "b":
            return self.many("I" * count)
        return self.take(count + -count % 4)[:count]

    def many(self, layout: str) -> list[Any]:
        return [self.one(kind) for kind in layout]


@dataclass(frozen=True)
class Op:
    data: bytes
    decode: Callable[[Reader], Any]


def op(number: int, arguments: bytes = b"", result: str = "") -> Op:
    """For a result of fixed layout. A single value is given bare."""
    return Op(pack("Ix", number, arguments),
              lambda reply: reply.one(result) if len(result) == 1 else reply.many(result))


def bitmap(names: list[str]) -> bytes:
    bits = sum(1 << ATTRIBUTES[name][0] for name in names)
    return pack("III", 2, bits & 0xffffffff, bits >> 32)


def attributes(**values: int | str) -> bytes:
    names = [name for name in ATTRIBUTES if name in values]
    body = b"".join(pack(ATTRIBUTES[name][1], values[name]) for name in names)
    return pack("xs", bitmap(names), body)


def _read_attributes(reply: Reader) -> dict[str, Any]:
    bits = sum(word << 32 * n for n, word in enumerate(reply.one("b")))
    body = Reader(reply.one("s"))
    return {name: body.one(kind) for name, (bit, kind) in ATTRIBUTES.items() if bits >> bit & 1}


def _read_entries(reply: Reader) -> tuple[list[tuple[int, str]], bool]:
    reply.one("Q")
    entries = []
    while reply.one("I"):
        cookie, name = reply.many("Qs")
        _read_attributes(reply)
        entries.append((cookie, name.decode()))
    return entries, bool(reply.one("I"))


def _read_exchange_id(reply: Reader) -> tuple[int, int, list[Any]]:
    """The last is the server's owner and scope."""
    client_id, sequence, _, _, *server, implementations = reply.many("QIIIQssI")
    reply.many("ssQI" * implementations)
    return client_id, sequence, server


def _read_open(reply: Reader) -> bytes:
    stateid: bytes
    stateid, *_, delegation = reply.many("SIQQIbI")
    assert delegation == 0 or (delegation, reply.one("I")) == (3, 0)  # None, or none wanted.
    return stateid


@dataclass
class Layout:
    stateid: bytes
    mirrors: int
    # Of the first mirror.
    device: bytes
    handle: bytes
    uid: int
    gid: int
    others: list[Layout]  # The same, for each further mirror.
    span: range = range(0)  # The bytes that it covers.


def _read_layout(reply: Reader) -> Layout:
    _, stateid, count, offset, length, *_, body = reply.many("ISIQQIIs")
    assert count == 1
    reader, layouts = Reader(body), []
    _, mirrors = reader.many("QI")
    for _ in range(mirrors):
        _, device, _, _, _, handle, uid, gid = reader.many("ISISIsss")
        layouts.append(Layout(stateid, mirrors, device, handle, int(uid), int(gid), []))
    layouts[0].others = layouts[1:]
    layouts[0].span = range(offset, offset + length)
    return layouts[0]


PUTROOTFH, GETFH, SAVEFH, RESTOREFH = op(24), op(10, result="s"), op(32), op(31)
LOOKUPP, READLINK = op(16), op(27, result="s")
GETATTR = Op(pack("Ix", 9, bitmap(list(ATTRIBUTES))), _read_attributes)
RECLAIM_COMPLETE = op(58, pack("I", 0))


def putfh(handle: bytes) -> Op:
    return op(22, pack("s", handle))


def lookup(name: str | bytes) -> Op:
    return op(15, pack("s", name))


def walk(path: str) -> list[Op]:
    return [PUTROOTFH, *(lookup(name) for name in path.split("/") if name)]


def mkdir(name: str | bytes, mode: int = 0o755) -> Op:
    return op(6, pack("Isx", DIRECTORY, name, attributes(mode=mode)), "IQQb")


def symlink(name: str | bytes, target: str) -> Op:
    return op(6, pack("Issx", SYMLINK, target, name, attributes()), "IQQb")


def link(name: str | bytes) -> Op:
    return op(11, pack("s", name), "IQQ")


def remove(name: str | bytes) -> Op:
    return op(28, pack("s", name), "IQQ")


def rename(old: str | bytes, new: str | bytes) -> Op:
    return op(29, pack("ss", old, new), "IQQIQQ")


def readdir(cookie: int = 0, size: int = 4096) -> Op:
    return Op(pack("IQQIIx", 26, cookie, 0, size, size, bitmap(["fileid"])), _read_entries)


def setattr_(stateid: bytes = ANONYMOUS, **values: int | str) -> Op:
    return op(34, stateid + attributes(**values), "b")


def open_(name: str | bytes, access: int = BOTH, *, create: int | None = None, deny: int = 0,
          verifier: bytes = b"") -> Op:
    """With a mode in `create`, it makes the file, and fails if there is one.

    With a verifier too, that is an exclusive create.
    """
    how = pack("I", 0) if create is None else pack(
        "IIxx", 1, 3 if verifier else 1, verifier, attributes(mode=create))
    return Op(pack("IIIIQsxIs", 18, 0, access, deny, 0, "opener", how, 0, name), _read_open)


def close(stateid: bytes = CURRENT_STATEID) -> Op:
    return op(4, pack("Ix", 0, stateid), "S")


def read(offset: int, count: int, stateid: bytes = ANONYMOUS) -> Op:
    return op(25, pack("xQI", stateid, offset, count), "Is")


def write(offset: int, data: bytes, stateid: bytes = ANONYMOUS) -> Op:
    """Asks for FILE_SYNC."""
    return op(38, pack("xQIs", stateid, offset, 2, data), "IIQ")


def lock(opened: bytes, offset: int, length: int, blocking: bool = False) -> Op:
    """The first write lock under an open."""
    kind = WRITE + 2 * blocking
    return op(12, pack("IIQQIIxIQs", kind, 0, offset, length, 1, 0, opened, 0, 0, "locker"), "S")


def probe_lock(offset: int, length: int) -> Op:
    return op(13, pack("IQQQs", WRITE, offset, length, 0, "prober"))


def unlock(locked: bytes, offset: int, length: int) -> Op:
    return op(14, pack("IIxQQ", WRITE, 0, locked, offset, length), "S")


def layoutget(stateid: bytes, offset: int = 0, mode: int = WRITE, length: int = 4096) -> Op:
    """The length is both the wanted and the least."""
    return Op(pack("IIIIQQQxI", 50, 0, FLEX_FILES, mode, offset, length, length, stateid, 4096),
              _read_layout)


def getdeviceinfo(device: bytes, notices: int = 0) -> Op:
    """Gives the first netid and address, and the notices that are promised."""
    def decode(reply: Reader) -> tuple[bytes, bytes, int]:
        _, body, promised = reply.many("Isb")
        _, netid, address = Reader(body).many("Iss")
        return netid, address, sum(promised)
    return Op(pack("IxIIII", 47, device, FLEX_FILES, 4096, 1, notices), decode)


def layoutreturn(stateid: bytes) -> Op:
    """All of the file's, under whatever sequence number is current."""
    return op(51, pack("IIIIQQIxs", 0, FLEX_FILES, 3, 1, 0, ALL_BYTES, 0, stateid[4:], bytes(8)),
              "I")


class Refused(Exception):
    """An operation failed."""


@dataclass
class Reply:
    status: int
    results: list[Any]  # Of the operations that succeeded.
    data: bytes

    @staticmethod
    def parse(data: bytes, ops: list[Op]) -> Reply:
        reply = Reader(data)
        status, _, count = reply.many("IsI")
        results = []
        for each in ops[:count]:
            number, outcome = reply.many("II")
            if outcome:
                assert outcome == status
                break
            assert pack("I", number) == each.data[:4]
            results.append(each.decode(reply))
        else:
            assert (status, count, reply.at) == (0, len(ops), len(data))
        return Reply(status, results, data)

    @property
    def outcome(self) -> str:
        """The status by name, which reads well in a failed assertion."""
        return STATUS_NAMES.get(self.status, str(self.status))

    def checked(self) -> list[Any]:
        if self.status:
            raise Refused(f"operation {len(self.results)} failed with {self.outcome}")
        return self.results


def framed(record: bytes) -> bytes:
    return pack("Ix", LAST_FRAGMENT | len(record), record)


class Connection:
    """ONC RPC over TCP to a port of 127.0.0.1, or of ::1 from there, one call at a time."""

    def __init__(self, port: int, source: tuple[str, int] | None = None,
                 timeout: float = 60) -> None:
        host = "::1" if source and source[0] == "::1" else "127.0.0.1"
        self.socket = socket.create_connection((host, port), timeout, source)
        self._calls: list[Reader] = []
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def send(self, record: bytes) -> None:
        self.socket.sendall(framed(record))

    def _take(self, size: int) -> bytes:
        data = b""
        while len(data) < size:
            if not (more := self.socket.recv(size - len(data))):
                raise ConnectionResetError("the server closed the connection")
            data += more
        return data

    def _take_record(self) -> bytes:
        record, mark = b"", 0
        while not mark & LAST_FRAGMENT:
            mark = int.from_bytes(self._take(4), "big")
            record += self._take(mark & ~LAST_FRAGMENT)
        return record

    def receive(self) -> Reader:
        """The next reply, from its reply_stat on. Callbacks are put by, unanswered."""
        while (reply := Reader(self._take_record())).many("II")[1] != 1:
            self._calls.append(Reader(reply.data))
        return reply

    def receive_call(self) -> Reader:
        return self._calls.pop(0) if self._calls else Reader(self._take_record())

    def receive_status(self) -> int:
        """Of a COMPOUND, quickly. No callback may come first."""
        kind, denied, _, _, refused, status = struct.unpack_from(">6I", self._take_record(), 4)
        assert (kind, denied, refused) == (1, 0, 0), "the RPC was not accepted"
        return int(status)

    def receive_result(self) -> bytes:
        reply = self.receive()
        denied, _, _, refused = reply.many("IIsI")
        assert (denied, refused) == (0, 0), "the RPC was not accepted"
        return reply.data[reply.at:]


def call_header(version: int, procedure: int, uid: int, gid: int) -> bytes:
    credential = pack("IsIII", 0, "tester", uid, gid, 0)
    return pack("xIIIIIIsIs", os.urandom(4), 0, 2, 100003, version, procedure, 1, credential, 0, "")


def compound(ops: list[Op], uid: int = 0, gid: int = 0, minor: int = 1) -> bytes:
    """A whole RPC call."""
    return (call_header(4, 1, uid, gid) + pack("sII", "", minor, len(ops))
            + b"".join(each.data for each in ops))


@dataclass
class Request:
    ops: list[Op]
    record: bytes


class Client:
    """One session, mostly on one slot. It reconnects and retransmits, and never recovers state."""

    def __init__(self, port: int, source: tuple[str, int] | None = None,
                 implementation: str = "pontoon tests", owner: str = "",
                 back_channel: bool = False, slots: int = 4) -> None:
        """A second client with the same owner is that one after a reboot."""
        self.port = port
        self.source = source
        self.slots = slots
        self.connection: Connection | None = None
        self.sequence = 0
        self.callback_sequence = 0
        self._introduction = Op(
            pack("IxsIIIssQI", 42, os.urandom(8), owner or os.urandom(8).hex(), 0, 0, 1, "",
                 implementation, 0, 0), _read_exchange_id)
        self.create_session(back_channel)
        self.run(RECLAIM_COMPLETE)

    def create_session(self, back_channel: bool = False) -> None:
        """Any earlier session is left as it is."""
        self.id, number, self.server = self._alone(self._introduction)
        channel = pack("IIIIIII", 0, 2**20 + 4096, 2**20 + 4096, 4096, 16, self.slots, 0)
        self.session = self._alone(op(
            43, pack("QIIxxIII", self.id, number, 2 * back_channel, channel, channel, 0x40000000,
                     1, 0), "SII" + "IIIIIIb" * 2))[0]
        self.sequence = self.callback_sequence = 0
        self._further_sequences = [0] * self.slots

    def bind_back_channel(self) -> None:
        assert self._alone(op(41, pack("xII", self.session, 3, 0), "SII"))[1] == 3

    def status_flags(self) -> int:
        return int(self.exchange(self.prepare()).checked()[0][-1])

    def await_callback(self) -> tuple[int, Reader]:
        """Accepts the next callback that does anything, and gives its operation and arguments.

        Like Linux, it takes only the slot's next number, and repeats nothing under the last.
        """
        assert self.connection
        while True:
            call = self.connection.receive_call()
            xid, direction = call.many("IIIIIIIsIs")[:2]
            count, first, session, sequence = call.many("sIIIISIIIII")[3:7]
            assert (direction, first, session) == (0, 11, self.session)
            assert sequence - self.callback_sequence in ((0, 1) if count == 1 else (1,))
            self.callback_sequence = sequence
            results = pack("IIxIIII", 11, 0, session, sequence, 0, 0, 0)
            number = call.one("I") if count > 1 else 0
            results += pack("II", number, 0) if number else b""
            self.connection.send(pack("IIIIsIIsIx", xid, 1, 0, 0, b"", 0, 0, b"", count, results))
            if number:
                return number, call

    def _alone(self, only: Op) -> Any:
        return self.exchange(Request([only], compound([only]))).checked()[0]

    def disconnect(self) -> None:
        if self.connection:
            self.connection.socket.close()
        self.connection = None

    def _take_slot(self, slot: int) -> bytes:
        """Gives the arguments of SEQUENCE."""
        if slot:
            sequence = self._further_sequences[slot] = self._further_sequences[slot] + 1
        else:
            sequence = self.sequence = self.sequence + 1
        return bytes(self.session) + struct.pack(">4I", sequence, slot, slot, 0)

    def prepare(self, *ops: Op, uid: int = 0, gid: int = 0, minor: int = 1) -> Request:
        """Takes the slot's next number. The reply is not asked to be cached."""
        whole = [op(53, self._take_slot(0), "SIIIII"), *ops]
        return Request(whole, compound(whole, uid, gid, minor))

    def post(self, request: Request) -> Connection:
        """Sends it once, and does not wait."""
        self.connection = self.connection or Connection(self.port, self.source)
        self.connection.send(request.record)
        return self.connection

    def exchange(self, request: Request, patience: float = 60) -> Reply:
        deadline = time.monotonic() + patience
        while True:
            try:
                return Reply.parse(self.post(request).receive_result(), request.ops)
            except ConnectionError:
                self.disconnect()
                if time.monotonic() > deadline:
                    raise
                time.sleep(0.002)

    def attempt(self, *ops: Op, uid: int = 0, gid: int = 0) -> str:
        """Returns the name of the status."""
        return self.exchange(self.prepare(*ops, uid=uid, gid=gid)).outcome

    def run(self, *ops: Op, uid: int = 0, gid: int = 0) -> list[Any]:
        """Returns a result for each of `ops`, or raises Refused."""
        return self.exchange(self.prepare(*ops, uid=uid, gid=gid)).checked()[1:]

    def run_together(self, calls: list[list[Op]]) -> None:
        """Sends them at once, each on a slot of its own, or raises Refused."""
        self.connection = self.connection or Connection(self.port, self.source)
        header, records = call_header(4, 1, 0, 0)[4:], []
        for slot, ops in enumerate(calls):
            record = b"".join([os.urandom(4), header, struct.pack(">4I", 0, 1, 1 + len(ops), 53),
                               self._take_slot(slot), *(each.data for each in ops)])
            records += [struct.pack(">I", LAST_FRAGMENT | len(record)), record]
        self.connection.socket.sendall(b"".join(records))
        for _ in calls:
            if status := self.connection.receive_status():
                raise Refused(f"a call failed with {STATUS_NAMES.get(status, status)}")

    def stat(self, path: str) -> Any:
        return self.run(*walk(path), GETATTR)[-1]

    def names(self, path: str) -> list[str]:
        entries, at_end = self.run(*walk(path), readdir())[-1]
        while not at_end:
            more, at_end = self.run(*walk(path), readdir(entries[-1][0]))[-1]
            entries += more
        return sorted(name for _, name in entries)

    def open(self, path: str, create: int | None = None) -> tuple[Op, bytes]:
        """Returns the file's PUTFH, and the stateid."""
        parent, name = path.rsplit("/", 1)
        stateid, handle = self.run(*walk(parent), open_(name, create=create), GETFH)[-2:]
        return putfh(handle), stateid

    def put(self, path: str, data: bytes, mode: int = 0o644) -> None:
        """Makes a file, and writes it through the metadata server."""
        file, stateid = self.open(path, create=mode)
        done = 0
        while done < len(data):
            count, stable, _ = self.run(file, write(done, data[done:done + 2**20], stateid))[-1]
            assert count > 0 and stable == 2
            done += count
        self.run(file, close(stateid))

    def get(self, path: str) -> bytes:
        data, at_end = b"", False
        while not at_end:
            at_end, more = self.run(*walk(path), read(len(data), 2**20))[-1]
            assert more or at_end
            data += more
        return data
