"""Writes a file in each of several ways at once, in rounds that end with a sync.

Usage: scribe.py CONTROL_DIRECTORY [SCALE]
The files are in the current directory, and named after the ways. CONTROL_DIRECTORY/WAY is as long
as the number of rounds synced. It stops when there is a CONTROL_DIRECTORY/stop. SCALE is the
segment size, in MiB, that the files are made to cross. If there is a CONTROL_DIRECTORY/limit, its
length is the number of rounds after which each way waits.
"""

import mmap
import os
import sqlite3
import sys
import time
from collections.abc import Iterator
from itertools import count

FILE_WAYS = ("buffered", "direct", "mapped", "appending")
WAYS = (*FILE_WAYS, "database")
BLOCK, BLOCKS, BLOCKS_A_ROUND = 160 * 1024, 15, 3  # Some blocks lie across two 1 MiB segments.
FIRST_APPEND, APPEND = 900001, 70001


def stamped(number: int, offset: int, length: int) -> tuple[int, bytes]:
    return offset, (b"%6d %9d\n" % (number, offset) * (length // 17 + 1))[:length]


def writes(way: str, number: int, scale: int = 1) -> list[tuple[int, bytes]]:
    """The offsets and bytes of a round. Round 0 leaves no hole."""
    if way == "appending":
        pieces = [(FIRST_APPEND + (number - 1) * APPEND, APPEND) if number else (0, FIRST_APPEND)]
    else:
        steps = range(number * BLOCKS_A_ROUND, (number + 1) * BLOCKS_A_ROUND)
        blocks = [step * 7 % BLOCKS for step in steps] if number else range(BLOCKS)
        pieces = [(block * BLOCK, BLOCK) for block in blocks]
    return [stamped(number, offset * scale, length * scale) for offset, length in pieces]


def states(way: str, first: int, last: int, scale: int = 1) -> Iterator[bytes]:
    """The file after each number of rounds from `first` to `last`."""
    content = bytearray()
    for number in range(last):
        for offset, data in writes(way, number, scale):
            content[offset:offset + len(data)] = data
        if number + 1 >= first:
            yield bytes(content)


def file_rounds(way: str, scale: int) -> Iterator[None]:
    flags = {"direct": os.O_DIRECT, "appending": os.O_APPEND}.get(way, 0)
    fd = os.open(way, os.O_RDWR | os.O_CREAT | os.O_EXCL | flags)
    reader = os.open(way, os.O_RDONLY | os.O_DIRECT)
    if way == "mapped":
        os.ftruncate(fd, BLOCK * BLOCKS * scale)
        view = mmap.mmap(fd, 0)
    for number in count():
        for offset, data in writes(way, number, scale):
            if way == "mapped":
                view[offset:offset + len(data)] = data
            elif os.pwrite(fd, data, offset) != len(data):
                sys.exit(f"{way}: round {number} had a short write")
        os.fdatasync(fd)
        if os.pread(reader, len(data), offset) != data:
            sys.exit(f"{way}: round {number} read back other bytes")
        yield


def database_rounds(way: str) -> Iterator[None]:
    database = sqlite3.connect(way)
    database.executescript("""BEGIN; CREATE TABLE rounds (number, name, filler);
        CREATE INDEX by_name ON rounds (name); COMMIT""")
    for number in count():
        with database:
            database.execute("INSERT INTO rounds VALUES (?, '', zeroblob(?))",
                             (number, APPEND if number else FIRST_APPEND))
            database.execute("UPDATE rounds SET name = hex(randomblob(100)) WHERE number > ?",
                             (max(number - 5, 0),))
        yield


def work(way: str, rounds: Iterator[None], control: str) -> None:
    paced = os.path.exists(f"{control}/limit")
    with open(f"{control}/{way}", "ab", buffering=0) as tally:
        for done, _ in enumerate(rounds, 1):
            tally.write(b"+")
            while (paced and done >= os.path.getsize(f"{control}/limit")
                   and not os.path.exists(f"{control}/stop")):
                time.sleep(0.2)
            if os.path.exists(f"{control}/stop"):
                return


def main(control: str, scale: str = "1") -> None:
    for way in WAYS:
        if os.fork() == 0:
            rounds = file_rounds(way, int(scale)) if way in FILE_WAYS else database_rounds(way)
            return work(way, rounds, control)
    failed = False
    for _ in WAYS:
        failed |= os.wait()[1] != 0
        open(f"{control}/stop", "w").close()
    sys.exit(failed)


if __name__ == "__main__":
    main(*sys.argv[1:])
