"""What the clients do. checkers.py says what they must see."""

from __future__ import annotations

import hashlib
import itertools
import random
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from functools import partial
from typing import Any, Callable

import nfs4
from network import CLIENT
from nfs4 import pack

from . import checkers
from .checkers import CELLS, REGION_BLOCKS
from .cluster import PATIENCE_S, Cluster, Stuck
from .history import FAIL, Op
from .pnfs import BLOCK, GARBAGE, File, MirrorError, Mirrors, block_of, tokens_in
from .session import Session

SEGMENT_BLOCKS = 256
WAYS = ("commit", "commit", "stable", "leader")
NOT_SAME = "10027"

# A process yields the mean pause before its next step. It prepares before the first yield.
Steps = Iterator[float]
Work = Callable[["Process"], Steps]


class Process:
    """One client machine, which does one thing at a time."""

    def __init__(self, workload: Workload, number: int) -> None:
        self.workload = workload
        self.number = number
        self.random = random.Random(f"{workload.seed} {number}")
        self._open: list[Session | Mirrors] = []

    def session(self, back_channel: bool = False, loyal: bool = False) -> Session:
        session = Session(self.workload.cluster, floating=self.number % 3 == 0 and not loyal,
                          back_channel=back_channel, loyal=loyal)
        self._open.append(session)
        return session

    def mirrors(self, back_channel: bool = True) -> Mirrors:
        mirrors = Mirrors(self.session(back_channel))
        self._open.append(mirrors)
        return mirrors

    def record(self, key: str, f: str, value: Any = None) -> AbstractContextManager[Op]:
        return self.workload.cluster.history.record(self.workload.name, self.number, key, f, value)

    def hang_up(self) -> None:
        for each in self._open:
            each.disconnect() if isinstance(each, Session) else each.close()
        self._open = []


class Workload:
    name: str
    check: staticmethod[list[str]]

    def __init__(self, cluster: Cluster, seed: int, copies: int) -> None:
        self.cluster, self.seed, self.copies = cluster, seed, copies
        self.tokens = itertools.count(1)

    def make_volume(self, name: str) -> None:
        """With an odd seed it has a quota that refuses nothing, whose totals fsck recounts."""
        self.cluster.insist("POST", "/v1/volumes", {
            "name": name, "copies": self.copies, "segment_size": SEGMENT_BLOCKS * BLOCK,
            "quota_bytes": 2**60 if self.seed % 2 else 0})
        self.export(name)

    def export(self, volume: str, read_only: bool = False) -> None:
        self.cluster.insist("POST", f"/v1/volumes/{volume}/exports", {
            "network": f"{CLIENT}/32", "read_only": read_only, "no_root_squash": True,
            "insecure": True})

    def expect_mirrors(self, process: Process) -> None:
        """Before any fault. A server that granted no layouts, or one mirror, would pass."""
        file = File(process.mirrors(), f"{self.name}/probe", create=0o644)
        layout = file.layout(nfs4.WRITE, 0, BLOCK)
        count = 1 + len(layout.others) if layout else 0
        assert count == self.copies, f"a layout has {count} of {self.copies} mirrors"
        file.close()

    def prepare(self, process: Process) -> Sequence[Work]:
        """Makes the files, and gives the processes."""
        raise NotImplementedError

    def finish(self, process: Process) -> None:
        """Reads what is left, once the faults and the processes have ended."""
        raise NotImplementedError


def owner_of(session: Session, file: nfs4.Op) -> int:
    return int(session.run(file, nfs4.GETATTR)[-1]["owner"])


def lock(file: File, start: int, end: int, exclusive: bool, session: Session) -> bytes | None:
    kind = nfs4.WRITE if exclusive else nfs4.READ
    reply = session.call(
        file.putfh, nfs4.op(12, pack("IIQQIIxIQs", kind, 0, start, end - start, 1, 0, file.stateid,
                                     0, 0, "locker"), "S"), expect=("DENIED",))
    return None if reply.status else bytes(reply.results[-1])


class Namespace(Workload):
    """A file's owner is its number, so that a lookup can tell which one it found."""

    name = "namespace"
    check = staticmethod(checkers.namespace)
    NAMES = "abcd"

    def prepare(self, process: Process) -> Sequence[Work]:
        self.make_volume(self.name)
        self.directory = nfs4.putfh(process.session().handle(self.name))
        return [self.work] * 3

    def lookup(self, process: Process, session: Session, name: str) -> tuple[int, bytes] | None:
        with process.record("/", "lookup", [name]) as op:
            reply = session.call(self.directory, nfs4.lookup(name), nfs4.GETFH, nfs4.GETATTR,
                                 expect=("NOENT",))
            op.result = reply.outcome if reply.status else int(reply.results[-1]["owner"])
        return None if reply.status else (int(reply.results[-1]["owner"]), reply.results[-2])

    def work(self, process: Process) -> Steps:
        session, known = process.session(), None

        def change(f: str, value: list[Any], *ops: nfs4.Op, expect: tuple[str, ...]) -> None:
            with process.record("/", f, value) as op:
                op.result = session.call(*ops, expect=expect).outcome

        while True:
            yield 0.1
            name, other = process.random.sample(self.NAMES, 2)
            f = process.random.choice(["create", "link", "rename", "remove", "lookup", "lookup"])
            if f == "create":
                number = next(self.tokens)
                create = nfs4.Op(pack("IIIIQsIIxIs", 18, 0, nfs4.BOTH, 0, 0, "opener", 1, 1,
                                      nfs4.attributes(owner=str(number)), 0, name),
                                 nfs4.open_(name).decode)
                change(f, [name, number], self.directory, create, nfs4.close(), expect=("EXIST",))
            elif f == "link" and known:
                change(f, [name, known[0]], nfs4.putfh(known[1]), nfs4.SAVEFH, self.directory,
                       nfs4.link(name), expect=("EXIST", "STALE", "NOENT"))
            elif f == "rename":
                change(f, [name, other], self.directory, nfs4.SAVEFH, nfs4.rename(name, other),
                       expect=("NOENT",))
            elif f == "remove":
                change(f, [name], self.directory, nfs4.remove(name), expect=("NOENT",))
            else:
                known = self.lookup(process, session, name) or known

    def finish(self, process: Process) -> None:
        session = process.session()
        for name in self.NAMES:
            self.lookup(process, session, name)
        with process.record("/", "list") as op:
            op.result = session.names(self.name)


class Register(Workload):
    """A file's owner. Loyal readers ask a deposed leader after its successor has taken writes."""

    name = "register"
    check = staticmethod(checkers.register)
    KEYS = ("x", "y")

    def prepare(self, process: Process) -> Sequence[Work]:
        self.make_volume(self.name)
        session = process.session()
        self.files = {key: session.open(f"{self.name}/{key}", 0o644)[0] for key in self.KEYS}
        return [self.work] * 2 + [self.lag] * 6

    def read(self, process: Process, session: Session, key: str) -> int:
        with process.record(key, "read") as op:
            op.result = owner_of(session, self.files[key])
        return int(op.result)

    def work(self, process: Process) -> Steps:
        session = process.session()
        while True:
            yield 0.1
            key, new = process.random.choice(self.KEYS), next(self.tokens)
            write = nfs4.setattr_(owner=str(new))
            if process.random.random() < 0.6:
                with process.record(key, "write", new):
                    session.run(self.files[key], write)
                continue
            old = self.read(process, session, key)
            yield 0.05
            with process.record(key, "cas", [old, new]) as op:
                verify = nfs4.op(37, nfs4.attributes(owner=str(old)))
                op.result = not session.call(self.files[key], verify, write,
                                             expect=(NOT_SAME,)).status

    def lag(self, process: Process) -> Steps:
        session = process.session(loyal=True)
        while True:
            yield 0.6
            self.read(process, session, process.random.choice(self.KEYS))

    def finish(self, process: Process) -> None:
        session = process.session()
        for key in self.KEYS:
            self.read(process, session, key)


class Xattrs(Workload):
    """A register of 60 KiB. It fills the Raft log, so that stores are flushed and sent to peers."""

    name = "xattrs"
    check = staticmethod(checkers.register)
    BLOCKS = 15

    def prepare(self, process: Process) -> Sequence[Work]:
        self.make_volume(self.name)
        session = process.session()
        self.file = session.open(f"{self.name}/file", 0o644)[0]
        self.write(session, 0)
        return [self.work] * 2

    def write(self, session: Session, token: int) -> None:
        value = block_of(token) * self.BLOCKS
        session.call(self.file, nfs4.op(73, pack("Iss", 0, "x", value), "IQQ"), minor=2)

    def read(self, process: Process, session: Session) -> None:
        with process.record("x", "read") as op:
            value = session.call(self.file, nfs4.op(72, pack("s", "x"), "s"), minor=2).results[-1]
            tokens = set(tokens_in(value, self.BLOCKS))
            op.result = tokens.pop() if len(tokens) == 1 else GARBAGE

    def work(self, process: Process) -> Steps:
        session = process.session()
        while True:
            yield 0.07
            if process.random.random() < 0.2:
                self.read(process, session)
                continue
            with process.record("x", "write", next(self.tokens)) as op:
                self.write(session, op.value)

    def finish(self, process: Process) -> None:
        self.read(process, process.session())


class ExactlyOnce(Workload):
    """Treats answers as lost: it hangs up, waits, and sends the same request on the same slot."""

    name = "exactly-once"
    check = staticmethod(checkers.exactly_once)
    KEYS = ("p", "q", "r")

    def prepare(self, process: Process) -> Sequence[Work]:
        self.make_volume(self.name)
        process.session().run(*nfs4.walk(self.name), nfs4.SAVEFH, *itertools.chain.from_iterable(
            (nfs4.RESTOREFH, nfs4.mkdir(key)) for key in self.KEYS))
        return [partial(self.work, key) for key in self.KEYS]

    def work(self, key: str, process: Process) -> Steps:
        session = process.session()
        directory = nfs4.putfh(session.handle(f"{self.name}/{key}"))
        names: list[str] = []
        while True:
            yield 0.05
            f = process.random.choice(["rename", "remove"] if len(names) > 3 else ["mkdir"])
            old = None if f == "mkdir" else names.pop(process.random.randrange(len(names)))
            new = None if f == "remove" else f"n{next(self.tokens)}"
            names += [new] if new else []
            change = (nfs4.rename(old, new) if old and new
                      else nfs4.remove(old) if old else nfs4.mkdir(str(new)))
            with process.record(key, f, [old, new]) as op:
                op.result = []
                request = session.prepare(directory, nfs4.SAVEFH, change)
                for pause in (0, process.random.uniform(0, 0.6)):
                    time.sleep(pause)
                    reply = session.exchange(request)
                    session.disconnect()
                    digest = hashlib.sha256(repr(reply.results[1:]).encode()).hexdigest()[:8]
                    op.result.append([reply.outcome, digest])

    def finish(self, process: Process) -> None:
        session = process.session()
        for key in self.KEYS:
            with process.record(key, "list") as op:
                op.result = session.names(f"{self.name}/{key}")


class Locks(Workload):
    name = "locks"
    check = staticmethod(checkers.locks)
    BYTES = 4

    def prepare(self, process: Process) -> Sequence[Work]:
        self.make_volume(self.name)
        process.session().put(f"{self.name}/file", b"")
        return [self.work] * 3

    def work(self, process: Process) -> Steps:
        mirrors = process.mirrors(back_channel=False)
        session, file = mirrors.session, File(mirrors, f"{self.name}/file")
        while True:
            yield 0.15
            start, end = sorted(process.random.sample(range(self.BYTES + 1), 2))
            exclusive = process.random.random() < 0.7
            with process.record("file", "lock", [start, end, exclusive]) as op:
                held = lock(file, start, end, exclusive, session)
                op.result = bool(held)
            if held:
                yield 0.25
                with process.record("file", "unlock"):
                    session.run(file.putfh, nfs4.unlock(held, start, end - start))

    def finish(self, process: Process) -> None:
        """Those that were held at the end must be there still, and no others."""
        mirrors = process.mirrors()
        file = File(mirrors, f"{self.name}/file")
        for byte in range(self.BYTES):
            with process.record("file", "lock", [byte, byte + 1, True]) as op:
                op.result = bool(lock(file, byte, byte + 1, True, mirrors.session))


class Data(Workload):
    """Clients lock a region, read it and change a block. Two regions share a segment."""

    name = "data"
    check = staticmethod(checkers.data)
    PATH = "data/file"
    REGIONS = (0, REGION_BLOCKS, SEGMENT_BLOCKS)

    def prepare(self, process: Process) -> Sequence[Work]:
        self.make_volume(self.name)
        self.expect_mirrors(process)
        process.session().put(self.PATH, b"")
        return [self.work] * 2 + [self.desert]

    def lock(self, file: File, session: Session, region: int) -> bytes | None:
        return lock(file, region * BLOCK, (region + REGION_BLOCKS) * BLOCK, True, session)

    def read(self, process: Process, file: File, region: int, mode: int | None) -> None:
        with process.record(f"region{region}", "read") as op:
            op.result = file.read(region, REGION_BLOCKS, mode)

    def work(self, process: Process) -> Steps:
        mirrors = process.mirrors()
        session, file = mirrors.session, File(mirrors, self.PATH)
        while True:
            yield 0.25
            region = process.random.choice(self.REGIONS)
            if not (held := self.lock(file, session, region)):
                continue
            self.read(process, file, region, process.random.choice([nfs4.READ, nfs4.WRITE, None]))
            index, token = process.random.randrange(REGION_BLOCKS), next(self.tokens)
            with process.record(f"region{region}", "write", [index, token]):
                file.write(region + index, token, process.random.choice(WAYS))
            file.return_layouts()
            session.run(file.putfh, nfs4.unlock(held, region * BLOCK, REGION_BLOCKS * BLOCK))

    def desert(self, process: Process) -> Steps:
        """Is evicted with a lock and a layout, and writes when its lock has gone to another."""
        heir = process.mirrors()
        heirs_file = File(heir, self.PATH)
        while True:
            yield 2
            ghost = Mirrors(Session(self.cluster))
            file, region = File(ghost, self.PATH), process.random.choice(self.REGIONS)
            layout = None
            if self.lock(file, ghost.session, region):
                file.read(region, 1, nfs4.WRITE)  # It gets the layout, and the mirrors' addresses.
                layout = file.held_layout(nfs4.WRITE, region * BLOCK, BLOCK)
            self.cluster.insist("DELETE", f"/v1/clients/{ghost.session.id}")
            ghost.session.disconnect()
            if layout:
                deadline = time.monotonic() + PATIENCE_S
                while not (held := self.lock(heirs_file, heir.session, region)):
                    if time.monotonic() > deadline:
                        raise Stuck("an evicted client keeps its lock")
                    time.sleep(0.1)
                token = next(self.tokens)
                with process.record(f"region{region}", "late-write", [0, token]) as op:
                    op.type = FAIL
                    for mirror in (layout, *layout.others):
                        with suppress(MirrorError):
                            ghost.write(mirror, region * BLOCK, block_of(token), stable=True)
                self.read(process, heirs_file, region, nfs4.READ)
                heirs_file.return_layouts()
                heir.session.run(heirs_file.putfh,
                                 nfs4.unlock(held, region * BLOCK, REGION_BLOCKS * BLOCK))
            ghost.close()

    def finish(self, process: Process) -> None:
        file = File(process.mirrors(), self.PATH)
        for region in self.REGIONS:
            self.read(process, file, region, nfs4.READ)


class Synced(Workload):
    """A writer keeps its layouts and appends, with no LAYOUTCOMMIT. A reader takes no lock."""

    name = "mirrors"
    check = staticmethod(checkers.mirrors)
    PATH = "mirrors/file"
    FIRST = SEGMENT_BLOCKS - 32  # So that even a short run reaches a second segment.
    WINDOW = 16

    def prepare(self, process: Process) -> Sequence[Work]:
        self.make_volume(self.name)
        self.expect_mirrors(process)
        process.session().put(self.PATH, b"")
        self.end = self.FIRST
        return [self.append, self.follow]

    def append(self, process: Process) -> Steps:
        file = File(process.mirrors(), self.PATH)
        while True:
            yield 0.12
            with process.record("file", "append", self.end):
                file.write(self.end, self.end + 1, process.random.choice(["commit", "stable"]))
            self.end += 1

    def read(self, process: Process, file: File, block: int, mode: int | None) -> None:
        first = block - block % self.WINDOW
        with process.record("file", "read", [first, self.WINDOW]) as op:
            op.result = file.read(first, self.WINDOW, mode)

    def follow(self, process: Process) -> Steps:
        file = File(process.mirrors(), self.PATH, nfs4.READ)
        while True:
            yield 0.4
            block = process.random.choice([self.end, process.random.randint(self.FIRST, self.end)])
            self.read(process, file, block, process.random.choice([nfs4.READ, nfs4.READ, None]))
            file.return_layouts()

    def finish(self, process: Process) -> None:
        file = File(process.mirrors(), self.PATH, nfs4.READ)
        for block in range(self.FIRST, self.end + 1, self.WINDOW):
            self.read(process, file, block, nfs4.READ)


class Cells:
    """A directory's state: two blocks and the owner of each of two files."""

    def __init__(self, mirrors: Mirrors, path: str, access: int = nfs4.BOTH,
                 create: int | None = None) -> None:
        self._session = mirrors.session
        self._files = [File(mirrors, f"{path}/{name}", access, create) for name in "fg"]

    def write(self, cell: int, token: int, way: str) -> None:
        self.heed_recalls()
        file, block = self._files[cell % 2], cell // 2
        if block < 2:
            file.write(block, token, way)
        else:
            self._session.run(file.putfh, nfs4.setattr_(owner=str(token)))

    def heed_recalls(self) -> None:
        for file in self._files:
            file.heed_recall()

    def read_and_close(self) -> list[list[int]]:
        """The cells as on the first mirror of each file, and as on the last."""
        f, g = [file.read(0, 2) for file in self._files]
        owners = [owner_of(self._session, file.putfh) for file in self._files]
        self.close()
        return [[f[n % len(f)][0], g[n % len(g)][0], f[n % len(f)][1], g[n % len(g)][1], *owners]
                for n in range(max(len(f), len(g)))]

    def close(self) -> None:
        for file in self._files:
            file.close()


class Snapshots(Workload):
    """One volume's writer returns layouts when asked. The other's is deaf, and must be fenced."""

    name = "snapshots"
    check = staticmethod(checkers.snapshots)
    VOLUMES = ("polite", "deaf")
    KEPT = 4

    def prepare(self, process: Process) -> Sequence[Work]:
        self.taken: dict[str, list[Op]] = {volume: [] for volume in self.VOLUMES}
        for volume in self.VOLUMES:
            self.make_volume(volume)
            Cells(process.mirrors(), volume, create=0o644).close()
        return [partial(work, volume) for volume in self.VOLUMES
                for work in (self.write, self.take)]

    def write(self, volume: str, process: Process) -> Steps:
        cells = Cells(process.mirrors(back_channel=volume == "polite"), volume)
        for token in itertools.count(1):
            yield 0.1
            with process.record(volume, "write", token):
                cells.write(token % CELLS, token, process.random.choice(WAYS))

    def read(self, process: Process, mirrors: Mirrors, volume: str, taking: Op,
             replica: str = "") -> None:
        with process.record(volume, "read", taking.value) as op:
            op.result = Cells(mirrors, f"{replica or volume}/.snapshot/{taking.value}",
                              nfs4.READ).read_and_close()
        if any(when > taking.start for when in self.cluster.promotions):
            with process.record(volume, "promoted", taking.value):
                pass

    def take(self, volume: str, process: Process) -> Steps:
        mirrors, taken = process.mirrors(), self.taken[volume]
        path = f"/v1/volumes/{volume}/snapshots"
        for number in itertools.count(1):
            yield 0.8
            with process.record(volume, "snapshot", f"s{number}") as op:
                status, answer = self.cluster.api("POST", path, {"name": op.value})
                if status == 422:  # A data server is away.
                    self.cluster.history.expect_cause(answer["detail"], "")
                    op.type, op.result = FAIL, answer["detail"]
                    continue
                assert status == 201, answer
            taken.append(op)
            self.read(process, mirrors, volume, op)
            yield 0.5
            self.read(process, mirrors, volume, process.random.choice(taken))
            if len(taken) > self.KEPT:
                old = taken.pop(process.random.randrange(self.KEPT))
                self.read(process, mirrors, volume, old)
                with process.record(volume, "delete", old.value):
                    self.cluster.insist("DELETE", f"{path}/{old.value}")

    def finish(self, process: Process) -> None:
        mirrors = process.mirrors()
        for volume, taken in self.taken.items():
            for taking in taken:
                self.read(process, mirrors, volume, taking)


class Clones(Workload):
    """A family of volumes, cloned from each other and deleted in any order."""

    name = "clones"
    check = staticmethod(checkers.clones)
    KEPT = 4

    def prepare(self, process: Process) -> Sequence[Work]:
        self.make_volume(self.name)
        Cells(process.mirrors(), self.name, create=0o644).close()
        self.family: dict[str, Cells] = {}
        return [self.work]

    def read(self, process: Process, mirrors: Mirrors, member: str) -> None:
        with process.record(self.name, "read", member) as op:
            op.result = Cells(mirrors, member, nfs4.READ).read_and_close()

    def work(self, process: Process) -> Steps:
        """The writer keeps its layouts while their volume is cloned."""
        writer, reader, family = process.mirrors(back_channel=False), process.mirrors(), self.family
        family[self.name] = Cells(writer, self.name)
        for token in itertools.count(1):
            yield 0.15
            member = process.random.choice(sorted(family))
            if token % 8 == 4:
                with process.record(self.name, "clone", [member, f"c{token}"]):
                    path = f"/v1/volumes/{member}/snapshots"
                    self.cluster.insist("POST", path, {"name": f"s{token}"})
                    self.cluster.insist("POST", f"{path}/s{token}/clone", {"name": f"c{token}"})
                family[f"c{token}"] = Cells(writer, f"c{token}")
            elif len(family) > self.KEPT:
                self.read(process, reader, member)
                family.pop(member).close()
                with process.record(self.name, "delete", member):
                    self.cluster.insist("DELETE", f"/v1/volumes/{member}?recursive=true")
            else:
                cell = process.random.randrange(CELLS)
                with process.record(self.name, "write", [member, cell, token]):
                    family[member].write(cell, token, process.random.choice(WAYS))
                self.read(process, reader, process.random.choice(sorted(family)))

    def finish(self, process: Process) -> None:
        mirrors = process.mirrors()
        for member in self.family:
            self.read(process, mirrors, member)


def drive(process: Process, steps: Steps, stop: threading.Event) -> None:
    for pause in steps:
        if stop.wait(process.random.uniform(0, 2 * pause)):
            return
