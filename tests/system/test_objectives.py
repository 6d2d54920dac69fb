"""Objectives, duties and settings, with real processes."""

import os
import random
import subprocess
from pathlib import Path

import pytest

import nfs4
from cluster import wait_until
from nfs4 import Client

ROOT = Path(__file__).resolve().parents[2]
MIB = 2**20
CONTENT = random.Random(5).randbytes(2 * MIB + 100)


@pytest.fixture
def small(make_cluster):
    """One metadata server, and a volume of small segments in two copies."""
    cluster = make_cluster(nodes=1)
    cluster.run("volume", "set", "data", "--segment-size", "1M", "--copies", 2)
    return cluster


def put(cluster, path, content=CONTENT):
    cluster.run("fs", "put", "-", path, stdin=content)


def homes(cluster, path):
    """Each different set of servers that a segment of the file is on."""
    return {" ".join(sorted(copy["server"] + "?" * (copy["state"] != "ok")
                            for copy in segment["copies"]))
            for segment in cluster.json("explain", path)["segments"]}


def wait_for_homes(cluster, path, servers):
    wait_until(lambda: homes(cluster, path) == {servers}, f"{path} to be on {servers}")


def states(cluster):
    return [server["state"] for server in cluster.status()["data_servers"]]


def test_settings_are_checked_and_kept(small):
    def values():
        return {item["name"]: item["value"] for item in small.json("config", "list")}

    assert values()["repair_delay"] == 600_000
    small.run("config", "set", "move_bandwidth", "10M")
    assert "from 1s" in small.fails("config", "set", "repair_delay", "0")
    assert "repair_delay" in small.fails("config", "set", "repair-dely", "1m")
    half_good = {"repair_delay": "1m", "rebalance_gap": -1}
    assert small.api("PATCH", "/v1/config", half_good).status == 400
    small.restart_all()
    assert (values()["repair_delay"], values()["move_bandwidth"]) == (600_000, 10 * MIB)


def test_an_objective_is_inherited_and_moves_what_is_there(small):
    small.run("ds", "set", "ds3", "--label", "tier=flash")
    small.run("fs", "mkdir", "/data/a", "/data/a/b")
    put(small, "/data/a/b/f")
    put(small, "/data/outside")
    before, outside = small.json("fs", "stat", "/data/a"), homes(small, "/data/outside")

    flags = ("objective", "set", "/data/a", "--copies", 1, "--on", "tier=flash")
    tallies = small.json(*flags, "--dry-run")["tallies"]
    assert tallies["all"] == tallies["to_change"] == {"segments": 3, "bytes": len(CONTENT)}
    assert small.json("objective", "list") == []

    small.run(*flags)
    wait_for_homes(small, "/data/a/b/f", "ds3")
    assert "--on tier=flash (from /data/a)" in small.run("explain", "/data/a/b/f").stdout
    assert (small.json("fs", "stat", "/data/a"), homes(small, "/data/outside")) == (before, outside)

    small.run("snapshot", "create", "data@flash")
    small.run("objective", "set", "/data/a/b", "--on", "none")
    small.run("objective", "set", "/data/a", "--copies", 3)
    assert {item["name"]: item["own"] for item in small.json("objective", "list")} == {
        "/data/a": {"copies": 3, "on": "tier=flash"}, "/data/a/b": {"on": None}}
    wait_for_homes(small, "/data/a/b/f", "ds1 ds2 ds3")
    small.check_copies("/data/a/b/f", CONTENT, copies=3)

    small.run("snapshot", "rollback", "data@flash", "--force", "--yes")
    wait_for_homes(small, "/data/a/b/f", "ds3")
    small.run("objective", "unset", "/data/a")
    assert small.json("objective", "show", "/data/a/b/f")["in_force"]["copies"] == 2

    assert "no objective" in small.fails("objective", "unset", "/data/a")
    assert "snapshot" in small.fails("objective", "set", "/data/.snapshot/flash", "--copies", 1)
    assert "from 1 to 4," in small.fails("objective", "set", "/data", "--copies", 5, expect=2)
    assert small.api("PUT", "/v1/objectives", {"path": "/data", "copies": 5}).status == 400
    for flag, value in (("on", "flash"), ("on", "a=b,c=d"), ("after", "7d"), ("after", "0:a=b"),
                        ("write", "here"), ("spread", "a=b")):
        small.fails("objective", "set", "/data", f"--{flag}", value)
    assert small.json("objective", "list") == []
    small.run("fsck")


def test_a_drain_empties_a_server_of_snapshots_too(small):
    put(small, "/data/f")
    small.run("snapshot", "create", "data@old")
    put(small, "/data/f", CONTENT[::-1])
    assert "ds9" in small.fails("ds", "drain", "ds1", "ds9")
    assert states(small) == ["up"] * 3
    small.run("ds", "drain", "ds1")
    assert states(small) == ["draining", "up", "up"]
    wait_until(lambda: small.json("ds", "show", "ds1")["copies"] == 0, "ds1 to be empty")
    small.run("ds", "remove", "ds1")
    small.check_copies("/data/f", CONTENT[::-1], copies=2)
    small.check_copies("/data/.snapshot/old/f", CONTENT, copies=2)


def remarks(cluster, kind):
    return "\n".join(cluster.status()[kind])


def test_an_objective_that_cannot_be_met_is_reported_and_harms_nothing(small):
    put(small, "/data/f")
    before = homes(small, "/data/f")
    reason = "no data server in use has the label tier=tape"
    assert reason in small.run("objective", "set", "/data", "--on", "tier=tape").stderr
    assert f"/data/f: {reason}" in small.fails("wait", "--protected", "/data")
    wait_until(lambda: f"/data/f: {reason}" in remarks(small, "reasons"), "status to say so")
    assert homes(small, "/data/f") == before
    for server in ("ds1", "ds3"):
        small.run("ds", "set", server, "--label", "tier=tape")
    small.run("wait", "--protected")
    wait_for_homes(small, "/data/f", "ds1 ds3")
    small.wait_for_health("ok")


def test_wait_sees_each_segment_of_a_tree_once_and_none_outside(small):
    client = Client(small.port)
    small.run("fs", "mkdir", "/data/t", "/data/t/a", "/data/t/a/b", "/data/t/empty")
    for path in ("/data/t/f", "/data/t/a/b/f", "/data/outside"):
        put(small, path)
    for n in range(100):  # Several pages of them.
        body = {"from": "/data/t/f", "to": f"/data/t/a/{n}"}
        assert small.api("POST", "/v1/clone", body).status == 201
    client.run(*nfs4.walk("/data/t"), nfs4.symlink("link", "/data/outside"))
    small.run("snapshot", "create", "data@s")
    for path, files in (("/data/t", 102), ("/data/.snapshot/s/t/a", 101), ("/data/t/f", 1)):
        assert small.json("wait", "--protected", path)["done"] == {
            "segments": 3 * files, "bytes": len(CONTENT) * files}
    root, huge = client.stat("/data")["fileid"], 2**64 - 1
    for place in (f"{root}.0.0.0", f"{huge}.{huge}.{huge}.{huge}"):
        assert small.api("GET", f"/v1/protection?path=/data/t/empty&from={place}").json == {
            "items": [], "tallies": dict.fromkeys(("done", "left", "failed", "on_source"),
                                                  {"segments": 0, "bytes": 0})}


def test_after_the_slurm_epilog_a_tier_0_node_can_be_destroyed(small):
    small.run("ds", "set", "ds1", "--local-to", "127.0.0.1")
    small.run("objective", "set", "/data", "--write", "local")
    small.run("ds", "maintenance", "ds2", "ds3")
    put(small, "/data/f")
    assert homes(small, "/data/f") == {"ds1"}
    assert "/data/f" in small.fails("ds", "ok-to-stop", "ds1")
    assert "3 segments" in small.fails("wait", "--protected", "/data", "--timeout", "1s")
    small.run("ds", "resume", "ds2", "ds3")
    subprocess.run([ROOT / "configs/slurm-epilog.sh"], check=True, timeout=60, env={
        **small.env, "SLURMD_NODENAME": "ds1", "PATH": f"{small.programs}:{os.defpath}"})
    assert "ds1 (ok, cached)" in small.run("explain", "/data/f").stdout
    small.kill("ds1")
    wait_until(lambda: "ds1 is down" in remarks(small, "warnings"), "a mere warning")
    assert small.status()["health"] == "ok"
    assert small.json("ds", "remove", "ds1", "--lost", "--yes")["files"] == []
    wait_until(lambda: len(states(small)) == 2, "ds1 to go")
    small.check_copies("/data/f", CONTENT, copies=2)
    small.run("fsck")


def test_open_tier_0_data_is_a_warning_until_wait_copies_it_off(small):
    small.run("ds", "set", "ds1", "--local-to", "127.0.0.1")
    small.run("objective", "set", "/data", "--write", "local")
    small.run("config", "set", "copy_off_idle", "1h")
    client = Client(small.port)
    file, opened = client.open("/data/f", create=0o644)
    assert client.run(file, nfs4.layoutget(opened))[-1].mirrors == 1
    client.run(file, nfs4.write(0, b"checkpoint", opened))
    status = small.status()
    assert (status["health"], status["data"]["awaiting_copy_off"]) == ("ok", 1)
    small.run("wait", "--protected", "/data/f")
    assert homes(small, "/data/f") == {"ds1 ds2 ds3"}


def test_tier_0_data_is_not_protected_by_a_shared_copy_that_is_down(small):
    small.run("ds", "remove", "ds3")
    small.run("ds", "set", "ds1", "--local-to", "127.0.0.1")
    small.run("objective", "set", "/data", "--write", "local", "--copies", 1)
    put(small, "/data/f")
    small.run("wait", "--protected", "--server", "ds1")
    small.kill("ds2")
    small.wait_for_health("degraded")
    assert "waits for a data server" in small.fails("wait", "--protected", "--server", "ds1",
                                                    "--timeout", "1s")
    small.restart("ds2")
    small.run("wait", "--protected", "--server", "ds1")


def test_a_new_leader_vouches_for_no_server_that_it_has_not_heard_from(small):
    small.run("objective", "set", "/data", "--copies", 1, "--on", "host=ds2")
    put(small, "/data/f")
    small.run("wait", "--protected")
    small.freeze("ds2")
    try:
        small.kill("mds1")
        small.restart("mds1")
        small.leader()
        small.fails("wait", "--protected", "--timeout", "1s")
    finally:
        small.thaw("ds2")


def test_giving_up_a_server_lists_files_whose_other_copy_is_down_too(small):
    small.run("ds", "remove", "ds3")
    put(small, "/data/f")
    small.settled_segments("/data/f")
    small.kill("ds1", "ds2")
    wait_until(lambda: states(small) == ["down", "down"], "both to be missed")
    assert small.run("ds", "remove", "ds1", "--lost", expect=2).stdout == "/data/f\n"
    small.restart("ds2")
    wait_until(lambda: states(small) == ["down", "up"], "its return")
    assert small.run("ds", "remove", "ds1", "--lost", expect=2).stdout == ""


def test_taking_out_the_last_shared_server_is_warned_of(small):
    small.run("ds", "set", "ds1", "--local-to", "192.0.2.7")
    assert small.run("ds", "drain", "ds2").stderr == ""
    assert "no shared data server" in small.run("ds", "maintenance", "ds3").stderr
    assert "no shared data server can take new data" in small.fails("status", "--check")
    assert small.run("ds", "resume", "ds3").stderr == ""
    small.run("status", "--check")


def test_a_long_time_without_a_unit_is_warned_of(small):
    for time, command in (("{}:host=ds1", "objective set /data --copies 1 --after"),
                          ("{}", "volume set data --keep-versions-for"),
                          ("{}", "snapshot schedule add data s{} --keep 1 --every")):
        for number, warned in (("70", True), ("70s", False)):
            errors = small.run(*command.format(number).split(), time.format(number)).stderr
            assert ("takes 70 as seconds" in errors, bool(errors)) == (warned, warned)
    assert small.json("objective", "show", "/data")["own"]["after_ms"] == 70_000


def test_a_silent_server_is_replaced_unless_it_is_in_maintenance(small):
    put(small, "/data/f")
    before = homes(small, "/data/f")
    small.run("config", "set", "repair_delay", "1s")
    small.run("ds", "ok-to-stop", "ds1")
    assert "/data/f" in small.fails("ds", "ok-to-stop", "ds1", "ds2", "ds3")
    small.run("ds", "maintenance", "ds1")
    small.kill("ds1")
    small.wait_for_health("degraded")
    assert states(small)[0] == "maintenance"
    assert small.json("wait", "--protected")["done"]["segments"] == 3
    assert homes(small, "/data/f") == before
    small.run("ds", "resume", "ds1")
    wait_for_homes(small, "/data/f", "ds2 ds3")
    small.wait_for_health("ok")
    assert states(small)[0] == "down"


def test_what_only_a_lost_server_had_is_listed_and_cannot_be_read(small):
    small.run("fs", "mkdir", "/data/single")
    small.run("objective", "set", "/data/single", "--copies", 1, "--on", "host=ds1")
    put(small, "/data/single/f")
    put(small, "/data/mirrored")
    small.settled_segments("/data/single/f")
    assert "drain" in small.fails("ds", "remove", "ds1")
    assert "is up" in small.fails("ds", "remove", "ds1", "--lost")
    assert small.api("DELETE", "/v1/data-servers/ds1?lost=true").status == 409
    small.kill("ds1")
    small.wait_for_health("degraded")
    assert small.run("ds", "remove", "ds1", "--lost", expect=2).stdout == "/data/single/f\n"
    small.run("ds", "remove", "ds1", "--lost", "--yes")
    small.restart_all()
    assert "cannot be undone" in small.fails("ds", "resume", "ds1")
    wait_for_homes(small, "/data/mirrored", "ds2 ds3")
    assert Client(small.port).attempt(*nfs4.walk("/data/single/f"), nfs4.read(0, 10)) == "IO"
    assert small.run_bytes("fs", "get", "/data/single/f", "-", expect=1).stdout == b""
    assert "ds1 is lost" in remarks(small, "reasons")
    small.run("fs", "rm", "/data/single/f")
    wait_until(lambda: len(states(small)) == 2, "ds1 to go")
    small.check_copies("/data/mirrored", CONTENT, copies=2)
    small.run("fsck")


def test_prefetch_adds_a_cached_copy(small):
    small.run("ds", "set", "ds1", "--local-to", "192.0.2.7")
    put(small, "/data/f")
    small.settled_segments("/data/f")
    assert "no server with that label" in small.fails("prefetch", "/data", "--on", "host=ds9")
    assert small.json("prefetch", "/data", "--on", "host=ds1")["done"]["segments"] == 3
    assert homes(small, "/data/f") == {"ds1 ds2 ds3"}
    assert small.json("ds", "show", "ds1")["cached_copies"] == 3
    small.check_copies("/data/f", CONTENT, copies=3)


def test_capacity_leaves_out_tier_0_and_is_divided_by_the_copies(small):
    def capacity():
        total = nfs4.op(9, nfs4.pack("III", 2, 0, 1 << 44 - 32), "IIIIQ")
        return Client(small.port).run(*nfs4.walk("/data"), total)[-1][-1]

    wait_until(lambda: all(item["total_bytes"] for item in small.json("ds", "list")), "probes")
    each = small.json("ds", "show", "ds1")["total_bytes"]
    assert capacity() == 3 * each // 2
    small.run("ds", "set", "ds1", "--local-to", "192.0.2.7")
    assert capacity() == each


def scrub(cluster, *flags):
    cluster.run("scrub", "start", *flags)
    return scrub_result(cluster)


def scrub_result(cluster):
    wait_until(lambda: cluster.json("scrub", "status")["state"] == "finished", "the scrub")
    report = cluster.json("scrub", "status")
    return report["checked"], report["damaged"]


def test_a_scrub_reports_damage_and_repairs_it_from_the_majority(small):
    small.run("volume", "set", "data", "--copies", 3)
    put(small, "/data/f")
    flipped, cut, _ = (segment["copies"][0] for segment in small.settled_segments("/data/f"))
    assert scrub(small) == (3, 0)
    with small.copy_path(flipped).open("r+b") as file:
        file.write(b"rot")
    os.truncate(small.copy_path(cut), MIB + 5)

    small.run("config", "set", "move_bandwidth", "1")
    small.run("scrub", "start")
    assert "under way" in small.fails("scrub", "start")
    small.restart_all()
    wait_until(lambda: "scrub" in small.run("job", "list").stdout, "the job")
    small.run("config", "set", "move_bandwidth", "1G")
    assert scrub_result(small) == (3, 2)
    assert f"{flipped['server']} (differs from another copy): offset 0 of /data/f" in (
        small.run("events").stdout)
    assert small.copy_path(flipped).read_bytes().startswith(b"rot")

    assert scrub(small, "--repair", "--yes") == (3, 2)
    small.check_copies("/data/f", CONTENT, copies=3)
    assert scrub(small) == (3, 0)


@pytest.mark.long
def test_unused_data_ages_to_another_tier(small):
    small.run("objective", "set", "/data", "--copies", 1, "--on", "host=ds1",
              "--after", "2s:host=ds3")
    put(small, "/data/f")
    wait_for_homes(small, "/data/f", "ds3")
    small.check_copies("/data/f", CONTENT, copies=1)
