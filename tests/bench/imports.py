"""How fast a tree on NFS-Ganesha is imported, beside how fast it can be listed."""

from __future__ import annotations

import os
import subprocess
import time
from contextlib import closing
from pathlib import Path
from typing import Any

from stage import Stage, settle, verdict

import ganesha
from cluster import Cluster
from targets import ratios, spread

LEAST_RATE, LEAST_SHARE = 5000, 0.8
SHAPES = {"1,000 a directory": 1000, "10 a directory": 10}


def plant(top: Path, files: int, per_directory: int) -> None:
    """Each file has one byte, and so a segment. They are sparse, to be made quickly."""
    for number in range(files):
        directory = top / str(number // per_directory // 100) / str(number // per_directory)
        if number % per_directory == 0:
            directory.mkdir(parents=True)
        fd = os.open(directory / f"sample-{number:08}.jpg", os.O_WRONLY | os.O_CREAT, 0o644)
        os.ftruncate(fd, 1)
        os.close(fd)


def listing_rate(top: Path, port: int, files: int) -> float:
    start = time.monotonic()
    listed = subprocess.check_output(["nfs-ls", "-R", f"nfs://127.0.0.1{top}?nfsport={port}"])
    assert listed.count(b".jpg") == files
    return files / (time.monotonic() - start)


def import_rate(cluster: Cluster, url: str, path: str, files: int) -> float:
    start = time.monotonic()
    assert cluster.json("import", url, path)["files"] == files
    return files / (time.monotonic() - start)


def measure(stage: Stage, top: Path, port: int) -> dict[str, list[float]]:
    files, url = stage.options.files, f"nfs://127.0.0.1:{port}{top}"
    rates: dict[str, list[float]] = {"list": [], "import": [], "again": []}
    listing_rate(top, port, files)  # Both then find the same in the server's caches.
    with stage.scratch() as home, closing(Cluster(stage.programs, home / "cluster")) as cluster:
        cluster.up()
        for turn in range(stage.options.turns):
            settle(cluster)
            rates["list"].append(listing_rate(top, port, files))
            for kind in ("import", "again"):
                rates[kind].append(import_rate(cluster, url, f"/data/{turn}", files))
    return rates


def imports(stage: Stage) -> dict[str, Any]:
    """Files imported a second from NFS-Ganesha, and listed by nfs-ls (needs root)"""
    results: dict[str, Any] = {}
    with ganesha.private_network(), ganesha.ganesha(stage.home / "filer", version=3) as port:
        tops = {shape: stage.home / "filer/export" / str(count) for shape, count in SHAPES.items()}
        for shape, top in tops.items():
            plant(top, stage.options.files, SHAPES[shape])
        for shape, top in tops.items():
            rates = measure(stage, top, port)
            shares = ratios(rates["import"], rates["list"])
            met = min(rates["import"]) >= LEAST_RATE or min(shares) >= LEAST_SHARE
            results[shape] = {**rates, "met": met}
            print(f"{shape}: files a second: {spread(rates['import'])} imported, "
                  f"{spread(rates['again'])} imported again, {spread(rates['list'])} listed; "
                  f"{min(shares):.2f} to {max(shares):.2f} of the listing's rate\n"
                  f"  at least {LEAST_RATE} a second, or {LEAST_SHARE} of that rate: "
                  f"{verdict(met)}")
    return results
