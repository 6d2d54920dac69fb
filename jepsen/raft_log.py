"""Damages the end of a stopped node's log. docs/raft.md gives the format."""

from __future__ import annotations

import ctypes
import os
import random
import struct
from pathlib import Path

BLOCK = 4096
# Format, length, generation, sequence, oldest generation, and the body's checksum.
HEADER = struct.Struct(">IIQQQQ")
HEADER_BYTES = HEADER.size + 8
SALT_FROM_END = 32


class Log:
    def __init__(self, directory: Path) -> None:
        self._xxh3 = ctypes.CDLL("libxxhash.so.0").XXH3_64bits_withSeed
        self._xxh3.restype = ctypes.c_uint64
        self._xxh3.argtypes = [ctypes.c_char_p, ctypes.c_size_t, ctypes.c_uint64]
        self._salt, = struct.unpack_from(">Q", (directory / "identity").read_bytes(),
                                         -SALT_FROM_END)
        self._path = max(directory.glob("segment-*"), key=self._generation_of)
        content, generation = self._path.read_bytes(), self._generation_of(self._path)
        self._size = len(content)
        self._writes: list[int] = []  # The offsets of the whole ones in the newest segment.
        self._end = 0
        while (header := self._header(content, self._end)) and header[2] == generation:
            body = content[self._end + HEADER_BYTES:self._end + HEADER_BYTES + header[1]]
            if self._checksum(body, self._end) != header[5]:
                break
            self._writes.append(self._end)
            self._last = header
            self._end += -(-(HEADER_BYTES + len(body)) // BLOCK) * BLOCK

    def _checksum(self, data: bytes, offset: int) -> int:
        return int(self._xxh3(data, len(data), (self._salt + offset) % 2**64))

    def _header(self, content: bytes, offset: int) -> tuple[int, ...] | None:
        header = content[offset:offset + HEADER_BYTES]
        checksum = struct.pack(">Q", self._checksum(header[:HEADER.size], offset))
        return HEADER.unpack_from(header) if header[HEADER.size:] == checksum else None

    def _generation_of(self, path: Path) -> int:
        with open(path, "rb") as file:
            header = self._header(file.read(HEADER_BYTES), 0)
        return header[2] if header else 0

    def _write(self, offset: int, data: bytes) -> None:
        with open(self._path, "r+b", buffering=0) as file:
            os.pwrite(file.fileno(), data, offset)
            os.fdatasync(file.fileno())

    def tear(self, chance: random.Random) -> str:
        """Leaves part of a write after the last whole one, and says which part."""
        if not self._writes or self._end + 2 * BLOCK > self._size:
            return "no room"
        body = chance.randbytes(2 * BLOCK - HEADER_BYTES)
        version, _, generation, sequence, oldest, _ = self._last
        header = HEADER.pack(version, len(body), generation, sequence + 1, oldest,
                             self._checksum(body, self._end))
        write = header + struct.pack(">Q", self._checksum(header, self._end)) + body
        parts = {"its start": write[:chance.randrange(512, 2 * BLOCK, 512)],
                 "its end": bytes(BLOCK) + write[BLOCK:], "noise": chance.randbytes(2 * BLOCK)}
        part = chance.choice(sorted(parts))
        self._write(self._end, parts[part])
        return part

    def flip(self) -> bool:
        """Changes, or changes back, a bit of the last write but one. False if there is none."""
        if len(self._writes) < 2:
            return False
        offset = self._writes[-2] + HEADER_BYTES
        with open(self._path, "rb") as file:
            self._write(offset, bytes([os.pread(file.fileno(), 1, offset)[0] ^ 1]))
        return True
