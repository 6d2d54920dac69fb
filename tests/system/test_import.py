"""Imports from NFS-Ganesha. Its export is writable and trusts root, so a stray call would show."""

import json
import os
import random
import stat
from contextlib import closing
from types import SimpleNamespace

import pytest

import ganesha
import nfs4
from cluster import wait_until
from guest import Guest
from sites import way_to
from test_backup import restore, spare_node, wait_for_rest

MIB = 2**20
LONG = random.Random(1).randbytes(4 * MIB + 12345)
LISTING = (r"find . \( -type d -printf '%p d %m %U:%G %T@\n' \) "
           r"-o -printf '%p %y %m %U:%G %T@ %n %s %l\n' | LC_ALL=C sort")


def export(number, path, squash):
    """The tests change the files behind its back, so it caches nothing."""
    return f"""EXPORT {{ Export_Id = {number}; Path = {path}; Protocols = 3; SecType = sys;
        Access_Type = RW; Squash = {squash}; Attr_Expiration_Time = 0; FSAL {{ Name = VFS; }} }}"""


@pytest.fixture
def filer(tmp_path):
    """Ask for it before `make_cluster`, so that it outlasts the cluster."""
    if not ganesha.can_run():
        pytest.skip("this needs root, namespaces and nfs-ganesha")
    top, squashed = tmp_path / "export", tmp_path / "squashed"
    squashed.mkdir()
    block = ("MDCACHE { Dir_Chunk = 0; }" + export(1, top, "no_root_squash")
             + export(2, squashed, "root_squash"))
    with ganesha.private_network(), ganesha.ganesha(tmp_path, 3, block) as port:
        yield SimpleNamespace(top=top, url=f"nfs://127.0.0.1:{port}{top}", squashed=squashed,
                              squashed_url=f"nfs://127.0.0.1:{port}{squashed}")


def make(path, content, mode=0o644, owner=1000):
    path.mkdir() if content is None else path.write_bytes(content)
    os.chown(path, owner, owner + 1)
    path.chmod(mode)
    os.utime(path, ns=(10**18, 10**18 + len(str(path))))


def plant(top):
    make(top / "private", None, 0o2700, 1234)
    make(top / "private/secret", b"only its owner's", 0o600, 1234)
    make(top / "many", None, 0o1777)
    for number in range(600):  # More than one page of a listing.
        make(top / f"many/{number}", b"%d" % number if number % 30 == 0 else b"")
    make(top / "long", LONG, 0o640)
    make(top / "program", b"#!/bin/sh\n", 0o4755, 0)
    make(top / os.fsdecode(b"odd \xff name"), b"odd")
    os.link(top / "long", top / "private/link")
    os.symlink("private/../nowhere", top / "symbolic")
    os.lchown(top / "symbolic", 77, 78)
    os.mkfifo(top / "fifo")
    os.mknod(top / "device", stat.S_IFCHR | 0o600, os.makedev(1, 3))
    os.chown(top, 500, 501)


def picture(top):
    """Everything but the times of access."""
    return {path: (*status[:7], status.st_mtime_ns, status.st_ctime_ns,
                   path.read_bytes() if stat.S_ISREG(status.st_mode) else None)
            for path in [top, *top.rglob("*")] for status in [path.lstat()]}


def get(cluster, path):
    return cluster.run_bytes("fs", "get", path, "-").stdout


def homes(cluster, path):
    return [sorted(copy["server"] for copy in segment["copies"])
            for segment in cluster.json("explain", path)["segments"]]


def notes(report):
    return sorted((note["kind"], note["path"]) for note in report["notes"])


def source_copies(cluster):
    return cluster.json("ds", "show", "source1")["copies"]


def test_a_tree_is_imported_followed_and_moved_off(filer, make_cluster):
    cluster = make_cluster()
    plant(filer.top)
    cluster.run("volume", "set", "data", "--segment-size", "1M")
    report = cluster.json("import", filer.url + "/", "/data/in")
    assert (report["files"], report["directories"], report["problems"]) == (608, 3, 0)
    cluster.fail_over()
    assert get(cluster, "/data/in/private/link") == LONG
    assert cluster.status()["nfs"]["bytes_read"] == 0 and not cluster.used_data_files()
    assert homes(cluster, "/data/in/long") == [["source1"]] * 5
    assert "still need the source" in cluster.run("wait", "--protected").stdout
    cluster.run("fsck")

    (filer.top / "many/30").write_bytes(b"31")
    (filer.top / "many/60").unlink()
    make(filer.top / "private/new", b"new")
    assert "input/output" in cluster.fails("fs", "get", "/data/in/many/30", "-").lower()
    assert [event["text"].split()[-1] for event in cluster.json("events")
            if event["kind"] == "source-changed"] == ["/data/in/many/30"]
    assert cluster.run("fsck", expect=1).stdout.count("its source on source1 has changed") == 2
    report = cluster.json("import", filer.url, "/data/in")
    assert notes(report) == [("changed", "/data/in/many/30"), ("removed", "/data/in/many/60")]
    assert report["added"] == 1 and get(cluster, "/data/in/many/30") == b"31"
    assert [each["name"] for each in cluster.json("imports", "list")] == ["/data/in"]
    assert "1 added, 1 changed, 1 removed" in cluster.run("imports", "show", "/data/in/").stdout

    before = picture(filer.top)
    assert "holds" in cluster.fails("ds", "remove", "source1", "--yes")
    assert "nothing to accept" in cluster.fails("ds", "set", "source1", "--accept-empty", "--yes")
    assert "already added" in cluster.fails("ds", "add", "again", filer.url)
    cluster.run("objective", "set", "/data/in/private", "--copies", 2)
    wait_until(lambda: ["source1"] not in homes(cluster, "/data/in/private/secret"), "a move")
    assert homes(cluster, "/data/in/program") == [["source1"]]
    cluster.run("ds", "drain", "source1", "--yes")
    wait_until(lambda: not source_copies(cluster), "the source to be left")
    assert cluster.run("ds", "remove", "source1", "--yes").stdout == "source1 is removed.\n"
    cluster.check_copies("/data/in/long", LONG, 2)
    cluster.run("fsck")
    assert picture(filer.top) == before


def test_what_cannot_be_imported_is_listed_or_refused(filer, make_cluster):
    cluster, top = make_cluster(nodes=1, data_servers=1), filer.squashed
    make(top / "roots", b"x", 0o600, 0)
    make(top / "shut", None, 0o700, 0)
    make(top / "users", None, 0o700)
    make(top / "users/own", b"own", 0o600)
    make(top / ".snapshot", None, 0o755)
    done = cluster.run("import", filer.squashed_url, "/data/in", "--json", expect=1)
    assert notes(json.loads(done.stdout)) == [("problem", f"/data/in/{name}")
                                              for name in (".snapshot", "roots", "shut")]
    assert "3 names could not be imported" in done.stderr
    assert "/data/in/roots: it cannot be read: permission denied" in cluster.run(
        "imports", "show", "/data/in").stdout
    assert get(cluster, "/data/in/users/own") == b"own"

    own_server = cluster.json("ds", "show", "ds1")["url"]
    for url, path, cause in [
            (filer.url, "/data/in", "not empty"), (filer.url, "/data/a/b", "make that first"),
            (filer.url, "/data/.snapshot/x", "snapshot"), (filer.url, "/none/x", "no volume"),
            (filer.url, "/data/in/users/own", "not a directory"),
            (filer.url + "-not", "/data/x", "no such export"),
            (f"nfs://127.0.0.1:{cluster.port + 45}/x", "/data/x", "refused"),
            (own_server, "/data/x", "is the data server"),
            (own_server + "/x", "/data/x", "cannot be imported")]:
        assert cause in cluster.fails("import", url, path), (url, path)
    assert "nfs://HOST" in cluster.fails("import", "filer:/export", "/data/x", expect=2)
    assert [each["name"] for each in cluster.json("fs", "ls", "/data")] == ["in"]
    assert [each["name"] for each in cluster.json("ds", "list")] == ["ds1", "source1"]


def test_fsck_and_scrub_find_a_file_that_only_its_mode_has_shut(filer, make_cluster):
    cluster = make_cluster(nodes=1, data_servers=1)
    make(filer.squashed / "roots", b"x", 0o644, 0)
    cluster.run("import", filer.squashed_url, "/data/in")
    cluster.run("fsck")
    (filer.squashed / "roots").chmod(0o600)
    assert "its source on source1 has changed" in cluster.run("fsck", expect=1).stdout
    cluster.run("scrub", "start")
    wait_until(lambda: any(event["kind"] == "source-changed" for event in cluster.json("events")),
               "the scrub's report")


@pytest.mark.long
def test_a_restore_leaves_the_source_alone(filer, make_cluster, tmp_path):
    cluster, backup = make_cluster(nodes=1, data_servers=2), tmp_path / "backup"
    plant(filer.top)
    make(filer.top / "0123456789abcdef-0000000000000001", b"named like a data file")
    before = picture(filer.top)
    cluster.run("import", filer.url, "/data")
    cluster.run("backup", "create", backup)
    cluster.run("fs", "rm", "/data/program")
    cluster.kill("mds1")
    for way in ("--read-only", "--take-over"):
        with spare_node(cluster, tmp_path / way.strip("-")) as (spare, config):
            restore(spare, config, backup, way, *["--yes"] * (way == "--take-over"))
            spare.restart("mds1")
            assert nfs4.Client(wait_until(spare.leader, "it") and spare.port).get(
                "/data/program") == b"#!/bin/sh\n"
            if way == "--take-over":
                wait_for_rest(spare)
                assert get(spare, "/data/long") == LONG
                assert spare.api("POST", "/v1/leftovers/purge", {}).status == 200
                spare.run("scrub", "start", "--repair", "--yes")
                wait_for_rest(spare)
                assert spare.json("scrub", "status")["damaged"] == 0
                spare.run("fsck")
    assert picture(filer.top) == before


@pytest.mark.guest
@pytest.mark.long
@pytest.mark.parametrize("kernel", ["6.12", "6.1"])
def test_linux_uses_an_imported_tree_and_the_source_stays_as_it_was(filer, make_cluster, tmp_path,
                                                                    kernel):
    cluster, share = make_cluster(), tmp_path / "share"
    plant(filer.top)
    share.mkdir()
    (share / "long").write_bytes(LONG)
    before = picture(filer.top)
    listing = os.popen(f"cd {filer.top}; {LISTING} | md5sum").read().strip()
    sums = "find . -type f -size +0 -print0 | LC_ALL=C sort -z | xargs -0 md5sum | md5sum"
    contents = os.popen(f"cd {filer.top}; {sums}").read().strip()
    cluster.run("volume", "set", "data", "--segment-size", "1M")
    cluster.run("import", filer.url, "/data/in")
    mount = f"mount -t nfs -o vers=4.2,port={cluster.port} 127.0.0.1:"
    with closing(Guest(kernel, share)) as guest:
        def check_whole(path):
            assert guest.run(f"cd {path}; {LISTING} | md5sum; {sums}") == f"{listing}\n{contents}"

        guest.run(f"cp {share}/long /tmp/long; {mount}/data /mnt")
        # These segments share a device and a handle, so Linux may merge them. None may be lost.
        process = guest.process("/mnt/in")
        fd = process.open("long", os.O_RDONLY | os.O_DIRECT)
        for offset in range(4 * MIB, -1, -MIB // 2):
            assert process.pread(fd, 8192, offset) == LONG[offset:offset + 8192]
        assert guest.calls()["LAYOUTGET"] == 5
        process.close(fd)
        check_whole("/mnt/in")
        assert guest.run("cd /mnt/in; test long -ef private/link; stat -c %t:%T device") == "1:3"
        assert cluster.status()["nfs"]["bytes_read"] == 0 and not cluster.used_data_files()

        cluster.run("snapshot", "create", "data@imported")
        cluster.run("clone", "data@imported", "twin")
        guest.run(f"""mkdir /tmp/twin; {mount}/twin /tmp/twin
            for file in /mnt/in/long /tmp/twin/in/long /tmp/long; do
                echo ours | dd of=$file bs=1 seek={MIB + 10} conv=notrunc,fsync status=none
                echo more >>$file
            done""")
        assert [home == ["source1"] for home in homes(cluster, "/data/in/long")] == [
            True, False, True, True, False]
        guest.run("""echo 3 >/proc/sys/vm/drop_caches
            cmp /tmp/long /mnt/in/private/link; cmp /tmp/long /tmp/twin/in/long
            cd /mnt/in; truncate -s 4 private/secret; test $(<private/secret) = only
            chown 9:9 program; chmod 0 many/30; echo anew >many/60; mv many/90 moved
            cd /; rm -r /mnt/in /tmp/twin/in""")
        check_whole("/mnt/.snapshot/imported/in")
        guest.unmount("/tmp/twin")
        guest.unmount()
    cluster.run("volume", "delete", "twin", "--yes")
    cluster.run("snapshot", "delete", "data@imported", "--yes")
    wait_until(lambda: not source_copies(cluster) and not cluster.used_data_files(), "all to go")
    cluster.run("fsck")
    assert picture(filer.top) == before


@pytest.mark.long
def test_an_imported_tree_is_replicated_with_its_data(filer, make_cluster, tmp_path):
    east, west = make_cluster(nodes=1), make_cluster(nodes=1)
    plant(filer.top)
    east.run("volume", "create", "v")
    east.run("import", filer.url, "/v/in")
    east.run("replicate", "add", "v", "--to", way_to(west, tmp_path / "west.conf", west.token),
             "--every", "1d")
    east.run("replicate", "sync", "v")
    (filer.top / "many/30").write_bytes(b"31")
    east.run("import", filer.url, "/v/in")
    assert east.json("replicate", "sync", "v")["last_round"] == {"bytes": 2, "segments": 1}
    east.down()
    assert (get(west, "/v/in/private/link"), get(west, "/v/in/many/30")) == (LONG, b"31")
    west.run("fsck")
