"""Two copies under Linux's writers and readers, while one data server fails."""

import os
import random
import runpy
import shutil
import subprocess
from contextlib import closing, contextmanager
from types import SimpleNamespace

import pytest

from cluster import wait_until
from disks import MIB, Mounts, may_mount
from guest import LAB, Guest

pytestmark = [pytest.mark.guest, pytest.mark.skipif(not may_mount(), reason="needs root")]

SCALE = 4
SEGMENT, TAIL = SCALE * MIB, 2 * MIB
CONTENT = random.Random(1).randbytes(2 * SEGMENT + 12345)
scribe = SimpleNamespace(**runpy.run_path(str(LAB / "scribe.py")))


@pytest.fixture(scope="module", params=["6.12", pytest.param("6.1", marks=pytest.mark.long)])
def guest(request, tmp_path_factory):
    share = tmp_path_factory.mktemp("share")
    (share / "content").write_bytes(CONTENT)
    shutil.copy(LAB / "scribe.py", share)
    with closing(Guest(request.param, share)) as booted:
        booted.run(f"cp {share}/content /tmp")
        yield booted


@pytest.fixture
def mounts(tmp_path):
    with closing(Mounts(tmp_path)) as made:
        yield made


@contextmanager
def mounted(guest, cluster):
    cluster.run("volume", "set", "data", "--segment-size", SEGMENT)
    guest.run(f"mount -t nfs -o vers=4.2,port={cluster.port} 127.0.0.1:/data /mnt")
    try:
        yield
    finally:
        guest.unmount()


def check_both_copies_now(cluster, path, content):
    """With the file still open, so that no repair can have covered up."""
    report = cluster.json("explain", path)
    assert report["size"] == len(content)
    for segment in report["segments"]:
        start = segment["offset"]
        wanted = content[start:start + SEGMENT]
        assert [copy["state"] for copy in segment["copies"]] == ["ok", "ok"], segment
        for copy in segment["copies"]:
            same = cluster.copy_path(copy).read_bytes()[start:start + SEGMENT] == wanted
            assert same, f"{path} differs in {copy}, from offset {start}"


def test_synced_writes_that_cross_segments_are_on_both_copies(guest, make_cluster):
    cluster = make_cluster(nodes=1)
    ways = {"small-writes": "bs=64K", "large-folios": "bs=3M", "older": "bs=1M"}
    if guest.kernel != "6.1":  # Which writes directly only through the server.
        ways |= {"direct": "bs=3M oflag=direct", "unaligned": "bs=2999999 oflag=direct"}
    with mounted(guest, cluster):
        cluster.run("fs", "put", "-", "/data/older", stdin=bytes(len(CONTENT)))
        process = guest.process("/mnt")
        for name, how in ways.items():
            held = process.open(name, os.O_RDWR | os.O_CREAT)
            guest.run(f"dd if=/tmp/content of=/mnt/{name} {how} conv=notrunc,fdatasync")
            check_both_copies_now(cluster, f"/data/{name}", CONTENT)
            process.close(held)
    served = cluster.status()["nfs"]
    assert served["bytes_written"] == served["bytes_relayed"] == len(ways) * 2 * TAIL


class Work:
    """Writers of every kind, and a reader of a file from before. All keep their files open.

    They go a round at a time, so that the quick do not take the guest's processor from the slow.
    """

    def __init__(self, guest, cluster):
        self.guest, self.cluster, self.control = guest, cluster, guest.share / "control"
        self.limit = 0
        self.control.mkdir()
        for name in (*scribe.WAYS, "limit"):
            (self.control / name).touch()
        cluster.run("fs", "put", "-", "/data/older", stdin=CONTENT)
        self.reader = guest.process("/mnt")
        self.older = self.reader.open("older", os.O_RDONLY | os.O_DIRECT)
        guest.start(f"cd /mnt; /usr/bin/python3 -IS {guest.share}/scribe.py {self.control} {SCALE}")

    def rounds(self, way):
        return (self.control / way).stat().st_size

    def await_writers(self, which):
        wait_until(lambda: self.guest.has_finished()
                   or which(self.rounds(way) >= self.limit for way in scribe.WAYS),
                   "the work to advance", timeout=240)
        assert not self.guest.has_finished()

    def begin_round(self):
        """Returns when one writer has finished it, which leaves the others in the middle."""
        self.limit += 1
        os.truncate(self.control / "limit", self.limit)
        for at in (5, SEGMENT - 5000, 2 * SEGMENT - 5000):
            same = self.reader.pread(self.older, 16384, at) == CONTENT[at:at + 16384]
            assert same, at
        self.await_writers(any)

    def advance(self):
        self.begin_round()
        self.await_writers(all)

    def await_two_copies(self):
        """So that the next fault is the only one."""
        def repaired():
            status = self.cluster.status()
            return (all(server["state"] == "up" for server in status["data_servers"])
                    and not status["data"]["missing_copies"]
                    and not status["data"]["stale_copies"])
        wait_until(repaired, "repair under the writers", timeout=120)

    def close(self):
        (self.control / "stop").touch()
        self.guest.finish()

    def check(self):
        self.cluster.check_copies("/data/older", CONTENT, copies=2)
        for way in scribe.FILE_WAYS:
            content, = scribe.states(way, self.rounds(way), self.rounds(way), SCALE)
            self.cluster.check_copies(f"/data/{way}", content, copies=2)
        self.cluster.run("fsck")


@contextmanager
def killed(cluster, disk):
    """It returns with old data, which the writers then read back if a layout names it."""
    cluster.kill("ds1")
    yield
    cluster.restart("ds1")


@contextmanager
def frozen(cluster, disk):
    cluster.freeze("ds1")
    try:
        yield
    finally:
        cluster.thaw("ds1")


@contextmanager
def wiped(cluster, disk):
    cluster.kill("ds1")
    shutil.rmtree(disk.path / "data")
    (disk.path / "data").mkdir()
    cluster.restart("ds1")
    yield
    cluster.run("ds", "set", "ds1", "--accept-empty", "--yes")


@contextmanager
def filled(cluster, disk):
    disk.fill()
    yield
    disk.free()


@contextmanager
def leader_killed(cluster, disk):
    """The relay is a mirror too."""
    dead = cluster.kill_leader()
    yield
    cluster.restart(dead)


def test_applications_do_not_notice_a_mirror_fail(guest, mounts, make_cluster):
    cluster = make_cluster(data_servers=2)
    cluster.down()
    disk, data = mounts.tmpfs("disk", 256 * MIB), cluster.dir / "ds1" / "data"
    subprocess.run(["cp", "-a", data, disk.path], check=True)
    shutil.rmtree(data)
    data.symlink_to(disk.path / "data")
    with mounted(guest, cluster.up()), closing(Work(guest, cluster)) as work:
        work.advance()
        for fault in (killed, frozen, wiped, filled, leader_killed):
            work.await_two_copies()
            work.begin_round()
            with fault(cluster, disk):
                work.advance()
        work.advance()
    cluster.wait_for_health("ok")
    work.check()
