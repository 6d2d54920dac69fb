"""Linux guests on storage that is their own (Tier 0), and on storage that runs out."""

import errno
import json
import os
import random
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import pytest

from cluster import wait_until
from disks import Mounts
from network import CLIENT, CONFIGS, may_make_namespaces
from testbed import DATA_PORTS, FIRST_GUEST, Testbed

pytestmark = pytest.mark.guest

MIB = 2**20
RESERVE = 16 * MIB  # Of each data server.
SPARE_PORT = max(DATA_PORTS) + 1
THROUGH_THE_SERVER = ("READ", "READ_PLUS", "WRITE", "COMMIT")


@pytest.fixture(scope="module")
def bed(sanitized_programs, tmp_path_factory):
    if not may_make_namespaces() or not os.path.exists("/dev/net/tun"):
        pytest.skip("network namespaces and taps need root")
    with Testbed(sanitized_programs, tmp_path_factory.mktemp("bed"),
                 ["6.12", "6.1"]).switched_on() as made:
        yield made


def ask(network, *args):
    return json.loads(network.pontoon(*args, "--json"))


def add_server(network, name, port, directory):
    config = network.dir / f"{name}.conf"
    config.write_text(f"listen = {CLIENT}:{port}\ndata_dir = {directory}\n")
    network.spawn(name, network.programs / "pontoon-ds", "--config", config)
    wait_until(lambda: f"{CLIENT}:{port}" in network.log(name), f"{name} to listen")
    network.pontoon("ds", "add", name, f"pontoon://{CLIENT}:{port}", "--label", f"host={name}")


def wait_for_pools(network):
    wait_until(lambda: not ask(network, "job", "list"), "the pools to fill")


def homes(network, path):
    """Each different set of servers that has a segment of the file."""
    return {" ".join(sorted(copy["server"] for copy in segment["copies"]))
            for segment in ask(network, "explain", path)["segments"]}


class Node:
    """A guest, its own data server, and the two checkpoints that it writes."""

    def __init__(self, network, guest, number):
        self.network, self.guest = network, guest
        self.server, self.port = f"ds{number + 1}", DATA_PORTS[number]
        self.address = f"10.0.0.{FIRST_GUEST + number}"
        self.content = random.Random(number).randbytes(2 * MIB + 12345)
        self.closed, self.held = f"{self.server}-closed", f"{self.server}-held"
        network.pontoon("ds", "set", self.server, "--local-to", self.address)

    def write(self):
        process = self.guest.process("/mnt")
        fds = [process.create(name) for name in ("partial-" + self.server, self.held)]
        for fd in fds:
            assert process.write(fd, self.content) == len(self.content)
            process.fsync(fd)
        process.close(fds[0])
        process.rename("partial-" + self.server, self.closed)

    def check(self, writer):
        process = self.guest.process("/mnt")
        for name in (writer.closed, writer.held):
            fd = process.open(name, os.O_RDONLY | os.O_DIRECT)
            same = process.read(fd, 3 * MIB) == writer.content
            assert same, name
            process.close(fd)

    def data_ports_reached(self):
        links = subprocess.check_output(["ss", "-Htn", "dst", self.address], text=True)
        ports = {int(line.split()[3].rpartition(":")[2]) for line in links.splitlines()}
        return ports & {*DATA_PORTS, SPARE_PORT}

    def run_epilog(self):
        subprocess.run([CONFIGS / "slurm-epilog.sh"], check=True, timeout=120, env={
            "SLURMD_NODENAME": self.server, "PATH": f"{self.network.programs}:{os.defpath}",
            "PONTOON_CONFIG": str(self.network.dir / "client.conf")})

    def destroy_server(self):
        self.network.processes[self.server].kill()
        self.network.processes[self.server].wait()
        shutil.rmtree(self.network.dir / self.server)


def on_each(nodes, action):
    with ThreadPoolExecutor() as pool:
        list(pool.map(action, nodes))


def test_checkpoints_go_to_the_writers_own_server_and_outlive_it_after_the_epilog(bed):
    with bed.cluster() as network:
        add_server(network, "ds4", SPARE_PORT, network.dir / "ds4")
        nodes = [Node(network, guest, number) for number, guest in enumerate(bed.guests)]
        network.pontoon("objective", "set", "/data", "--copies", "2", "--write", "local")
        network.pontoon("config", "set", "copy_off_idle", "1h")
        wait_for_pools(network)
        before = [node.guest.calls() for node in nodes]

        on_each(nodes, Node.write)
        for node in nodes:
            assert homes(network, f"/data/{node.held}") == {node.server}
            node.run_epilog()
        on_each(nodes, lambda node: node.check(node))
        for node, earlier in zip(nodes, before):
            calls = node.guest.calls() - earlier
            assert [name for name in THROUGH_THE_SERVER if calls[name]] == []
            assert node.data_ports_reached() == {node.port}
            node.destroy_server()

        nodes[0].check(nodes[1])
        nodes[1].check(nodes[0])
        on_each(nodes, lambda node: node.check(node))
        for node in nodes:
            wait_until(lambda: ask(network, "ds", "show", node.server)["state"] == "down", "it")
            assert ask(network, "ds", "remove", node.server, "--lost", "--yes")["files"] == []
        wait_until(lambda: len(ask(network, "ds", "list")) == 2, "both servers to go")
        for node in nodes:
            for name in (node.closed, node.held):
                assert homes(network, f"/data/{name}") == {"ds3 ds4"}
        network.pontoon("fsck")


def df(guest):
    size, available = guest.run("df -B1 --output=size,avail /mnt").split()[-2:]
    return int(size), int(available)


def write_until_full(process, name, limit):
    """Returns what was synced."""
    fd, synced = process.create(name), b""
    with pytest.raises(OSError) as refusal:
        while len(synced) < limit:
            more = bytes([1 + len(synced) // MIB]) * MIB
            assert process.write(fd, more) == MIB
            process.fsync(fd)
            synced += more
    assert refusal.value.errno == errno.ENOSPC
    with suppress(OSError):
        process.close(fd)
    return synced


def test_df_is_true_and_full_storage_refuses_writes_but_not_deletion(bed, tmp_path):
    """A writer that was made to wait for room would wait for ever, since nothing frees any."""
    size, room = RESERVE + 3 * MIB, 3 * MIB
    with closing(Mounts(tmp_path)) as mounts, bed.cluster() as network:
        disks = [mounts.tmpfs(name, size) for name in "ab"]
        for number, disk in enumerate(disks):
            add_server(network, disk.path.name, SPARE_PORT + number, disk.path / "data")
        for name in ("ds1", "ds2", "ds3"):
            network.pontoon("ds", "remove", name)
        wait_for_pools(network)
        for guest, copies in zip(bed.guests, (2, 1)):
            network.pontoon("volume", "set", "data", "--copies", str(copies))

            def is_empty():
                total, available = df(guest)
                assert total == 2 * size // copies and available <= 2 * room // copies
                return available > 2 * room // copies - MIB // 4
            wait_until(is_empty, "df to show all the room")

            process = guest.process("/mnt")
            early = process.create("early")
            process.write(early, b"early")
            process.fsync(early)
            synced = write_until_full(process, "large", 2 * size)
            assert len(synced) >= room - MIB
            for disk in disks:  # Someone else takes the reserve too.
                disk.fill()
            with pytest.raises(OSError, match="No space left"):
                process.write(early, bytes(MIB // 2))
                process.fsync(early)
            with suppress(OSError):
                process.close(early)
            wait_until(lambda: df(guest)[1] == 0, "df to show no room")
            assert "no data server can take new data" in str(ask(network, "status")["reasons"])
            assert write_until_full(process, "more", MIB) == b""
            fd = process.open("large", os.O_RDONLY | os.O_DIRECT)
            same = process.read(fd, len(synced)) == synced
            assert same
            process.close(fd)

            for name in ("early", "large", "more"):
                process.unlink(name)
            wait_until(lambda: not any(each["copies"] for each in ask(network, "ds", "list")),
                       "the data files to go")
            for disk in disks:
                disk.free()
            wait_until(is_empty, "the room to come back")
            fd = process.create("again")
            process.write(fd, b"again")
            process.close(fd)
            process.unlink("again")
