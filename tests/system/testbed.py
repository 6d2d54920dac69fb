"""Linux guests on the switch of network.py, the faults that strike a leader, and steady work."""

from __future__ import annotations

import signal
import subprocess
import threading
import uuid
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path
from tempfile import mkdtemp
from typing import Callable

from cluster import wait_until
from guest import SCRIPT_LIMIT_S, Guest
from network import CLIENT, FLOATING, PREFIX6, Network, inside, ip, make_switch

FIRST_GUEST = 101
FLOATING6, CLIENT6 = f"{PREFIX6}10", f"{PREFIX6}100"
DATA_PORTS = (20491, 20492, 20493)


class Testbed:
    """Guests that outlive the clusters which they mount. Data servers run on the switch."""

    __test__ = False

    def __init__(self, programs: Path, directory: Path, kernels: list[str]) -> None:
        self.programs = programs
        self.dir = directory
        self.kernels = kernels
        self._guests: dict[int, Guest] = {}

    @property
    def guests(self) -> list[Guest]:
        return [self._guests[number] for number in sorted(self._guests)]

    @contextmanager
    def switched_on(self) -> Iterator[Testbed]:
        with inside(None):
            make_switch()
            ip(f"addr add {CLIENT6}/64 dev br0 nodad")
            for number in range(len(self.kernels)):
                ip(f"tuntap add tap{number} mode tap", f"link set tap{number} up master br0")
            try:
                yield self
            finally:
                with ExitStack() as stack:
                    for guest in self.guests:
                        stack.callback(guest.close)

    def _mount(self, number: int, source: str, options: str) -> None:
        if number not in self._guests or not self._guests[number].is_running():
            self._guests[number] = Guest(
                self.kernels[number], Path(mkdtemp(prefix="guest", dir=self.dir)),
                ["--net", f"tap:tap{number}", "--ip", f"10.0.0.{FIRST_GUEST + number}/24",
                 "--hostname", f"guest{number}"], CLIENT)
            self._guests[number].process()
        if source.startswith("["):
            self._guests[number].run(
                f"ip addr replace {PREFIX6}{FIRST_GUEST + number}/64 dev eth0 nodad")
        self._guests[number].run(
            f"grep -q ' /mnt nfs' /proc/mounts || mount -t nfs -o {options} {source}:/data /mnt")

    def mount(self, source: str = FLOATING, options: str = "vers=4.2") -> None:
        """Boots the guests that are not running."""
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda number: self._mount(number, source, options),
                          range(len(self.kernels))))

    @contextmanager
    def cluster(self, example: str = "three-nodes", settings: str = "", options: str = "vers=4.2",
                ipv6: bool = False) -> Iterator[Network]:
        """A new one with 1 MiB segments, on each guest's /mnt."""
        def edit(text: str) -> str:
            text = text.replace("[members]", f"{settings}\n[members]")
            return text.replace(f"{FLOATING}/24", f"{FLOATING6}/64") if ipv6 else text

        home = Path(mkdtemp(prefix="cluster", dir=self.dir))
        with closing(Network(self.programs, home, example, edit)) as network:
            addresses = {f"ds{number}": f"[{CLIENT6}]:{port}" if ipv6 else f"{CLIENT}:{port}"
                         for number, port in enumerate(DATA_PORTS, 1)}
            for name, address in addresses.items():
                config = home / f"{name}.conf"
                config.write_text(f"listen = {address}\ndata_dir = {home / name}\n")
                network.spawn(name, self.programs / "pontoon-ds", "--config", config)
            network.up(ipv6)
            for name, address in addresses.items():
                wait_until(lambda: address in network.log(name), f"{name} to listen")
                network.pontoon("ds", "add", name, f"pontoon://{address}")
            network.pontoon("volume", "set", "data", "--segment-size", "1M")
            network.wait_for_health()
            self.mount(f"[{FLOATING6}]" if ipv6 else FLOATING, options)
            try:
                yield network
            finally:
                with ThreadPoolExecutor() as pool:
                    list(pool.map(Guest.unmount, filter(Guest.is_running, self.guests)))


@contextmanager
def dropping(*rules: tuple[str, str]) -> Iterator[None]:
    """The switch drops the frames that match, each rule at its hook."""
    chains = "".join(f"chain c{number} {{ type filter hook {hook} priority 0; {match} drop; }}\n"
                     for number, (hook, match) in enumerate(rules))
    table = f"table bridge cut{uuid.uuid4().hex}"  # Several can be in force at once.
    subprocess.run(["nft", f"{table} {{ {chains} }}"], check=True)
    try:
        yield
    finally:
        subprocess.run(["nft", f"delete {table}"], check=True)


@contextmanager
def killed(network: Network, leader: str, followers: int = 0) -> Iterator[None]:
    victims = [leader, *[node for node in network.nodes if node != leader][:followers]]
    for node in victims:
        network.processes[node].kill()
    try:
        yield
    finally:
        for node in victims:
            network.processes[node].wait()
            network.start(node)


@contextmanager
def frozen(network: Network, leader: str) -> Iterator[None]:
    network.processes[leader].send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        network.processes[leader].send_signal(signal.SIGCONT)


@contextmanager
def unplugged(_network: Network, leader: str) -> Iterator[None]:
    ip(f"link set {leader} down")
    try:
        yield
    finally:
        ip(f"link set {leader} up")


def cut(_network: Network, leader: str, *, deaf: bool, mute: bool,
        peers_only: bool) -> AbstractContextManager[None]:
    if peers_only:
        inward = ("forward", f'iifname "mds*" oifname {leader}')
        outward = ("forward", f'iifname {leader} oifname "mds*"')
    else:
        inward, outward = ("postrouting", f"oifname {leader}"), ("prerouting", f"iifname {leader}")
    return dropping(*[inward] * deaf, *[outward] * mute)


Fault = Callable[[Network, str], AbstractContextManager[None]]

# Each lasts for a `with` block. A leader that is cut off from its peers only still has its clients.
FAULTS: dict[str, Fault] = {
    "killed": killed,
    "frozen": frozen,
    "unplugged": unplugged,
    "cut-from-all": partial(cut, deaf=True, mute=True, peers_only=False),
    "deaf-to-all": partial(cut, deaf=True, mute=False, peers_only=False),
    "mute-to-all": partial(cut, deaf=False, mute=True, peers_only=False),
    "cut-from-peers": partial(cut, deaf=True, mute=True, peers_only=True),
    "deaf-to-peers": partial(cut, deaf=True, mute=False, peers_only=True),
    "mute-to-peers": partial(cut, deaf=False, mute=True, peers_only=True),
}


class Work:
    """Calls each step with 0, 1, 2 and so on, in a thread of its own, during a `with` block."""

    def __init__(self, *steps: Callable[[int], None]) -> None:
        self.rounds = [0] * len(steps)
        self._steps = steps
        self._stop = threading.Event()
        self._pool = ThreadPoolExecutor(len(steps))
        self._threads: list[Future[None]] = []

    def _repeat(self, index: int) -> None:
        while not self._stop.is_set():
            self._steps[index](self.rounds[index])
            self.rounds[index] += 1

    def __enter__(self) -> Work:
        self._threads = [self._pool.submit(self._repeat, i) for i in range(len(self._steps))]
        return self

    def advance(self) -> None:
        """Waits until each has done a whole round that began after now."""
        goals = [count + 2 for count in self.rounds]

        def has_advanced() -> bool:
            for thread in filter(Future.done, self._threads):
                thread.result()
            return all(count >= goal for count, goal in zip(self.rounds, goals))
        wait_until(has_advanced, "the work to go on", SCRIPT_LIMIT_S)

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        self._pool.shutdown()
        for thread in self._threads:
            thread.result()
