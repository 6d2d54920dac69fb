"""Real servers, each with a network namespace and an ext4 disk of its own."""

from __future__ import annotations

import fcntl
import http.client
import json
import os
import re
import signal
import ssl
import struct
import subprocess
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any, Callable

from cluster import FAULT
from disks import EXT4_IOC_SHUTDOWN, MIB, Disk, Mounts
from network import FLOATING, inside, ip
from s3 import Store

from .history import History

API_PORT, RAFT_PORT, NFS_PORT = 2050, 2060, 2049
TOKEN = "only-for-the-harness"
DISK_MIB = 512
X509_V_FLAG_NO_CHECK_TIME = 0x200000
FIFREEZE, FITHAW = 0xc0045877, 0xc0045878
WITHOUT_FLUSHING = struct.pack("I", 2)
SERVING = re.compile(r"(?<!no longer) serving as leader in term (\d+)")
PATIENCE_S = 90
NOT_LISTENING = (400, 422)  # How the API refuses a data server that it cannot reach.


class Stuck(Exception):
    """The cluster gave no answer for longer than any fault lasts."""


class Machine:
    def __init__(self, cluster: Cluster, name: str, number: int) -> None:
        self.cluster = cluster
        self.name = name
        self.ip = f"10.0.0.{number}"
        self.is_node = name.startswith("mds")
        self.config = cluster.scratch / f"{name}.conf"
        self.clock = cluster.scratch / f"{name}.clock"
        self.process: subprocess.Popen[str] | None = None
        self.may_exit = False
        self.last_words = ""
        self._listener: threading.Thread | None = None
        self._mount_point = cluster.scratch / name
        self._image = cluster.scratch / "images" / name
        with inside(None):
            self.namespace = os.open("/proc/thread-self/ns/net", os.O_RDONLY)
        ip(f"link add {name} up master br0 type veth peer name eth0 "
           f"netns /proc/{os.getpid()}/fd/{self.namespace}")
        with inside(self.namespace):
            ip("link set lo up", "link set eth0 up", f"addr add {self.ip}/24 dev eth0")
        self.set_clock(0)
        self._format()
        self.disk = Disk(self._mount())
        self.data = self.disk.path / "data"

    def _format(self) -> None:
        self.cluster.mounts.run("truncate", "-s", f"{DISK_MIB}M", self._image)
        self.cluster.mounts.run("mkfs.ext4", "-q", "-F", "-b", 4096, "-m", 0, "-J", "size=8", "-E",
                                "lazy_itable_init=1,lazy_journal_init=1", self._image)

    def _mount(self) -> Path:
        # The journal commits only when a server syncs, so that a power cut has much to lose.
        return self.cluster.mounts.mount(self.name, "-o", "loop,noinit_itable,commit=600",
                                         self._image)

    def _control_disk(self, request: int, argument: bytes = bytes(4)) -> None:
        descriptor = os.open(self.disk.path, os.O_RDONLY)
        try:
            assert os.fstat(descriptor).st_dev != self.cluster.scratch.stat().st_dev, "not mounted"
            fcntl.ioctl(descriptor, request, argument)
        finally:
            os.close(descriptor)

    def stall_disk(self) -> None:
        """This syncs it first."""
        self._control_disk(FIFREEZE)

    def resume_disk(self) -> None:
        self._control_disk(FITHAW)

    def free_disk(self) -> None:
        """Durably, or the next power cut would leave it full again."""
        self.disk.free()
        descriptor = os.open(self.disk.path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)

    def _unmount(self) -> None:
        # A killed process's files close a moment after it is gone, if io_uring held them.
        self.cluster.mounts.run("sh", "-c", 'for _ in $(seq 1500); do umount "$0" 2>/dev/null && '
                                'exit; sleep 0.02; done; umount "$0"', self._mount_point)

    def lose_unsynced(self) -> None:
        """Of a dead server: whatever has not reached the device is gone."""
        self._control_disk(EXT4_IOC_SHUTDOWN, WITHOUT_FLUSHING)
        self._unmount()
        self._mount()

    def replace_disk(self) -> None:
        self._unmount()
        self._format()
        self._mount()

    def set_clock(self, offset_s: int) -> None:
        draft = self.clock.with_suffix(".new")
        draft.write_text(f"{offset_s:+}\n")
        draft.replace(self.clock)

    def _spawn(self) -> subprocess.Popen[str]:
        command = ["setpriv", "--pdeathsig", "KILL"]
        if self.is_node and self.cluster.faketime:
            command += ["env", f"LD_PRELOAD={self.cluster.faketime}", "NO_FAKE_STAT=1",
                        f"FAKETIME_TIMESTAMP_FILE={self.clock}", "FAKETIME_CACHE_DURATION=1",
                        "FAKETIME_DONT_FAKE_MONOTONIC=1", "FAKETIME_FORCE_MONOTONIC_FIX=0"]
        program = self.cluster.programs / ("pontoon-mds" if self.is_node else "pontoon-ds")
        with inside(self.namespace):
            return subprocess.Popen([*command, program, "--config", self.config], text=True,
                                    errors="replace", stdin=subprocess.DEVNULL,
                                    stdout=subprocess.PIPE, stderr=subprocess.STDOUT,
                                    start_new_session=True)

    def start(self, may_exit: bool = False) -> None:
        assert not self.process and not self.cluster.is_closed
        self.may_exit = may_exit
        self.process = self.cluster.parent.submit(self._spawn).result()
        self._listener = threading.Thread(target=self._listen, args=[self.process], daemon=True)
        self._listener.start()

    def _listen(self, process: subprocess.Popen[str]) -> None:
        assert process.stdout
        with process.stdout, open(self.cluster.out / f"{self.name}.log", "a", buffering=1) as log:
            for line in process.stdout:
                log.write(f"{self.cluster.history.now():9.3f} {line}")
                self.last_words = line.strip()
                self.cluster.hear(self, line)
        if not self.may_exit:
            self.cluster.is_broken = True
            self.cluster.problems.append(f"{self.name} ended by itself: {self.last_words}")

    def has_exited(self) -> bool:
        return not (self._listener and self._listener.is_alive())

    def signal(self, number: int) -> None:
        """To the server and its helper. It is not reaped before `reap`, so the id is ours."""
        assert self.process
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, number)

    def strike(self) -> None:
        self.may_exit = True
        if self.process:
            self.signal(signal.SIGKILL)

    def reap(self) -> None:
        if not (self.process and self._listener):
            return
        self._listener.join(PATIENCE_S)
        if self._listener.is_alive():
            raise Stuck(f"{self.name} does not end")
        for name in ("faketime_shm", "sem.faketime_sem"):  # libfaketime leaves them if killed.
            Path(f"/dev/shm/{name}_{self.process.pid}").unlink(missing_ok=True)
        self.process.wait()
        self.process = None


def kill(*machines: Machine) -> None:
    for machine in machines:
        machine.strike()
    for machine in machines:
        machine.reap()


class Cluster:
    """Make it in the namespace of a switch, which is also the clients' machine."""

    def __init__(self, programs: Path, scratch: Path, out: Path, history: History,
                 faketime: Path | None) -> None:
        self.programs = programs
        self.scratch = scratch
        self.out = out
        self.history = history
        self.faketime = faketime
        self.problems: list[str] = []
        self.reigns: list[tuple[float, int, str]] = []  # Time, term and node.
        self.promotions: list[float] = []
        self.term = 0
        self.is_broken = False  # A server has ended by itself.
        self.is_closed = False
        self.machines: list[Machine] = []
        self.store: Store | None = None  # For the workload that tiers.
        self.guests = ExitStack()  # Other servers, which workloads start.
        self._news = threading.Condition()
        # Servers die with the thread that started them, so that must outlive them.
        self.parent = ThreadPoolExecutor(1)
        self.mounts = Mounts(scratch)
        # A process cannot die on a stalled disk. This thaws them, however the harness ends.
        self._janitor = subprocess.Popen(
            ["nsenter", "--mount", f"--target={self.mounts.pid}", "sh", "-c",
             'read -r _; for d in "$0"/*/; do mountpoint -q "$d" && fsfreeze -u "$d"; done',
             scratch], stdin=subprocess.PIPE, stderr=subprocess.DEVNULL, start_new_session=True)

    def _add_machine(self, name: str, number: int) -> Machine:
        self.machines.append(Machine(self, name, number))
        return self.machines[-1]

    def up(self, nodes: int, data_servers: int) -> None:
        self.mounts.tmpfs("images", (nodes + 1 + data_servers) * DISK_MIB * MIB)
        *self.nodes, self.spare = [self._add_machine(f"mds{n}", n) for n in range(1, nodes + 2)]
        self.data_servers = [self._add_machine(f"ds{n}", 20 + n)
                             for n in range(1, data_servers + 1)]
        self.leader = self.nodes[0]
        # Beside the nodes' files, which is where a member that joins looks for it.
        authority = self.leader.config.parent
        subprocess.run([self.programs / "pontoon", "cert", "init", "--out", authority],
                       stdout=subprocess.DEVNULL, check=True)
        self.tls = ssl.create_default_context(cafile=authority / "ca.pem")
        self.tls.verify_flags |= X509_V_FLAG_NO_CHECK_TIME  # The nodes' clocks jump.
        members = "".join(f"{node.name} = {node.ip}:{RAFT_PORT}, {node.ip}:{API_PORT}\n"
                          for node in self.nodes)
        for node in self.nodes:
            # The smallest log is soon trimmed, so that nodes catch up from checkpoints too. Each
            # leader gives a recall its full time, and few last for the default's 2 s.
            node.config.write_text(
                f"name = {node.name}\ndata_dir = {node.data}\ncluster_name = jepsen\n"
                f"secret = {TOKEN}-too\nadmin_token = {TOKEN}\nfloating_address = {FLOATING}/24\n"
                f"log_size = 65M\nlease_time = 10m\n"
                "tls_ca = ca.pem\ntls_ca_key = ca.key\n"
                f"recall_time = 500ms\n[members]\n{members}")
            node.start()
        for server in self.data_servers:
            server.config.write_text(f"listen = {server.ip}:{NFS_PORT}\ndata_dir = {server.data}\n")
            server.start()
        for server in self.data_servers:
            self.insist("POST", "/v1/data-servers", {
                "name": server.name, "url": f"pontoon://{server.ip}:{NFS_PORT}",
                "labels": {"host": server.name}}, NOT_LISTENING)

    def hear(self, machine: Machine, line: str) -> None:
        if FAULT.search(line):
            self.problems.append(f"{machine.name}: {line.strip()}")
        if "takes over before it has been compared" in line:
            self.promotions.append(self.history.now())
        if found := SERVING.search(line):
            term = int(found[1])
            with self._news:
                if any(term == earlier for _, earlier, _ in self.reigns):
                    self.problems.append(f"term {term} has had two leaders")
                self.reigns.append((self.history.now(), term, machine.name))
                if term > self.term:
                    self.leader, self.term = machine, term
                self._news.notify_all()

    def await_leader_after(self, term: int, timeout: float) -> bool:
        if self.is_closed:
            raise Stuck("the run is over")
        with self._news:
            return self._news.wait_for(lambda: self.term > term, timeout)

    def ask(self, node: Machine, method: str, path: str, body: Any = None, key: str = "",
            timeout: float = 1, token: str = TOKEN) -> tuple[int, Any]:
        """One request. The status is 503 if no answer came."""
        headers = {"Authorization": f"Bearer {token}", **({"Idempotency-Key": key} if key else {})}
        with closing(http.client.HTTPSConnection(node.ip, API_PORT, timeout=timeout,
                                                 context=self.tls)) as connection:
            try:
                connection.request(method, path, None if body is None else json.dumps(body),
                                   headers)
                answer = connection.getresponse()
                return answer.status, json.loads(answer.read() or "null")
            except (OSError, http.client.HTTPException):
                return 503, None

    def api(self, method: str, path: str, body: Any = None, token: str = TOKEN) -> tuple[int, Any]:
        """Repeats the request under one key until a leader has answered it."""
        key = "" if method == "GET" else uuid.uuid4().hex
        deadline = time.monotonic() + PATIENCE_S
        while time.monotonic() < deadline:
            term = self.term
            status, answer = self.ask(self.leader, method, path, body, key, token=token)
            if status not in (307, 503):
                return status, answer
            self.await_leader_after(term, 0.1)
        raise Stuck(f"{method} {path} got no answer in {PATIENCE_S} s")

    def insist(self, method: str, path: str, body: Any = None,
               passing: tuple[int, ...] = (409, 422)) -> Any:
        """Also waits out the refusals that a fault can cause."""
        deadline = time.monotonic() + PATIENCE_S
        while True:
            status, answer = self.api(method, path, body)
            if status < 300:
                return answer
            if status not in passing or time.monotonic() > deadline:
                raise Stuck(f"{method} {path} is refused: {answer}")
            time.sleep(0.1)

    def await_answer(self, path: str, condition: Callable[[Any], object]) -> Any:
        deadline = time.monotonic() + PATIENCE_S
        while not condition(answer := self.insist("GET", path)):
            if time.monotonic() > deadline:
                raise Stuck(f"after {PATIENCE_S} s, {path} still says {answer}")
            time.sleep(0.1)
        return answer

    def close(self) -> None:
        self.is_closed = True
        self._janitor.communicate()
        kill(*self.machines)
        if self.store:
            self.store.close()
        self.guests.close()
        for machine in self.machines:
            os.close(machine.namespace)
        self.parent.shutdown()
        self.mounts.close()
