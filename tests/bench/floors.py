"""What no change can beat on this machine: a synced append, and an empty commit on three nodes."""

from __future__ import annotations

import os
import select
import subprocess
import time
from contextlib import ExitStack
from pathlib import Path

from stage import Stage, start_server

from cluster import COMMAND_LIMIT_S, PortRange

APPEND_BYTES = 4096


def synced_appends_us(home: Path, count: int) -> list[float]:
    times_us, data = [], os.urandom(APPEND_BYTES)
    with open(home / "appends", "wb", buffering=0) as file:
        for _ in range(count):
            start = time.perf_counter()
            file.write(data)
            os.fdatasync(file.fileno())
            times_us.append((time.perf_counter() - start) * 1e6)
    return times_us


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
