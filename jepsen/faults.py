"""The faults. Each strikes, lasts a while and heals. Three lanes of them run side by side."""

from __future__ import annotations

import random
import signal
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from typing import Callable

from testbed import dropping

from .cluster import API_PORT, NOT_LISTENING, PATIENCE_S, RAFT_PORT, Cluster, Machine, Stuck, kill
from .history import NEMESIS, Op
from .raft_log import Log

NODES, DATA, AMBIENT = "nodes", "data", "ambient"
ELECTION_S = 1.5
STALLED_LEADER_S = 5  # It hands over after 3.
STALE_AFTER_S = 7.5  # Writers give up a mirror after 5, once a probe has missed it.
# Idempotency keys last an hour by the wall clock, so two clocks must not differ by as much.
MAX_JUMP_S = 1500
MAX_JUMP_WITH_S3_S = 800  # It refuses calls that are dated 15 minutes off.

Rule = tuple[str, str]


def _named(machines: Sequence[Machine]) -> str:
    return "{ " + ", ".join(machine.name for machine in machines) + " }"


def one_way(senders: Sequence[Machine], receivers: Sequence[Machine]) -> list[Rule]:
    return [("forward", f"ether type ip iifname {_named(senders)} oifname {_named(receivers)}")]


def between(some: Sequence[Machine], others: Sequence[Machine]) -> list[Rule]:
    return one_way(some, others) + one_way(others, some)


def from_clients(machine: Machine) -> list[Rule]:
    return [("input", f"ether type ip iifname {machine.name}"),
            ("output", f"ether type ip oifname {machine.name}")]


class Lane:
    """Brings one fault after another."""

    def __init__(self, nemesis: Nemesis, name: str) -> None:
        self.nemesis = nemesis
        self.cluster = nemesis.cluster
        self.name = name
        self.random = random.Random(f"{nemesis.seed} {name}")
        self.faults = [fault for fault in nemesis.chosen if FAULTS[fault].lane == name]
        self._current = ""
        self._term = 0
        self.leader = self.cluster.leader  # As the fault began.

    @contextmanager
    def striking(self, *victims: Machine) -> Iterator[Op]:
        with self.cluster.history.record(NEMESIS, -1, self.name, self._current,
                                         [victim.name for victim in victims]) as op:
            yield op

    def sleep(self, least: float, most: float) -> None:
        self.nemesis.stop.wait(self.random.uniform(least, most))

    def followers(self, count: int) -> list[Machine]:
        return self.random.sample([n for n in self.cluster.nodes if n is not self.leader], count)

    def minority(self) -> list[Machine]:
        """With the leader."""
        return [self.leader, *self.followers(self.random.randrange(len(self.cluster.nodes) // 2))]

    def await_election(self, at_most: float = ELECTION_S, then: float = 0.15) -> None:
        """Sometimes a partition comes on top."""
        partitions = [name for name in self.faults if name in PARTITIONS]
        with ExitStack() as stack:
            if partitions and self._current not in PARTITIONS and self.random.random() < 0.1:
                self._current = self.random.choice(partitions)
                self.leader = self.random.choice(self.cluster.nodes)
                stack.enter_context(PARTITIONS[self._current](self))
                at_most = min(at_most, 0.6)
            self.cluster.await_leader_after(self._term, at_most)
            self.sleep(then / 3, then)

    def outage(self) -> None:
        """A long one needs one leader throughout, since each new one starts to count afresh."""
        if self.random.random() > (0.08 if self.nemesis.is_mixed else 0.5):
            self.sleep(0.1, 1)
            return
        with self.nemesis.holding(NODES):
            self.sleep(STALE_AFTER_S, STALE_AFTER_S + 1)

    def _deck(self) -> Iterator[str]:
        """Every fault comes before any comes more often than its weight."""
        while True:
            for round_ in range(max(FAULTS[name].weight for name in self.faults)):
                names = [name for name in self.faults if FAULTS[name].weight > round_]
                yield from self.random.sample(names, len(names))

    def run(self) -> None:
        pause = {NODES: (0.05, 0.35), DATA: (1.5, 3.5), AMBIENT: (1, 4)}[self.name]
        for name in self._deck():
            self.sleep(*pause)
            if self.nemesis.stop.is_set():
                return
            with self.nemesis.holding(self.name):
                self._current, self._term = name, self.cluster.term
                self.leader = self.cluster.leader
                FAULTS[name].strike(self)
            if self.name == NODES:
                self.cluster.insist("GET", "/v1/leader")


@contextmanager
def _cut(lane: Lane, victims: Sequence[Machine], rules: list[Rule]) -> Iterator[None]:
    with lane.striking(*victims), dropping(*rules):
        yield


def _rest(lane: Lane, but: Sequence[Machine]) -> list[Machine]:
    return [node for node in lane.cluster.nodes if node not in but]


def _majority(lane: Lane) -> AbstractContextManager[None]:
    few = lane.minority()
    return _cut(lane, few, between(few, _rest(lane, few)))


def _one_way(lane: Lane) -> AbstractContextManager[None]:
    sides = [[lane.leader], _rest(lane, [lane.leader])]
    lane.random.shuffle(sides)
    return _cut(lane, [lane.leader], one_way(*sides))


def _bridge(lane: Lane) -> AbstractContextManager[None]:
    """Two halves see each other only through one node."""
    middle, *far = lane.followers(1 + len(lane.cluster.nodes) // 2)
    near = _rest(lane, [middle, *far])
    return _cut(lane, far, between(near, far))


PARTITIONS = {"partition": _majority, "one-way": _one_way, "bridge": _bridge}


def partition(name: str, at_most: float = ELECTION_S) -> Callable[[Lane], None]:
    def strike(lane: Lane) -> None:
        with PARTITIONS[name](lane):
            lane.await_election(at_most)
    return strike


def kill_nodes(lane: Lane) -> None:
    """Only the process dies, so the helper that holds its connections lives on for a moment."""
    victims = lane.minority()
    with lane.striking(*victims):
        for node in victims:
            assert node.process
            node.may_exit = True
            node.process.kill()
        lane.await_election()
        kill(*victims)
        for node in victims:
            node.start()


def freeze(lane: Lane) -> None:
    """A thawed leader may not learn at once that it is deposed, and has clients waiting."""
    node = lane.leader
    with lane.striking(node), ExitStack() as stack:
        node.signal(signal.SIGSTOP)
        if lane.random.random() < 0.7:
            stack.enter_context(dropping(*between([node], _rest(lane, [node]))))
        lane.await_election(then=0.6)
        node.signal(signal.SIGCONT)
        lane.sleep(0.05, 0.1)


def hand_over(lane: Lane) -> None:
    with lane.striking(lane.leader):
        lane.cluster.ask(lane.leader, "POST", "/v1/leader/transfer", {"from": lane.leader.name})


def _cut_power(victims: Sequence[Machine]) -> None:
    kill(*victims)
    with ThreadPoolExecutor(len(victims)) as pool:
        list(pool.map(Machine.lose_unsynced, victims))


def power_cut(lane: Lane) -> None:
    victims = lane.minority()
    with lane.striking(*victims):
        _cut_power(victims)
        lane.await_election()
        for node in victims:
            node.start()


def blackout(lane: Lane) -> None:
    """All nodes, and all data servers unless one has a fault already."""
    with lane.nemesis.holding(DATA, wait=False) as is_free:
        victims = lane.cluster.nodes + lane.cluster.data_servers * is_free
        with lane.striking(*victims):
            _cut_power(victims)
            for machine in victims:
                machine.start()


def torn_log(lane: Lane) -> None:
    node = lane.leader
    with lane.striking(node) as op:
        _cut_power([node])
        op.value.append(Log(node.data / "log").tear(lane.random))
        lane.await_election()
        node.start()


def corrupt_log(lane: Lane) -> None:
    """The node must refuse to start. Then it gets its bit back."""
    node = lane.leader
    with lane.striking(node):
        kill(node)
        log = Log(node.data / "log")
        if log.flip():
            node.last_words = ""
            node.start(may_exit=True)
            deadline = time.monotonic() + PATIENCE_S
            while not node.last_words and time.monotonic() < deadline:
                time.sleep(0.02)
            lane.await_election()
            kill(node)
            if "is damaged" not in node.last_words:
                lane.cluster.problems.append(
                    f"{node.name} did not refuse a damaged log: {node.last_words}")
            log.flip()
        node.start()


def full_disk(lane: Lane) -> None:
    """The log needs no new space, so the node is also made to start on the full disk."""
    node = lane.leader
    with lane.striking(node):
        node.may_exit = True
        node.disk.fill()
        lane.sleep(0.1, 0.4)
        kill(node)
        node.start(may_exit=True)
        lane.await_election()
        kill(node)
        node.free_disk()
        node.start()


def stalled_disk(lane: Lane) -> None:
    node = lane.leader
    with lane.striking(node):
        node.stall_disk()
        try:
            lane.await_election(lane.random.choice([0.5, STALLED_LEADER_S]))
        finally:
            node.resume_disk()


def _join(lane: Lane, node: Machine, replaces: dict[str, int]) -> None:
    cluster = lane.cluster
    node.replace_disk()
    cluster.insist("POST", "/v1/members", {"name": node.name, "peer": f"{node.ip}:{RAFT_PORT}",
                                           "api": f"{node.ip}:{API_PORT}", **replaces})
    node.config.write_text(cluster.insist(
        "GET", f"/v1/members/{node.name}/config?data_dir={node.data}")["config"])
    node.start()


def _await_vote(lane: Lane, node: Machine) -> None:
    lane.cluster.await_answer(f"/v1/members/{node.name}", lambda member: member["voter"])


def replace_member(lane: Lane) -> None:
    """The leader dies with its disk."""
    node = lane.leader
    with lane.striking(node):
        member = lane.cluster.insist("GET", f"/v1/members/{node.name}")
        kill(node)
        _join(lane, node, {"replaces": member["id"]})
        _await_vote(lane, node)


def move_member(lane: Lane) -> None:
    """The spare machine joins while the leader crashes. Then another member leaves."""
    cluster, new, old = lane.cluster, lane.cluster.spare, lane.random.choice(lane.cluster.nodes)
    with lane.striking(new, old):
        _join(lane, new, {})
        kill(lane.leader)
        lane.leader.start()
        _await_vote(lane, new)
        path = f"/v1/members/{old.name}"
        path += f"?id={cluster.insist('GET', path)['id']}"
        old.may_exit = True
        deadline = time.monotonic() + PATIENCE_S
        while (answer := cluster.api("DELETE", path))[0] != 200:
            if time.monotonic() > deadline:
                raise Stuck(f"{old.name} cannot be removed: {answer}")
            cluster.api("POST", "/v1/leader/transfer", {"from": old.name})
            time.sleep(0.05)
        kill(old)
        cluster.nodes, cluster.spare = [*_rest(lane, [old]), new], old


def _any_server(lane: Lane) -> Machine:
    return lane.random.choice(lane.cluster.data_servers)


def ds_kill(lane: Lane) -> None:
    with lane.striking(server := _any_server(lane)):
        kill(server)
        lane.outage()
        server.start()


def ds_power_cut(lane: Lane) -> None:
    with lane.striking(server := _any_server(lane)):
        _cut_power([server])
        lane.outage()
        server.start()


def ds_freeze(lane: Lane) -> None:
    with lane.striking(server := _any_server(lane)):
        server.signal(signal.SIGSTOP)
        lane.outage()
        server.signal(signal.SIGCONT)


def ds_partition(lane: Lane) -> None:
    """From the nodes, from the clients, or from the nodes one way, so that their calls act."""
    server, nodes = _any_server(lane), [m for m in lane.cluster.machines if m.is_node]
    ways = {"from nodes": between([server], nodes), "from clients": from_clients(server),
            "mute to nodes": one_way([server], nodes)}
    way = lane.random.choice(sorted(ways))
    with lane.striking(server) as op, dropping(*ways[way]):
        op.value.append(way)
        lane.outage()


def ds_full_disk(lane: Lane) -> None:
    with lane.striking(server := _any_server(lane)):
        server.disk.fill()
        lane.sleep(0.5, 2)
        server.free_disk()


def ds_stalled_disk(lane: Lane) -> None:
    with lane.striking(server := _any_server(lane)):
        server.stall_disk()
        try:
            lane.outage()
        finally:
            server.resume_disk()


def _has_last_copies(cluster: Cluster, server: Machine) -> bool:
    path = first = f"/v1/data-servers/{server.name}/dependents?lost=true"
    while True:
        page = cluster.insist("GET", path)
        if page["tallies"].get("dependent", {}).get("segments"):
            return True
        if "next" not in page:
            return False
        path = f"{first}&from={page['next']}"


def ds_loss(lane: Lane) -> None:
    """It comes back with a new disk, unless the leader says that it has some data's only copy."""
    with lane.striking(server := _any_server(lane)) as op:
        kill(server)
        lane.sleep(0.3, 1)
        if _has_last_copies(lane.cluster, server):
            op.value.append("spared")
            server.start()
            return
        server.replace_disk()
        server.start()
        lane.cluster.insist("POST", f"/v1/data-servers/{server.name}/accept-empty", {},
                            NOT_LISTENING)


def s3_outage(lane: Lane) -> None:
    if not (store := lane.cluster.store):
        return
    with lane.striking() as op:
        op.value.append(way := lane.random.choice(["killed", "frozen"]))
        store.kill() if way == "killed" else store.signal(signal.SIGSTOP)
        lane.outage()
        if way == "killed":
            lane.cluster.parent.submit(store.start).result()
        else:
            store.signal(signal.SIGCONT)


def client_partition(lane: Lane) -> None:
    with _cut(lane, [lane.leader], from_clients(lane.leader)):
        lane.sleep(0.2, 1)


def packet_loss(lane: Lane) -> None:
    percent = lane.random.choice([1, 3, 10])
    with lane.striking() as op, dropping(("prerouting", f"numgen random mod 100 < {percent}"),
                                         ("output", f"numgen random mod 100 < {percent}")):
        op.value.append(f"{percent}%")
        lane.sleep(0.5, 1.5)


def clock_jump(lane: Lane) -> None:
    """Every node's wall clock jumps, each by its own amount, and stays so."""
    reach = MAX_JUMP_WITH_S3_S if lane.cluster.store else MAX_JUMP_S
    with lane.striking(*(nodes := lane.cluster.nodes)) as op:
        for node in nodes:
            op.value.append(lane.random.choice([-1, 1]) * int(reach ** lane.random.random()))
            node.set_clock(op.value[-1])
        lane.sleep(1, 1)  # libfaketime looks once a second.


@dataclass(frozen=True)
class Fault:
    lane: str
    strike: Callable[[Lane], None]
    weight: int = 1  # Those that change the leader quickly come more often.


FAULTS = {
    "kill": Fault(NODES, kill_nodes, 8),
    "freeze": Fault(NODES, freeze, 4),
    "partition": Fault(NODES, partition("partition"), 6),
    "one-way": Fault(NODES, partition("one-way"), 4),
    "bridge": Fault(NODES, partition("bridge", 0.6)),
    "hand-over": Fault(NODES, hand_over, 8),
    "power-cut": Fault(NODES, power_cut, 4),
    "blackout": Fault(NODES, blackout, 2),
    "torn-log": Fault(NODES, torn_log, 2),
    "corrupt-log": Fault(NODES, corrupt_log),
    "full-disk": Fault(NODES, full_disk),
    "stalled-disk": Fault(NODES, stalled_disk),
    "replace-member": Fault(NODES, replace_member),
    "move-member": Fault(NODES, move_member),
    "ds-kill": Fault(DATA, ds_kill),
    "ds-power-cut": Fault(DATA, ds_power_cut),
    "ds-freeze": Fault(DATA, ds_freeze),
    "ds-partition": Fault(DATA, ds_partition, 2),
    "ds-full-disk": Fault(DATA, ds_full_disk),
    "ds-stalled-disk": Fault(DATA, ds_stalled_disk),
    "ds-loss": Fault(DATA, ds_loss),
    "s3-outage": Fault(DATA, s3_outage),
    "client-partition": Fault(AMBIENT, client_partition),
    "packet-loss": Fault(AMBIENT, packet_loss),
    "clock": Fault(AMBIENT, clock_jump, 2),
}


class Nemesis:
    def __init__(self, cluster: Cluster, seed: int, chosen: Sequence[str],
                 stop: threading.Event) -> None:
        self.cluster, self.seed, self.chosen, self.stop = cluster, seed, chosen, stop
        self._locks = {name: threading.Lock() for name in (NODES, DATA, AMBIENT)}
        self.is_mixed: bool = any(FAULTS[name].lane == NODES for name in chosen)
        self.lanes = [lane for name in self._locks if (lane := Lane(self, name)).faults]

    @contextmanager
    def holding(self, lane: str, wait: bool = True) -> Iterator[bool]:
        """Keeps a lane from starting a fault. Says if it could."""
        is_held = self._locks[lane].acquire(wait)
        try:
            yield is_held
        finally:
            if is_held:
                self._locks[lane].release()
