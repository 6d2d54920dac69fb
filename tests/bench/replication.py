"""What replication costs: a few changes in a large volume, and the first copy."""

from __future__ import annotations

import os
import time
from contextlib import closing
from typing import Any

from stage import Stage

import nfs4
from cluster import Cluster
from sites import Link, way_to
from snapshots import make_volume, rest
from targets import check, print_checks

VOLUME = "large"
FILES_WITH_DATA, CHANGED_FILES, FILE_BYTES = 1000, 100, 4096
TARGET_S = 2
ROUNDS = 7
BULK_BYTES = 256 * 2**20


def timed_sync(cluster: Cluster, volume: str) -> tuple[float, Any]:
    began = time.perf_counter()
    status = cluster.json("replicate", "sync", volume)
    return time.perf_counter() - began, status


def first_copy(east: Cluster, volume: str, way: object) -> float:
    """Returns its seconds, as the source has timed it."""
    east.run("replicate", "add", volume, "--to", way, "--every", "1d")
    while not (status := east.json("replicate", "status", volume)[0])["snapshot"]:
        assert not status["late"], status
        time.sleep(0.5)
    return float(status["last_round_ms"]) / 1000


def replicate(stage: Stage) -> list[dict[str, Any]]:
    """Replicating 100 changed files of a large volume, and first copies"""
    files = max(stage.options.volume_files, FILES_WITH_DATA)
    paths = [f"/{VOLUME}/f{number}" for number in range(FILES_WITH_DATA)]
    with stage.cluster() as east, closing(Cluster(stage.programs, stage.home / "west")) as west, \
            closing(Link(west.up())) as link:
        token = west.json("token", "create", "east", "--role", "replica")["token"]
        direct = way_to(west, stage.home / "direct.conf", token)
        make_volume(east, VOLUME, files - FILES_WITH_DATA)
        writer = nfs4.Client(east.port)
        for path in paths:
            writer.put(path, os.urandom(FILE_BYTES))
        first_s = first_copy(east, VOLUME, direct)
        # From here on through the link, which counts the bytes.
        east.run("replicate", "add", VOLUME, "--every", "1d", "--to",
                 way_to(west, stage.home / "counted.conf", token, link.ports))
        timed_sync(east, VOLUME)
        for cluster in east, west:
            rest(cluster)
        writer, reader = nfs4.Client(east.port), nfs4.Client(west.port)
        seconds, segments, overhead = [], [], []
        for number in range(ROUNDS):
            changed = {path: os.urandom(FILE_BYTES)
                       for path in paths[number::FILES_WITH_DATA // CHANGED_FILES]}
            for path, content in changed.items():
                writer.run(*nfs4.walk(path), nfs4.write(0, content))
            sent = link.sent
            took, status = timed_sync(east, VOLUME)
            assert all(reader.get(path) == content for path, content in changed.items())
            seconds.append(took)
            segments.append(status["last_round"]["segments"])
            overhead.append((link.sent - sent) / (CHANGED_FILES * FILE_BYTES))
        east.run("fs", "put", "-", "/data/bulk", stdin=os.urandom(BULK_BYTES))
        west.run("volume", "delete", "data", "--yes")
        bulk_s = first_copy(east, "data", direct)
    checks = [
        check(f"{CHANGED_FILES} changed files of {files:,}", seconds, " s", at_most=TARGET_S),
        check("segments sent", segments, "", at_most=CHANGED_FILES),
        check("bytes on the link, for each byte changed", overhead, ""),
        check("first copy of that volume", [files / first_s], " files/s"),
        check("first copy of one large file", [BULK_BYTES / 2**20 / bulk_s], " MiB/s")]
    print_checks(checks)
    return checks
