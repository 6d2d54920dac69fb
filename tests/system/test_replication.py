"""Replication between two real clusters, over a link that the tests can cut."""

import itertools
import random
import shutil
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest

import nfs4
from cluster import wait_until
from guest import Guest
from scrape import Scrape
from sites import Link, way_to
from test_backup import restore
from test_tokens import GUARDED, fill

MIB = 2**20


class Sites:
    """East is the first source, and west its replica. Each test has a volume of its own."""

    def __init__(self, east, west, home):
        self.east, self.west, self.home = east, west, home
        self.link = Link(west)
        self.token = west.json("token", "create", "east", "--role", "replica", "--volume",
                               "v*")["token"]
        self.to_west = way_to(west, home / "west.conf", self.token, self.link.ports)
        self.to_east = way_to(east, home / "east.conf", east.token)  # An admin's serves too.
        self._numbers = itertools.count()

    def volume(self, *settings):
        name = f"v{next(self._numbers)}"
        self.east.run("volume", "create", name, *settings)
        return name

    def add(self, volume, *flags, every="1d"):
        self.east.run("replicate", "add", volume, "--to", self.to_west, "--every", every, *flags)

    def tree(self, cluster, path):
        """Each name's mode and contents."""
        top = self.home / f"tree{next(self._numbers)}"
        cluster.run("fs", "get", "-r", path, top)
        return {str(each.relative_to(top)): (each.lstat().st_mode,
                                             each.is_file() and each.read_bytes())
                for each in top.rglob("*")}

    def assert_same(self, path):
        assert self.tree(self.east, path) == self.tree(self.west, path) != {}

    def assert_sound(self):
        for cluster in self.east, self.west:
            assert cluster.json("fsck")["state"] == "clean"


@pytest.fixture(scope="module")
def pair(make_module_cluster, tmp_path_factory):
    with ThreadPoolExecutor(2) as pool:
        east, west = pool.map(lambda cluster: cluster.up(),
                              [make_module_cluster(data_servers=2, start=False) for _ in range(2)])
    made = Sites(east, west, tmp_path_factory.mktemp("sites"))
    with closing(made.link):
        yield made
        made.assert_sound()


@pytest.fixture
def sites(pair):
    pair.link.heal()
    return pair


def status(cluster, volume):
    return cluster.json("replicate", "status", volume)[0]


def sync(cluster, volume):
    return cluster.json("replicate", "sync", volume, "--timeout", "60s")


def put(cluster, path, content):
    cluster.run("fs", "put", "-", path, stdin=content)


def get(cluster, path):
    return cluster.run_bytes("fs", "get", path, "-").stdout


def snapshots(cluster, volume):
    return [each["name"] for each in cluster.json("snapshot", "list", volume)]


def test_a_replica_follows_its_source_in_private_and_takes_no_other_change(sites):
    east, west, volume = sites.east, sites.west, sites.volume("--segment-size", "1M")
    large = b"a secret line\n" * (MIB // 5)
    put(east, f"/{volume}/large", large)
    put(east, f"/{volume}/small", b"old")
    sites.link.heard = bytearray()
    sites.add(volume, "--keep", 2)
    sync(east, volume)
    heard, sites.link.heard = sites.link.heard, None
    assert len(heard) > len(large) and b"secret" not in heard and sites.token.encode() not in heard

    east.run("fs", "mv", f"/{volume}/large", f"/{volume}/moved")
    put(east, f"/{volume}/small", b"new")
    sent = sites.link.sent
    assert sync(east, volume)["last_round"] == {"bytes": 3, "segments": 1}
    assert sites.link.sent - sent < 20000
    assert get(west, f"/{volume}/moved") == large
    sites.assert_same(f"/{volume}")
    shown = status(west, volume)
    name = shown["snapshot"]
    assert shown["role"] == "replica" and shown["lag_ms"] < 60000 and not shown["late"]
    assert name in west.run("replicate", "status").stdout
    assert snapshots(east, volume) == snapshots(west, volume) and len(snapshots(west, volume)) == 2

    assert nfs4.Client(west.port).attempt(*nfs4.walk(f"/{volume}"), nfs4.mkdir("d")) == "ROFS"
    for command in (f"snapshot create {volume}@s", f"snapshot rollback {volume}@{name}",
                    f"snapshot restore {volume}@{name} /small", f"versions purge /{volume}",
                    f"volume set {volume} --mode 0700", f"objective set /{volume} --copies 1",
                    f"clone /{volume}/small /{volume}/twin", f"replicate remove {volume}",
                    f"snapshot schedule add {volume} s --every 1s --keep 1",
                    f"import nfs://127.0.0.1:{east.data_port('ds1')}/x /{volume}/imported"):
        assert "replica" in west.fails(*command.split(), "--yes"), command
    for cluster in east, west:
        assert "replication" in cluster.fails("snapshot", "delete", f"{volume}@{name}", "--yes")
    west.run("clone", f"/{volume}/small", "/data/small")
    west.run("clone", f"{volume}@{name}", "trial")
    put(west, "/trial/own", b"own")
    assert get(west, "/data/small") == get(west, "/trial/small") == b"new"
    for command in "replicate status --json", "audit", "events":
        assert sites.token not in east.run(*command.split()).stdout
    assert f"POST /v1/replicas/{volume}" in west.run("audit").stdout
    assert f"{volume}/replication/sync" in east.run("audit").stdout


def test_a_replica_token_allows_nothing_else(sites):
    west, leader = sites.west, sites.west.leader()
    for method, path in GUARDED:
        answer = west.api(method, fill(path, "v0"), {"name": "x"}, token=sites.token, node=leader)
        assert answer.status == (400 if path == "/v1/replicas/*" else 403), path
    assert west.api("POST", "/v1/replicas/data", b"", token=sites.token).status == 403
    for token, answer in (sites.token, 400), ("wrong", 401):
        assert west.api("POST", "/v1/replicas/v0", bytes(MIB), token=token).status == answer
    assert west.api("POST", "/v1/replicas/v0", bytes(7 * MIB), token=sites.token).status == 413


def test_only_a_few_large_messages_are_taken_at_once(sites):
    west, leader = sites.west, sites.west.leader()

    def answer(volume):
        return west.api("POST", f"/v1/replicas/{volume}", bytes(MIB), token=sites.token,
                        node=leader).status
    assert answer("data") == 413
    with ExitStack() as stack:
        for _ in range(16):
            stack.enter_context(socket.create_connection(("127.0.0.1", west.api_port(leader)))
                                ).sendall(b"POST /v1/replicas/v0 HTTP/1.1\r\nHost: x\r\n"
                                          b"Content-Length: 999999\r\nAuthorization: Bearer "
                                          + sites.token.encode() + b"\r\n\r\n")
        wait_until(lambda: answer("v0") == 413, "a refusal", 5)
    wait_until(lambda: answer("v0") == 400, "room again")


def test_a_wrong_way_to_the_other_site_is_explained_and_changes_nothing(sites, tmp_path):
    east, west, volume = sites.east, sites.west, sites.volume()
    west.run("volume", "create", "v-taken")

    def refusal(config, *flags):
        return east.fails("replicate", "add", volume, "--to", config, "--every", "1h", *flags)

    def changed(old, new):
        (tmp_path / "changed").write_text(sites.to_west.read_text().replace(str(old), str(new)))
        return tmp_path / "changed"
    assert "no copy of this one" in refusal(sites.to_west, "--as", "v-taken")
    assert "may not use" in refusal(sites.to_west, "--as", "other")
    assert "this very volume" in refusal(sites.to_east)
    assert "token" in refusal(changed(sites.token, sites.token[:-1]))
    assert "certificate" in refusal(changed(west.dir, east.dir))
    assert "period" in refusal(sites.to_west, "--every", "5ms")
    sites.link.cut()
    assert "the other site" in refusal(sites.to_west)
    assert "not replicated" in east.fails("replicate", "status", volume)
    assert volume not in [each["name"] for each in west.json("volume", "list")]


def test_promotion_and_fail_back_copy_only_changes_and_refuse_diverged_sites(sites):
    east, west, volume = sites.east, sites.west, sites.volume()
    put(east, f"/{volume}/large", random.randbytes(2 * MIB))
    sites.add(volume)
    sync(east, volume)
    east.run("replicate", "pause", volume)
    put(east, f"/{volume}/never-sent", b"east")
    assert "paused" in east.fails("replicate", "sync", volume)
    assert "other site" in east.fails("replicate", "promote", volume, "--yes")
    west.fails("replicate", "promote", volume, expect=2)
    west.run("replicate", "promote", volume, "--yes")
    put(west, f"/{volume}/meanwhile", b"west")

    east.run("replicate", "resume", volume)
    assert "has been promoted" in east.fails("replicate", "sync", volume)
    assert "has been promoted" in east.run("replicate", "status").stdout
    assert "replicate status" in " ".join(east.status()["warnings"])
    wait_until(lambda: Scrape(east)("replications_late") == 1, "the metric")
    assert "--to" in west.fails("replicate", "reverse", volume)
    refusal = west.fails("replicate", "reverse", volume, "--to", sites.to_east)
    assert "diverged" in refusal and "/never-sent" in refusal
    assert get(east, f"/{volume}/never-sent") == b"east"

    west.run("replicate", "reverse", volume, "--to", sites.to_east, "--discard", "--yes")
    wait_until(lambda: status(west, volume)["last_round"]["bytes"] == 4, "the first round back")
    assert sorted(sites.tree(east, f"/{volume}")) == ["large", "meanwhile"]
    aside, = (name for name in snapshots(east, volume) if name.startswith("before-reverse"))
    assert get(east, f"/{volume}/.snapshot/{aside}/never-sent") == b"east"

    east.run("replicate", "promote", volume, "--yes")
    east.run("replicate", "reverse", volume)
    put(east, f"/{volume}/home", b"again")
    sync(east, volume)
    sites.assert_same(f"/{volume}")
    assert status(west, volume)["role"] == "replica"

    east.run("replicate", "remove", volume, "--yes")
    refusal = east.fails("replicate", "add", volume, "--to", sites.to_west, "--every", "1h")
    assert "diverged" in refusal and "may hold newer data" in refusal


@pytest.mark.long
def test_a_large_file_goes_on_after_a_cut_and_a_failover_on_each_side(sites):
    east, west, volume = sites.east, sites.west, sites.volume()
    content, sent = random.randbytes(24 * MIB), sites.link.sent
    put(east, f"/{volume}/large", content)
    sites.link.limit = sent + 18 * MIB
    sites.add(volume)
    wait_until(lambda: status(east, volume)["state"] == "retrying", "the cut")
    assert west.json("fs", "ls", f"/{volume}") == []
    assert "nothing to promote" in west.fails("replicate", "promote", volume, "--yes")
    for cluster in east, west:
        cluster.fail_over()
    sites.link.heal()
    sync(east, volume)
    assert sites.link.sent - sent < 30 * MIB
    assert get(west, f"/{volume}/large") == content


def keep_changing(cluster, volume, seed, stop):
    choose = random.Random(seed)
    for directory in "ab":
        cluster.run("fs", "mkdir", f"/{volume}/{directory}")
    while not stop.is_set():
        path, other = (f"/{volume}/{choose.choice('ab')}/{choose.randrange(4)}" for _ in range(2))
        if choose.random() < 0.7:
            put(cluster, path, choose.randbytes(choose.choice([10, 5000, MIB + 7])))
        else:
            cluster.run("fs", *choose.choice([("mv", path, other), ("rm", path)]), expect=None)


@pytest.mark.parametrize("faults", [pytest.param(3, marks=pytest.mark.slow),
                                    pytest.param(45, marks=pytest.mark.long)])
def test_every_snapshot_equals_its_source_under_writes_cuts_and_kills(sites, faults):
    east, west, volume = sites.east, sites.west, sites.volume("--segment-size", "1M")
    choose, stop = random.Random(faults), threading.Event()

    def cut():
        sites.link.limit = sites.link.sent + choose.randrange(MIB)
        time.sleep(1.2)
        sites.link.heal()
    sites.add(volume, "--keep", 1000, every="1s")
    with ThreadPoolExecutor(1) as pool:
        writer = pool.submit(keep_changing, east, volume, faults, stop)
        try:
            for fault in [cut, east.fail_over, west.fail_over] * (faults // 3):
                sync(east, volume)
                east.api("POST", f"/v1/volumes/{volume}/replication/sync")
                time.sleep(choose.uniform(0, 0.05))
                fault()
        finally:
            stop.set()
        writer.result()
    sync(east, volume)
    east.run("replicate", "pause", volume)
    arrived = snapshots(west, volume)
    assert len(arrived) > faults and set(arrived) <= set(snapshots(east, volume))
    for name in arrived:
        path = f"/{volume}/.snapshot/{name}"
        assert sites.tree(east, path) == sites.tree(west, path), name
    sites.assert_same(f"/{volume}")


DESCRIBE = r"""describe() (
    cd $1; find . -printf '%p %y %m %n %U:%G %s %T@ %C@ %l\n' | sort
    find . -type f | sort | xargs md5sum; python3 -c 'import os; print(os.getxattr("f", "user.k"))'
)
diff <(describe /mnt) <(describe /tmp/west); describe /tmp/west | grep -c ."""


@pytest.mark.guest
@pytest.mark.long
def test_linux_sees_the_same_tree_at_both_sites_and_writes_to_a_promoted_one(sites, tmp_path):
    east, west, volume = sites.east, sites.west, sites.volume("--segment-size", "1M")
    sites.add(volume)
    with closing(Guest("6.12", tmp_path)) as linux:
        for cluster, directory in (east, "/mnt"), (west, "/tmp/west"):
            linux.run(f"""mkdir -p {directory}; mount -t nfs -o vers=4.2,actimeo=0,\
port={cluster.port} 127.0.0.1:/{volume} {directory}""")
        linux.run("""cd /mnt; mkdir -p d/e; head -c 3000000 /dev/urandom >f; ln f d/link
            ln -s ../f d/symlink; mkfifo d/fifo; mknod d/null c 1 3; truncate -s 5M sparse
            echo end >>sparse; chown 12:34 d; chmod 2750 d; echo old >small
            python3 -c 'import os; os.setxattr("f", "user.k", b"v")'; sync""")
        sync(east, volume)
        assert int(linux.run(DESCRIBE)) > 10
        reader = linux.process("/tmp/west")
        held = reader.open("small", 0)
        assert reader.pread(held, 9, 0) == b"old\n"
        assert "Read-only" in linux.run("! touch /tmp/west/new")

        linux.run("""cd /mnt; echo new >small; mv d/e e; mv d e/d; truncate -s 1500000 f
            rm e/d/fifo; cp --reflink=always f clone; sync""")
        sync(east, volume)
        assert int(linux.run(DESCRIBE)) > 10
        reader.fstat(held)
        assert reader.pread(held, 9, 0) == b"new\n"

        west.run("replicate", "promote", volume, "--yes")
        linux.run("cd /tmp/west; echo west >>f; mkdir made; echo text >made/file; rm sparse; sync")
        west.run("replicate", "reverse", volume, "--to", sites.to_east)
        sync(west, volume)
        assert int(linux.run(DESCRIBE)) > 10
        assert "Read-only" in linux.run("! touch /mnt/new")
        for directory in "/mnt", "/tmp/west":
            linux.unmount(directory)


@pytest.mark.long
def test_a_source_that_is_restored_goes_on_from_the_common_snapshot(make_cluster, tmp_path):
    sites = Sites(make_cluster(data_servers=2), make_cluster(data_servers=2), tmp_path)
    with closing(sites.link):
        east, volume = sites.east, sites.volume()
        put(east, f"/{volume}/old", b"sent before")
        sites.add(volume)
        sync(east, volume)
        east.run("backup", "create", tmp_path / "backup")
        east.kill(*east.nodes)
        shutil.rmtree(east.dir / "mds1" / "data")
        restore(east, east.dir / "mds1" / "config", tmp_path / "backup", "--take-over")
        east.restart("mds1")
        east.leader()
        put(east, f"/{volume}/new", b"new")
        assert sync(east, volume)["last_round"] == {"bytes": 3, "segments": 1}
        sites.assert_same(f"/{volume}")
        sites.assert_sound()
