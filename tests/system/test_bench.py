"""The benchmarks run, and count what they say. Their figures are not judged here."""

import json
import os
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress
from pathlib import Path
from xml.etree import ElementTree

import pytest

from cluster import wait_until

ROOT = Path(__file__).resolve().parents[2]
MIB = 2**20


def test_bench_meta_reports_rates_and_costs_and_cleans_up(make_cluster):
    cluster = make_cluster(nodes=1, data_servers=1)
    rows = {row["name"]: row for row in cluster.json("bench", "meta", "--files", 40)["results"]}
    for name in ("create", "rename", "remove", "create_layout"):
        assert rows[name]["operations"] == 40 and rows[name]["per_second"] > 0
        assert rows[name]["keys_applied_per_op"] >= 2 and rows[name]["log_bytes_written_per_op"] > 0
    assert rows["create_layout"]["layouts"] == 40
    assert cluster.json("fs", "ls", "/data") == []

    rows = cluster.json("bench", "meta", "--files", 8, "--shared-dir", "--keep")["results"]
    assert [row["name"] for row in rows] == ["create", "lookup"]
    kept, = cluster.json("fs", "ls", "/data")
    assert len(cluster.json("fs", "ls", f"/data/{kept['name']}")) == 8


def test_bench_meta_runs_chosen_work_at_a_rate_and_in_a_kept_tree(make_cluster):
    cluster = make_cluster(nodes=1, data_servers=1)

    def rows_of(*flags):
        return {row["name"]: row for row in cluster.json("bench", "meta", *flags)["results"]}

    # More at once than a pool holds, so some OPENs bring no layout.
    row = rows_of("--files=600", "--clients=10", "--slots=60",
                  "--work=create_layout")["create_layout"]
    assert row["operations"] == row["layouts"] == 600
    assert row["backlog"]["jobs"] == sum(row["backlog"]["by_name"].values())
    work = ["readdir", "create_4k", "layoutget_read", "layoutget_write"]
    rows = rows_of("--files=30", f"--work={','.join(work)}")
    assert list(rows) == work and all(row["operations"] == 30 for row in rows.values())
    assert all(rows[name]["layouts"] == 30 for name in work[1:])
    assert rows_of("--files=101", "--work=lookup", "--rate=500")["lookup"]["elapsed_us"] >= 200000
    # All are due within a millisecond, so the last one's wait for the only slot counts.
    row = rows_of("--files=50", "--work=create", "--rate=50000", "--clients=1",
                  "--slots=1")["create"]
    assert row["max_us"] >= row["elapsed_us"] - 1000
    assert cluster.json("fs", "ls", "/data") == []

    shape = ["--clients=2", "--dir-files=10"]
    path = cluster.json("bench", "meta", "--files=50", "--keep", *shape)["path"]
    rows = rows_of(f"--reuse={path}", "--kept-files=50", "--files=80", *shape)
    assert list(rows) == ["create", "lookup_random", "touch_random", "rename", "remove"]
    assert [len(cluster.json("fs", "ls", f"{path}/{each['name']}"))
            for each in cluster.json("fs", "ls", path)] == [10, 10, 10, 10, 5, 5]
    assert "lookup_random of f5" in cluster.fails(
        "bench", "meta", f"--reuse={path}", "--kept-files=60", "--work=lookup_random", *shape)
    for wrong in (["--work=create,"], ["--work=read_4k"], ["--rate=0"], [f"--reuse={path}"],
                  [f"--reuse={path}", "--kept-files=50", "--work=readdir"]):
        cluster.fails("bench", "meta", *wrong, expect=2)


@contextmanager
def relay_that_flips_a_bit(port, at):
    """Yields its own port. It spoils byte `at` of what the server sends on each connection."""
    def pump(source, target, spoil_at):
        with suppress(OSError):
            while chunk := bytearray(source.recv(MIB)):
                if 0 <= spoil_at < len(chunk):
                    chunk[spoil_at] ^= 1
                spoil_at -= len(chunk)
                target.sendall(chunk)

    def accept():
        with suppress(OSError):
            while True:
                ends = [listener.accept()[0], socket.create_connection(("127.0.0.1", port))]
                sockets.extend(ends)
                threading.Thread(target=pump, args=(*ends, -1)).start()
                threading.Thread(target=pump, args=(*reversed(ends), at)).start()

    listener = socket.create_server(("127.0.0.1", 0))
    sockets = [listener]
    threading.Thread(target=accept).start()
    try:
        yield listener.getsockname()[1]
    finally:
        for each in sockets:
            with each, suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)


def test_bench_data_moves_and_checks_bytes_by_each_route_and_cleans_up(make_cluster):
    cluster = make_cluster(nodes=1, data_servers=2)
    cluster.run("volume", "set", "data", "--segment-size=2M", "--copies=1")
    size, port = 5 * MIB + 3, cluster.data_port("ds1")
    command = ["bench", "data", "--streams=2", f"--size={size}"]
    direct = f"--direct=pontoon://127.0.0.1:{port}"
    for route, copies, layouts in [(["--copies=2"], 2, 6), (["--copies=1"], 1, 6), ([direct], 1, 0),
                                   ([f"--server=127.0.0.1:{cluster.port}", "--path=/data"], 1, 6)]:
        write, read = cluster.json(*command, *route)["results"]
        assert (write["name"], read["name"], write["copies"]) == ("write", "read", copies)
        for row in write, read:
            assert row["bytes"] == row["data_server_bytes"] == 2 * size
            assert row["layouts"] == layouts and row["bytes_per_second"] > 0
    assert "MIB/S" in cluster.run("bench", "data", "--size=1", direct).stdout

    with relay_that_flips_a_bit(port, at=MIB // 2) as relay:
        error = cluster.fails(*command, f"--direct=pontoon://127.0.0.1:{relay}")
    assert "differs from what was written" in error
    assert "cannot work in /data/none" in cluster.fails(*command, "--path=/data/none")
    assert "copies" in cluster.fails(*command, "--copies=99")
    for wrong in (["--size=0"], ["--streams=65"], ["--direct=ds1"], [direct, "--copies=1"],
                  [f"--server=127.0.0.1:{cluster.port}", "--copies=1"]):
        cluster.fails("bench", "data", *wrong, expect=2)

    assert cluster.json("fs", "ls", "/data") == []
    assert not list(cluster.dir.glob("ds*/data/files/pontoon-bench*"))
    wait_until(lambda: not cluster.used_data_files(), "the data files to go")


@pytest.mark.long
def test_the_benchmark_of_throughput_runs(programs, tmp_path):
    subprocess.run([sys.executable, ROOT / "tests/bench/run.py", "data", "--turns=1", "--size=8",
                    "--cap=64", "--dir", tmp_path, "--json", tmp_path / "out"],
                   env={**os.environ, "PONTOON_BIN": programs}, check=True)
    ratios = json.loads((tmp_path / "out").read_text())["data"]["peers"]["ratios"]
    assert set(ratios["direct"]) == {"write", "read"}


@pytest.mark.long
def test_the_benchmarks_of_a_change_of_leader_run(programs, tmp_path):
    subprocess.run([sys.executable, ROOT / "tests/bench/run.py", "handover", "takeover",
                    "--rounds=1", "--clients=3", "--opens=7", "--dir", tmp_path, "--json",
                    tmp_path / "out"], env={**os.environ, "PONTOON_BIN": programs}, check=True)
    results = json.loads((tmp_path / "out").read_text())
    assert results["takeover"]["locks"] == 21 and set(results["handover"]) == {"request", "sigterm"}


@pytest.mark.long
def test_the_benchmark_of_snapshots_runs(programs, tmp_path):
    subprocess.run([sys.executable, ROOT / "tests/bench/run.py", "snapshots", "--rounds=2",
                    "--files=20", "--volume-files=300", "--writers=60", "--snapshots=5", "--dir",
                    tmp_path, "--json", tmp_path / "out"],
                   env={**os.environ, "PONTOON_BIN": programs}, check=True)
    results = json.loads((tmp_path / "out").read_text())["snapshots"]
    assert results["diff"]["changes"] == 100 and len(results["calls"]["ms"]["clone"]["large"]) == 2


@pytest.mark.long
def test_the_benchmarks_of_metadata_run_and_a_kept_cluster_is_used_again(programs, tmp_path):
    def run(*args):
        subprocess.run([sys.executable, ROOT / "tests/bench/run.py", *args, "--files=50",
                        "--turns=1", "--scale-files=200", "--keep", "--dir", tmp_path, "--json",
                        tmp_path / "out"], env={**os.environ, "PONTOON_BIN": programs}, check=True)
        return json.loads((tmp_path / "out").read_text())

    first, second = run("scale"), run("scale", "meta")
    assert first["scale"]["trees"] == second["scale"]["trees"]
    assert [tree["files"] for tree in first["scale"]["trees"].values()] == [180, 20]
    # An inode and its name cannot be smaller, so the files had reached the measured store.
    assert all(each["value"] > 20 for each in first["scale"]["checks"] if "store" in each["what"])
    rows = {row["name"]: row for row in second["meta"]}
    assert len(rows) == 12 and rows["layoutget_write"]["layouts"] == 50
    assert rows["create_layout"]["sustained_per_second"] < rows["create_layout"]["per_second"] + 1
    plot = subprocess.check_output([sys.executable, ROOT / "tests/bench/plot.py", tmp_path / "out"])
    assert {"layoutget_read", "peak memory of a node"} <= {
        element.text for element in ElementTree.fromstring(plot)}


@pytest.mark.long
def test_the_benchmarks_of_a_crowd_and_a_flood_run(programs, tmp_path):
    subprocess.run([sys.executable, ROOT / "tests/bench/run.py", "crowd", "flood", "--idle=1",
                    "--clients=3", "--servers=40", "--files=50", "--dir", tmp_path, "--json",
                    tmp_path / "out"], env={**os.environ, "PONTOON_BIN": programs}, check=True)
    results = json.loads((tmp_path / "out").read_text())
    assert results["crowd"]["leader_mib"] > 0
    assert len(results["flood"]) == 6 and all(row["per_second"] for row in results["flood"])
