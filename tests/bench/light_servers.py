"""Many data servers in one process, each on a loopback port, with their files in memory.

They serve what enrolment, probes, pools and fences ask of NFSv3, and check no credential.
As a program it takes their number, prints the ports on one line, and serves until it is killed.
"""

from __future__ import annotations

import resource
import selectors
import socket
import struct
import sys
from dataclasses import dataclass

MOUNT_PROGRAM = 100005
GETATTR, SETATTR, LOOKUP, READ, WRITE, CREATE, REMOVE, FSSTAT, FSINFO = 1, 2, 3, 6, 7, 8, 12, 18, 19
NOENT, EXIST, STALE, NOTSUPP = 2, 17, 70, 10004
FILE_SYNC = 2
LAST_FRAGMENT = 1 << 31
SPACE_BYTES = 2**45


def words(*values: int) -> bytes:
    return struct.pack(f">{len(values)}I", *values)


def opaque(data: bytes) -> bytes:
    return words(len(data)) + data + bytes(-len(data) % 4)


def take_opaque(data: bytes) -> tuple[bytes, bytes]:
    """Gives it, and what follows."""
    end = 4 + int.from_bytes(data[:4], "big")
    return data[4:end], data[end + -end % 4:]


@dataclass(slots=True)
class File:
    mode: int = 0
    uid: int = 0
    gid: int = 0
    size: int = 0
    data: bytes = b""

    def attributes(self) -> bytes:
        return struct.pack(">5IQ56x", 1, self.mode, 1, self.uid, self.gid, self.size)

    def change(self, wanted: bytes) -> None:
        for name, width in ("mode", 4), ("uid", 4), ("gid", 4), ("size", 8):
            given, wanted = wanted[3], wanted[4:]
            if given:
                setattr(self, name, int.from_bytes(wanted[:width], "big"))
                wanted = wanted[width:]


def serve_name(files: dict[bytes, File], procedure: int, name: bytes, args: bytes) -> bytes:
    """A file's handle is its name."""
    if procedure == CREATE:
        if name in files:
            return words(EXIST, 0, 0)
        files[name] = File()
        files[name].change(args[4:])
        return words(0, 1) + opaque(name) + words(1) + files[name].attributes() + words(0, 0)
    if procedure == REMOVE:
        return words(0 if files.pop(name, None) else NOENT, 0, 0)
    if name not in files:
        return words(NOENT, 0)
    return words(0) + opaque(name) + words(1) + files[name].attributes() + words(0)


def serve_file(file: File, procedure: int, args: bytes) -> bytes:
    """Only markers have content, which is read and written whole."""
    if procedure == GETATTR:
        return words(0) + file.attributes()
    if procedure == SETATTR:
        file.change(args)
        return words(0, 0, 1) + file.attributes()
    if procedure == READ:
        return words(0, 0, len(file.data), 1) + opaque(file.data)
    if procedure == WRITE:
        file.data = take_opaque(args[16:])[0]
        file.size = len(file.data)
        return words(0, 0, 1) + file.attributes() + words(file.size, FILE_SYNC, 0, 0)
    return words(NOTSUPP, 0, 0)


def serve(files: dict[bytes, File], call: bytes) -> bytes:
    program, _, procedure = struct.unpack_from(">3I", call, 12)
    after_credential = take_opaque(call[28:])[1]
    handle, args = take_opaque(take_opaque(after_credential[4:])[1])
    if program == MOUNT_PROGRAM:
        return words(0) + opaque(b"/") + words(1, 1)
    if procedure == FSINFO:
        return words(0, 0, *[2**20] * 7, 2**31, 0, 0, 1, 0)
    if procedure == FSSTAT:
        return struct.pack(">II6QI", 0, 0, *[SPACE_BYTES] * 6, 0)
    if procedure in (LOOKUP, CREATE, REMOVE):
        return serve_name(files, procedure, *take_opaque(args))
    return serve_file(files[handle], procedure, args) if handle in files else words(STALE, 0, 0)


def answer(peer: socket.socket, files: dict[bytes, File], received: bytearray) -> None:
    if not (more := peer.recv(2**16)):
        raise ConnectionResetError
    received += more
    replies = []
    while len(received) >= (end := 4 + int.from_bytes(received[:4], "big") % LAST_FRAGMENT):
        reply = bytes(received[4:8]) + words(1, 0, 0, 0, 0) + serve(files, bytes(received[4:end]))
        replies.append(words(LAST_FRAGMENT | len(reply)) + reply)
        del received[:end]
    peer.sendall(b"".join(replies))


def allow_many_sockets() -> None:
    _, descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (descriptors, descriptors))


def main() -> None:
    allow_many_sockets()
    selector = selectors.DefaultSelector()
    listeners = [socket.create_server(("127.0.0.1", 0)) for _ in range(int(sys.argv[1]))]
    for listener in listeners:
        selector.register(listener, selectors.EVENT_READ, (listener, {}, None))
    print(*(listener.getsockname()[1] for listener in listeners), flush=True)
    while True:
        for key, _ in selector.select():
            ready, files, received = key.data
            if received is None:
                peer = ready.accept()[0]
                peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                selector.register(peer, selectors.EVENT_READ, (peer, files, bytearray()))
                continue
            try:
                answer(ready, files, received)
            except ConnectionError:
                selector.unregister(ready)
                ready.close()


if __name__ == "__main__":
    main()
