"""Backups of a cluster that serves, and restores beside it and in its place."""

import os
import random
import re
import shutil
import subprocess
from contextlib import contextmanager
from itertools import cycle

import pytest

import nfs4
from cluster import FAULT, Cluster, is_running, wait_until
from test_members import enlist, wait_for_voters

FILES = {name: random.Random(name).randbytes(size) for name, size in
         dict(rewritten=1500000, cut=5000, removed=3000, untouched=70000).items()}


def restore(cluster, config, backup, *flags, expect=0):
    done = subprocess.run([cluster.programs / "pontoon-mds", "restore", backup, "--config", config,
                           *flags], capture_output=True, text=True, timeout=60,
                          stdin=subprocess.DEVNULL)
    assert done.returncode == expect and not FAULT.search(done.stderr), done.stderr
    return done.stdout + done.stderr


@contextmanager
def spare_node(cluster, directory):
    """The files for one node on other ports, which is stopped afterwards."""
    spare = Cluster(cluster.programs, directory, nodes=1, data_servers=0)
    home, api = directory / "mds1", f"127.0.0.1:{spare.api_port('mds1')}"
    home.mkdir(parents=True)
    (home / "config").write_text(
        f"name = mds1\ndata_dir = {home}/data\ncluster_name = spare\nsecret = {'s' * 16}\n"
        f"admin_token = {'t' * 16}\nnfs = 127.0.0.1:{spare.port}\nopen_networks = 127.0.0.0/8\n"
        f"[members]\nmds1 = 127.0.0.1:{spare.port + 11}, {api}\n")
    spare.config.write_text(f"endpoints = http://{api}\ntoken = {'t' * 16}\n")
    try:
        yield spare, home / "config"
    finally:
        if (home / "pid").exists() and is_running(spare.pid("mds1")):
            spare.kill("mds1", how=15)
        spare.close()


def picture(cluster):
    """All that the data servers' directories hold. It leaves the times of access alone."""
    found = {}
    for server in cluster.data_servers:
        top = cluster.dir / server / "data" / "files"
        directory = os.open(top, os.O_RDONLY | os.O_NOATIME)
        for path in [top, *(top / name for name in os.listdir(directory))]:
            status, content = path.stat(), b""
            if status.st_size and path != top:
                with open(os.open(path, os.O_RDONLY | os.O_NOATIME), "rb") as file:
                    content = file.read()
            found[path] = (status.st_ino, status.st_mode, status.st_uid, status.st_gid,
                           status.st_atime_ns, status.st_mtime_ns, status.st_ctime_ns, content,
                           {name: os.getxattr(path, name) for name in os.listxattr(path)})
        os.close(directory)
    return found


def wait_for_rest(cluster):
    lasting = ("expire receipt", "end a backup's hold")
    wait_until(lambda: all(job["name"] in lasting for job in cluster.json("job", "list")),
               "the jobs to end")


def check_contents(cluster):
    assert sorted(each["name"] for each in cluster.json("fs", "ls", "/data")) == sorted(FILES)
    for name, content in FILES.items():
        assert cluster.run_bytes("fs", "get", f"/data/{name}", "-").stdout == content, name
    assert cluster.run("fs", "get", "/data/.snapshot/old/gone", "-").stdout == "only in a snapshot"


def fill(cluster):
    cluster.run("volume", "set", "data", "--segment-size", "1M")
    cluster.run("fs", "put", "-", "/data/gone", stdin=b"only in a snapshot")
    cluster.run("snapshot", "create", "data@old")
    cluster.run("fs", "rm", "/data/gone")
    for name, content in FILES.items():
        cluster.run("fs", "put", "-", f"/data/{name}", stdin=content)


def spoil(cluster):
    """Everything that would take data from under a backup."""
    client = nfs4.Client(cluster.port)
    client.run(*nfs4.walk("/data/rewritten"), nfs4.write(10, b"after the backup"))
    client.run(*nfs4.walk("/data/cut"), nfs4.setattr_(size=10))
    client.run(*nfs4.walk("/data"), nfs4.remove("removed"))
    client.put("/data/newer", b"newer than the backup")
    cluster.run("snapshot", "delete", "data@old", "--yes")
    cluster.run("volume", "set", "data", "--copies", 1)
    wait_until(lambda: len(cluster.settled_segments("/data/untouched")[0]["copies"]) == 1,
               "a copy to be dropped")
    wait_for_rest(cluster)
    return cluster.copy_path(cluster.settled_segments("/data/newer")[0]["copies"][0])


@pytest.mark.long
def test_a_backup_is_rehearsed_beside_the_cluster_and_then_takes_its_place(make_cluster, tmp_path):
    cluster, backup = make_cluster(data_servers=2), tmp_path / "backup"
    fill(cluster)
    assert "holds no file data" in cluster.run("backup", "create", backup).stdout
    assert backup.stat().st_mode & 0o077 == 0 and FILES["cut"][:50] not in backup.read_bytes()
    assert "replaces nothing" in cluster.fails("backup", "create", backup)
    held, = cluster.json("backup", "list")
    assert held["file"] == str(backup) and held["held_until_ms"] - held["created_ms"] == 7 * 864e5
    assert cluster.json("backup", "verify", backup)["name"] == held["name"]
    newer = spoil(cluster)
    assert cluster.json("fsck")["state"] == "clean"

    before = picture(cluster)
    with spare_node(cluster, tmp_path / "rehearsal") as (spare, config):
        assert "still answers: mds" in restore(cluster, config, backup, "--take-over", expect=1)
        assert not (config.parent / "data").exists()
        restore(cluster, config, backup, "--read-only")
        spare.restart("mds1")
        spare.leader()
        check_contents(spare)
        client = nfs4.Client(spare.port)
        assert client.attempt(*nfs4.walk("/data"), nfs4.remove("untouched")) == "ROFS"
        assert client.attempt(*nfs4.walk("/data/cut"), nfs4.write(0, b"x")) == "ROFS"
        for change in ("snapshot create data@new", "backup purge", "ds remove ds1"):
            assert "--read-only" in spare.fails(*change.split(), "--yes")
        spare.run("export", "add", "data", "10.0.1.0/24")
        assert spare.json("fsck")["state"] == "clean"
        assert "--read-only" in spare.run("status").stdout
    assert picture(cluster) == before

    home = cluster.dir / "mds1"
    cluster.kill(*cluster.nodes)
    assert "Move it aside" in restore(cluster, home / "config", backup, "--take-over", expect=1)
    shutil.rmtree(home / "data")
    assert "backup purge" in restore(cluster, home / "config", backup, "--take-over")
    cluster.restart("mds1")
    check_contents(cluster)
    wait_until(lambda: cluster.log("mds1").count("is stamped") == 2, "the stamps")

    # The old majority comes back, with the same secret, and knows this address.
    cluster.restart("mds2")
    cluster.restart("mds3")
    wait_until(lambda: any("recovered without" in cluster.log(node) for node in ("mds2", "mds3")),
               "the old leader to stop")
    cluster.kill(*(node for node in ("mds2", "mds3") if is_running(cluster.pid(node))))
    shutil.rmtree(cluster.dir / "mds2" / "data")
    enlist(cluster, "mds2", "add")
    cluster.restart("mds2")
    wait_for_voters(cluster, "mds1", "mds2")

    cluster.run("fs", "put", "-", "/data/.probe", stdin=b"it takes writes")
    cluster.run("fs", "rm", "/data/.probe")
    counted = cluster.json("backup", "purge", "--dry-run")
    cluster.fails("backup", "purge", expect=2)
    assert counted["files"] > 0 and newer.read_bytes() == b"newer than the backup"
    assert cluster.json("backup", "purge", "--yes")["files"] == counted["files"]
    assert not newer.exists() and cluster.json("backup", "purge", "--dry-run")["files"] == 0
    check_contents(cluster)
    assert cluster.json("fsck")["findings"] == []


@pytest.fixture(scope="module")
def single(make_module_cluster):
    return make_module_cluster(nodes=1, data_servers=1)


def test_a_damaged_backup_is_refused_before_anything_changes(single, tmp_path):
    client = nfs4.Client(single.port)
    for number in range(200):
        client.run(*nfs4.walk("/data"), nfs4.symlink(f"link{number}", "x" * 3000))
    single.run("backup", "create", tmp_path / "whole", "--hold", "0")
    whole = (tmp_path / "whole").read_bytes()
    assert len(whole) > 600000 and single.json("backup", "list") == []
    flipped = whole[:-2000] + bytes([whole[-2000] ^ 1]) + whole[-1999:]
    modes = cycle(("--read-only", "--take-over"))
    with spare_node(single, tmp_path / "spare") as (_, config):
        for damaged, cause in ((flipped, "checksum"), (whole[:-45], "cut short"),
                               (whole + b"\n", "past its end"), (b"a letter", "not a Pontoon")):
            (tmp_path / "bad").write_bytes(damaged)
            assert cause in single.fails("backup", "verify", tmp_path / "bad")
            said = restore(single, config, tmp_path / "bad", next(modes), expect=1)
            assert re.search(f"nothing was changed: .*{cause}", said), said
        restore(single, config, tmp_path / "whole", expect=2)
        restore(single, config, tmp_path / "whole", "--read-only", "--take-over", expect=2)
        assert not (config.parent / "data").exists()
        if os.geteuid() == 0:  # The service's user must be able to start it.
            os.chown(config.parent, 1234, 1234)
            restore(single, config, tmp_path / "whole", "--read-only")
            assert {path.stat().st_uid for path in config.parent.glob("data*/**/*")} == {1234}


@pytest.mark.long
def test_held_data_goes_when_its_last_backup_is_released_or_runs_out(single, tmp_path):
    def put_and_back_up(name, hold):
        single.run("fs", "put", "-", f"/data/{name}", stdin=name.encode())
        path = single.copy_path(single.settled_segments(f"/data/{name}")[0]["copies"][0])
        return path, single.json("backup", "create", tmp_path / name, "--hold", hold)["name"]

    first, first_backup = put_and_back_up("first", "1d")
    second, _ = put_and_back_up("second", "1s")
    single.run("fs", "rm", "/data/first", "/data/second")
    wait_until(lambda: not second.exists(), "the second hold to run out")
    wait_for_rest(single)
    assert first.read_bytes() == b"first"
    single.fails("backup", "release", first_backup, expect=2)
    single.run("backup", "release", first_backup, "--yes")
    wait_until(lambda: not first.exists(), "the data to go")
    assert "backup list" in single.fails("backup", "release", first_backup, "--yes")
    assert "cannot write" in single.fails("backup", "create", tmp_path / "no" / "directory")
    assert single.json("backup", "list") == [] and single.json("fsck")["state"] == "clean"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["first", "second"]


def test_a_new_cluster_starts_finalized(single):
    assert single.json("upgrade", "status")["state"] == "finalized"
    assert "no upgrade" in single.run("upgrade", "finalize").stdout
