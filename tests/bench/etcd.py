"""Three stock etcd members with their default settings, and a client that costs them nothing.

The client speaks gRPC by hand. etcd's JSON gateway, or a gRPC library in Python, would add more
time to a put than our own client adds to a call.
"""

from __future__ import annotations

import select
import shutil
import socket
import struct
import subprocess
import time
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Iterator

from stage import REST_S, Stage, start_server

from cluster import PortRange, wait_until

MEMBERS = range(3)
LIMIT_S = 30
RETRY_S = 0.02

# HTTP/2 (RFC 9113).
PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
DATA, HEADERS, SETTINGS, PING, WINDOW_UPDATE = 0, 1, 4, 6, 8
END_STREAM = ACK = 1
END_HEADERS = 4
FRAME = struct.Struct(">BHBBI")  # The length takes three bytes.

PUT, STATUS = b"/etcdserverpb.KV/Put", b"/etcdserverpb.Maintenance/Status"
# Fields of etcd's rpc.proto.
HEADER, MEMBER_ID, REVISION, LEADER = 1, 2, 3, 4


def is_installed() -> bool:
    return shutil.which("etcd") is not None


def frame(kind: int, flags: int, stream: int, payload: bytes = b"") -> bytes:
    return FRAME.pack(0, len(payload), kind, flags, stream) + payload


def short(text: bytes) -> bytes:
    """With its length, as both HPACK and protobuf write it below 127 bytes."""
    return bytes([len(text)]) + text


def fields_of(message: bytes) -> tuple[dict[int, int], dict[int, bytes]]:
    """The numbers and the strings of a protobuf message that has no other types."""
    at = 0

    def varint() -> int:
        nonlocal at
        value = shift = 0
        while shift == 0 or message[at - 1] & 128:
            value |= (message[at] & 127) << shift
            at, shift = at + 1, shift + 7
        return value

    numbers, strings = {}, {}
    while at < len(message):
        (field, is_string), value = divmod(varint(), 8), varint()
        if is_string:
            strings[field], at = message[at:at + value], at + value
        else:
            numbers[field] = value
    return numbers, strings


class Client:
    def __init__(self, port: int) -> None:
        self._socket = socket.create_connection(("127.0.0.1", port), LIMIT_S)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._socket.sendall(PREFACE + frame(SETTINGS, 0, 0)
                             + frame(WINDOW_UPDATE, 0, 0, struct.pack(">I", 2**30)))
        self._input, self._stream = b"", -1
        self._receive()  # etcd routes a connection only after its settings are acknowledged.

    def close(self) -> None:
        self._socket.close()

    def _encode(self, method: bytes, message: bytes) -> bytes:
        """Calls must be sent in the order of their encoding."""
        self._stream += 2
        # From HPACK's fixed table: POST, http, and the names :path, :authority and content-type.
        headers = (b"\x83\x86\x04" + short(method) + b"\x01" + short(b"etcd") + b"\x0f\x10"
                   + short(b"application/grpc"))
        return (frame(HEADERS, END_HEADERS, self._stream, headers) + frame(
            DATA, END_STREAM, self._stream, struct.pack(">BI", 0, len(message)) + message))

    def _encode_put(self, key: int) -> bytes:
        return self._encode(PUT, b"\x0a" + short(b"f%d" % key) + b"\x12" + short(b"0600"))

    def _receive(self) -> bytes | None:
        """Reads once, and returns the answer to any call. A call that fails has none."""
        chunk, answer = self._socket.recv(65536), None
        if not chunk:
            raise ConnectionError("etcd has closed the connection")
        self._input += chunk
        while len(self._input) >= FRAME.size:
            _, length, kind, flags, _ = FRAME.unpack_from(self._input)
            end = FRAME.size + length
            if len(self._input) < end:
                break
            payload, self._input = self._input[FRAME.size:end], self._input[end:]
            if kind in (SETTINGS, PING) and not flags & ACK:
                self._socket.sendall(frame(kind, ACK, 0, payload if kind == PING else b""))
            elif kind == DATA:
                answer = payload[5:]
        return answer

    def _call(self, request: bytes) -> bytes:
        self._socket.sendall(request)
        while (answer := self._receive()) is None:
            pass
        return answer

    def puts_per_second(self, count: int) -> float:
        """One at a time. Encoding and checking stay outside the time."""
        requests = list(map(self._encode_put, range(count)))
        start = time.perf_counter()
        answers = list(map(self._call, requests))
        seconds = time.perf_counter() - start
        revisions = [fields_of(fields_of(answer)[1][HEADER])[0][REVISION] for answer in answers]
        assert revisions == list(range(revisions[0], revisions[0] + count))
        return count / seconds

    def insist_on_a_put(self) -> None:
        """A member loses what it passes to a dead leader, so this asks again and again."""
        deadline = time.monotonic() + LIMIT_S
        while time.monotonic() < deadline:
            self._socket.sendall(self._encode_put(0))
            while select.select([self._socket], [], [], RETRY_S)[0]:
                if self._receive():
                    return
        raise TimeoutError("etcd takes no put")

    def leads(self) -> bool:
        numbers, strings = fields_of(self._call(self._encode(STATUS, b"")))
        return numbers.get(LEADER) == fields_of(strings[HEADER])[0][MEMBER_ID]


class Etcd:
    def __init__(self, home: Path, port: int, stack: ExitStack) -> None:
        self._home, self._port, self._stack = home, port, stack
        self._members = [self._start(member) for member in MEMBERS]

    def _start(self, member: int) -> subprocess.Popen[bytes]:
        peers = [f"http://127.0.0.1:{self._port + len(MEMBERS) + each}" for each in MEMBERS]
        own = f"http://127.0.0.1:{self._port + member}"
        return self._stack.enter_context(start_server(
            ["etcd", f"--name=m{member}", f"--data-dir={self._home / str(member)}",
             f"--listen-client-urls={own}", f"--advertise-client-urls={own}",
             f"--listen-peer-urls={peers[member]}",
             f"--initial-advertise-peer-urls={peers[member]}",
             "--initial-cluster=" + ",".join(f"m{each}={peers[each]}" for each in MEMBERS)],
            self._home / "log"))

    def _connect(self, member: int) -> closing[Client]:
        def attempt() -> list[Client]:
            try:
                return [Client(self._port + member)]
            except ConnectionError:
                return []
        return closing(wait_until(attempt, "etcd to listen")[0])

    def _settled_leader(self) -> int:
        def leaders() -> list[int]:
            found = []
            for member in MEMBERS:
                with self._connect(member) as client:
                    found += [member] * client.leads()
            return found

        for member in MEMBERS:
            with self._connect(member) as client:
                client.insist_on_a_put()
        time.sleep(REST_S)
        return wait_until(leaders, "a leader of etcd")[0]

    def puts_per_second(self, count: int) -> float:
        with self._connect(self._settled_leader()) as client:
            return client.puts_per_second(count)

    def time_a_kill(self) -> float:
        """Milliseconds from kill -9 of the leader to a put. Restarts that member."""
        leader = self._settled_leader()
        with self._connect((leader + 1) % len(MEMBERS)) as client:
            start = time.monotonic()
            self._members[leader].kill()
            client.insist_on_a_put()
            stall_ms = (time.monotonic() - start) * 1000
        self._members[leader].wait()
        self._members[leader] = self._start(leader)
        return stall_ms


@contextmanager
def cluster(stage: Stage) -> Iterator[Etcd]:
    with stage.scratch() as home, ExitStack() as stack:
        ports = PortRange()
        stack.callback(ports.release)
        yield Etcd(home, ports.base, stack)
