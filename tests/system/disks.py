"""Small real file systems that a test can fill, break and freeze.

They are mounted in a namespace that ends with its one process, and are reached through that
process's root in /proc.
"""

from __future__ import annotations

import errno
import fcntl
import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

MIB = 2**20
EXT4_IOC_SHUTDOWN = 0x8004587d


def may_mount() -> bool:
    return subprocess.run(["unshare", "--mount", "true"], capture_output=True).returncode == 0


class Disk:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._ballast = path / "ballast"

    def _free_bytes(self) -> int:
        space = os.statvfs(self.path)
        return space.f_bavail * space.f_frsize

    def fill(self, leave: int = 0) -> None:
        """Takes all free space but `leave` bytes."""
        with open(self._ballast, "ab") as ballast:
            start = ballast.tell()
            while (excess := self._free_bytes() - leave) > 0:
                try:
                    os.posix_fallocate(ballast.fileno(), start, excess)
                    return
                except OSError as failure:  # A server has taken some meanwhile.
                    if failure.errno != errno.ENOSPC:
                        raise

    def free(self) -> None:
        self._ballast.unlink(missing_ok=True)


class Mounts:
    def __init__(self, directory: Path) -> None:
        self.dir = directory
        self._holder = subprocess.Popen(["unshare", "--mount", "sh", "-c", "echo; exec cat"],
                                        stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        assert self._holder.stdout and self._holder.stdout.readline()
        self.pid = self._holder.pid

    def run(self, *command: object) -> None:
        subprocess.run(["nsenter", "--mount", f"--target={self.pid}", *map(str, command)],
                       check=True)

    def mount(self, name: str, *how: object) -> Path:
        (self.dir / name).mkdir(exist_ok=True)
        self.run("mount", *how, self.dir / name)
        return Path(f"/proc/{self.pid}/root{self.dir / name}")

    def tmpfs(self, name: str, size: int) -> Disk:
        return Disk(self.mount(name, "-t", "tmpfs", "-o", f"size={size}", "none"))

    def close(self) -> None:
        self._holder.communicate()


class ThinDisk:
    """ext4 on a device whose own storage can run out, which fails the write-back of its pages."""

    def __init__(self, mounts: Mounts, size: int) -> None:
        self._mounts = mounts
        self._pool = mounts.tmpfs("pool", size + MIB)
        self._image = mounts.dir / "pool" / "image"
        # A journal would fail too, and turn the file system read-only.
        mounts.run("mkfs.ext4", "-q", "-b", 4096, "-m", 0, "-O", "^has_journal", self._image,
                   f"{size // MIB}M")
        self.path = self._mount()

    def _mount(self) -> Path:
        return self._mounts.mount("thin", "-o", "loop,errors=continue", self._image)

    @contextmanager
    def frozen(self) -> Iterator[None]:
        self._mounts.run("fsfreeze", "--freeze", self._mounts.dir / "thin")
        try:
            yield
        finally:
            self._mounts.run("fsfreeze", "--unfreeze", self._mounts.dir / "thin")

    def fail(self) -> None:
        """From now on, no block that holds only zeros can be written."""
        with self.frozen():
            self._mounts.run("fallocate", "--dig-holes", self._image)
            self._pool.fill()

    def repair(self) -> None:
        self._pool.free()

    def shut_down(self) -> None:
        """Every call gives EIO until `remount`."""
        descriptor = os.open(self.path, os.O_RDONLY)
        try:
            assert os.fstat(descriptor).st_dev != self._mounts.dir.stat().st_dev, "not mounted"
            fcntl.ioctl(descriptor, EXT4_IOC_SHUTDOWN, bytes(4))
        finally:
            os.close(descriptor)

    def remount(self) -> None:
        """This also empties the page cache."""
        self._mounts.run("umount", self._mounts.dir / "thin")
        self._mount()
