"""What no change can beat on this machine: a synced append, an empty commit on three nodes, and
the time for which the machine itself stands still."""

from __future__ import annotations

import multiprocessing
import os
import select
import subprocess
import time
from contextlib import ExitStack, contextmanager, suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Iterator

from stage import Stage, start_server

from cluster import COMMAND_LIMIT_S, PortRange

APPEND_BYTES = 4096
NAP_S = 0.002


def synced_appends_us(home: Path, count: int) -> list[float]:
    times_us, data = [], os.urandom(APPEND_BYTES)
    with open(home / "appends", "wb", buffering=0) as file:
        for _ in range(count):
            start = time.perf_counter()
            file.write(data)
            os.fdatasync(file.fileno())
            times_us.append((time.perf_counter() - start) * 1e6)
    return times_us


def watch_clock(pipe: Connection, longer_ms: float) -> None:
    os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(1))
    start = last = time.monotonic()
    lost = 0.0
    while not pipe.poll(NAP_S):
        now = time.monotonic()
        lost += max(0, now - last - NAP_S - longer_ms / 1000)
        last = now
    pipe.send(lost / max(last - start, NAP_S))


@contextmanager
def standstills(longer_ms: float) -> Iterator[dict[str, float]]:
    """Gives, at the end, the share of the time at which a real-time process was over `longer_ms`
    from running. No other process can keep it waiting. Without root it gives nothing."""
    found: dict[str, float] = {}
    if os.geteuid() != 0:
        yield found
        return
    ours, theirs = multiprocessing.Pipe()
    watcher = multiprocessing.Process(target=watch_clock, args=(theirs, longer_ms), daemon=True)
    watcher.start()
    theirs.close()
    try:
        yield found
        with suppress(EOFError, ConnectionError):  # Some containers allow no real-time process.
            ours.send(None)
            found["standstill_share"] = ours.recv()
    finally:
        watcher.kill()
        watcher.join()


def empty_commit_program(stage: Stage) -> Path:
    return stage.programs / "empty-commit"


def empty_commits_per_second(stage: Stage, count: int) -> float:
    with stage.scratch() as home, ExitStack() as stack:
        ports = PortRange()
        stack.callback(ports.release)
        outputs = []
        for number in range(3):
            (home / str(number)).mkdir()
            outputs.append(stack.enter_context(start_server(
                [empty_commit_program(stage), home / str(number), number, ports.base, count],
                home / "log", subprocess.PIPE)).stdout)
        ready, _, _ = select.select(outputs, [], [], COMMAND_LIMIT_S)
        rate = ready[0].read() if ready and ready[0] else b""
        assert rate, (home / "log").read_text()
    return float(rate)
