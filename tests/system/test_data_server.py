"""pontoon-ds as a program: start-up, independent clients, and bad records."""

import os
import random
import resource
import shutil
import socket
import struct
import subprocess
import time
from pathlib import Path

import pytest

GUEST = Path(__file__).resolve().parents[1] / "lab" / "guest"
NFS, MOUNT = 100003, 100005
GETATTR, SETATTR, LOOKUP, READ, WRITE, CREATE, MKDIR, REMOVE, COMMIT = 1, 2, 3, 6, 7, 8, 9, 12, 21
ACCES, EXIST, NAMETOOLONG, BADHANDLE, NOTSUPP = 13, 17, 63, 10001, 10004
READDIR, NOENT, STALE = 16, 2, 70
DESCRIPTORS = 256


def words(*values):
    return struct.pack(f">{len(values)}I", *values)


def opaque(data):
    return words(len(data)) + data + bytes(-len(data) % 4)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Server:
    def __init__(self, programs, folder):
        self.port = free_port()
        self.data = folder / "data"
        self.config = folder / "ds.conf"
        self.command = [programs / "pontoon-ds", "--config", self.config]
        self.configure(self.port, self.data)

    def configure(self, port, data, extra=""):
        self.config.write_text(f"listen = 127.0.0.1:{port}\ndata_dir = {data}\n{extra}")

    def start(self):
        self.process = subprocess.Popen(self.command, preexec_fn=lambda: resource.setrlimit(
            resource.RLIMIT_NOFILE, (DESCRIPTORS, DESCRIPTORS)))
        for _ in range(3000):
            assert self.process.poll() is None
            try:
                return self.connect().close()
            except ConnectionRefusedError:
                time.sleep(0.01)
        pytest.fail("the server does not listen")

    def stop(self):
        self.process.terminate()
        assert self.process.wait(60) == 0

    def connect(self, source="127.0.0.1"):
        return socket.create_connection(("127.0.0.1", self.port), 60, (source, 0))

    def refusal(self, *options, prefix=()):
        run = subprocess.run([*prefix, *self.command, *options], capture_output=True, text=True,
                             timeout=60)
        assert (run.returncode, run.stderr.count("\n")) == (1, 1), run.stderr
        return run.stderr


class Client:
    def __init__(self, server):
        self.stream = server.connect().makefile("rwb")
        self.root = self.handle_at(self.call(1, opaque(b"/"), program=MOUNT), 4)

    @staticmethod
    def handle_at(reply, at):
        assert reply[:4] == words(0)
        return opaque(reply[at + 4:][:int.from_bytes(reply[at:at + 4], "big")])

    def call(self, procedure, args, uid=0, program=NFS):
        """The results, or None if the RPC layer refused the call."""
        cred = words(1) + opaque(words(0, 0, uid, uid, 0))
        record = words(7, 0, 2, program, 3, procedure) + cred + words(0, 0) + args
        self.stream.write(words(1 << 31 | len(record)) + record)
        self.stream.flush()
        reply = self.stream.read(struct.unpack(">I", self.stream.read(4))[0] & ~(1 << 31))
        return reply[24:] if reply[20:24] == words(0) else None

    def status(self, procedure, args, uid=0):
        return int.from_bytes(self.call(procedure, args, uid)[:4], "big")

    def create_args(self, name):
        return self.root + opaque(name) + words(1, 1, 0o640, 1, 50, 1, 60, 0, 0, 0)

    def create(self, name):
        return self.handle_at(self.call(CREATE, self.create_args(name)), 8)


def write_args(file, data):
    return file + words(0, 0, len(data), 0) + opaque(data)


@pytest.fixture
def stopped(sanitized_programs, tmp_path):
    return Server(sanitized_programs, tmp_path)


@pytest.fixture
def server(stopped):
    stopped.start()
    yield stopped
    stopped.stop()


def test_check_changes_nothing_and_finds_mistakes(stopped):
    settings = subprocess.check_output([*stopped.command, "--check"], text=True)
    assert f"data_dir = {stopped.data}\n" in settings and "log_level = info" in settings
    assert not stopped.data.exists()
    stopped.configure(stopped.port, stopped.data, "io = fast\n")
    assert "auto, uring or threads" in stopped.refusal("--check")
    stopped.configure(stopped.port, stopped.data / "no" / "parent")
    assert "cannot create it" in stopped.refusal("--check")


def test_port_and_directory_in_use(server, tmp_path):
    server.configure(server.port, tmp_path / "other")
    assert f"127.0.0.1:{server.port}" in server.refusal()
    server.configure(free_port(), server.data)
    assert "in use by another process" in server.refusal()


def test_unreadable_directory(stopped):
    stopped.data.mkdir(mode=0)
    powerless = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"] if os.geteuid() == 0 else []
    message = stopped.refusal(prefix=powerless)
    stopped.data.chmod(0o700)
    assert f"{stopped.data}: cannot open it: Permission denied" in message


def test_newer_format_is_left_alone(stopped):
    stopped.data.mkdir()
    (stopped.data / "format").write_text("pontoon-ds 2\n")
    assert "run a newer pontoon-ds" in stopped.refusal()
    assert os.listdir(stopped.data) == ["format"]


def test_copy_without_labels_is_refused(server, tmp_path):
    Client(server).create(b"file")
    subprocess.run(["cp", "-r", server.data, tmp_path / "copy"], check=True)
    server.configure(free_port(), tmp_path / "copy")
    assert "extended attributes" in server.refusal()


def test_no_name_or_handle_leads_outside(server):
    client = Client(server)
    (server.data / "files" / "link").symlink_to(server.config)
    for name in (b"../format", b"..", b"a\0b", b""):
        assert client.status(CREATE, client.create_args(name)) == ACCES
        assert client.status(REMOVE, client.root + opaque(name)) == ACCES
    assert client.status(CREATE, client.create_args(b"n" * 56)) == NAMETOOLONG
    assert client.status(CREATE, client.create_args(b"link")) == EXIST
    assert client.status(LOOKUP, client.root + opaque(b"link")) != 0
    assert client.handle_at(client.call(LOOKUP, client.root + opaque(b"..")), 4) == client.root
    assert client.status(GETATTR, opaque(client.root[4:13] + b"../format")) == BADHANDLE
    assert client.status(MKDIR, client.root + opaque(b"folder")) == NOTSUPP

    file, before = client.create(b"file"), server.config.read_bytes()
    link = opaque(file[4:13] + b"link")
    assert client.status(WRITE, write_args(link, b"through a link")) == STALE
    assert client.status(SETATTR, link + words(0, 0, 0, 1, 0, 0, 0, 0, 0)) == STALE
    for name in (b"/etc/passwd", b"../../ds.conf", b".."):
        assert client.status(READ, opaque(file[4:13] + name) + words(0, 0, 9)) == BADHANDLE
    assert client.call(1, opaque(b"/.."), program=MOUNT) == words(NOENT)
    assert server.config.read_bytes() == before


def test_other_hosts_than_the_metadata_servers_may_only_use_layouts(stopped):
    for bad in ("", "mds1", "10.0.0.1/33"):
        stopped.configure(stopped.port, stopped.data, f"metadata_servers = {bad}\n")
        assert "metadata_servers" in stopped.refusal("--check")
    stopped.configure(stopped.port, stopped.data, "metadata_servers = 127.0.2.0/24, 127.0.0.1\n")
    stopped.start()
    try:
        member, other = Client(stopped), Client(stopped)
        other.stream = stopped.connect("127.0.1.1").makefile("rwb")
        file = member.create(b"file")
        assert other.status(WRITE, write_args(file, b"its own"), 50) == 0
        assert other.status(COMMIT, file + words(0, 0, 0), 50) == 0
        assert b"its own" in other.call(READ, file + words(0, 0, 9), 50)
        assert other.call(0, b"") == b""
        before = member.call(GETATTR, file)

        assert other.call(WRITE, write_args(file, b"as root")) is None
        assert other.call(READ, file + words(0, 0, 9)) is None
        for uid in (0, 50):
            assert other.call(1, opaque(b"/"), uid, program=MOUNT) is None
            for procedure, args in ((SETATTR, file + words(1, 0o666, 0, 0, 0, 0, 0, 0)),
                                    (GETATTR, file),
                                    (LOOKUP, member.root + opaque(b"file")),
                                    (READDIR, member.root + words(0, 0, 0, 0, 4096)),
                                    (CREATE, member.create_args(b"new")),
                                    (REMOVE, member.root + opaque(b"file"))):
                assert other.call(procedure, args, uid) is None
        assert member.call(GETATTR, file) == before
        assert {path.name: path.read_bytes() for path in (stopped.data / "files").iterdir()} == {
            "file": b"its own"}
    finally:
        stopped.stop()


def test_only_root_changes_owners_and_names(server):
    client = Client(server)
    file = client.create(b"file")
    for uid in (50, 51):
        assert client.status(SETATTR, file + words(0, 1, 51, 0, 0, 0, 0, 0), uid) == ACCES
        assert client.status(REMOVE, client.root + opaque(b"file"), uid) == ACCES
    assert client.status(COMMIT, file + words(0, 0, 0), 51) == ACCES
    assert client.status(COMMIT, file + words(0, 0, 0), 50) == 0


def test_more_files_than_descriptors(server):
    client = Client(server)
    files = {name: client.create(name) for name in (b"%d" % i for i in range(DESCRIPTORS + 50))}
    for name, file in files.items():
        assert client.status(WRITE, write_args(file, name), 50) == 0
    for name, file in files.items():
        assert client.call(READ, file + words(0, 0, 99), 50).endswith(opaque(name))
        assert (server.data / "files" / name.decode()).read_bytes() == name


def test_bad_records_harm_nothing(server):
    rng = random.Random(1)
    client = Client(server)
    client.call(WRITE, write_args(client.create(b"kept"), b"precious"))
    target = client.create(b"target")
    for record in (words(0xffffffff), words(1 << 31 | 100) + b"short", words(1 << 31),
                   *(words(1 << 31 | 64) + rng.randbytes(64) for _ in range(50))):
        with server.connect() as connection:
            connection.sendall(record)
    whole = write_args(target, b"data")
    for length in range(0, len(whole), 4):
        assert client.call(WRITE, whole[:length]) is None
    for _ in range(3000):
        args = words(*(rng.choice((0, 0, 1, 1, 2, 4, 0xffffffff, rng.getrandbits(32)))
                       for _ in range(rng.randrange(16))))
        client.call(rng.randrange(24), rng.choice((target, client.root, b"")) + args)
    assert (server.data / "files" / "kept").read_bytes() == b"precious"
    assert Client(server).status(GETATTR, target) == 0


@pytest.mark.skipif(not shutil.which("nfs-cp"), reason="needs libnfs-utils")
def test_libnfs_copies_both_ways(server, tmp_path):
    content = random.Random(2).randbytes(3 * 2**20 + 5)
    (tmp_path / "in").write_bytes(content)
    url = f"nfs://127.0.0.1//copy?nfsport={server.port}&mountport={server.port}&uid=0&gid=0"
    subprocess.run(["nfs-cp", tmp_path / "in", url], check=True, timeout=60)
    subprocess.run(["nfs-cp", url, tmp_path / "out"], check=True, timeout=60)
    assert (server.data / "files" / "copy").read_bytes() == content
    assert (tmp_path / "out").read_bytes() == content


@pytest.mark.guest
def test_linux_mounts_it(server):
    options = f"vers=3,nolock,tcp,mountproto=tcp,port={server.port},mountport={server.port}"
    script = f"""
        mount -o {options} 127.0.0.1:/ /mnt
        cp /bin/bash /mnt/copy; echo longer >/mnt/note; echo short >/mnt/note
        chown 50:60 /mnt/note; chmod 640 /mnt/note; touch -d @1000 /mnt/note
        for i in $(seq 200); do : >/mnt/n$i; done; rm /mnt/n7
        umount /mnt; mount -o {options} 127.0.0.1:/ /mnt
        cmp /bin/bash /mnt/copy; df /mnt >/dev/null
        stat -c '%u %g %a %s %Y' /mnt/note; ls /mnt | wc -l"""
    run = subprocess.run([GUEST, "sh", "-ec", script], stdout=subprocess.PIPE, text=True, cwd="/")
    assert (run.returncode, run.stdout.splitlines()) == (0, ["50 60 640 6 1000", "201"])
    assert (server.data / "files" / "copy").read_bytes() == Path("/bin/bash").read_bytes()
