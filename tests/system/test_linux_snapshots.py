"""Snapshots, clones and versions under the stock Linux client.

Each kernel boots once, and each test has a volume of its own on /mnt.
"""

import errno
import os
import random
import runpy
import shutil
import sqlite3
import struct
import subprocess
from contextlib import closing, contextmanager
from itertools import count
from types import SimpleNamespace

import pytest

import nfs4
from cluster import wait_until
from disks import Disk, Mounts, ThinDisk, may_mount
from guest import LAB, Guest

pytestmark = pytest.mark.guest

MIB = 2**20
CONTENT = random.Random(1).randbytes(2 * MIB + 12345)
FICLONERANGE = 0x4020940d
THROUGH_THE_SERVER = ("READ", "READ_PLUS", "COMMIT")  # A WRITE may be for the relay.
scribe = SimpleNamespace(**runpy.run_path(str(LAB / "scribe.py")))

both_kernels = pytest.mark.parametrize("booted", ["6.12", "6.1"], indirect=True, scope="module")
older_kernel_is_long = pytest.mark.parametrize(
    "booted", ["6.12", pytest.param("6.1", marks=pytest.mark.long)], indirect=True, scope="module")


class Linux:
    def __init__(self, guest, cluster):
        self.guest, self.cluster = guest, cluster
        self._volumes = (f"v{number}" for number in count())

    def use_new_volume(self):
        self.volume = next(self._volumes)
        self.cluster.run("volume", "create", self.volume, "--segment-size", "1M")
        self.guest.unmount()
        self.mount(self.cluster, self.volume, "/mnt")

    def mount(self, cluster, volume, directory):
        self.guest.run(f"""mkdir -p {directory}
            mount -t nfs -o vers=4.2,port={cluster.port} 127.0.0.1:/{volume} {directory}""")

    @contextmanager
    def mounted(self, cluster, volume):
        self.mount(cluster, volume, "/tmp/other")
        try:
            yield
        finally:
            self.guest.unmount("/tmp/other")

    def run(self, script):
        return self.guest.run(f"cd /mnt\n{script}")

    def errors(self, *commands):
        """Each must fail. Gives the end of each one's message."""
        output = self.run("\n".join(f"if {command}; then false; fi" for command in commands))
        return [line.split(": ")[-1] for line in output.splitlines()]

    def process(self):
        return self.guest.process("/mnt")

    def path(self, name):
        return f"/{self.volume}/{name}"

    def get(self, name):
        """As another client reads it."""
        return nfs4.Client(self.cluster.port).get(self.path(name))

    def put(self, name, content):
        self.cluster.run("fs", "put", "-", self.path(name), stdin=content)

    def set(self, *settings):
        self.cluster.run("volume", "set", self.volume, *settings)

    def snapshot(self, verb, name, *flags, expect=0):
        return self.cluster.run("snapshot", verb, f"{self.volume}@{name}", "--yes", *flags,
                                expect=expect)

    def data_files(self, name):
        return [copy["file"] for segment in self.cluster.settled_segments(self.path(name))
                for copy in segment["copies"]]

    def served_outside_layouts(self):
        served = self.cluster.status()["nfs"]
        return served["bytes_read"], served["bytes_written"] - served["bytes_relayed"]

    @contextmanager
    def only_layouts(self):
        before, served = self.guest.calls(), self.served_outside_layouts()
        yield
        calls = self.guest.calls() - before
        assert [name for name in THROUGH_THE_SERVER if calls[name]] == []
        assert self.served_outside_layouts() == served


@pytest.fixture(scope="module")
def booted(request, make_module_cluster, tmp_path_factory):
    share = tmp_path_factory.mktemp("share")
    (share / "content").write_bytes(CONTENT)
    shutil.copy(LAB / "scribe.py", share)
    cluster = make_module_cluster()
    with closing(Guest(request.param, share)) as guest:
        guest.run(f"cp {share}/content /tmp")
        yield Linux(guest, cluster)
        guest.unmount()
    cluster.run("fsck")
    cluster.down()


@pytest.fixture
def linux(booted):
    booted.use_new_volume()
    return booted


def check_between(way, content, synced, begun):
    """Writes that were not synced may be there in any part."""
    allowed = list(scribe.states(way, synced, begun))
    assert len(allowed[0]) <= len(content) <= len(allowed[-1]), way
    for start in range(0, len(content), 4096):
        page = content[start:start + 4096]
        choices = [state[start:start + len(page)].ljust(len(page), b"\0") for state in allowed]
        good = page in choices or all(byte in each for byte, *each in zip(page, *choices))
        assert good, f"{way} at {start}, rounds {synced} to {begun}: {page[:34]}"


def check_database(files, synced, begun, scratch):
    scratch.mkdir()
    for name, content in files.items():
        (scratch / name).write_bytes(content)
    with closing(sqlite3.connect(scratch / "database")) as database:
        assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        numbers = [number for number, in database.execute("SELECT number FROM rounds")]
    assert numbers == list(range(len(numbers))) and synced <= len(numbers) <= begun


def share_while_writing(linux, copies, segment, snapshots):
    linux.set("--copies", copies, "--segment-size", segment)
    guest, cluster, control = linux.guest, linux.cluster, linux.guest.share / linux.volume
    reader, frozen = nfs4.Client(cluster.port), {}
    control.mkdir()
    for way in scribe.WAYS:
        (control / way).touch()

    def synced(way):
        return (control / way).stat().st_size

    def let_writers_advance():
        """A recall makes Linux send again what it has not committed."""
        goals = {way: synced(way) + 2 for way in scribe.WAYS}
        wait_until(lambda: guest.has_finished() or all(synced(way) >= goals[way] for way in goals),
                   "the writers to advance", timeout=240)
        assert not guest.has_finished()

    def take_snapshot(name):
        before = {way: synced(way) for way in scribe.WAYS}
        linux.snapshot("create", name)
        begun = {way: synced(way) + 1 for way in scribe.WAYS}
        files = {file: reader.get(linux.path(f".snapshot/{name}/{file}"))
                 for file in reader.names(linux.path(f".snapshot/{name}"))}
        for way in scribe.FILE_WAYS:
            check_between(way, files[way], before[way], begun[way])
        check_database(files, before["database"], begun["database"], control / name)
        frozen.update({f".snapshot/{name}/{way}": files[way] for way in scribe.WAYS})

    def clone_file(way):
        before, name = synced(way), f"{way}.clone"
        cluster.run("clone", linux.path(way), linux.path(name))
        begun = synced(way) + 1
        frozen[name] = reader.get(linux.path(name))
        check_between(way, frozen[name], before, begun)

    guest.trace("nfs4_cb_layoutrecall_file")
    guest.start(f"cd /mnt; /usr/bin/python3 -IS {guest.share}/scribe.py {control}")
    try:
        for number in range(snapshots):
            let_writers_advance()
            take_snapshot(f"s{number}")
        let_writers_advance()
        for way in scribe.FILE_WAYS:
            clone_file(way)
        let_writers_advance()
    finally:
        (control / "stop").touch()
        guest.finish()
    assert guest.traced()

    for way in scribe.FILE_WAYS:
        cluster.check_copies(linux.path(way), *scribe.states(way, synced(way), synced(way)), copies)
    check_database({"database": linux.get("database")}, synced("database"), synced("database"),
                   control / "live")
    for name, content in frozen.items():
        cluster.check_copies(linux.path(name), content, copies)
    process = linux.process()
    for way in scribe.WAYS:
        name = f".snapshot/s0/{way}"
        same = process.content(name) == frozen[name]
        assert same, name


@both_kernels
def test_snapshots_and_clones_of_files_that_are_being_written(linux):
    share_while_writing(linux, copies=1, segment="1M", snapshots=2)


@older_kernel_is_long
@pytest.mark.parametrize("segment", ["1M", "64M"])
def test_snapshots_and_clones_of_mirrored_files_that_are_being_written(linux, segment):
    share_while_writing(linux, copies=2, segment=segment, snapshots=2)


@pytest.mark.long
@both_kernels
@pytest.mark.parametrize("copies, segment", [(1, "1M"), (2, "1M"), (2, "64M")])
def test_many_snapshots_of_files_that_are_being_written(linux, copies, segment):
    share_while_writing(linux, copies, segment, snapshots=12)


MAKE_TREE = """
    mkdir -p tree/a/b; cp /tmp/content tree/large; echo one >tree/a/b/small
    ln tree/a/b/small tree/hard; ln -s a/b/small tree/soft; chown 1000:50 tree/large
    chmod 750 tree/a; rm -rf /tmp/tree; cp -a tree /tmp/tree
"""
DESCRIBE = "describe() { find $1 -printf '%P %y %m %U:%G %T@\\n' | sort; }\n"


@older_kernel_is_long
def test_everyday_tools_work_from_a_snapshot(linux):
    linux.run(MAKE_TREE)
    linux.snapshot("create", "s")
    linux.run("echo two >tree/hard; rm tree/large; mv tree/a/b tree/moved")
    with linux.only_layouts():
        linux.run(DESCRIBE + """wanted=$(describe /tmp/tree); rm -rf /tmp/synced
            diff -r /tmp/tree .snapshot/s/tree; diff -r /tmp/tree/a tree/a/.snapshot/s
            rsync -aH tree/.snapshot/s/ /tmp/synced; cp -a .snapshot/s/tree copied
            for tree in tree/.snapshot/s /tmp/synced copied; do
                diff -r /tmp/tree $tree; test "$(describe $tree)" = "$wanted"
                test $tree/hard -ef $tree/a/b/small
            done""")
    assert linux.run("""diff -q tree/hard tree/.snapshot/s/hard || :
        cp tree/.snapshot/s/hard tree/hard; cat tree/moved/small""").splitlines() == [
        "Files tree/hard and tree/.snapshot/s/hard differ", "one"]


@older_kernel_is_long
def test_a_snapshot_has_its_own_place_and_inode_numbers(linux):
    linux.run("mkdir -p a/b; echo one >a/b/file")
    for name in ("s", "t"):
        linux.snapshot("create", name)
    assert linux.run("""cd a/.snapshot/s/b; ls /mnt/.snapshot/s/a/b /mnt/a/b/.snapshot/s >/dev/null
        for _ in 1 2 3 4; do /bin/pwd -P; cd -P ..; done""").split() == [
        "/mnt/a/.snapshot/s/b", "/mnt/a/.snapshot/s", "/mnt/a/.snapshot", "/mnt/a"]
    found = dict(map(str.split, linux.run("find . .snapshot -printf '%p %D:%i\\n'").splitlines()))
    assert set(found) == {".snapshot"} | {top + rest for top in (".", ".snapshot/s", ".snapshot/t")
                                          for rest in ("", "/a", "/a/b", "/a/b/file")}
    assert len(set(found.values())) == len(found)
    assert linux.run("ls -A . a | xargs; rm -r a; cat .snapshot/t/a/b/file").splitlines() == [
        ".: a a: b", "one"]


@older_kernel_is_long
def test_snapshots_are_read_only(linux):
    linux.run("mkdir dir; echo one >file; echo two >other")
    linux.snapshot("create", "s")
    changes = ["echo x >.snapshot/s/file", "echo x >>.snapshot/s/file", "echo x >.snapshot/s/new",
               "echo x >.snapshot/new", "touch .snapshot/s/file", "chmod 777 .snapshot/s/file",
               "rm -f .snapshot/s/file", "rmdir .snapshot/s/dir", "rmdir .snapshot/s",
               "mkdir .snapshot/new", "mkdir dir/.snapshot/s/new", "ln -s x .snapshot/s/new",
               "mv .snapshot/s/file taken", "mv other .snapshot/s/", "mv .snapshot/s .snapshot/t",
               "ln other .snapshot/s/new"]
    assert dict(zip(changes, linux.errors(*changes), strict=True)) == dict.fromkeys(
        changes, "Read-only file system")
    assert len(linux.errors("ln .snapshot/s/file linked", "rmdir .snapshot",
                            "mv .snapshot moved", "mv -T dir .snapshot")) == 4
    assert linux.run("ls . .snapshot/*; cat .snapshot/s/file").split() == [
        ".:", "dir", "file", "other", ".snapshot/s:", "dir", "file", "other", "one"]


@older_kernel_is_long
def test_snapshots_come_and_go_without_a_remount(linux):
    assert linux.run("mkdir dir; echo one >dir/file; ls dir/.snapshot; test ! -e .snapshot/s") == ""
    linux.snapshot("create", "s")
    assert linux.run("ls .snapshot/; cat .snapshot/s/dir/file dir/.snapshot/*/file").split() == [
        "s", "one", "one"]
    process = linux.process()
    fd = process.open("dir/.snapshot/s/file", os.O_DIRECT)
    assert process.pread(fd, 9, 0) == b"one\n"

    linux.snapshot("delete", "s")
    linux.run("echo two >dir/file")
    linux.snapshot("create", "s")
    assert linux.run("cat .snapshot/s/dir/file dir/.snapshot/s/file").split() == ["two", "two"]
    wait_until(lambda: failure_of(process.pread, fd, 9, 0) == errno.ESTALE, "a stale handle")
    linux.snapshot("delete", "s")
    assert linux.run("ls .snapshot/; ls dir/.snapshot/") == ""


def failure_of(call, *args):
    try:
        call(*args)
    except OSError as error:
        return error.errno
    return None


@older_kernel_is_long
def test_a_reflink_copies_no_data(linux):
    linux.run("cp /tmp/content file")
    linux.snapshot("create", "s")
    with linux.only_layouts():
        linux.run("""cp --reflink=always file live; cp --reflink=always .snapshot/s/file old
            echo shorter >over; cat over >/dev/null; cp --reflink=always file over
            for file in live old over; do cmp /tmp/content $file; done""")
    shared = linux.data_files("file")
    assert [linux.data_files(name) for name in ("live", "old", "over")] == [shared] * 3

    linux.run("printf new 1<>live")
    assert [new != old for new, old in zip(linux.data_files("live"), shared)] == [
        True, True, False, False, False, False]
    linux.cluster.check_copies(linux.path("live"), b"new" + CONTENT[3:], copies=2)
    linux.cluster.check_copies(linux.path("old"), CONTENT, copies=2)


@older_kernel_is_long
def test_a_reflink_holds_what_an_open_file_had_not_yet_synced(linux):
    process = linux.process()
    fd = process.create("file")
    process.write(fd, CONTENT)
    linux.run("cp --reflink=always file clone")
    process.pwrite(fd, b"new", MIB - 1)
    process.close(fd)
    linux.cluster.check_copies(linux.path("clone"), CONTENT, copies=2)
    linux.cluster.check_copies(linux.path("file"), CONTENT[:MIB - 1] + b"new" + CONTENT[MIB + 2:],
                               copies=2)


@older_kernel_is_long
def test_copies_fall_back_from_a_clone_that_is_refused(linux):
    """A range is cloned only to the same offset, and only within a volume."""
    linux.run("cp /tmp/content file")
    process, before = linux.process(), linux.guest.calls()
    source, target = process.open("file", os.O_RDONLY), process.create("part")
    shifted = struct.pack("qQQQ", source, MIB, MIB, 0)
    assert failure_of(process.ioctl, target, FICLONERANGE, shifted) == errno.EINVAL
    assert (linux.guest.calls() - before)["CLONE"] == 1
    assert process.copy_file_range(source, target, 5000, MIB, 0) == 5000
    process.close(target)
    assert linux.get("part") == CONTENT[MIB:][:5000]

    with linux.mounted(linux.cluster, "data"):
        assert linux.errors("cp --reflink=always file /tmp/other/file") == [
            "Invalid cross-device link"]
        linux.run("cp file /tmp/other/file; cmp /tmp/content /tmp/other/file")
    linux.run("cp --reflink=always file again")


@older_kernel_is_long
@pytest.mark.parametrize("sharer", ["snapshot", "clone"])
def test_trap_2_a_writer_reads_its_own_bytes_after_a_copy_on_write(linux, sharer):
    """Linux reads under a READ layout, even where it has since got one for writing."""
    linux.put("file", CONTENT)
    process = linux.process()
    fd, direct = process.open("file", os.O_RDWR | os.O_DSYNC), process.open("file", os.O_DIRECT)
    if sharer == "snapshot":
        linux.snapshot("create", "s")
    else:
        linux.cluster.run("clone", linux.path("file"), linux.path("clone"))
    linux.guest.trace("nfs4_cb_layoutrecall_file")
    with linux.only_layouts():
        assert process.pread(direct, 3, MIB) == CONTENT[MIB:][:3]
        process.pwrite(fd, b"n" * 4096, MIB)
        assert process.pread(direct, 4097, MIB) == b"n" * 4096 + CONTENT[MIB + 4096:][:1]
    assert linux.guest.traced()
    linux.cluster.check_copies(linux.path(".snapshot/s/file" if sharer == "snapshot" else "clone"),
                               CONTENT, copies=2)


def check_writes_fail(process, path, wanted):
    """Linux turns some refusals of a layout into a direct write of 0 bytes, with no error."""
    for flags in (os.O_DIRECT, os.O_DSYNC):
        fd = process.open(path, os.O_RDWR | flags)
        with pytest.raises(OSError) as failure:
            pytest.fail(f"wrote {process.pwrite(fd, bytes(4096), 0)} bytes")
        assert failure.value.errno == wanted
        failure_of(process.close, fd)


@pytest.fixture
def small_disk(tmp_path):
    if not may_mount() or not os.path.exists("/dev/loop-control"):
        pytest.skip("this needs root, namespaces and loop devices")
    with closing(Mounts(tmp_path)) as mounts:
        yield ThinDisk(mounts, 64 * MIB)


@older_kernel_is_long
def test_a_copy_on_write_that_cannot_be_made_fails_the_write(linux, small_disk, make_cluster):
    cluster = make_cluster(nodes=1, data_servers=1)
    cluster.down()
    data = cluster.dir / "ds1" / "data"
    subprocess.run(["cp", "-a", data, small_disk.path], check=True)
    shutil.rmtree(data)
    data.symlink_to(small_disk.path / "data")
    cluster.up()
    for name in ("file", "lost"):
        cluster.run("fs", "put", "-", f"/data/{name}", stdin=CONTENT)
    cluster.run("snapshot", "create", "data@s")
    with linux.mounted(cluster, "data"):
        process = linux.guest.process("/")
        cluster.copy_path(cluster.settled_segments("/data/lost")[0]["copies"][0]).unlink()
        check_writes_fail(process, "/tmp/other/lost", errno.EIO)
        Disk(small_disk.path).fill()
        check_writes_fail(process, "/tmp/other/file", errno.ENOSPC)
        linux.run("cmp /tmp/content /tmp/other/file")
        Disk(small_disk.path).free()
        fd = process.open("/tmp/other/file", os.O_RDWR | os.O_DIRECT)
        wait_until(lambda: not failure_of(process.pwrite, fd, b"new", 0), "room for the copy")
        process.close(fd)
    cluster.check_copies("/data/file", b"new" + CONTENT[3:], copies=1)
    cluster.check_copies("/data/.snapshot/s/file", CONTENT, copies=1)


@older_kernel_is_long
def test_trap_3_a_direct_read_of_a_snapshot_ends_at_its_size(linux):
    process = linux.process()
    growth = {"appended": lambda fd: process.write(fd, b"more"),
              "extended": lambda fd: process.ftruncate(fd, 100),
              "skipped": lambda fd: process.pwrite(fd, b"far", 2 * MIB)}
    files = {name: process.create(name, os.O_DSYNC) for name in growth}
    for fd in files.values():
        process.write(fd, b"first")
    linux.snapshot("create", "s")
    for name, grow in growth.items():
        grow(files[name])
        assert process.pread(process.open(f".snapshot/s/{name}", os.O_DIRECT), MIB, 0) == b"first"
        assert process.pread(process.open(name, os.O_DIRECT), 9, 0) == (
            b"firstmore" if name == "appended" else b"first" + bytes(4))


@older_kernel_is_long
def test_a_clone_of_a_volume_mounts_and_is_isolated(linux):
    linux.run("cp /tmp/content file; echo one >gone")
    linux.snapshot("create", "s")
    clone = f"{linux.volume}-clone"
    linux.cluster.run("clone", f"{linux.volume}@s", clone)
    with linux.mounted(linux.cluster, clone), linux.only_layouts():
        assert linux.run("""cmp file /tmp/other/file; test ! file -ef /tmp/other/file
            printf origin 1<>file; echo >ours; cd /tmp/other
            printf clone 1<>file; rm gone; echo >theirs; ls; ls /mnt""").split() == [
            "file", "theirs", "file", "gone", "ours"]
    for path, start in ((linux.path("file"), b"origin"), (f"/{clone}/file", b"clone"),
                        (linux.path(".snapshot/s/file"), b"")):
        linux.cluster.check_copies(path, start + CONTENT[len(start):], copies=2)


@older_kernel_is_long
def test_a_mounted_client_sees_a_rollback(linux):
    linux.run("mkdir dir; echo old >dir/same; echo old >grown; echo old >removed; echo old >moved")
    linux.snapshot("create", "s")
    linux.run("""printf new 1<>dir/same; cat /tmp/content >>grown; rm removed; mv moved dir/
        echo new >newer; mkdir newdir; ls -lR; cat dir/* grown newer >/dev/null""")
    process = linux.process()
    held, newer = process.open("dir/same", os.O_DIRECT), process.open("newer", os.O_DIRECT)
    assert process.pread(held, 9, 0) == process.pread(newer, 9, 0) == b"new\n"

    linux.snapshot("rollback", "s")
    assert process.pread(held, 9, 0) == b"old\n"
    assert failure_of(process.pread, newer, 9, 0) == errno.ESTALE
    assert linux.run("cat dir/same grown; find . | sort; cat removed moved").split() == [
        "old", "old", ".", "./dir", "./dir/same", "./grown", "./moved", "./removed", "old", "old"]
    assert linux.run("""echo again >newer; echo more >>grown
        cat newer grown .snapshot/before-rollback-*/{newer,dir/same}""").split() == [
        "again", "old", "more", "new", "new"]


@both_kernels
def test_a_rollback_under_writers_must_be_forced_and_keeps_their_writes_out(linux):
    """Linux keeps the cache of a file that it has open for writing, whatever the server says."""
    linux.run("echo old >synced; echo old >dirty; echo old >direct")
    linux.snapshot("create", "s")
    process = linux.process()
    fds = [process.open(name, os.O_RDWR | os.O_CREAT | flags) for name, flags in
           [("synced", os.O_DSYNC), ("direct", os.O_DIRECT), ("newer", os.O_DSYNC), ("dirty", 0)]]
    for fd in fds:
        process.write(fd, b"new and longer\n")
    assert "open for writing" in linux.snapshot("rollback", "s", expect=1).stderr
    assert linux.get("synced") == b"new and longer\n"

    linux.snapshot("rollback", "s", "--force")
    *synchronous, dirty = fds
    assert [failure_of(process.pwrite, fd, b"x", 0) for fd in synchronous] == [errno.ESTALE] * 3
    assert failure_of(process.fsync, dirty) == errno.ESTALE
    assert linux.errors("echo again >synced") == ["Stale file handle"]
    for fd in fds:
        failure_of(process.close, fd)
    assert linux.run("cat synced dirty direct .snapshot/before-rollback-*/synced").splitlines() == [
        "old", "old", "old", "new and longer"]
    linux.run("printf O 1<>synced")
    assert (linux.get("synced"), linux.get(".snapshot/s/synced")) == (b"Old\n", b"old\n")


@older_kernel_is_long
def test_rewriting_replacing_and_removing_each_keep_a_version(linux):
    linux.set("--keep-versions", 10)
    linux.run("echo 1 >f; echo 2 >f; echo 3 >g; mv g f; rm f")
    versions = linux.cluster.json("versions", "list", linux.path("f"))
    for number, version in enumerate(versions):
        linux.cluster.run("versions", "restore", linux.path("f"), version["name"], "--to",
                          linux.path(f"back{number}"))
    assert linux.run("cat back*").split() == ["3", "2", "1"]
