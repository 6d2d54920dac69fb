"""Sequential writes and reads of large files: beside peers, and as data servers are added."""

from __future__ import annotations

import json
import mmap
import os
import shutil
import statistics
import subprocess
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, Callable, Iterator

from stage import Stage, verdict

import ganesha
from cluster import Cluster, wait_until
from network import inside, ip, make_switch, may_make_namespaces

MIB = 2**20
WORKS = ("write", "read")
DIRECT_TARGET = 0.9
SERVERS, SCALING_TARGET = 8, 7.2
SEGMENT_MIB = 16
CAPPED_PORT = 20490

ONE_COPY, TWO_COPIES = "one copy", "two copies"
DIRECT, GANESHA4, GANESHA3, FIO = "direct", "Ganesha NFSv4.1", "Ganesha NFSv3", "fio"

Rates = dict[str, float]  # MiB/s of each of WORKS.
Samples = dict[str, dict[str, list[float]]]  # By contender and work, one for each round.


def wait_for_removal(home: Path) -> None:
    """A cluster frees space in the background, which must not fall into the next one's time."""
    def is_large(path: Path) -> bool:
        try:
            return path.stat().st_size >= MIB
        except FileNotFoundError:
            return False
    wait_until(lambda: not any(map(is_large, home.glob("**/data/files/*"))), "removals", 120)
    subprocess.run(["sync", "--file-system", home], check=True)


def touch_memory(mib: int) -> None:
    """A virtual machine's host takes free pages back, and their first use then costs more than
    the I/O that is to be measured."""
    mmap.mmap(-1, mib * MIB, flags=mmap.MAP_PRIVATE | mmap.MAP_POPULATE).close()


def bench_data(cluster: Cluster, streams: int, mib: int, *where: str, copies: int = 0) -> Rates:
    """With `copies`, it also checks that all went under layouts, to so many servers."""
    flags = [*where, f"--copies={copies}"] if copies else where
    rows = cluster.json("bench", "data", f"--streams={streams}", f"--size={mib}M",
                        *flags)["results"]
    if copies:
        assert rows[0]["copies"] == copies, rows
        assert all(row["data_server_bytes"] >= row["bytes"] for row in rows), rows
    return {row["name"]: row["bytes_per_second"] / MIB for row in rows}


def fio(home: Path, streams: int, mib: int) -> Rates:
    """As a data server does it: new files through the page cache, synced, and read from there."""
    home.mkdir()
    rates = {}
    for work in WORKS:
        output = subprocess.check_output(
            ["fio", "--name=stream", f"--directory={home}", f"--rw={work}", "--bs=1M",
             f"--size={mib}M", f"--numjobs={streams}", "--ioengine=psync", "--fallocate=none",
             "--end_fsync=1", "--invalidate=0", "--group_reporting", "--output-format=json"])
        rates[work] = json.loads(output)["jobs"][0][work]["bw_bytes"] / MIB
    shutil.rmtree(home)
    return rates


def alternate(stage: Stage, contenders: dict[str, Callable[[], Rates]], rounds: int,
              cached_mib: int) -> Samples:
    """Every other round runs backwards, so that none always follows the same contender."""
    samples: Samples = {name: {work: [] for work in WORKS} for name in contenders}
    names = list(contenders)
    for number in range(rounds):
        for name in names if number % 2 == 0 else reversed(names):
            touch_memory(cached_mib)
            for work, rate in contenders[name]().items():
                samples[name][work].append(rate)
            wait_for_removal(stage.home)
    return samples


def print_rates(samples: Samples) -> None:
    print(f"  {'MiB/s: median (range)':24}" + "".join(f"{work:>24}" for work in WORKS))
    for name, rates in samples.items():
        print(f"  {name:24}" + "".join(
            f"{statistics.median(each):.1f} ({min(each):.0f}-{max(each):.0f})".rjust(24)
            for each in rates.values()))


def compare(samples: Samples, ours: str, theirs: str, target: float | None) -> Rates:
    """The median of the rounds' ratios, since a disk's speed drifts from round to round."""
    medians, cells = {}, []
    for work in WORKS:
        ratios = [a / b for a, b in zip(samples[ours][work], samples[theirs][work])]
        medians[work] = statistics.median(ratios)
        cells.append(f"{work} {medians[work]:.2f} ({min(ratios):.2f}-{max(ratios):.2f})"
                     + (f" {verdict(medians[work] >= target)}" if target else ""))
    print(f"  {ours} / {theirs}: {', '.join(cells)}" + (f". Target {target}" if target else ""))
    return medians


def keep_on(cluster: Cluster, directory: str, label: str) -> str:
    cluster.run("fs", "mkdir", f"/data/{directory}")
    cluster.run("objective", "set", f"/data/{directory}", "--copies=1", "--on", label)
    return f"--path=/data/{directory}"


def beside_peers(stage: Stage) -> dict[str, Any]:
    streams, mib = stage.options.streams, stage.options.size
    with ExitStack() as stack:
        has_ganesha = ganesha.can_run()
        if has_ganesha:
            stack.enter_context(ganesha.private_network())
        cluster = stack.enter_context(stage.cluster())
        run = partial(bench_data, cluster, streams, mib)
        contenders: dict[str, Callable[[], Rates]] = {
            DIRECT: partial(run, f"--direct=pontoon://127.0.0.1:{cluster.data_port('ds1')}"),
            ONE_COPY: partial(run, keep_on(cluster, "one", "host=ds1"), copies=1)}
        if has_ganesha:
            home = stage.home / "ganesha"
            server = f"127.0.0.1:{stack.enter_context(ganesha.ganesha(home, version='3, 4'))}"
            contenders[GANESHA4] = partial(run, f"--server={server}", "--path=/export")
            contenders[GANESHA3] = partial(run, f"--direct=nfs://{server}{home}/export")
        else:
            print("No comparison with NFS-Ganesha: that needs root, namespaces and nfs-ganesha.")
        if shutil.which("fio"):
            contenders[FIO] = partial(fio, stage.home / "fio", streams, mib)
        else:
            print("No comparison with fio: it is not installed.")
        contenders[TWO_COPIES] = partial(run, copies=2)
        samples = alternate(stage, contenders, stage.options.turns, 2 * streams * mib)
    print(f"{streams} files of {mib} MiB side by side, {stage.options.turns} turns")
    print_rates(samples)
    targets = {DIRECT: DIRECT_TARGET, GANESHA4: 1.0, GANESHA3: 1.0, FIO: None}
    ratios = {peer: compare(samples, ONE_COPY, peer, target)
              for peer, target in targets.items() if peer in samples}
    compare(samples, TWO_COPIES, ONE_COPY, None)
    return {"mib_per_second": samples, "ratios": ratios}


def cap(device: str, mib_per_second: int) -> None:
    subprocess.run(["tc", "qdisc", "add", "dev", device, "root", "tbf", "rate",
                    f"{mib_per_second}mibps", "burst", "256k", "limit", "16m"], check=True)


@contextmanager
def capped_server(stage: Stage, number: int) -> Iterator[str]:
    """A data server in a namespace of its own, on this one's switch. Yields its URL."""
    home, host = stage.home / f"capped{number}", f"10.0.0.{number}"
    home.mkdir()
    (home / "config").write_text(f"listen = {host}:{CAPPED_PORT}\ndata_dir = {home}/data\n")
    with ExitStack() as stack:
        switch = stack.enter_context(open("/proc/thread-self/ns/net"))
        log = stack.enter_context(open(home / "log", "wb"))
        with inside(None):
            ip(f"link add eth0 up type veth peer name port{number} "
               f"netns /proc/{os.getpid()}/fd/{switch.fileno()}", f"addr add {host}/24 dev eth0")
            cap("eth0", stage.options.cap)
            server = subprocess.Popen([stage.programs / "pontoon-ds", "--config", home / "config"],
                                      stdout=log, stderr=log)
            stack.callback(stack.enter_context(server).kill)
        ip(f"link set port{number} up master br0")
        cap(f"port{number}", stage.options.cap)
        wait_until(lambda: "serving" in (home / "log").read_text(), f"{home.name} to listen")
        yield f"pontoon://{host}:{CAPPED_PORT}"


def scaling(stage: Stage) -> dict[str, Any]:
    """Each server gets the same work: a file of two segments, were the spread perfect."""
    with inside(None), ExitStack() as stack:
        make_switch()
        urls = [stack.enter_context(capped_server(stage, n + 1)) for n in range(SERVERS)]
        cluster = stack.enter_context(
            closing(Cluster(stage.programs, stage.home / "scaling", data_servers=1))).up()
        for number, url in enumerate(urls, 1):
            cluster.run("ds", "add", f"capped{number}", url, f"--label=host=capped{number}",
                        "--label=link=capped")
        cluster.run("volume", "set", "data", f"--segment-size={SEGMENT_MIB}M")
        one, many = "1 server", f"{SERVERS} servers"
        run = partial(bench_data, cluster, copies=1)
        contenders: dict[str, Callable[[], Rates]] = {
            one: partial(run, 1, 2 * SEGMENT_MIB, keep_on(cluster, "one", "host=capped1")),
            many: partial(run, SERVERS, 2 * SEGMENT_MIB, keep_on(cluster, "all", "link=capped"))}
        samples = alternate(stage, contenders, min(stage.options.turns, 3),
                            4 * SERVERS * SEGMENT_MIB)
    print(f"Each data server capped to {stage.options.cap} MiB/s, with one stream for each")
    print_rates(samples)
    return {"mib_per_second": samples, "ratios": compare(samples, many, one, SCALING_TARGET)}


def data(stage: Stage) -> dict[str, Any]:
    """Throughput beside the data server alone, NFS-Ganesha and fio; then with 8 data servers"""
    results = {"peers": beside_peers(stage)}
    if may_make_namespaces():
        results["scaling"] = scaling(stage)
    else:
        print("No measure of scaling: that needs root and namespaces.")
    return results
