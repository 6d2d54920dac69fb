"""A local cluster of real processes, driven through `pontoon local` and the control API."""

from __future__ import annotations

import http.client
import json
import os
import random
import re
import signal
import socket
import subprocess
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Callable, TypeVar

T = TypeVar("T")

PORT_SPAN = 50
COMMAND_LIMIT_S = 120
FAULT = re.compile(r"Sanitizer|runtime error:|invariant", re.IGNORECASE)


def wait_until(condition: Callable[[], T], what: str, timeout: float = 30) -> T:
    """Returns the first true value of `condition`."""
    deadline = time.monotonic() + timeout
    while True:
        value = condition()
        if value:
            return value
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.02)


def is_running(pid: int) -> bool:
    """A zombie has ended, once its last thread has."""
    try:
        status = Path(f"/proc/{pid}/status").read_text()
    except (FileNotFoundError, ProcessLookupError):
        return False
    return not ("\nState:\tZ" in status and "\nThreads:\t1\n" in status)


def _is_free(port: int) -> bool:
    with socket.socket() as probe:
        try:
            probe.bind(("127.0.0.1", port))
        except OSError:
            return False
    return True


class PortRange:
    """Fifty free ports, below those that the kernel gives to outgoing connections.

    The last, which a cluster of under 19 data servers leaves unused, stays bound as a claim, so
    that tests that run side by side choose different ranges.
    """

    def __init__(self) -> None:
        bases = list(range(12000, 32000, PORT_SPAN))
        random.SystemRandom().shuffle(bases)
        for self.base in bases:
            self._claim = socket.socket()
            try:
                self._claim.bind(("127.0.0.1", self.base + PORT_SPAN - 1))
                if all(_is_free(self.base + n) for n in range(PORT_SPAN - 1)):
                    return
            except OSError:
                pass
            self._claim.close()
        raise RuntimeError("no free range of ports")

    def release(self) -> None:
        self._claim.close()


@dataclass
class Response:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def json(self) -> Any:
        return json.loads(self.body)


class Cluster:
    """Nothing runs until `up`. `close` stops all, and fails if any process reported a fault."""

    def __init__(self, programs: Path, directory: Path, nodes: int = 3,
                 data_servers: int = 3) -> None:
        self.programs = programs
        self.dir = directory
        self.config = directory / "client.conf"
        self.nodes = [f"mds{n + 1}" for n in range(nodes)]
        self.data_servers = [f"ds{n + 1}" for n in range(data_servers)]
        self._ports = PortRange()
        self.port = self._ports.base

    # The command line

    def command(self, *args: object) -> list[str]:
        return [str(self.programs / "pontoon"), *map(str, args)]

    @property
    def env(self) -> dict[str, str]:
        return {**os.environ, "PONTOON_CONFIG": str(self.config)}

    def run_bytes(self, *args: object, stdin: bytes = b"",
                  expect: int | None = 0) -> subprocess.CompletedProcess[bytes]:
        """Runs `pontoon`, and checks its exit status unless `expect` is None."""
        done = subprocess.run(self.command(*args), input=stdin, capture_output=True, env=self.env,
                              timeout=COMMAND_LIMIT_S)
        errors = done.stderr.decode(errors="replace")
        assert not FAULT.search(errors), errors
        assert expect in (None, done.returncode), f"{args} exited {done.returncode}: {errors}"
        return done

    def run(self, *args: object, stdin: bytes = b"",
            expect: int | None = 0) -> subprocess.CompletedProcess[str]:
        done = self.run_bytes(*args, stdin=stdin, expect=expect)
        return subprocess.CompletedProcess(done.args, done.returncode,
                                           done.stdout.decode(errors="replace"),
                                           done.stderr.decode(errors="replace"))

    def json(self, *args: object) -> Any:
        return json.loads(self.run(*args, "--json").stdout)

    def fails(self, *args: object, expect: int = 1) -> str:
        """Returns the error, which must be one line."""
        errors = self.run(*args, expect=expect).stderr
        assert len(errors.splitlines()) == 1, errors
        return errors

    # The control API

    @property
    def token(self) -> str:
        return str(re.findall(r"^token = (\S+)", self.config.read_text(), re.MULTILINE)[0])

    def api_port(self, node: str) -> int:
        return self.port + 1 + self.nodes.index(node)

    def own_nfs_port(self, node: str) -> int:
        return self.api_port(node) + 20

    def data_port(self, server: str) -> int:
        return self.port + 31 + self.data_servers.index(server)

    def api(self, method: str, path: str, body: object = None, *, node: str | None = None,
            token: str | None = None, headers: dict[str, str] | None = None,
            timeout: float = 30) -> Response:
        """One request to `node`, or the leader. Bytes go as they are; token="" sends none."""
        token = self.token if token is None else token
        sent = {"Authorization": f"Bearer {token}"} if token else {}
        payload = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        connection = http.client.HTTPConnection("127.0.0.1", self.api_port(node or self.leader()),
                                                timeout=timeout)
        try:
            connection.request(method, path, payload, {**sent, **(headers or {})})
            answer = connection.getresponse()
            return Response(answer.status, answer.headers, answer.read())
        finally:
            connection.close()

    def status(self) -> Any:
        return self.json("status")

    def _leads(self, node: str) -> bool:
        try:
            return self.api("GET", "/v1/leader", node=node, timeout=0.5).status == 200
        except (OSError, http.client.HTTPException):
            return False

    def leader(self) -> str:
        """Waits for a node that serves."""
        return wait_until(lambda: next(filter(self._leads, self.nodes), ""), "a leader")

    def followers(self) -> list[str]:
        leader = self.leader()
        return [node for node in self.nodes if node != leader]

    def wait_for_health(self, health: str) -> None:
        wait_until(lambda: bool(self.status()["health"] == health), f"health {health}")

    # The processes

    @property
    def up_args(self) -> list[object]:
        return ["local", "up", "--dir", self.dir, "--port", self.port, "--nodes", len(self.nodes),
                "--data-servers", len(self.data_servers),
                *(["--no-tls"] if os.environ.get("PONTOON_NO_TLS") else [])]

    def up(self) -> Cluster:
        """Starts the cluster, or restarts whichever processes are dead."""
        self.run(*self.up_args)
        return self

    def down(self) -> None:
        self.run("local", "down", "--dir", self.dir)

    def pid(self, name: str) -> int:
        return int((self.dir / name / "pid").read_text())

    def pids(self) -> dict[str, int]:
        return {name: self.pid(name) for name in self.nodes + self.data_servers}

    def kill(self, *names: str, how: signal.Signals = signal.SIGKILL) -> None:
        """Signals them all at once, and waits until they are gone."""
        pids = [self.pid(name) for name in names]
        for pid in pids:
            os.kill(pid, how)
        wait_until(lambda: not any(map(is_running, pids)), f"the end of {names}")

    def kill_leader(self) -> str:
        leader = self.leader()
        self.kill(leader)
        return leader

    def fail_over(self) -> None:
        """Kills the leader, and starts it again once another serves."""
        dead = self.kill_leader()
        self.leader()
        self.restart(dead)
        self.wait_for_health("ok")

    def kill_all(self) -> None:
        self.kill(*(name for name, pid in self.pids().items() if is_running(pid)))

    def restart_all(self) -> None:
        self.kill_all()
        self.up()

    def freeze(self, name: str) -> None:
        os.kill(self.pid(name), signal.SIGSTOP)

    def thaw(self, name: str) -> None:
        os.kill(self.pid(name), signal.SIGCONT)

    def restart(self, name: str) -> None:
        """Starts one dead process and no other. It does not wait for it to serve."""
        home = self.dir / name
        program = self.programs / ("pontoon-mds" if name in self.nodes else "pontoon-ds")
        with open(home / "log", "ab") as log:
            # Through a shell that exits, so that the server is not left as our child.
            subprocess.run(["setsid", "sh", "-c", '"$0" --config "$1/config" & echo $! >"$1/pid"',
                            program, home.resolve()],
                           stdin=subprocess.DEVNULL, stdout=log, stderr=log, check=True)

    def log(self, name: str) -> str:
        return (self.dir / name / "log").read_text(errors="replace")

    def data_files(self, server: str) -> list[Path]:
        """Every file in a data server's directory, the empty ones of its pool too."""
        return sorted(path for path in (self.dir / server / "data").rglob("*") if path.is_file())

    def settled_segments(self, path: str) -> list[Any]:
        """A file's segments, once no writer is left and every copy is ok."""
        def settled() -> Any:
            report = self.json("explain", path)
            busy = any(segment["being_written"] or copy["state"] != "ok"
                       for segment in report["segments"] for copy in segment["copies"])
            return not busy and report
        segments: list[Any] = wait_until(settled, f"{path} to settle")["segments"]
        return segments

    def copy_path(self, copy: Any) -> Path:
        return self.dir / str(copy["server"]) / "data" / "files" / str(copy["file"])

    def check_copies(self, path: str, content: bytes, copies: int) -> list[Any]:
        """Compares each copy of each segment, on disk, with `content`. Returns the segments."""
        segments = self.settled_segments(path)
        assert sum(segment["length"] for segment in segments) == len(content)
        for segment in segments:
            start, end = segment["offset"], segment["offset"] + segment["length"]
            assert len({copy["server"] for copy in segment["copies"]}) == copies, segment
            for copy in segment["copies"]:
                same = self.copy_path(copy).read_bytes()[start:] == content[start:end]
                assert same, f"{path} differs in {copy}, from offset {start}"
        return segments

    def used_data_files(self) -> dict[Path, int]:
        """The size of each data file that is not empty."""
        sizes = {}
        for path in self.dir.glob("ds*/data/files/[0-9a-f]*"):
            with suppress(FileNotFoundError):
                sizes[path] = path.stat().st_size
        return {path: size for path, size in sizes.items() if size}

    def close(self) -> None:
        try:
            if (self.dir / "local.conf").exists():
                self.down()
        finally:
            self._ports.release()
        for log in sorted(self.dir.glob("*/log")):
            text = log.read_text(errors="replace")
            fault = FAULT.search(text)
            assert not fault, f"{log}:\n{text[max(fault.start() - 500, 0):][:6000]}"


def with_settings(cluster: Cluster, **settings: str) -> Cluster:
    """Restarts it with these added to each node's file."""
    cluster.down()
    lines = "".join(f"{key} = {value}\n" for key, value in settings.items())
    for node in cluster.nodes:
        config = cluster.dir / node / "config"
        config.write_text(lines + config.read_text())
    return cluster.up()
