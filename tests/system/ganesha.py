"""A stock NFS-Ganesha, in namespaces that leave the machine's own network and rpcbind alone."""

from __future__ import annotations

import ctypes
import os
import socket
import subprocess
from contextlib import contextmanager
from pathlib import Path
from typing import Iterator

from cluster import PortRange, wait_until

PROGRAM = Path("/usr/bin/ganesha.nfsd")
CLONE_NEWNET = 0x40000000

START = """
mount -t tmpfs run /run; mount -t tmpfs state /var/lib/nfs; mkdir /run/rpcbind; /sbin/rpcbind
exec "$0" -F -f "$1/ganesha.conf" -L "$1/ganesha.log" -p /run/ganesha.pid"""


def can_run() -> bool:
    return os.geteuid() == 0 and PROGRAM.exists() and subprocess.run(
        ["unshare", "--net", "--mount", "--pid", "--fork", "true"],
        stderr=subprocess.DEVNULL).returncode == 0


@contextmanager
def private_network() -> Iterator[None]:
    """Gives this thread, and the processes that it starts, a loopback of their own."""
    libc = ctypes.CDLL(None)
    with open("/proc/thread-self/ns/net") as original:
        assert libc.unshare(CLONE_NEWNET) == 0
        try:
            subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
            yield
        finally:
            assert libc.setns(original.fileno(), CLONE_NEWNET) == 0


def _serves(port: int, log: Path) -> bool:
    with socket.socket() as probe:
        return (probe.connect_ex(("127.0.0.1", port)) == 0
                and "NFS SERVER INITIALIZED" in log.read_text())


@contextmanager
def ganesha(home: Path, version: int | str, block: str = "") -> Iterator[int]:
    """Exports `home`/export, which NFSv4 calls /export, and yields the port.

    `block` replaces the EXPORT. Use it inside `private_network`.
    """
    ports = PortRange()
    (home / "export").mkdir(parents=True)
    (home / "ganesha.conf").write_text(f"""
        NFS_CORE_PARAM {{ Protocols = {version}; NFS_Port = {ports.base};
                          Enable_NLM = false; Enable_RQUOTA = false; }}
        NFSv4 {{ Graceless = true; Only_Numeric_Owners = true; }}
        """ + (block or f"""
        EXPORT {{ Export_Id = 1; Path = {home}/export; Pseudo = /export; Protocols = {version};
                  SecType = sys; Access_Type = RW; Squash = no_root_squash;
                  FSAL {{ Name = VFS; }} }}"""))
    # The end of the process namespace takes rpcbind with it. A session of its own, as our servers
    # have, gives it a like share of busy cores.
    server = subprocess.Popen(["unshare", "--mount", "--pid", "--kill-child", "--mount-proc",
                               "sh", "-ec", START, str(PROGRAM), str(home)],
                              start_new_session=True)
    try:
        wait_until(lambda: _serves(ports.base, home / "ganesha.log"), "NFS-Ganesha", 60)
        yield ports.base
    finally:
        server.kill()
        server.wait()
        ports.release()
