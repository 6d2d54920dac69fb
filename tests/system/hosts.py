"""Debian hosts on the switch of network.py, each with its own systemd and an SSH server.

A host is a container whose root is a throw-away overlay of this machine's, so what is installed
there never reaches the machine. It cannot see the checkout.
"""

from __future__ import annotations

import os
import shlex
import shutil
import subprocess
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from cluster import COMMAND_LIMIT_S, wait_until
from network import inside, ip, make_switch, may_make_namespaces

CHECKOUT = Path(__file__).resolve().parents[2]
ENVIRONMENT = {"PATH": "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin",
               "HOME": "/root", "LANG": "C.UTF-8", "DEBIAN_FRONTEND": "noninteractive"}
DISKS = ("/var/lib/pontoon", "/var/lib/pontoon-ds")
# Made empty, so that the host has none of the machine's services, users' files or settings.
EMPTIED = ("/etc/systemd/system", "/etc/pontoon", "/etc/dropbear", "/root", "/home",
           "/etc/apt/sources.list.d", "/etc/dpkg/dpkg.cfg.d", "/var/lib/apt/lists",
           "/var/lib/man-db", "/var/log", *DISKS)

BOOT = r"""
mount -t tmpfs layers layers
mkdir layers/{upper,work}
for folder in $EMPTIED; do
    mkdir -p "layers/upper$folder"
    setfattr -n trusted.overlay.opaque -v y "layers/upper$folder"
done
mount -t overlay -o xino=on,lowerdir=/,upperdir=layers/upper,workdir=layers/work overlay root
cp -r "$SEED"/. root/
: | tee root/etc/{fstab,apt/sources.list}
mount -t tmpfs run /run
mount -t cgroup2 cgroup2 /sys/fs/cgroup
exec systemd-nspawn --quiet --register=no --keep-unit --link-journal=no --resolv-conf=off \
    --timezone=off --console=pipe --capability=CAP_NET_ADMIN --directory=root --boot "$@" \
    -- --unit=ssh-server.service
"""
SSH_SERVER = "[Service]\nExecStart=/usr/sbin/dropbear -F -E -R -s\n"
SSH_CLIENT = "StrictHostKeyChecking accept-new\nLogLevel error\nKexAlgorithms curve25519-sha256\n"


def _own_cgroup() -> Path | None:
    mounts = [line.split() for line in Path("/proc/self/mounts").read_text().splitlines()]
    roots = [fields[1] for fields in mounts if fields[2] == "cgroup2"]
    own = Path("/proc/self/cgroup").read_text().rpartition("0::")[2].strip()
    return Path(roots[0] + own) if roots else None


def can_run() -> bool:
    cgroup = _own_cgroup()
    return bool(os.geteuid() == 0 and may_make_namespaces() and cgroup
                and os.access(cgroup, os.W_OK) and shutil.which("systemd-nspawn"))


class Host:
    """10.0.0.NUMBER. Make it in the namespace of a switch. `seed` is copied over its root."""

    def __init__(self, number: int, directory: Path, seed: Path) -> None:
        self.name, self.address = f"host{number}", f"10.0.0.{number}"
        home = directory / self.name
        self._console = home / "console"
        self._init = ""
        for folder in ("layers", "root", *(Path(disk).name for disk in DISKS)):
            (home / folder).mkdir(parents=True)
        self._cgroup = Path(f"{_own_cgroup()}/pontoon-test-{uuid.uuid4().hex}")
        self._cgroup.mkdir()
        with inside(None), open(self._console, "wb") as console:
            self._machine = subprocess.Popen(
                ["sh", "-c", 'echo $$ >"$0" && exec "$@"', self._cgroup / "cgroup.procs",
                 "setpriv", "--pdeathsig", "KILL", "unshare", "--mount", "--cgroup", "--pid",
                 "--fork", "--mount-proc", "--kill-child", "bash", "-ec", BOOT, "boot",
                 f"--machine={self.name}", f"--tmpfs={CHECKOUT}",
                 *(f"--bind={home / Path(disk).name}:{disk}" for disk in DISKS)],
                cwd=home, stdin=subprocess.DEVNULL, stdout=console, stderr=console,
                env={**ENVIRONMENT, "EMPTIED": " ".join(EMPTIED), "SEED": str(seed)})
        ip(f"link add {self.name} up master br0 type veth peer name eth0 netns {self._machine.pid}")

    def _find_init(self) -> str:
        assert self._machine.poll() is None, self._console.read_text()
        with suppress(FileNotFoundError):
            return (self._cgroup / "payload/init.scope/cgroup.procs").read_text().split("\n")[0]
        return ""

    def wait_for_boot(self) -> None:
        self._init = wait_until(self._find_init, f"systemd on {self.name}")
        self.run(f"""ip link set lo up; ip link set eth0 up; ip addr add {self.address}/24 dev eth0
            until [[ $(ss -Hltn 'sport = 22') ]]; do sleep 0.05; done""")

    def attempt(self, script: str) -> subprocess.CompletedProcess[str]:
        """In bash, as root, in root's home. It stops at the first error."""
        return subprocess.run(
            ["nsenter", "--all", "--target", self._init, "bash", "-eo", "pipefail", "-c",
             f"cd; {script}"], env=ENVIRONMENT, stdin=subprocess.DEVNULL, capture_output=True,
            text=True, timeout=COMMAND_LIMIT_S)

    def run(self, script: str) -> str:
        done = self.attempt(script)
        assert done.returncode == 0, f"{script}\n{done.stdout}{done.stderr}\n{self.journal()}"
        return done.stdout

    def put(self, source: Path, folder: str) -> None:
        """Copies a file, or what is in a directory."""
        self.run(f"mkdir -p {shlex.quote(folder)}")
        subprocess.run(["cp", "-r", f"{source}/." if source.is_dir() else source,
                        f"/proc/{self._init}/root{folder}"], check=True)

    def journal(self) -> str:
        return self.attempt("journalctl --no-pager -n 60 -u 'pontoon*'").stdout

    def unit(self, name: str, field: str) -> str:
        return self.run(f"systemctl show --value -p {field} {name}").strip()

    def close(self) -> None:
        """Cuts the power."""
        self._machine.kill()
        self._machine.wait()
        wait_until(lambda: "populated 0" in (self._cgroup / "cgroup.events").read_text(),
                   f"the processes of {self.name} to end")
        for folder, _, _ in os.walk(self._cgroup, topdown=False):
            os.rmdir(folder)


def _make_seed(seed: Path) -> None:
    """Root may log in to any host from any other."""
    (seed / "root/.ssh").mkdir(parents=True)
    (seed / "etc/systemd/system").mkdir(parents=True)
    (seed / "etc/systemd/system/ssh-server.service").write_text(SSH_SERVER)
    (seed / "root/.ssh/config").write_text(SSH_CLIENT)
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", "id_ed25519"],
                   cwd=seed / "root/.ssh", check=True)
    shutil.copy(seed / "root/.ssh/id_ed25519.pub", seed / "root/.ssh/authorized_keys")


@contextmanager
def fleet(directory: Path, count: int) -> Iterator[list[Host]]:
    """Moves this thread to a new switch, which has `tap0` for a guest. Wait for each boot."""
    _make_seed(directory / "seed")
    with inside(None), ExitStack() as stack:
        make_switch()
        ip("tuntap add tap0 mode tap", "link set tap0 up master br0")
        hosts = []
        for number in range(1, count + 1):
            hosts.append(Host(number, directory, directory / "seed"))
            stack.callback(hosts[-1].close)
        yield hosts
