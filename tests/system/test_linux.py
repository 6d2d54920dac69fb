"""The stock Linux client. Each kernel boots once, and has a cluster of its own."""

import hashlib
import os
import random
import shutil
import subprocess
import time
from pathlib import Path

import pytest

import nfs4
from cluster import wait_until
from guest import RECOVERY_CALLS, RECOVERY_EVENTS, Guest

pytestmark = pytest.mark.guest

MIB = 2**20
CONTENT = random.Random(1).randbytes(5 * MIB + 12345)
SOURCES = Path(__file__).resolve().parents[2]
THROUGH_THE_SERVER = ("READ", "READ_PLUS", "COMMIT")  # A WRITE may be for the relay.

# Both run in the current directory, with the inputs in /tmp.
UNPACK_AND_COMMIT = """
    tar -xf /tmp/tree.tar; diff -r /tmp/tree tree
    git -C tree init -q --template= -b main; git -C tree add .
    git -C tree -c user.name=T -c user.email=t@localhost commit -qm first
"""
CHECK_TREE = """
    diff -r -x .git /tmp/tree tree; git -C tree fsck --strict --no-progress
    changes=$(git -C tree status --porcelain); test -z "$changes"
"""
WRITE_LARGE_FILES = """
    cp /tmp/content ascending
    for n in 5 4 3 2 1 0; do
        dd if=/tmp/content of=descending bs=1M skip=$n seek=$n count=1 conv=notrunc,fsync \\
            status=none
    done 8>descending # Held open, so that the layouts are kept.
"""
CHECK_LARGE_FILES = "cmp /tmp/content ascending; cmp /tmp/content descending\n"


class Linux:
    """A guest with the cluster's /data on /mnt. Scripts run in the test's own directory."""

    def __init__(self, guest, cluster):
        self.guest, self.cluster = guest, cluster
        self.name, self.version = "", "4.2"

    def path(self, name):
        return f"/data/{self.name}/{name}"

    def run(self, script):
        return self.guest.run(f"cd /mnt/{self.name}\n{script}")

    def process(self):
        return self.guest.process(f"/mnt/{self.name}")

    def remount(self, version=None, between=":"):
        """Leaves nothing in the client's caches."""
        self.version = version or self.version
        self.guest.unmount()
        self.guest.run(f"""{between}
            mount -t nfs -o vers={self.version},port={self.cluster.port} 127.0.0.1:/data /mnt""")

    def served_bytes(self):
        return self.cluster.status()["nfs"]


long_on_the_older_kernel = pytest.mark.parametrize(
    "booted", [pytest.param("6.1", marks=pytest.mark.long), "6.12"], indirect=True)


@pytest.fixture(scope="module", params=["6.1", "6.12"])
def booted(request, make_module_cluster, tmp_path_factory):
    share = tmp_path_factory.mktemp("share")
    (share / "content").write_bytes(CONTENT)
    subprocess.run(["tar", "-cf", share / "tree.tar", "-C", SOURCES, "--owner=0", "--group=0",
                    "--transform=s,^,tree/,", "cmake", "rpc", "client/api", "dev"], check=True)
    cluster = make_module_cluster()
    guest = Guest(request.param, share)
    try:
        guest.run(f"cd /tmp; cp {share}/content {share}/tree.tar .; tar -xf tree.tar")
        yield Linux(guest, cluster)
    finally:
        guest.close()
        cluster.down()


@pytest.fixture
def linux(booted, request):
    booted.cluster.up()
    booted.cluster.run("volume", "set", "data", "--segment-size", "1M", "--copies", 2)
    booted.name = request.node.name.replace("[", "-").rstrip("]")
    booted.remount("4.2")
    booted.guest.run(f"mkdir /mnt/{booted.name}")
    return booted


def served_outside_layouts(linux):
    served = linux.served_bytes()
    return served["bytes_read"], served["bytes_written"] - served["bytes_relayed"]


@pytest.fixture
def only_layouts(linux):
    """Checks afterwards, by the counts of both sides, that all data went where layouts said."""
    before, served = linux.guest.calls(), served_outside_layouts(linux)
    linux.guest.trace("pnfs_mds_fallback_*")
    yield
    calls = linux.guest.calls() - before
    assert linux.guest.traced() == []
    assert [name for name in THROUGH_THE_SERVER if calls[name]] == []
    assert calls["LAYOUTGET"] and calls["GETDEVICEINFO"]
    assert "pnfs=LAYOUT_FLEX_FILES" in linux.run("cat /proc/self/mountstats")
    assert served_outside_layouts(linux) == served


@long_on_the_older_kernel
def test_a_source_tree_is_unpacked_and_committed(linux, only_layouts):
    linux.cluster.run("volume", "set", "data", "--segment-size", "4M")
    linux.run(UNPACK_AND_COMMIT + WRITE_LARGE_FILES)
    linux.remount()
    linux.run(CHECK_TREE + CHECK_LARGE_FILES + "tar -df /tmp/tree.tar")
    for name in ("ascending", "descending"):
        linux.cluster.check_copies(linux.path(name), CONTENT, copies=2)


def test_version_4_1_spreads_segments_over_the_data_servers(linux, only_layouts):
    linux.cluster.run("volume", "set", "data", "--copies", 1)
    linux.remount("4.1")
    linux.run(WRITE_LARGE_FILES + "mkdir dir; echo small >dir/a; mv dir/a b; rmdir dir")
    linux.remount()
    assert linux.run(CHECK_LARGE_FILES + "cat b; ls").split() == [
        "small", "ascending", "b", "descending"]
    segments = linux.cluster.check_copies(linux.path("ascending"), CONTENT, copies=1)
    assert {each["copies"][0]["server"] for each in segments} == set(linux.cluster.data_servers)


def test_names_and_attributes_outlast_a_remount(linux):
    linux.run("""
        mkdir -p a/b many; echo one >a/file; ln a/file hard; ln -s a/file soft; mkfifo pipe
        echo two >victim; echo three >winner; mv winner victim; mv a/b moved
        chown 1000:50 hard; chmod 4750 hard
        cp /tmp/content /tmp/dated; touch -d @1000000000.5 /tmp/dated; cp -p /tmp/dated dated
        echo alive >unlinked; { rm unlinked; cat; } <unlinked >rescued
        for n in {1..150}; do : >many/a-name-that-fills-several-replies-$n; done""")
    linux.cluster.settled_segments(linux.path("dated"))
    linux.remount()
    assert linux.run("""
        ls -A | xargs; stat -c '%h %u:%g %a %s' a/file; test a/file -ef hard; stat -c %h a moved .
        readlink soft; cat soft victim rescued; stat -c %F pipe; stat -c %.1Y dated
        ls many | sort -u | wc -l; rm -r many; df /mnt >/dev/null""").splitlines() == [
        "a dated hard many moved pipe rescued soft victim", "2 1000:50 4750 4", "2", "2", "5",
        "a/file", "one", "three", "alive", "fifo", "1000000000.5", "150"]
    refusals = linux.run(f"""
        ! rmdir a; ! touch {"n" * 256}; ! setpriv --reuid 7 --regid 7 --clear-groups cat hard""")
    assert [line.split(": ")[-1] for line in refusals.splitlines()] == [
        "Directory not empty", "File name too long", "Permission denied"]


RESIZE = """
    put() { dd if=/tmp/content of=$1 bs=4K seek=$2 count=$3 conv=notrunc status=none "${@:4}"; }
    cp /tmp/content cut; truncate -s 1500000 cut; truncate -s 4500000 cut
    cp /tmp/content rewritten; echo short >rewritten; echo more >>rewritten
    put sparse 1100 3; put sparse 10 1; truncate -s 7M sparse
    put direct 700 2 oflag=direct; put direct 3 2 oflag=direct
    { cat /tmp/content; truncate -s 2500000 held; cat /tmp/content; } >>held
"""
CHECK_RESIZED = """
    for file in cut rewritten sparse direct held; do
        cmp /tmp/model/$file $file
        dd if=$file iflag=direct bs=1M status=none | cmp /tmp/model/$file
    done
"""


def check_resizing(linux):
    """The same commands run on the guest's own /tmp, as the model."""
    linux.run("rm -rf /tmp/model; mkdir /tmp/model; cd /tmp/model"
              + RESIZE.replace(" oflag=direct", ""))
    linux.run(RESIZE + CHECK_RESIZED)
    linux.remount()
    linux.run(CHECK_RESIZED)


def test_truncated_and_sparse_files_match_local_ones(linux):
    check_resizing(linux)
    offsets = [each["offset"] for each in linux.cluster.settled_segments(linux.path("sparse"))]
    assert offsets == [0, 4 * MIB]


def test_writes_that_cross_segments_of_older_files_reach_both_copies(linux):
    (linux.guest.share / "zeros").write_bytes(bytes(len(CONTENT)))
    linux.cluster.run("fs", "put", linux.guest.share / "zeros", linux.path("overwritten"))
    linux.cluster.run("fs", "put", "-", linux.path("appended"), stdin=CONTENT[:700000])
    linux.run("""cat /tmp/content 1<>overwritten; tail -c +700001 /tmp/content >>appended
        dd if=/tmp/content of=direct bs=3M oflag=direct status=none""")
    for name in ("overwritten", "appended", "direct"):
        linux.cluster.check_copies(linux.path(name), CONTENT, copies=2)


@pytest.fixture
def no_layouts(linux):
    """Keeps the layout driver out of the kernel, and checks afterwards that it stayed out."""
    block = "/run/modprobe.d/block.conf"
    linux.remount(between=f"""rmmod nfs_layout_flexfiles; mkdir -p /run/modprobe.d
        echo 'blacklist nfs_layout_flexfiles' >{block}""")
    before = linux.guest.calls()
    yield
    linux.guest.run(f"rm {block}; modprobe nfs_layout_flexfiles")
    calls = linux.guest.calls() - before
    assert calls["WRITE"] and not calls["LAYOUTGET"]


@long_on_the_older_kernel
def test_without_the_layout_driver_data_goes_through_the_server(linux, no_layouts):
    served = linux.served_bytes()
    linux.run(WRITE_LARGE_FILES)
    linux.remount()
    linux.run(CHECK_LARGE_FILES)
    assert all(linux.served_bytes()[way] >= served[way] + 2 * len(CONTENT)
               for way in ("bytes_read", "bytes_written"))
    check_resizing(linux)
    linux.cluster.check_copies(linux.path("descending"), CONTENT, copies=2)


def test_trap_1_a_kernel_that_hides_its_version_gets_layouts_that_never_touch(linux):
    """Older kernels merge touching layouts, so the end of each segment goes through the server."""
    switch = "/sys/module/nfs/parameters/send_implementation_id"
    linux.remount(between=f"echo 0 >{switch}")
    try:
        before = linux.served_bytes()["bytes_written"]
        linux.run(WRITE_LARGE_FILES)
        assert 0 < linux.served_bytes()["bytes_written"] - before
        linux.remount()
        linux.run(CHECK_LARGE_FILES)
        linux.cluster.check_copies(linux.path("descending"), CONTENT, copies=2)
    finally:
        linux.guest.run(f"echo 1 >{switch}")


def test_a_layout_is_recalled_for_another_clients_truncate(linux):
    content = CONTENT[:4 * MIB]  # Linux would write a cached part of a page again, with "end".
    before = linux.guest.calls()
    linux.run("""mkfifo /tmp/wrote /tmp/go
        { head -c 4M /tmp/content; sync file; : >/tmp/wrote; : </tmp/go; echo end; } >file 2>&1 &
        : </tmp/wrote""")
    linux.guest.trace("nfs4_cb_layoutrecall_file")
    other = nfs4.Client(linux.cluster.port)
    same = other.get(linux.path("file")) == content
    assert same
    other.run(*nfs4.walk(linux.path("file")), nfs4.setattr_(size=MIB + 1))
    assert linux.guest.traced() and (linux.guest.calls() - before)["LAYOUTRETURN"]
    linux.run(": >/tmp/go; rm /tmp/wrote /tmp/go")
    wanted = content[:MIB + 1].ljust(len(content), b"\0") + b"end\n"
    wait_until(lambda: other.stat(linux.path("file"))["size"] == len(wanted), "the last write")
    same = other.get(linux.path("file")) == wanted
    assert same


def exercise(linux, copies, mode, seed, count):
    linux.cluster.run("volume", "set", "data", "--copies", copies)
    shutil.copy(SOURCES / "tests/lab/exerciser.py", linux.guest.share)
    digest = linux.run(
        f"/usr/bin/python3 -IS {linux.guest.share}/exerciser.py f {seed} {count} {mode}")
    content = nfs4.Client(linux.cluster.port).get(linux.path("f"))
    assert hashlib.sha256(content).hexdigest() == digest
    linux.cluster.check_copies(linux.path("f"), content, copies=copies)


@pytest.mark.parametrize("mode, copies, segment", [("direct", 1, "1M"), ("direct", 2, "4M"),
                                                   ("buffered", 2, "4M"), ("mapped", 1, "1M")])
def test_writers_do_not_notice_recalls(linux, mode, copies, segment):
    linux.cluster.run("volume", "set", "data", "--copies", copies, "--segment-size", segment)
    guest, length = linux.guest, 7 * MIB // 2
    stop = guest.share / f"{linux.name}.stop"
    shutil.copy(SOURCES / "tests/lab/rewriter.py", guest.share)
    guest.trace("nfs4_cb_layoutrecall_file")
    guest.start(f"""cd /mnt/{linux.name}
        exec 8>f; truncate -s {length} f; echo a layout from an earlier open >&8; sync f
        /usr/bin/python3 -IS {guest.share}/rewriter.py f {length} {mode} {stop}""")
    other = nfs4.Client(linux.cluster.port)
    try:
        wait_until(lambda: guest.has_finished() or stop.with_suffix(".ready").exists(),
                   "the first round", timeout=240)
        for step in range(1, 13):
            other.run(*nfs4.walk(linux.path("f")), nfs4.setattr_(size=length + step))
            time.sleep(step / 50)  # So that the recalls meet writes at different stages.
    finally:
        stop.touch()
        digest = guest.finish()
    assert guest.traced()
    content = other.get(linux.path("f"))
    assert hashlib.sha256(content[:length]).hexdigest() == digest
    linux.cluster.check_copies(linux.path("f"), content, copies=copies)


RUNS = [(1, 150), pytest.param(2, 800, marks=pytest.mark.long)]


@pytest.mark.parametrize("seed, count", RUNS)
@pytest.mark.parametrize("mode", ["buffered", "direct"])
@pytest.mark.parametrize("copies", [1, 2])
def test_random_io_through_layouts_agrees_with_a_model(linux, copies, mode, seed, count):
    before = linux.guest.calls()
    exercise(linux, copies, mode, seed, count)
    calls = linux.guest.calls() - before
    if (linux.guest.kernel, mode) == ("6.1", "direct"):  # It gets layouts only for reading.
        assert calls["LAYOUTGET"] and not calls["LAYOUTCOMMIT"]
    else:
        assert calls["LAYOUTCOMMIT"] and (copies > 1 or not calls["WRITE"])


@pytest.mark.parametrize("seed, count", RUNS)
@pytest.mark.parametrize("mode", ["buffered", "direct"])
def test_random_io_through_the_server_agrees_with_a_model(linux, no_layouts, mode, seed, count):
    exercise(linux, 2, mode, seed, count)


def test_trap_2_a_writer_loses_its_read_layout_with_the_data_file(linux):
    """Linux reads under a READ layout, even where it has since got one for writing."""
    linux.cluster.run("volume", "set", "data", "--copies", 1)
    linux.cluster.run("fs", "put", "-", linux.path("file"), stdin=CONTENT)
    linux.guest.trace("nfs4_cb_layoutrecall_file")
    process = linux.process()
    fd, direct = process.open("file", os.O_RDWR | os.O_DSYNC), process.open("file", os.O_DIRECT)
    assert process.pread(direct, 3, 2 * MIB) == CONTENT[2 * MIB:][:3]
    process.ftruncate(fd, MIB)
    assert linux.guest.traced()
    process.pwrite(fd, b"new", 2 * MIB)
    assert process.pread(direct, 100, 2 * MIB - 1) == b"\0new"
    process.pwrite(fd, b"filled", MIB)
    assert process.pread(direct, 7, MIB) == b"filled\0"


def test_trap_3_a_direct_read_does_not_end_where_a_segments_data_does(linux):
    linux.cluster.run("volume", "set", "data", "--copies", 1)
    process = linux.process()
    fd, direct = process.create("file", os.O_DSYNC), process.open("file", os.O_DIRECT)
    process.pwrite(fd, b"first", 0)
    process.pwrite(fd, b"third", 2 * MIB)
    assert process.pread(direct, 10, 0) == b"first" + bytes(5)
    assert process.pread(direct, 10, MIB - 5) == bytes(10)
    assert process.pread(direct, 100, 2 * MIB - 5) == bytes(5) + b"third"
    process.ftruncate(fd, 2 * MIB + 50)
    assert process.pread(direct, 100, 2 * MIB) == b"third" + bytes(45)
    process.posix_fallocate(fd, 4 * MIB, 1)
    assert process.pread(direct, 10, 3 * MIB - 5) == bytes(10)


def test_trap_5_a_time_that_was_set_outlasts_the_layoutcommit_behind_it(linux):
    process = linux.process()
    for name in ("kept", "written-again"):
        fd = process.create(name)
        process.write(fd, b"data")
        before = linux.guest.calls()
        process.utime(fd, (10**9, 10**9))
        if name == "written-again":
            process.write(fd, b"more")
        process.close(fd)
        assert (linux.guest.calls() - before)["LAYOUTCOMMIT"]
        linux.cluster.settled_segments(linux.path(name))
    linux.remount()
    other = linux.process()
    assert other.stat("kept").st_mtime == 10**9 < other.stat("written-again").st_mtime


def test_copies_and_reads_fall_back_from_operations_that_are_not_offered(linux):
    linux.run("echo some bytes >from; truncate -s 2M hole")
    linux.remount()
    process, before = linux.process(), linux.guest.calls()
    source, target = process.open("from", os.O_RDONLY), process.create("to")
    assert process.copy_file_range(source, target, 100) == 11
    process.close(target)
    assert nfs4.Client(linux.cluster.port).get(linux.path("to")) == b"some bytes\n"
    assert process.pread(process.open("hole", os.O_RDONLY), 10, MIB) == bytes(10)
    calls = linux.guest.calls() - before
    assert calls["COPY"] + calls["CLONE"] and calls["READ"]
    assert calls["READ_PLUS"] or linux.guest.kernel == "6.1"


def test_trap_4_a_size_that_only_a_data_server_knows_is_shown_to_others(linux):
    """Writes with O_DSYNC send no LAYOUTCOMMIT while the file stays open."""
    linux.run("""mkfifo /tmp/wrote /tmp/go
        { dd if=/tmp/content bs=8K count=3 oflag=dsync status=none; : >/tmp/wrote; : </tmp/go
        } >file 2>/dev/null &
        timeout 60 cat /tmp/wrote""")
    try:
        linux.cluster.fail_over()
        assert nfs4.Client(linux.cluster.port).get(linux.path("file")) == CONTENT[:3 * 8192]
    finally:
        linux.guest.run(": >/tmp/go; rm /tmp/wrote /tmp/go")


def test_an_operator_sees_a_client_wait_for_a_lock_and_can_evict_it(linux):
    cluster, holder = linux.cluster, nfs4.Client(linux.cluster.port)
    host, release = linux.run("uname -nr").split()
    file, opened = holder.open(linux.path("file"), create=0o644)
    locked = holder.run(file, nfs4.lock(opened, 0, 10))[-1]
    linux.guest.start(f"(flock 8) 8>>/mnt/{linux.name}/file")
    try:
        waiting, = wait_until(lambda: cluster.json("locks", linux.path("file"))[1:], "the wait")
    finally:
        holder.run(file, nfs4.unlock(locked, 0, 10), nfs4.close(opened))
        linux.guest.finish()
    assert (waiting["host"], waiting["blocked_by"]["client"]) == (host, holder.id)
    shown = cluster.json("client", "show", waiting["client"])
    assert shown["back_channel"] == "up" and release in shown["kernel"]

    cluster.run("client", "evict", waiting["client"], "--yes")
    assert linux.run("echo again >file; sync; cat file").split() == ["again"]


def test_extended_attributes_and_holes_reach_applications(linux):
    linux.run("""cp /tmp/content file; fallocate -p -o 1M -l 2M file
        /usr/bin/python3 -ISc 'import os; os.setxattr("file", "user.origin", b"camera")' """)
    linux.remount()
    assert linux.run("""/usr/bin/python3 -ISc 'import os; fd = os.open("file", 0); print(
        os.listxattr(fd), os.getxattr(fd, "user.origin"),
        os.lseek(fd, 0, os.SEEK_HOLE), os.lseek(fd, 2**20, os.SEEK_DATA))' """) == (
        f"['system.nfs4_acl', 'user.origin'] b'camera' {MIB} {3 * MIB}")


def test_a_device_is_kept_until_its_data_server_is_removed(linux, make_cluster):
    cluster, guest = make_cluster(nodes=1, data_servers=1), linux.guest
    guest.run(f"mkdir /tmp/other; mount -t nfs -o vers=4.2,port={cluster.port} 127.0.0.1:/data "
              "/tmp/other")
    try:
        guest.trace("nfs4_deviceid_free")
        guest.run("cd /tmp/other; echo data >file; rm file")
        wait_until(lambda: cluster.json("ds", "list")[0]["copies"] == 0, "the data file's removal")
        assert guest.traced() == []
        cluster.run("ds", "remove", "ds1")
        wait_until(guest.traced, "the client to drop the device")
    finally:
        guest.run("umount /tmp/other")


def applied_index(cluster):
    return max(member["applied_index"] for member in cluster.status()["members"])


def work_through(linux, disaster, moments):
    """Strikes after each of so many log entries. Returns the client's calls during the work.

    The files whose copies are compared are synced, since a close does not resend a fenced write.
    """
    cluster, guest = linux.cluster, linux.guest
    stop = guest.share / "stop"
    before = guest.calls()
    assert before["EXCHANGE_ID"] and before["CREATE_SESSION"] and before["RECLAIM_COMPLETE"]
    guest.trace(*RECOVERY_EVENTS)
    guest.start(f"""cd /mnt/{linux.name}
        exec 9>locked; flock -n 9; echo before >&9
        for ((round = 1; ; round++)); do
            mkdir $round; cd $round
            {WRITE_LARGE_FILES + UNPACK_AND_COMMIT}
            cd ..; test ! -e {stop} || break
        done
        touch worked; until test ! -e {stop}; do sleep 0.1; done
        echo after >&9; sync locked */ascending; echo $round""")
    rival = nfs4.Client(cluster.port)
    probe = [*nfs4.walk(linux.path("locked")), nfs4.probe_lock(0, 1)]

    def await_guest(condition, what):
        wait_until(lambda: guest.has_finished() or condition(), what, timeout=240)
        if guest.has_finished():
            pytest.fail(f"the work ended early: {guest.finish()}")

    try:
        await_guest(lambda: rival.attempt(*probe) == "DENIED", "the lock")
        for entries in moments:
            goal = applied_index(cluster) + entries
            await_guest(lambda: applied_index(cluster) >= goal, "progress")
            disaster()
            assert rival.attempt(*probe) == "DENIED"
        stop.touch()
        await_guest(lambda: "worked" in rival.names(linux.path("")), "the last round")
        assert rival.attempt(*probe) == "DENIED"
    finally:
        stop.unlink(missing_ok=True)
    rounds = int(guest.finish())

    calls = guest.calls() - before
    assert guest.traced() == []
    assert [name for name in RECOVERY_CALLS if calls[name]] == []
    wait_until(lambda: rival.attempt(*probe) == "OK", "the lock to end with its process")
    linux.remount()
    assert linux.run("cat locked") == "before\nafter"
    for number in range(1, rounds + 1):
        linux.run(f"cd {number}\n{CHECK_TREE}{CHECK_LARGE_FILES}")
        for name in ("ascending", "descending"):
            cluster.check_copies(linux.path(f"{number}/{name}"), CONTENT, copies=2)
    return calls


def test_the_leader_dies_again_and_again_and_no_application_notices(linux):
    linux.cluster.run("volume", "set", "data", "--segment-size", "4M")
    calls = work_through(linux, linux.cluster.fail_over, (20, 60, 100, 150, 200))
    assert [name for name in THROUGH_THE_SERVER if calls[name]] == []


def test_every_process_dies_and_no_application_notices(linux):
    work_through(linux, linux.cluster.restart_all, (40, 200))
