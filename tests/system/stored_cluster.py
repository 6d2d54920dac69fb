"""Makes the stored clusters in stored/, which every later build must open whole.

After a release, run this with that release's programs, and commit the file:

    python3 tests/system/stored_cluster.py BIN_DIRECTORY tests/system/stored/VERSION.tar.xz

Never make one again with a later build. Each carries what its own release said of it.
"""

from __future__ import annotations

import hashlib
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import nfs4
from cluster import Cluster, wait_until

PORT = 11950  # It is stored. Other tests' clusters stay above it.
MIB = 2**20
BATCH_AGE_S = 2.5  # By then a store has passed what it has applied to RocksDB.
TAR = ["tar", "--xattrs", "--xattrs-include=user.*", "--use-compress-program=xz -9e"]


def cluster_at(programs: Path, directory: Path) -> Cluster:
    cluster = Cluster(programs, directory, nodes=3, data_servers=2)
    cluster.port = PORT
    return cluster


def unpack(archive: Path, cluster: Cluster) -> Any:
    """Returns what `survey` gave when it was made."""
    cluster.dir.mkdir(exist_ok=True)
    subprocess.run([*TAR, "--no-same-owner", "-xf", archive, "-C", cluster.dir], check=True)
    return json.loads((cluster.dir / "survey.json").read_text())


def _run_minor_two(client: nfs4.Client, path: str, last: nfs4.Op) -> Any:
    return client.exchange(client.prepare(*nfs4.walk(path), last, minor=2)).checked()[-1]


def _xattrs(client: nfs4.Client, path: str) -> dict[str, str]:
    def read_names(reply: nfs4.Reader) -> list[bytes]:
        names = [reply.one("s") for _ in range(reply.many("QI")[1])]
        assert reply.one("I")
        return names
    names = _run_minor_two(client, path, nfs4.Op(nfs4.pack("IQI", 74, 0, 4096), read_names))
    return {name.decode(): _run_minor_two(client, path, nfs4.op(72, nfs4.pack("s", name), "s"))
            .hex() for name in names}


def _add_tree(client: nfs4.Client, path: str, found: dict[str, Any]) -> None:
    entry = found[path] = client.stat(path)
    del entry["maxname"]
    if entry["type"] == nfs4.SYMLINK:
        entry["target"] = client.run(*nfs4.walk(path), nfs4.READLINK)[-1].decode()
        return
    if not path.endswith("/.snapshot"):
        entry["xattrs"] = _xattrs(client, path)
    if entry["type"] == nfs4.DIRECTORY:
        for name in client.names(path):
            _add_tree(client, f"{path}/{name}", found)
    else:
        entry["sha256"] = hashlib.sha256(client.get(path)).hexdigest()


def _pick(items: list[Any], *keys: str) -> list[Any]:
    return [{key: item[key] for key in keys} for item in items]


def survey(cluster: Cluster) -> Any:
    """All that a user or an administrator can see of what `fill` has made."""
    client = nfs4.Client(cluster.port)
    volumes = cluster.json("volume", "list")
    files: dict[str, Any] = {}
    for volume in volumes:
        _add_tree(client, f"/{volume['name']}", files)
        _add_tree(client, f"/{volume['name']}/.snapshot", files)
    return json.loads(json.dumps({
        "files": files,
        "volumes": volumes,
        "snapshots": cluster.json("snapshot", "list", "data"),
        "schedules": cluster.json("snapshot", "schedule", "list"),
        "versions": cluster.json("versions", "list", "/data/notes"),
        "deleted": cluster.json("versions", "list", "/data", "--deleted"),
        "objectives": cluster.json("objective", "list"),
        "settings": {each["name"]: each["value"] for each in cluster.json("config", "list")},
        "servers": _pick(cluster.json("ds", "list"), "name", "url", "labels", "used_bytes"),
        "members": _pick(cluster.json("member", "list"), "name", "id", "peer"),
    }, default=bytes.decode))


def fill(cluster: Cluster) -> None:
    def put(path: str, content: bytes) -> None:
        cluster.run("fs", "put", "-", path, stdin=content)

    cluster.run("config", "set", "repair_delay", "20m")
    cluster.run("ds", "set", "ds2", "--label", "rack=b")
    cluster.run("volume", "set", "data", "--segment-size", "1M", "--keep-versions", 3)
    cluster.run("volume", "create", "team", "--owner", "1000:2000", "--mode", "2770", "--copies", 2,
                "--allow", "10.0.1.0/24")
    cluster.run("fs", "mkdir", "/data/dir")
    cluster.run("objective", "set", "/data/dir", "--copies", 2, "--spread", "host")
    put("/data/dir/mirrored", b"in three segments " * 130000)
    put("/team/naïve name", b"of the team")
    put("/data/empty", b"")
    put("/data/deleted", b"kept as a version")
    put("/data/notes", b"first")

    client = nfs4.Client(cluster.port)
    client.put("/data/sparse", b"start", mode=0o4751)
    client.run(*nfs4.walk("/data/sparse"), nfs4.write(3 * MIB, b"end"),
               nfs4.setattr_(owner="1000", group="2000"))
    client.run(*nfs4.walk("/data/sparse"), nfs4.SAVEFH, *nfs4.walk("/data/dir"), nfs4.link("hard"))
    client.run(*nfs4.walk("/data"), nfs4.symlink("soft", "dir/mirrored"))
    for path, name, value in (("/data/sparse", "color", b"blue"), ("/data/dir", "raw", b"\0\xff")):
        _run_minor_two(client, path, nfs4.op(73, nfs4.pack("Iss", 0, name, value), "IQQ"))

    cluster.run("snapshot", "create", "data@first")
    cluster.run("snapshot", "hold", "data@first")
    cluster.run("clone", "data@first", "twin")
    cluster.run("clone", "/data/dir/mirrored", "/data/shared")
    cluster.run("snapshot", "schedule", "add", "team", "rare", "--every", "36500d", "--keep", 2)
    # What came before is then in RocksDB's files, and the rest may be in the logs alone.
    time.sleep(BATCH_AGE_S)
    cluster.down()
    cluster.up()
    put("/data/notes", b"second")
    put("/twin/notes", b"the clone's own")
    cluster.run("fs", "rm", "/data/deleted", "/twin/empty")
    cluster.run("snapshot", "create", "data@second")
    put("/data/notes", b"third")
    cluster.run("wait", "--protected")
    wait_until(lambda: all(job["name"] == "expire receipt" for job in cluster.json("job", "list")),
               "the jobs to end")


def main(programs: str, archive: str) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        cluster = cluster_at(Path(programs).resolve(), Path(scratch) / "cluster")
        try:
            fill(cluster.up())
            (cluster.dir / "survey.json").write_text(json.dumps(survey(cluster), indent=1))
            cluster.kill_all()
        finally:
            cluster.close()
        for name in cluster.nodes + cluster.data_servers:
            for unneeded in ("log", "pid"):
                (cluster.dir / name / unneeded).unlink(missing_ok=True)
        for log in cluster.dir.glob("mds*/data/store/LOG*"):
            log.unlink()
        subprocess.run([*TAR, "--format=posix", "--pax-option=delete=atime,delete=ctime",
                        "--mtime=@0", "--owner=0", "--group=0", "--numeric-owner", "--sort=name",
                        "-cf", archive, "-C", cluster.dir, "."], check=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
