"""What snapshots cost: to take, under writers, to live with, and to compare."""

from __future__ import annotations

import http.client
import json
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from statistics import median
from typing import Any
from urllib.parse import quote

from stage import Stage, settle, verdict

import nfs3
import nfs4
from cluster import Cluster, wait_until
from load import bench_meta

CALL_TARGET_MS, CUT_TARGET_MS, DIFF_TARGET_MS = 10, 1000, 100
RATE_TARGET = 0.9
SAME_TIME_RATIO = 1.25
SMALL_VOLUME_FILES = 1000
FILES_A_RUN = 200000  # So that each run of `pontoon bench meta` ends within the harness's limit.
WRITING_CLIENTS = (20, 1)  # A client is sent one recall at a time.
RETURNS_A_CALL = 7  # Two operations each. It stands in for the parallel calls of Linux.
CHANGES_OF_A_KIND = 25
REPEATS, CUTS = 5, 3
RATE_RUNS = 40  # One run varies by a quarter.
CB_LAYOUTRECALL = 5


class Api:
    """One connection to the leader, so that a time is that of the call alone."""

    def __init__(self, cluster: Cluster) -> None:
        self._connection = http.client.HTTPConnection(
            "127.0.0.1", cluster.api_port(cluster.leader()), timeout=60)
        self._connection.connect()
        self._headers = {"Authorization": f"Bearer {cluster.token}"}
        self.last_ms = 0.0

    def call(self, method: str, path: str, body: object = None) -> Any:
        payload = None if body is None else json.dumps(body).encode()
        began = time.perf_counter()
        self._connection.request(method, f"/v1/{path}", payload, self._headers)
        answer = self._connection.getresponse()
        text = answer.read()
        self.last_ms = 1000 * (time.perf_counter() - began)
        assert answer.status in (200, 201), f"{method} {path}: {answer.status} {text!r}"
        return json.loads(text)

    def post(self, path: str, **fields: str) -> float:
        """Returns the milliseconds that it took."""
        self.call("POST", f"volumes/{path}", fields)
        return self.last_ms

    def get_all(self, path: str) -> tuple[list[Any], float]:
        """The items of every page, and the milliseconds that those took."""
        page = self.call("GET", path)
        items, ms = page["items"], self.last_ms
        while "next" in page:
            page = self.call("GET", f"{path}&from={quote(page['next'])}")
            items, ms = items + page["items"], ms + self.last_ms
        return items, ms

    def close(self) -> None:
        self._connection.close()


def make_files(cluster: Cluster, volume: str, files: int) -> dict[str, int]:
    """Returns the rates of create and lookup."""
    return {row["name"]: row["per_second"]
            for row in bench_meta(cluster, files, "--keep", f"--path=/{volume}")}


def make_volume(cluster: Cluster, volume: str, files: int = 0) -> None:
    cluster.run("volume", "create", volume)
    for made in range(0, files, FILES_A_RUN):
        make_files(cluster, volume, min(FILES_A_RUN, files - made))


def change_files(client: nfs4.Client, volume: str, stride: int) -> list[tuple[str, str]]:
    """Changes files that `make_files` made, and returns what a diff should then say."""
    top, changes = client.names(f"/{volume}")[0], []
    for number in range(4 * CHANGES_OF_A_KIND):
        file = number * stride
        directory, name, new = f"/{top}/client{file % 4}", f"f{file}", f"new{file}"
        kind, shown, ops = [
            ("added", new, [nfs4.open_(new, create=0o644), nfs4.close()]),
            ("removed", name, [nfs4.remove(name)]),
            ("modified", name, [nfs4.lookup(name), nfs4.write(0, b"changed")]),
            ("renamed", new, [nfs4.SAVEFH, nfs4.rename(name, new)])][number // CHANGES_OF_A_KIND]
        client.run(*nfs4.walk(f"/{volume}{directory}"), *ops)
        changes.append((kind, f"{directory}/{shown}"))
    return changes


def time_diff(cluster: Cluster, volume: str, files: int) -> dict[str, Any]:
    with closing(Api(cluster)) as api:
        api.post(f"{volume}/snapshots", name="old")
        stride = max(min(files, FILES_A_RUN) // (4 * CHANGES_OF_A_KIND), 1)
        wanted, times = change_files(nfs4.Client(cluster.port), volume, stride), []
        api.post(f"{volume}/snapshots", name="new")
        for _ in range(REPEATS):
            found, ms = api.get_all(f"volumes/{volume}/diff?old=old&new=new")
            times.append(ms)
            assert sorted((each["change"], each["path"]) for each in found) == sorted(wanted), found
    print(f"Diff of {len(wanted)} changes among {files} files: first {times[0]:.1f} ms, median "
          f"{median(times):.1f} ms. Target {DIFF_TARGET_MS} ms: "
          f"{verdict(max(times) < DIFF_TARGET_MS)}")
    return {"changes": len(wanted), "files": files, "ms": times}


def time_calls(cluster: Cluster, sizes: dict[str, int], rounds: int) -> dict[str, Any]:
    """All clones and rollbacks start from one snapshot: a chain would soon be split in the
    background, which is no part of the call."""
    times: dict[str, dict[str, list[float]]] = {
        call: {volume: [] for volume in sizes} for call in ("snapshot", "clone", "rollback")}
    with closing(Api(cluster)) as api:
        for volume in sizes:
            api.post(f"{volume}/snapshots", name="base")
        for number in range(rounds):
            for volume in sorted(sizes, reverse=bool(number % 2)):
                base = f"{volume}/snapshots/base"
                times["snapshot"][volume].append(api.post(f"{volume}/snapshots", name=f"s{number}"))
                times["clone"][volume].append(api.post(f"{base}/clone", name=f"{volume}{number}"))
                times["rollback"][volume].append(api.post(f"{base}/rollback"))
    print(f"At the API with no layouts out, in ms: median (worst) of {rounds}. Targets "
          f"{CALL_TARGET_MS} ms, and the same at both sizes (a ratio under {SAME_TIME_RATIO})")
    print(f"  {'FILES':10}" + "".join(f"{files:>16}" for files in sizes.values()) + f"{'RATIO':>8}")
    for call, by_volume in times.items():
        small, large = (median(each) for each in by_volume.values())
        met = max(small, large) < CALL_TARGET_MS and large / small < SAME_TIME_RATIO
        print(f"  {call:10}" + "".join(f"{f'{median(each):.2f} ({max(each):.1f})':>16}"
                                       for each in by_volume.values())
              + f"{large / small:8.2f}  {verdict(met)}")
    return {"files": sizes, "ms": times}


class Writer:
    """A client that keeps files open, and returns each layout when it is recalled."""

    def __init__(self, port: int, paths: list[str]) -> None:
        self.client = nfs4.Client(port, back_channel=True)
        self.opens = [self.client.open(path, create=0o644) for path in paths]

    def write(self, data: bytes) -> None:
        """It commits nothing, so the snapshot has to."""
        with closing(nfs3.DataServers(self.client)) as servers:
            for file, opened in self.opens:
                layout = self.client.run(file, nfs4.layoutget(opened))[-1]
                statuses = servers.write(layout, 0, data, nfs3.UNSTABLE)
                assert statuses == ["OK"] * (1 + len(layout.others)), statuses

    def return_layouts(self) -> int:
        """Returns how many were recalled before it was hung up on."""
        recalled: set[bytes] = set()
        ops: list[nfs4.Op] = []
        with suppress(ConnectionError):
            while len(recalled) < len(self.opens):
                number, arguments = self.client.await_callback()
                assert number == CB_LAYOUTRECALL
                *_, handle, _, _, stateid = arguments.many("IIIIsQQS")
                if handle not in recalled:
                    ops += [nfs4.putfh(handle), nfs4.layoutreturn(stateid)]
                recalled.add(handle)
                if len(ops) == 2 * RETURNS_A_CALL or len(recalled) == len(self.opens):
                    self.client.post(self.client.prepare(*ops)).receive_result()
                    ops = []
        return len(recalled)

    def hang_up(self) -> None:
        assert self.client.connection
        self.client.connection.socket.shutdown(socket.SHUT_RDWR)


def time_cut(cluster: Cluster, files: int, clients: int) -> dict[str, Any]:
    times, unasked, clients = [], 0, min(clients, files)
    for number in range(CUTS):
        volume, data = f"busy{clients}-{number}", b"%d" % number * 4096
        make_volume(cluster, volume)
        groups = [[f"/{volume}/f{file}" for file in range(first, files, clients)]
                  for first in range(clients)]
        with ThreadPoolExecutor(clients) as pool:
            writers = list(pool.map(Writer, [cluster.port] * clients, groups))
            list(pool.map(Writer.write, writers, [data] * clients))
            settle(cluster)
            recalls = pool.map(Writer.return_layouts, writers)
            with closing(Api(cluster)) as api:
                times.append(api.post(f"{volume}/snapshots", name="s"))
            for writer in writers:
                writer.hang_up()
            unasked += files - sum(recalls)
        reader = nfs4.Client(cluster.port)
        for file in range(0, files, 10):
            assert reader.get(f"/{volume}/.snapshot/s/f{file}") == data
        for writer in writers:  # Else its lease would end in the middle of a later figure.
            cluster.run("client", "evict", writer.client.id, "--yes")
    print(f"Cut with {files} files being written under layouts, by {clients} client(s): median "
          f"{median(times):.0f} ms, worst {max(times):.0f} ms, {unasked / CUTS:.0f} fenced with no "
          f"recall. Target {CUT_TARGET_MS} ms: {verdict(median(times) < CUT_TARGET_MS)}")
    return {"files": files, "clients": clients, "ms": times, "fenced_with_no_recall": unasked}


def compare_rates(cluster: Cluster, snapshot_count: int, files: int) -> dict[str, Any]:
    """The volume changes before each snapshot, so that each has history of its own."""
    counts = {"one": 1, "many": snapshot_count}
    client = nfs4.Client(cluster.port)
    for volume, count in counts.items():
        make_volume(cluster, volume)
        with closing(Api(cluster)) as api:
            for number in range(count):
                client.run(*nfs4.walk(f"/{volume}"), nfs4.mkdir(f"d{number}"))
                api.post(f"{volume}/snapshots", name=f"s{number}")
    runs: dict[str, list[dict[str, int]]] = {volume: [] for volume in counts}
    for number in range(RATE_RUNS):
        for volume in sorted(counts, reverse=bool(number % 2)):
            runs[volume].append(make_files(cluster, volume, files))
    print(f"Rates with {snapshot_count} snapshots and with one: medians of {RATE_RUNS} runs in "
          f"turn. Target {RATE_TARGET:.0%}")
    for work in ("create", "lookup"):
        one, many = (median(run[work] for run in runs[volume]) for volume in counts)
        print(f"  {work:10}{many:8.0f} /{one:8.0f} a second{many / one:6.0%}  "
              f"{verdict(many / one >= RATE_TARGET)}")
    return {"snapshots": counts, "per_second": runs}


def rest(cluster: Cluster) -> None:
    wait_until(lambda: not cluster.json("job", "list"), "background jobs to end", timeout=120)
    settle(cluster)


def snapshots(stage: Stage) -> dict[str, Any]:
    """Snapshot, clone, rollback and diff in a large volume; writers; many snapshots"""
    options = stage.options
    results: dict[str, Any] = {}
    sizes = {"small": SMALL_VOLUME_FILES, "large": max(options.volume_files, 4 * CHANGES_OF_A_KIND)}
    with stage.cluster() as cluster:
        results["rates"] = compare_rates(cluster, options.snapshots, options.files)
        results["cut"] = [time_cut(cluster, options.writers, each) for each in WRITING_CLIENTS]
        for volume, files in sizes.items():
            make_volume(cluster, volume, files)
        rest(cluster)
        results["diff"] = time_diff(cluster, "large", sizes["large"])
        results["calls"] = time_calls(cluster, sizes, options.rounds)
    return results
