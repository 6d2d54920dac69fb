"""What every benchmark is given. Importing it puts the system tests' harness on the path."""

from __future__ import annotations

import argparse
import subprocess
import sys
import tempfile
import time
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Iterator, Sequence

ROOT = Path(__file__).resolve().parents[2]
sys.path.append(str(ROOT / "tests" / "system"))

from cluster import Cluster, wait_until  # noqa: E402

REST_S = 1


@dataclass
class Stage:
    programs: Path
    home: Path  # An empty directory on the disk to be measured.
    options: argparse.Namespace

    @contextmanager
    def cluster(self) -> Iterator[Cluster]:
        """Three nodes and three data servers, with the default settings."""
        with closing(Cluster(self.programs, self.home / "cluster")) as cluster:
            yield cluster.up()

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """A directory whose writing and removal do not fall into the next run's time."""
        with tempfile.TemporaryDirectory(dir=self.home) as home:
            yield Path(home)
        subprocess.run(["sync", "--file-system", self.home], check=True)


@contextmanager
def start_server(command: Sequence[object], log: Path,
                 stdout: int = subprocess.DEVNULL) -> Iterator[subprocess.Popen[bytes]]:
    """In a session of its own, as ours are: the scheduler may share the cores by session."""
    with open(log, "ab") as errors, subprocess.Popen(
            ["setpriv", "--pdeathsig", "KILL", *map(str, command)], stdout=stdout, stderr=errors,
            start_new_session=True) as server:
        try:
            yield server
        finally:
            server.kill()


def settle(cluster: Cluster) -> None:
    """Waits until both followers keep up, and then a little."""
    def followers_keep_up() -> bool:
        answer = cluster.api("GET", f"/v1/members/{cluster.leader()}")
        return answer.status == 200 and bool(answer.json["ok_to_stop"])
    wait_until(followers_keep_up, "the followers to catch up", timeout=120)
    time.sleep(REST_S)


def verdict(met: bool) -> str:
    return "met" if met else "MISSED"


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)
