"""A cluster that an earlier release has stored: it opens whole, and changes format when told."""

from contextlib import ExitStack
from pathlib import Path

import pytest

import ganesha
import nfs4
import stored_cluster
from test_acl import MODE_UMASK, set_acl

STORED = sorted((Path(__file__).parent / "stored").glob("*.tar.xz"))
# What the first release would misread, or would not enforce.
GUARDED = [
    "backup create {tmp}/held",
    "objective set /team --snapshots tier=cold",
    "volume set team --quota 1G",
    "token create job --role operator",
    "replicate add team --to {config} --as team-copy --every 1h",
]


def offers_umask(client):
    supported = nfs4.op(9, nfs4.pack("II", 1, 1), "bs")
    answer = client.exchange(client.prepare(*nfs4.walk("/team"), supported, minor=2)).checked()
    words = nfs4.Reader(answer[-1][1]).many("IIII")[1:]
    return bool(words[MODE_UMASK // 32] >> MODE_UMASK % 32 & 1)


@pytest.fixture(params=STORED, ids=lambda path: path.name)
def stored(request, sanitized_programs, tmp_path):
    with ExitStack() as stack:
        if ganesha.can_run():  # Its ports are fixed.
            stack.enter_context(ganesha.private_network())
        cluster = stored_cluster.cluster_at(sanitized_programs, tmp_path / "cluster")
        stack.callback(cluster.close)
        recorded = stored_cluster.unpack(request.param, cluster)
        present = recorded["versions"][0]
        assert present["source"] == "present"
        del present["recorded_ms"]  # It is the time of asking.
        yield cluster.up(), recorded


def assert_covers(found, recorded, where=""):
    """An object may have gained fields."""
    if isinstance(recorded, dict):
        for key, value in recorded.items():
            assert key in found, f"{where}/{key}"
            assert_covers(found[key], value, f"{where}/{key}")
    elif isinstance(recorded, list):
        assert len(found) == len(recorded), where
        for index, value in enumerate(recorded):
            assert_covers(found[index], value, f"{where}/{index}")
    else:
        assert found == recorded, where


def assert_whole(cluster, recorded):
    found = stored_cluster.survey(cluster)
    assert found["files"] == recorded["files"]
    assert_covers(found, recorded)
    assert cluster.json("fsck")["state"] == "clean"


def test_a_stored_cluster_opens_whole_and_keeps_its_format_until_finalized(stored, tmp_path):
    cluster, recorded = stored
    assert len(recorded["files"]) > 30
    assert_whole(cluster, recorded)
    version = cluster.run("--version").stdout.split()[-1]
    cluster.wait_for_health("ok")
    assert [member["version"] for member in cluster.status()["members"]] == [version] * 3
    assert "not finalized" in cluster.run("status").stdout
    assert cluster.json("upgrade", "status")["state"] == "ready"

    guarded = [command.format(tmp=tmp_path, config=cluster.config).split() for command in GUARDED]
    for command in guarded:
        assert "upgrade finalize" in cluster.fails(*command), command
    assert "upgrade finalize" in cluster.fails("import", f"nfs://127.0.0.1:{cluster.port + 45}/x",
                                               "/team/imported")
    client, grant = nfs4.Client(cluster.port), [*nfs4.walk("/team"), set_acl("A::1234:rx")]
    assert client.attempt(*grant) == "ATTRNOTSUPP"
    assert not offers_umask(client)
    store = f"s3://127.0.0.1:{cluster.port}/bucket"  # Never called, since it has no keys.
    assert "upgrade finalize" in cluster.fails("ds", "add", "cold", store)
    assert cluster.json("backup", "create", tmp_path / "unheld", "--hold", 0)["format"] == 1
    cluster.fails("upgrade", "finalize", expect=2)
    absent = cluster.followers()[0]
    cluster.kill(absent)
    cluster.wait_for_health("degraded")
    assert f"{absent} is unreachable" in cluster.fails("upgrade", "finalize", "--yes")
    assert cluster.api("POST", "/v1/upgrade/finalize").status == 409
    assert cluster.json("upgrade", "status")["format"] == 1

    cluster.restart(absent)
    cluster.wait_for_health("ok")
    cluster.run("upgrade", "finalize", "--yes")
    cluster.kill_leader()
    assert cluster.json("upgrade", "status")["state"] == "finalized"
    assert_whole(cluster, recorded)
    for command in guarded:
        cluster.run(*command)
    client.run(*grant)
    assert offers_umask(client)
    cluster.run("fs", "put", "-", "/twin/dir/mirrored", stdin=b"it takes writes")
    assert cluster.run("fs", "get", "/twin/dir/mirrored", "-").stdout == "it takes writes"
