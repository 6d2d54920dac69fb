"""How pontoon-mds starts, refuses to start, and stops."""

import os
import socket
import subprocess

import pytest

from cluster import PortRange, wait_until

CONFIG = """\
name = mds1
data_dir = {data}
cluster_name = test
secret = 0123456789abcdef
admin_token = fedcba9876543210
own_nfs = 127.0.0.1:{nfs}

[members]
mds1 = 127.0.0.1:{peer}, 127.0.0.1:{api}
"""


class Server:
    def __init__(self, program, home, port):
        self.data, self.config = home / "data", home / "mds.conf"
        self.ports = {"nfs": port, "api": port + 1, "peer": port + 2}
        self.config.write_text(CONFIG.format(data=self.data, **self.ports))
        self.command = [program, "--config", self.config]

    def edit(self, old, new):
        self.config.write_text(self.config.read_text().replace(old, new, 1))

    def check(self):
        return subprocess.run([*self.command, "--check"], capture_output=True, text=True,
                              check=True).stdout

    def refusal(self, *args, prefix=()):
        done = subprocess.run([*prefix, *self.command, *args], capture_output=True, text=True,
                              timeout=30)
        errors = [line for line in done.stderr.splitlines() if line.startswith("pontoon-mds: ")]
        assert done.returncode == 1 and errors == done.stderr.splitlines()[-1:], done.stderr
        return errors[0]

    def serves(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.ports["nfs"])) == 0


@pytest.fixture
def server(sanitized_programs, tmp_path):
    ports = PortRange()
    yield Server(sanitized_programs / "pontoon-mds", tmp_path, ports.base)
    ports.release()


@pytest.fixture
def running(server):
    with subprocess.Popen(server.command, stderr=subprocess.PIPE, text=True) as process:
        try:
            wait_until(server.serves, "NFS")
            yield process
        finally:
            process.kill()


def test_check_prints_the_settings_but_no_secret_and_touches_nothing(server):
    server.edit("\n[members]", "election_timeout = 2s\nsynthetic_ids = 70000-2000000\n[members]")
    settings = server.check()
    assert "election_timeout = 2000ms" in settings and "ids = 70000-2000000" in settings
    assert "0123456789abcdef" not in settings and "fedcba9876543210" not in settings
    assert not server.data.exists()


def test_the_order_and_case_of_members_make_no_difference(server):
    server.edit("[members]\n", "[members]\nMDS3 = 127.0.0.3:1 127.0.0.3:2\n"
                               "mds2 = 127.0.0.2:1,127.0.0.2:2\n")
    members = server.check().split("[members]\n")[1].splitlines()
    assert [line.split()[0] for line in members] == ["mds1", "mds2", "mds3"]


@pytest.mark.parametrize("old, new, cause, line", [
    ("data_dir", "datadir", "data_dir", 2),
    ("name = mds1\n", "", "name", None),
    ("name = mds1", "name = mds9", "does not list", 1),
    ("data_dir = /", "data_dir = ", "absolute", 2),
    ("0123456789abcdef", "short", "at least 16", 4),
    ("own_nfs = 127.0.0.1", "own_nfs = nowhere", "nowhere", 6),
    ("\n[members]", "heartbeat = 10s\n[members]", "a third", 7),
    ("\n[members]", "synthetic_ids = 0-5000000\n[members]", "above 0", 7),
    ("\n[members]", "synthetic_ids = 1000-2000\n[members]", "at least 1000000", 7),
    ("\n[members]", "floating_address = 10.0.0.10\n[members]", "its subnet", 7),
    ("\n[members]", "floating_address = 10.0.0.10/24\n[members]", "all addresses", 7),
    ("\n[members]", "floating_interface = eth0\n[members]", "needs floating_address", 7),
    ("\n[members]", "tls_ca = ca.pem\n[members]", "needs both", 7),
    ("\n[members]", "tls_names = a!b\n[members]", "tls_names", 7),
    ("\n[members]", "open_networks = all\n[members]", "not a network", 7),
    ("[members]\n", "[members]\nmds2 = 127.0.0.2:1, 127.0.0.2:2\n", "1, 3 or 5", 10),
    ("[members]\n", "[members]\nmds1 = 127.0.0.2:1, 127.0.0.2:2\n", "twice", 10),
    ("[members]\n", "[members]\nmds2 = 127.0.0.2:1, 127.0.0.2:1\n", "one address twice", 9),
    ("\n[members]", "election_timeout = 50ms\n[members]", "a third", 7),
    ("[members]\n", "[members]\nmds2 = 127.0.0.2\n", "two addresses", 9),
])
def test_a_bad_file_is_refused_with_its_line_and_cause(server, old, new, cause, line):
    server.edit(old, new)
    error = server.refusal("--check")
    place = f"{server.config}:{line}: " if line else f"{server.config}: "
    assert place in error and cause in error.replace(place, "")


def test_a_secret_from_the_examples_is_refused(server):
    server.edit("secret = ", "secret = CHANGE-ME")
    assert "openssl rand" in server.refusal()
    assert not server.data.exists()


def test_a_missing_file_is_named(server):
    server.config.unlink()
    assert str(server.config) in server.refusal()


@pytest.mark.parametrize("role", ["nfs", "api", "peer"])
def test_a_port_in_use_is_named(server, role):
    with socket.create_server(("127.0.0.1", server.ports[role])):
        error = server.refusal()
    assert str(server.ports[role]) in error and "in use" in error


def test_an_unreadable_data_directory_is_named(server):
    server.data.mkdir(mode=0)
    as_mortal = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"]
    error = server.refusal(prefix=as_mortal if os.geteuid() == 0 else [])
    server.data.chmod(0o700)
    assert str(server.data) in error and "permission denied" in error.lower()


def test_a_second_process_is_refused_and_the_first_goes_on(server, running):
    assert str(server.data) in server.refusal()
    assert running.poll() is None and server.serves()


def test_sigterm_ends_it_cleanly_with_a_connection_open(server, running):
    with socket.create_connection(("127.0.0.1", server.ports["api"])) as connection:
        connection.sendall(b"GET /healthz HTTP/1.1\r\nHost: x\r\n\r\nGET /v1/sta")
        assert connection.recv(12) == b"HTTP/1.1 200"
        running.terminate()
        log = running.communicate(timeout=30)[1]
    assert running.returncode == 0, log


@pytest.mark.parametrize("program", ["pontoon-mds", "pontoon-ds"])
def test_systemd_hears_of_readiness_life_and_the_end(server, program):
    port = server.ports["api"]
    if program == "pontoon-ds":
        server.config.write_text(f"listen = 127.0.0.1:{port}\ndata_dir = {server.data}\n")
    command = [server.command[0].with_name(program), *server.command[1:]]
    name = f"pontoon-test-{os.getpid()}"
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind("\0" + name)
        manager.settimeout(30)
        told = {**os.environ, "NOTIFY_SOCKET": "@" + name, "WATCHDOG_USEC": "80000"}
        with subprocess.Popen(command, env=told) as process:
            try:
                assert manager.recv(99) == b"READY=1"
                socket.create_connection(("127.0.0.1", port)).close()
                assert [manager.recv(99) for _ in range(3)] == [b"WATCHDOG=1"] * 3
                process.terminate()
                while (last := manager.recv(99)) == b"WATCHDOG=1":
                    pass
                assert last == b"STOPPING=1" and process.wait(30) == 0
            finally:
                process.kill()
