"""Snapshots, diffs, clones and schedules, through the command line and the API."""

import itertools
import json
import os
import re
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

import nfs4
from cluster import wait_until, with_settings
from nfs4 import Client, op, pack, walk

MIB = 2**20
NUMBERS = itertools.count()


def names(listing):
    return [entry["name"] for entry in listing]


def put(cluster, path, content):
    cluster.run("fs", "put", "-", path, stdin=content)


def get(cluster, path):
    return cluster.run_bytes("fs", "get", path, "-").stdout


def snapshots(cluster, volume):
    return names(cluster.json("snapshot", "list", volume))


def diff(cluster, old, new):
    return [" ".join(filter(None, (change["change"], change.get("from"), change["path"])))
            for change in cluster.json("snapshot", "diff", old, new)]


def link(client, path, directory, name):
    client.run(*walk(path), op(32), *walk(directory), nfs4.link(name))


def make_tree(cluster, volume, doublings):
    """/VOLUME/t, with 2**doublings files of one byte that are clones of each other."""
    cluster.run("fs", "mkdir", f"/{volume}/t")
    put(cluster, f"/{volume}/t/f", b"x")
    for n in range(doublings):
        cluster.run("snapshot", "create", f"{volume}@t{n}")
        cluster.run("clone", f"/{volume}/.snapshot/t{n}/t", f"/{volume}/t/{n}")
        cluster.run("snapshot", "delete", f"{volume}@t{n}", "--yes")


@pytest.fixture
def c(shared_cluster):
    return shared_cluster


@pytest.fixture
def v(c):
    """A volume with d/f, which the snapshot s holds as "old" and which is now "new"."""
    name = f"v{next(NUMBERS)}"
    c.run("volume", "create", name, "--segment-size", "1M")
    c.run("fs", "mkdir", f"/{name}/d")
    put(c, f"/{name}/d/f", b"old")
    c.run("snapshot", "create", f"{name}@s")
    put(c, f"/{name}/d/f", b"new")
    return name


def test_a_snapshot_is_read_held_released_and_deleted(c, v):
    assert get(c, f"/{v}/.snapshot/s/d/f") == get(c, f"/{v}/d/.snapshot/s/f") == b"old"
    assert c.json("snapshot", "hold", f"{v}@s")["held"]
    assert re.search(r"^s +20\d\d-.* held ", c.run("snapshot", "list", v).stdout, re.M)
    assert "is held" in c.fails("snapshot", "delete", f"{v}@s", "--yes")
    assert "held snapshots" in c.fails("volume", "delete", v, "--recursive", "--yes")
    c.run("snapshot", "release", f"{v}@s")
    assert str(c.status()["cluster"]) in c.fails("snapshot", "delete", f"{v}@s", expect=2)
    assert get(c, f"/{v}/.snapshot/s/d/f") == b"old"
    c.run("snapshot", "delete", f"{v}@s", "--yes")
    assert snapshots(c, v) == [] and get(c, f"/{v}/d/f") == b"new"


def test_a_rollback_names_the_snapshot_that_undoes_it(c, v):
    c.fails("snapshot", "rollback", f"{v}@s", expect=2)
    present = c.run("snapshot", "rollback", f"{v}@s", "--yes").stdout.split()[-1]
    assert get(c, f"/{v}/d/f") == b"old"
    c.run("snapshot", "rollback", present, "--yes")
    assert get(c, f"/{v}/d/f") == b"new" and len(snapshots(c, v)) == 3


def test_a_clone_is_split_renamed_and_outlives_its_origin(c, v):
    assert c.json("clone", f"{v}@s", f"{v}-a")["origin"] == f"{v}@s"
    assert f"Origin        {v}@s\n" in c.run("volume", "show", f"{v}-a").stdout
    put(c, f"/{v}-a/g", b"own")
    c.fails("volume", "delete", v, "--recursive", expect=2)
    c.run("volume", "delete", v, "--recursive", "--yes")
    assert c.json("volume", "split", f"{v}-a")["origin"] is None
    c.run("volume", "rename", f"{v}-a", v)
    assert (get(c, f"/{v}/d/f"), get(c, f"/{v}/g")) == (b"old", b"own")
    assert f"{v}-a" not in names(c.json("volume", "list"))


def test_a_restore_asks_before_it_replaces_and_makes_missing_parents(c, v):
    restore = ("snapshot", "restore", f"{v}@s")
    assert "--yes" in c.fails(*restore, f"/{v}/d/f", expect=2)
    c.run(*restore, f"/{v}/d", "--to", f"/{v}/e")
    assert (get(c, f"/{v}/d/f"), get(c, f"/{v}/e/f")) == (b"new", b"old")
    c.run(*restore, f"/{v}/d/f", "--yes")
    assert get(c, f"/{v}/d/f") == b"old"
    c.run("fs", "rm", "-r", f"/{v}/d")
    assert "does not exist" in c.fails(*restore, "/d/f", "--to", f"/{v}/d/f")
    assert c.json(*restore, "/d/f")["path"] == f"/{v}/d/f"
    assert get(c, f"/{v}/d/f") == b"old"


def test_no_directory_moves_into_a_tree_that_a_restore_has_replaced(c, v):
    make_tree(c, v, 9)
    client = Client(c.port)
    replaced = nfs4.putfh(client.run(*walk(f"/{v}/t"), nfs4.GETFH)[-1])
    body = {"path": "/d", "to": f"/{v}/t", "replace": True}
    assert c.api("POST", f"/v1/volumes/{v}/snapshots/s/restore", body).status == 200
    assert client.attempt(*walk(f"/{v}"), nfs4.SAVEFH, replaced, nfs4.rename("d", "d")) == "STALE"
    assert get(c, f"/{v}/d/f") == b"new"


def test_a_restore_reads_a_path_with_the_volume_first(c, v):
    c.run("fs", "mkdir", f"/{v}/{v}")
    for path in ("both", f"{v}/both", f"{v}/inner"):
        put(c, f"/{v}/{path}", b"x")
    c.run("snapshot", "create", f"{v}@t")
    for given, meant in ((f"/{v}/both", f"/{v}/both"), (f"/{v}/inner", f"/{v}/{v}/inner")):
        assert c.json("snapshot", "restore", f"{v}@t", given, "--yes")["path"] == meant


def test_a_cloned_file_shares_the_segments_that_are_not_written(c, v):
    def shared(path):
        return [segment["shared"] for segment in c.settled_segments(f"/{v}/{path}")]

    put(c, f"/{v}/a", bytes(2 * MIB))
    assert shared("a") == [False, False]
    c.run("clone", f"/{v}/a", f"/{v}/b")
    Client(c.port).run(*walk(f"/{v}/b"), nfs4.write(MIB, b"!"))
    assert shared("a") == shared("b") == [True, False]
    assert get(c, f"/{v}/a") == bytes(2 * MIB) and get(c, f"/{v}/b")[MIB] == ord("!")
    assert shared(".snapshot/s/d/f") == [False]
    c.run("snapshot", "create", f"{v}@t")
    assert shared("a") == shared(".snapshot/t/a") == [True, True]


def test_the_list_says_what_deleting_each_snapshot_frees(c, v):
    def frees():
        return {entry["name"]: entry["frees_bytes"] for entry in c.json("snapshot", "list", v)}

    c.run("volume", "set", v, "--copies", 2)
    for name, size in (("twice", 1000), ("stays", 20_000), ("in-both", 300_000)):
        put(c, f"/{v}/{name}", bytes(size))
        c.settled_segments(f"/{v}/{name}")
    c.run("clone", f"/{v}/twice", f"/{v}/again")
    c.run("snapshot", "create", f"{v}@t")
    c.run("clone", f"/{v}/stays", f"/{v}/elsewhere")
    for name in ("twice", "again", "stays"):
        c.run("fs", "rm", f"/{v}/{name}")
    c.run("snapshot", "create", f"{v}@u")
    c.run("fs", "rm", f"/{v}/in-both")
    wait_until(lambda: frees() == {"s": 6, "t": 2000, "u": 0}, "the removals")
    c.run("snapshot", "delete", f"{v}@u", "--yes")
    wait_until(lambda: frees() == {"s": 6, "t": 602_000}, "the deletion")
    c.run("clone", f"{v}@t", f"{v}-pin")
    assert frees()["t"] == 0


def test_many_snapshots_are_listed_in_pages(c, v):
    leader = c.leader()
    wanted = [f"n{n}" for n in range(300)]
    with ThreadPoolExecutor(16) as pool:
        pool.map(lambda name: c.api("POST", f"/v1/volumes/{v}/snapshots", {"name": name},
                                    node=leader), wanted)
    assert "next" in c.api("GET", f"/v1/volumes/{v}/snapshots").json
    assert sorted(snapshots(c, v)) == sorted(wanted + ["s"])
    assert names(c.json("versions", "list", f"/{v}/d/f")) == ["present", "@s"]


def test_a_diff_names_each_kind_of_change_and_works_across_a_rollback(c, v):
    client, top = Client(c.port), f"/{v}"
    c.run("volume", "set", v, "--keep-versions", 2)
    for name in ("gone", "mode", "xattr", "moved", "replaced", "first", "rotated", "same"):
        client.put(f"{top}/{name}", b"1")
    link(client, f"{top}/first", top, "second")

    def set_xattr(value):
        only = op(73, pack("Iss", 0, "key", value), "IQQ")
        client.exchange(client.prepare(*walk(f"{top}/xattr"), only, minor=2)).checked()
    set_xattr("a")
    c.run("snapshot", "create", f"{v}@t")
    assert diff(c, f"{v}@t", v) == []

    set_xattr("b")
    client.run(*walk(f"{top}/mode"), nfs4.setattr_(mode=0o600))
    client.run(*walk(top), nfs4.remove("gone"), nfs4.remove("first"), nfs4.remove("replaced"))
    for old, new in (("moved", "d/moved"), ("d", "e"), ("rotated", "rotated.1")):
        c.run("fs", "mv", f"{top}/{old}", f"{top}/{new}")
    for name in ("new", "replaced", "rotated", "passing"):
        client.put(f"{top}/{name}", b"2")
    client.run(*walk(top), nfs4.remove("passing"))
    link(client, f"{top}/same", top, "same2")
    changes = ["renamed /d /e", "renamed /moved /e/moved", "removed /first", "removed /gone",
               "modified /mode", "added /new", "modified /replaced", "added /rotated",
               "renamed /rotated /rotated.1", "added /same2", "modified /xattr"]
    assert diff(c, f"{v}@t", v) == changes
    assert re.search(r"^renamed +/d -> /e/$", c.run("snapshot", "diff", f"{v}@t").stdout, re.M)

    present = c.json("snapshot", "rollback", f"{v}@t", "--yes")["name"]
    assert diff(c, f"{v}@t", v) == [] and diff(c, f"{v}@t", f"{v}@{present}") == changes
    put(c, f"{top}/d/f", b"newer")
    assert {"removed /new", "modified /d/f"} <= set(diff(c, f"{v}@{present}", v))
    c.run("volume", "split", v)
    assert diff(c, f"{v}@t", v) == ["modified /d/f"]


def test_a_diff_and_a_count_of_space_go_on_over_pages(c, v):
    make_tree(c, v, 9)
    c.run("snapshot", "create", f"{v}@full")
    added = [change for change in diff(c, f"{v}@s", f"{v}@full") if change.startswith("added")]
    assert len(set(added)) == len(added) == 2 * 512
    page = c.api("GET", f"/v1/volumes/{v}/diff?old=s").json
    assert 0 < len(page["items"]) <= 256

    # The tree that it replaces is still being taken apart when the diff is made.
    c.run("snapshot", "restore", f"{v}@s", "/d", "--to", f"/{v}/t", "--yes")
    c.run("snapshot", "create", f"{v}@cut")
    assert sorted(diff(c, f"{v}@full", f"{v}@cut")) == sorted(
        ["added /t", "added /t/f"] + [change.replace("added", "removed") for change in added])
    c.run("snapshot", "delete", f"{v}@cut", "--yes")
    wait_until(lambda: c.json("snapshot", "list", v)[1]["frees_bytes"] == 2, "one byte twice")

    c.run("snapshot", "rollback", f"{v}@full", "--yes")
    assert c.api("GET", f"/v1/volumes/{v}/diff?old=s&from={page['next']}").status == 409


@pytest.fixture(scope="module")
def fixed(shared_cluster):
    """A volume `x` that no test may change. Gives a function that shows its state."""
    c = shared_cluster
    c.run("volume", "create", "x")
    c.run("fs", "mkdir", "/x/d")
    put(c, "/x/d/f", b"old")
    c.run("snapshot", "create", "x@s")
    c.run("snapshot", "create", "x@held")
    c.run("snapshot", "hold", "x@held")
    return lambda: [c.api("GET", f"/v1/volumes{tail}").json
                    for tail in ("", "/x/snapshots", "/x/diff?old=s")]


@pytest.mark.parametrize("line, status, cause", [
    ("snapshot create x@s", 1, "already exists"),
    ("snapshot create x@a/b", 1, "not a valid snapshot name"),
    ("snapshot create x@..", 1, "not a valid snapshot name"),
    ("snapshot create x@" + "n" * 64, 1, "too long"),
    ("snapshot create x", 2, "VOLUME@NAME"),
    ("snapshot create x@", 2, "empty"),
    ("snapshot create absent@s", 1, "no volume 'absent'"),
    ("snapshot delete x@held --yes", 1, "is held"),
    ("snapshot delete x@absent --yes", 1, "no snapshot 'x@absent'"),
    ("snapshot diff x@s data", 2, "one volume"),
    ("snapshot restore x@s /x/d/absent", 1, "not found"),
    ("snapshot restore x@s /x --yes", 1, "whole volume"),
    ("snapshot restore x@s /d/f --to /x/.snapshot/s/g", 1, "read-only"),
    ("snapshot restore x@s /d/f --to /x/d --yes", 1, "names a directory"),
    ("versions restore /x/d/f @s --to /x/new/ --yes", 1, "names a directory"),
    ("snapshot schedule add x h --every 1h", 2, "--keep"),
    ("snapshot schedule add x h --every 10ms --keep 1", 1, "from 1 second"),
    ("snapshot schedule remove x absent", 1, "no schedule"),
    ("clone x@s data", 1, "already exists"),
    ("clone x@s a@b", 1, "not a valid volume name"),
    ("clone /x/.snapshot/s/d/f /x/d/f --yes", 1, "already exists"),
    ("clone /x/d /x/e", 1, "from a snapshot"),
    ("volume delete x --yes", 1, "--recursive"),
    ("volume rename x data", 1, "already exists"),
    ("volume set x --keep-versions 1001", 1, "up to 1000"),
    ("fs put - /x/.snapshot/s/d/f", 1, "read-only"),
    ("fs mkdir /x/d/.snapshot/s/new", 1, "read-only"),
    ("fs rm /x/.snapshot/s/d/f", 1, "read-only"),
    ("versions list /x/d", 1, "--deleted"),
    ("versions list /x/absent", 1, "no file at"),
    ("versions restore /x/d/f", 1, "no other state"),
    ("versions restore /x/d/f 7", 1, "no version '7'"),
    ("versions purge /x", 2, "--yes"),
], ids=lambda value: str(value)[:40])
def test_a_bad_command_is_refused_and_changes_nothing(c, fixed, line, status, cause):
    before = fixed()
    assert cause in c.fails(*line.split(), expect=status)
    assert fixed() == before and get(c, "/x/.snapshot/s/d/f") == b"old"


@pytest.mark.parametrize("method, path, body", [
    ("PATCH", "snapshots/held", {}),
    ("PATCH", "snapshots/held", {"held": "no"}),
    ("POST", "snapshots/s/rollback", {"forse": True}),
    ("GET", "snapshots/%zz", None),
    ("GET", "snapshots?from=1", None),
    ("GET", "diff", None),
    ("GET", "diff?old=s&from=xyz", None),
], ids=str)
def test_a_malformed_request_is_refused(c, fixed, method, path, body):
    before = fixed()
    assert c.api(method, f"/v1/volumes/x/{path}", body).status == 400
    assert fixed() == before


def test_a_rollback_spares_a_writer_unless_forced(c, v):
    Client(c.port).open(f"/{v}/d/f")
    assert f"/{v}/d/f is open for writing" in c.fails("snapshot", "rollback", f"{v}@s", "--yes")
    assert snapshots(c, v) == ["s"]
    c.run("snapshot", "rollback", f"{v}@s", "--yes", "--force")
    assert get(c, f"/{v}/d/f") == b"old"


def hold_write_layout(cluster):
    """For a client that ignores recalls."""
    client = Client(cluster.port, back_channel=True)
    file, stateid = client.open("/data/busy", create=0o644)
    client.run(file, nfs4.layoutget(stateid))
    return client


def test_a_repeated_request_follows_the_first(make_cluster):
    cluster = with_settings(make_cluster(nodes=1, data_servers=1), recall_time="1h")
    client = hold_write_layout(cluster)

    def send():
        return cluster.api("POST", "/v1/volumes/data/snapshots", {"name": "s"},
                           headers={"Idempotency-Key": "k"})
    with ThreadPoolExecutor() as pool:
        first = pool.submit(send)
        client.await_callback()
        repeated = send()
        assert repeated.status == 503 and repeated.json["progress"] > 0
        cluster.run("client", "evict", client.id, "--yes")
        assert first.result().status == 201 and send().json == first.result().json
    assert snapshots(cluster, "data") == ["s"]


@pytest.mark.slow
@pytest.mark.parametrize("gets_on", [True, False])
def test_the_timeout_counts_from_the_last_progress(make_cluster, tmp_path, gets_on):
    times, keys = [], set()

    class Busy(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            times.append(time.monotonic())
            keys.add(self.headers["Idempotency-Key"])
            self.send_response(200 if gets_on and times[-1] - times[0] > 2.5 else 503)
            self.end_headers()
            self.wfile.write(json.dumps({"detail": "under way", "path": "/a/f",
                                         "progress": len(times) if gets_on else 1}).encode())

    with HTTPServer(("127.0.0.1", 0), Busy) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        (tmp_path / "conf").write_text(f"endpoints = http://127.0.0.1:{server.server_port}\n")
        done = make_cluster(start=False).run("snapshot", "restore", "a@s", "/f", "--timeout", "2s",
                                             "--config", tmp_path / "conf", expect=None)
        server.shutdown()
    assert done.returncode == (0 if gets_on else 1) and len(keys) == 1
    assert gets_on or "for progress" in done.stderr


@pytest.mark.slow
def test_a_snapshot_or_clone_that_can_fence_no_copy_is_refused(make_cluster):
    cluster = make_cluster(nodes=1, data_servers=1)
    client = hold_write_layout(cluster)
    cluster.kill("ds1")
    assert re.search("/data/busy .*fenced", cluster.fails("snapshot", "create", "data@s"))
    assert snapshots(cluster, "data") == []
    assert "can be fenced" in cluster.fails("clone", "/data/busy", "/data/copy")
    cluster.up()
    client.disconnect()
    cluster.run("client", "evict", client.id, "--yes")
    wait_until(lambda: cluster.run("snapshot", "create", "data@s", expect=None).returncode == 0,
               "the data server")
    assert Client(cluster.port).names("/data") == ["busy"]


@pytest.mark.slow
def test_a_restore_cut_short_by_a_failover_acts_once(cluster):
    make_tree(cluster, "data", 11)
    cluster.run("snapshot", "create", "data@s")
    leader = cluster.leader()
    with subprocess.Popen(cluster.command("snapshot", "restore", "data@s", "/t", "--to", "/data/u"),
                          env=cluster.env) as restore:
        wait_until(lambda: restore.poll() is not None or "remove hidden tree" in names(
            cluster.api("GET", "/v1/jobs", node=leader).json["items"]), "the restore to begin")
        cluster.kill(leader)
    assert restore.returncode == 0
    changes = diff(cluster, "data@s", "data")
    assert len(changes) == 2 * 2048 and all(change.startswith("added /u") for change in changes)


@pytest.mark.slow
def test_a_schedule_removes_only_its_own_snapshots_and_outlives_its_leader(cluster):
    def own():
        return [entry["name"] for entry in cluster.json("snapshot", "list", "data")
                if entry["schedule"] == "often" and not entry["held"]]

    def hold_newest():
        return next((name for name in own()[-1:] if not cluster.run(
            "snapshot", "hold", f"data@{name}", expect=None).returncode), None)

    cluster.run("snapshot", "create", "data@often-20000101-000000")
    cluster.run("snapshot", "schedule", "add", "data", "rare", "--every", "3650d", "--keep", 1)
    cluster.run("snapshot", "schedule", "add", "data", "often", "--every", "1s", "--keep", 2)
    assert "often: every 1s, keeps 2" in cluster.run("volume", "show", "data").stdout
    held = wait_until(hold_newest, "a snapshot")
    cluster.kill_leader()
    seen = set(wait_until(own, "a snapshot from the next leader"))
    wait_until(lambda: (now := own()) and len(now) == 2 and not seen & set(now), "a turnover")

    cluster.run("snapshot", "schedule", "remove", "data", "often")
    assert names(cluster.json("snapshot", "schedule", "list")) == ["rare"]
    left = snapshots(cluster, "data")
    assert len(left) == 5 and {"often-20000101-000000", held} < set(left)
    assert sum(name.startswith("rare-") for name in left) == 1


@pytest.mark.slow
def test_the_demo_reads_back_after_its_failover(make_cluster, tmp_path):
    spare = make_cluster(start=False)
    done = subprocess.run([Path(__file__).parents[2] / "docs/demo.sh", "--port", str(spare.port)],
                          env={**os.environ, "PATH": f"{spare.programs}:{os.environ['PATH']}",
                               "TMPDIR": str(tmp_path)}, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    after = done.stdout.split("kill -9")[1]
    assert all(f"\n{text}\n" in after for text in ("epoch 1", "epoch 2", "a wild idea"))
    assert not list(tmp_path.iterdir())
