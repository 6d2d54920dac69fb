"""Two Linux guests that share files, on the floating address of nodes in their own namespaces."""

import json
import os
import random
import re
from contextlib import suppress
from fcntl import LOCK_EX, LOCK_UN
from functools import partial

import pytest

import nfs4
from cluster import wait_until
from guest import RECOVERY_CALLS, RECOVERY_EVENTS
from network import FLOATING, Client, may_make_namespaces
from testbed import CLIENT6, DATA_PORTS, FAULTS, Testbed, Work, dropping, killed

pytestmark = pytest.mark.guest

MIB = 2**20
RECALL, NOTIFY_LOCK = "nfs4_cb_layoutrecall_file", "cb_notify_lock"
WRITES_WITHOUT_A_LAYOUT = [f"pnfs_mds_fallback_{step}" for step in (
    "pg_get_mirror_count", "pg_init_write", "write_pagelist", "write_done")]
# Only shown when a kernel has recovered, to say why.
CLUES = ("nfs4_xdr_status", "nfs4_test_*_stateid", "nfs4_state_mgr")
LONG_FAULTS = ("cut-from-all", "deaf-to-peers", "mute-to-peers")
# A recall is answered, however slow the guest is.
PATIENT = "recall_time = 20s"


@pytest.fixture(scope="module", params=[
    "6.12+6.1", pytest.param("6.1+6.12", marks=pytest.mark.long)])
def bed(request, sanitized_programs, tmp_path_factory):
    if not may_make_namespaces() or not os.path.exists("/dev/net/tun"):
        pytest.skip("network namespaces and taps need root")
    with Testbed(sanitized_programs, tmp_path_factory.mktemp("bed"),
                 request.param.split("+")).switched_on() as made:
        yield made


@pytest.fixture
def processes(bed, request):
    """Makes a process on each guest, in the test's own directory."""
    home = "/mnt/" + re.sub(r"\W+", "-", request.node.name)

    def make():
        first = bed.guests[0].process("/mnt")
        first.makedirs(home, 0o777, True)
        first.chdir(home)
        return first, bed.guests[1].process(home)
    yield make
    for guest in bed.guests:
        guest.end_processes()


def watch(guest):
    """Traces recovery and callbacks. The kernel has no event of its own for CB_NOTIFY_LOCK."""
    guest.run(f"""cd /sys/kernel/tracing; test -d events/nfs4/{NOTIFY_LOCK} ||
        echo 'p:nfs4/{NOTIFY_LOCK} nfs4_callback_notify_lock' >>kprobe_events""")
    guest.trace(*RECOVERY_EVENTS, *WRITES_WITHOUT_A_LAYOUT, RECALL, NOTIFY_LOCK, *CLUES)


def count_traced(guest, *events):
    return sum(f" {event}: " in line for line in guest.traced() for event in events)


class Ledger:
    """One guest keeps a file locked and adds to it, while the other tries for the lock."""

    def __init__(self, holder, rival):
        self.holder, self.rival = holder, rival
        self.fd = holder.create("ledger")
        assert holder.try_lock(self.fd)
        self.rival_fd = rival.open("ledger", os.O_RDWR)
        self.unlinked = holder.create("unlinked")
        holder.write(self.unlinked, b"still here")
        holder.fsync(self.unlinked)
        rival.unlink("unlinked")
        self.entries = []

    @staticmethod
    def place(number):
        return number % 3 * MIB + number // 3 * 8

    def add(self, number):
        """Each change of a name fails if it is run twice."""
        holder, entry = self.holder, b"%8d" % number
        holder.pwrite(self.fd, entry, self.place(number))
        holder.fsync(self.fd)
        holder.mkdir("dir")
        fd = holder.create("dir/new")
        holder.write(fd, entry)
        holder.close(fd)
        holder.rename("dir/new", "latest")
        holder.rmdir("dir")
        self.entries.append(entry)

    def contend(self, _number):
        assert not self.rival.try_lock(self.rival_fd), "the lock was lost"

    def check(self):
        self.contend(0)
        self.holder.posix_fadvise(self.unlinked, 0, 0, os.POSIX_FADV_DONTNEED)
        assert self.holder.pread(self.unlinked, 100, 0) == b"still here"
        self.holder.lockf(self.fd, LOCK_UN)
        assert self.rival.try_lock(self.rival_fd)
        for first in range(3):
            wanted = b"".join(self.entries[first::3])
            assert self.rival.pread(self.rival_fd, len(wanted), self.place(first)) == wanted
        assert self.rival.content("latest") == self.entries[-1]


class Tally:
    """Both guests add to a number, under a lock that they wait for."""

    def __init__(self, *processes):
        self.fds = {each: each.open("tally", os.O_RDWR | os.O_CREAT) for each in processes}
        self.steps = [partial(self.add, each) for each in processes]
        self.additions = 0

    def add(self, process, _number):
        fd = self.fds[process]
        process.lockf(fd, LOCK_EX)
        try:
            assert int(process.pread(fd, 8, 0) or 0) == self.additions
            self.additions += 1
            process.pwrite(fd, b"%8d" % self.additions, 0)
        finally:
            process.lockf(fd, LOCK_UN)


class Turns:
    """The guests take turns to check a file and change it at random, under a lock or an open."""

    def __init__(self, pair, locking, seed, under_faults=False):
        self.under_faults = under_faults
        self.pair, self.random, self.model = pair, random.Random(seed), bytearray()
        self.name = "locked" if locking else "reopened"
        pair[0].close(pair[0].create(self.name))
        self.fds = {each: each.open(self.name, os.O_RDWR) for each in pair if locking}

    def place(self):
        """Close to the edge of a segment."""
        return max(self.random.randrange(4) * MIB + self.random.randint(-6000, 6000), 0)

    def take(self, number):
        process = self.random.choice(self.pair)
        if self.fds:
            fd = self.fds[process]
            process.lockf(fd, LOCK_EX)
        else:
            fd = process.open(self.name, os.O_RDWR)
        assert process.fstat(fd).st_size == len(self.model), number
        at = self.place()
        same = process.pread(fd, 8000, at) == self.model[at:at + 8000]
        assert same, (number, at)
        at = self.place()
        self.model += bytes(max(at - len(self.model), 0))
        if self.random.randrange(6):
            data = self.random.randbytes(self.random.randint(1, 8000))
            assert process.pwrite(fd, data, at) == len(data)
            self.model[at:at + len(data)] = data
        else:
            process.ftruncate(fd, at)
            del self.model[at:]
        if self.fds:
            process.lockf(fd, LOCK_UN)
        else:
            if self.under_faults:  # Linux's close does not send a fenced write again.
                process.fsync(fd)
            process.close(fd)


class Callbacks:
    """A layout and a wait for a lock, which date from before the failover."""

    def __init__(self, guests, holder, waiter):
        self.guests, self.holder, self.waiter = guests, holder, waiter
        self.fd = holder.create("called")
        holder.write(self.fd, b"head and tail")
        holder.fsync(self.fd)
        assert holder.try_lock(self.fd)
        self.waiter_fd = waiter.open("called", os.O_RDWR)
        waiter.start("lockf", self.waiter_fd, LOCK_EX)

    def check(self):
        assert not self.waiter.has_finished()
        notices = count_traced(self.guests[1], NOTIFY_LOCK)
        self.holder.lockf(self.fd, LOCK_UN)
        self.waiter.finish()
        wait_until(lambda: count_traced(self.guests[1], NOTIFY_LOCK) > notices, "CB_NOTIFY_LOCK")
        recalls = count_traced(self.guests[0], RECALL)
        self.waiter.ftruncate(self.waiter_fd, 4)
        assert count_traced(self.guests[0], RECALL) > recalls
        assert self.holder.content("called") == b"head"


class StaleReader:
    """Holds a connection to the leader's own address, and asks for what its successor removed."""

    def __init__(self, network):
        self.reader, self.remover = Client(FLOATING), Client(FLOATING)
        self.remover.run(*nfs4.walk("/data"), nfs4.mkdir("gone"))
        request = self.reader.prepare(*nfs4.walk("/data/gone"))

        def attach():
            leader = network.leader()
            self.reader.disconnect()
            self.reader.address = network.ip_of(leader)
            try:
                return self.reader.exchange(request, patience=0).checked() and leader
            except ConnectionError:
                return None
        self.leader = wait_until(attach, "a connection to the leader")

    def ask(self):
        self.remover.run(*nfs4.walk("/data"), nfs4.remove("gone"))
        self.remover.disconnect()
        self.request = self.reader.prepare(*nfs4.walk("/data/gone"))
        try:
            self.reader.post(self.request)
        except ConnectionError:
            pass

    def check(self):
        self.reader.connection.socket.settimeout(150)  # TCP has backed off during a cut.
        with pytest.raises(ConnectionError):
            self.reader.connection.receive()
        self.reader.disconnect()
        self.reader.address = FLOATING
        assert self.reader.exchange(self.request).outcome == "NOENT"
        self.reader.disconnect()


@pytest.fixture
def survive(bed, processes, record_property):
    """Works through a fault and its end. No call may fail, and neither kernel may recover."""
    def run(network, fault, stale_reads=True):
        before = [guest.calls() for guest in bed.guests]
        assert all(calls["EXCHANGE_ID"] and calls["CREATE_SESSION"] for calls in before)
        for guest in bed.guests:
            watch(guest)
        ledger, tally = Ledger(*processes()), Tally(*processes())
        callbacks = Callbacks(bed.guests, *processes())
        with Work(ledger.add, ledger.contend, *tally.steps) as work:
            work.advance()
            stale = StaleReader(network) if stale_reads else None
            old = stale.leader if stale else network.leader()
            with fault(network, old):
                network.leader(old)
                if stale:
                    stale.ask()
                work.advance()
            if stale:
                stale.check()
            network.wait_for_health()
            work.advance()
        stall = max(ledger.holder.longest_call_s, ledger.rival.longest_call_s)
        record_property("longest_stall_s", round(stall, 3))
        print(f"longest stall: {stall:.2f} s")

        callbacks.check()
        ledger.check()
        for guest, earlier in zip(bed.guests, before):
            calls = guest.calls() - earlier
            assert [name for name in RECOVERY_CALLS if calls[name]] == [], "\n".join(
                line for line in guest.traced() if "DENIED" not in line)
            assert count_traced(guest, *RECOVERY_EVENTS) == 0, guest.traced()
            assert calls["BIND_CONN_TO_SESSION"], "it never met a new leader"
            assert calls["LAYOUTGET"] and calls["WRITE"], "the relay was not used"
            assert count_traced(guest, *WRITES_WITHOUT_A_LAYOUT) == 0, guest.traced()
    return run


class TestThreeNodes:
    @pytest.fixture(scope="class", autouse=True)
    def network(self, bed):
        with bed.cluster(settings=PATIENT) as made:
            yield made

    @pytest.mark.parametrize("fault", [
        pytest.param(name, marks=[pytest.mark.long] if name in LONG_FAULTS else [])
        for name in FAULTS])
    def test_no_application_notices_a_leader_that_is(self, network, survive, fault):
        survive(network, FAULTS[fault])

    def test_an_open_sees_all_that_was_closed(self, processes):
        """They take turns, so each has the version before last in its cache."""
        pair = processes()
        for turn, size in enumerate([10, 10, 10, MIB + 5000, MIB + 5000, 7, 0, 3]):
            writer, reader = pair[turn % 2], pair[1 - turn % 2]
            content = bytes([turn + 1]) * size
            fd = writer.open("file", os.O_WRONLY | os.O_CREAT)
            writer.write(fd, content)
            writer.ftruncate(fd, size)
            writer.close(fd)
            same = reader.content("file") == content
            assert same, turn

    @pytest.mark.parametrize("locking", [True, False], ids=["locks", "opens"])
    def test_random_turns_agree_with_a_model(self, processes, locking):
        turns = Turns(processes(), locking, seed=1)
        for number in range(40):
            turns.take(number)

    @pytest.mark.parametrize("flags", [os.O_DSYNC, os.O_DIRECT], ids=["dsync", "direct"])
    def test_size_and_times_follow_a_writer_that_holds_layouts(self, processes, flags):
        writer, reader = processes()
        fd = writer.create("file", flags)

        def seen():
            opened = reader.open("file", os.O_RDONLY)
            stat = reader.fstat(opened)
            reader.close(opened)
            return stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns

        last = seen()
        for offset, data in [(0, b"one"), (3, b"two"), (0, b"six"), (2 * MIB, b"far")]:
            writer.pwrite(fd, data, offset)
            now = seen()
            assert now[0] == max(last[0], offset + 3) and now[1] > last[1] and now[2] > last[2]
            assert reader.content("file")[offset:offset + 3] == data
            assert seen() == now
            last = now
        writer.close(fd)
        assert seen()[:2] == last[:2]

    def test_trap_2_a_reader_follows_a_range_to_its_new_data_file(self, bed, processes):
        writer, reader = processes()
        fd = writer.create("file", os.O_DSYNC)
        writer.pwrite(fd, b"old", MIB)
        held = reader.open("file", os.O_RDONLY | os.O_DIRECT)
        assert [reader.pread(held, 3, at) for at in (0, MIB)] == [bytes(3), b"old"]
        writer.pwrite(fd, b"was", 0)
        assert reader.pread(held, 3, 0) == b"was"
        watch(bed.guests[1])
        writer.ftruncate(fd, 0)
        assert count_traced(bed.guests[1], RECALL)
        for offset in (0, MIB):
            writer.pwrite(fd, b"new", offset)
        assert [reader.pread(held, 3, at) for at in (0, MIB)] == [b"new", b"new"]

    def test_a_layout_that_linux_forgets_is_not_waited_for(self, network, processes):
        """It accepts the recall but returns nothing, if its last segment was never used."""
        writer, reader = processes()
        fd = writer.create("file")
        writer.pwrite(fd, b"far", MIB)
        writer.close(fd)
        wait_until(lambda: '"being_written": true' not in network.pontoon(
            "explain", writer.getcwd().replace("/mnt", "/data") + "/file", "--json"), "rest")
        fd = reader.open("file", os.O_RDWR)
        assert reader.pread(fd, 3, MIB) == b"far"
        writer.truncate("file", 1)
        assert not any("did not return" in network.log(node) for node in network.nodes)

    @pytest.mark.parametrize("which", [0, 1])
    def test_a_return_that_overtakes_a_layoutget_starts_no_recovery(self, bed, network, processes,
                                                                    which):
        """A truncate holds up a read's LAYOUTGET, while the writer's close returns the layout."""
        guest, writer, reader = bed.guests[which], processes()[which], processes()[which]
        path = writer.getcwd().replace("/mnt", "/data") + "/file"
        fd = writer.create("file")
        writer.pwrite(fd, b"far away", 2 * MIB)
        writer.close(fd)
        fd = writer.open("file", os.O_WRONLY)
        writer.write(fd, b"near")
        writer.fsync(fd)
        direct = reader.open("file", os.O_RDONLY | os.O_DIRECT)

        def wait_for_ops(*names):
            wait_until(lambda: names == tuple(
                op["operation"] for op in json.loads(network.pontoon("ops", "--json"))), str(names))

        holder, cutter = Client(FLOATING), Client(FLOATING)
        file, opened = holder.open(path)
        layout = holder.run(file, nfs4.layoutget(opened, 2 * MIB, nfs4.READ))[-1]
        cutter.post(cutter.prepare(file, nfs4.setattr_(size=2 * MIB + 3)))
        wait_for_ops("SETATTR")
        before = guest.calls()
        guest.trace("nfs4_xdr_status")
        reader.start("pread", direct, 3, 2 * MIB)
        wait_for_ops("SETATTR", "LAYOUTGET")
        writer.close(fd)
        holder.run(file, nfs4.layoutreturn(layout.stateid))
        assert reader.finish() == b"far"
        assert not (guest.calls() - before)["TEST_STATEID"]
        assert any("(RECALLCONFLICT) operation=50" in line for line in guest.traced())
        holder.disconnect()
        cutter.disconnect()

    def test_older_versions_are_refused_as_such(self, bed):
        """NFSv3 asks for MOUNT before anything else, so `mount` names the missing program."""
        for guest in bed.guests:
            refusals = guest.run(f"""mkdir -p /tmp/old
                ! mount -t nfs -o vers=4.0 {FLOATING}:/data /tmp/old
                ! mount -t nfs -o vers=3,tcp,port=2049,mountport=2049,nolock {FLOATING}:/ /tmp/old
                rpcinfo -T tcp -a {FLOATING}.8.1 100003 3 || :""")
            assert refusals.splitlines()[:3] == [
                "mount.nfs: Protocol not supported", "mount.nfs: Protocol family not supported",
                "rpcinfo: RPC: Program/version mismatch; low version = 4, high version = 4"]


def test_no_application_notices_two_of_five_nodes_die(bed, survive):
    with bed.cluster("five-nodes", PATIENT) as network:
        survive(network, partial(killed, followers=1))


def test_nconnect_spreads_a_session_over_connections_through_a_failover(bed, survive):
    with bed.cluster(settings=PATIENT, options="vers=4.1,nconnect=4") as network:
        survive(network, FAULTS["unplugged"])
        for guest in bed.guests:
            links = [line.split() for line in guest.run("grep xprt: /proc/self/mountstats")
                     .splitlines()]
            assert len(links) == 4 and all(int(link[4]) > 1 for link in links), "connects"


def test_ipv6_carries_the_mount_the_data_and_a_failover(bed, survive):
    with bed.cluster(settings=PATIENT, ipv6=True) as network:
        survive(network, FAULTS["unplugged"], stale_reads=False)
        assert "proto=tcp6" in bed.guests[0].run("grep /mnt /proc/mounts")
        for server in "ds1", "ds2", "ds3":  # Placement alone may pass one over.
            network.pontoon("ds", "set", server, "--label", f"only={server}")
            bed.guests[0].run(f"mkdir /mnt/{server}")
            network.pontoon("objective", "set", f"/data/{server}", "--copies=1",
                            f"--on=only={server}")
            bed.guests[0].run(f"echo data >/mnt/{server}/file")
        peers = bed.guests[0].run("ss -Htn6")
        assert all(f"[{CLIENT6}]:{port}" in peers for port in DATA_PORTS), peers


@pytest.mark.long
@pytest.mark.parametrize("copies", ["1", "2"])
def test_random_turns_agree_with_a_model_through_every_fault(bed, processes, copies):
    with bed.cluster() as network:
        network.pontoon("volume", "set", "data", "--copies", copies)
        turns = [Turns(processes(), locking, seed=2, under_faults=True)
                 for locking in (True, False)]
        with Work(*(each.take for each in turns)) as work:
            for fault in [*FAULTS.values()] * 3:
                old = network.leader()
                with fault(network, old):
                    network.leader(old)
                    work.advance()
                network.wait_for_members()
                work.advance()
        print(work.rounds)


def test_a_holder_that_is_idle_through_a_failover_is_fenced_and_carries_on(bed, processes):
    """Linux reconnects only when it has something to say, so no recall can reach it."""
    with bed.cluster() as network:
        holder, cutter = processes()
        fd = holder.create("file", os.O_DSYNC)
        assert holder.try_lock(fd)
        holder.write(fd, b"head and tail")
        buffered = {name: holder.create(name) for name in ("synced", "closed")}
        for each in buffered.values():
            holder.write(each, b"head and tail")
            holder.fsync(each)
        with killed(network, network.leader()):
            for name in ("file", *buffered):
                cutter.truncate(name, 4)
        wanted = b"head".ljust(8192, b"\0") + b"again"
        for each in (fd, *buffered.values()):
            holder.pwrite(each, b"again", 8192)
        holder.fsync(buffered["synced"])
        for each in buffered.values():
            holder.close(each)
        assert cutter.content("file") == cutter.content("synced") == wanted
        # That close may have left the write in the client. The documented cure must bring it out.
        bed.guests[0].run(f"sync {holder.getcwd()}/closed")
        assert cutter.content("closed") == wanted
        assert not cutter.try_lock(cutter.open("file", os.O_RDWR))


class Succession:
    """A writer with a lock and durable data whose size it has told nobody, and its heir."""

    def __init__(self, network, guest, writer, heir):
        self.writer, self.heir = writer, heir
        network.pontoon("volume", "set", "data", "--segment-size", "4M")  # Away from the relay.
        # With 0, the flusher wakes at once for a new mount, and may send a LAYOUTCOMMIT.
        guest.run("echo 360000 >/proc/sys/vm/dirty_writeback_centisecs")
        self.fd = writer.create("file", os.O_DSYNC)
        assert writer.try_lock(self.fd)
        self.heir_fd = heir.open("file", os.O_RDWR)
        self.empty = heir.fstat(self.heir_fd)
        assert not heir.try_lock(self.heir_fd)
        before = guest.calls()
        writer.write(self.fd, b"last words")
        assert not (guest.calls() - before)["LAYOUTCOMMIT"]

    def inherit(self):
        wait_until(lambda: self.heir.try_lock(self.heir_fd), "the lock", 120)
        stat = self.heir.fstat(self.heir_fd)
        assert stat.st_size == 10 and stat.st_mtime_ns > self.empty.st_mtime_ns
        assert self.heir.pread(self.heir_fd, 100, 0) == b"last words"
        self.heir.pwrite(self.heir_fd, b"next", 0)
        self.heir.fsync(self.heir_fd)

    def on_the_data_server(self):
        return self.heir.pread(self.heir.open("file", os.O_RDONLY | os.O_DIRECT), 100, 0)


def test_a_writer_whose_lease_ran_out_is_fenced_though_it_reaches_the_data(bed, processes):
    with bed.cluster(settings="lease_time = 10s") as network:
        guest = bed.guests[0]
        scene = Succession(network, guest, *processes())
        guest.trace("ff_layout_write_error")
        with dropping(("forward", "iifname tap0"), ("forward", "oifname tap0")):
            scene.inherit()
            scene.writer.start("pwrite", scene.fd, b"from the grave", 0)
            assert "ACCES" in wait_until(guest.traced, "the data server's refusal")[0]
        with pytest.raises(OSError, match="Input/output error"):
            scene.writer.finish()
        assert scene.on_the_data_server() == b"next words"
        with suppress(OSError):
            scene.writer.close(scene.fd)
        assert scene.writer.content("file") == b"next words"
        wait_until(lambda: "lost 1 locks" in guest.console.read_text(), "the kernel to say so")
        assert not re.search("BUG:|WARNING:|Oops", guest.take_log())


def test_a_client_that_reboots_gives_up_its_locks_without_waiting_for_its_lease(bed, processes):
    with bed.cluster(settings="lease_time = 1h") as network:
        scene = Succession(network, bed.guests[0], *processes())
        bed.guests[0].close()
        assert not scene.heir.try_lock(scene.heir_fd)
        bed.mount()
        scene.inherit()
        assert processes()[0].content("file") == b"next words"


def test_trap_4_a_dead_writer_leaves_its_size_and_its_lock_to_the_next(bed, processes):
    with bed.cluster(settings="lease_time = 10s") as network:
        scene = Succession(network, bed.guests[0], *processes())
        bed.guests[0].close()
        scene.inherit()
        assert scene.on_the_data_server() == b"next words"
