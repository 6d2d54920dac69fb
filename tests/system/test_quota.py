"""Quotas, through the command line and on the wire. The simulator has them under faults."""

import pytest

import nfs4
from nfs4 import ANONYMOUS, SAVEFH, Client, Op, op, pack, walk
from test_acl import set_acl
from test_upgrade import stored  # noqa: F401

MIB = 2**20
# Files available, free and in all; then the same of bytes.
STATFS = Op(pack("IIII", 9, 2, 7 << 21, 7 << 10),
            lambda reply: nfs4.Reader(reply.many("bs")[1]).many("QQQQQQ"))


@pytest.fixture(scope="module")
def cluster(make_module_cluster):
    return make_module_cluster(nodes=1, data_servers=1)


def used(cluster, volume):
    shown = cluster.json("volume", "show", volume)
    return shown["used_bytes"], shown["used_files"]


def test_a_writer_is_stopped_at_the_quota_and_goes_on_once_there_is_room(cluster):
    cluster.run("volume", "create", "small", "--quota", "3.5M", "--quota-files", "3",
                "--segment-size", "1M")
    assert "quota" in cluster.run("fs", "put", "-", "/small/big", stdin=bytes(6 * MIB),
                                  expect=1).stderr
    client = Client(cluster.port)
    for name in client.names("/small"):
        client.run(*walk("/small"), nfs4.remove(name))
    assert used(cluster, "small") == (0, 0)
    cluster.run("fs", "put", "-", "/small/f", stdin=bytes(3 * MIB + 5))
    assert used(cluster, "small") == (3 * MIB + 5, 1)
    left = MIB // 2 - 5
    assert client.run(*walk("/small"), STATFS)[-1] == [2, 2, 3, left, left, 7 * MIB // 2]
    assert "3.5 MiB, 3 files" in cluster.run("volume", "show", "small").stdout
    cluster.run("fs", "mkdir", "/small/a", "/small/b")
    assert "quota" in cluster.fails("fs", "mkdir", "/small/c")
    cluster.run("volume", "set", "small", "--quota-files", "none")
    cluster.run("fs", "mkdir", "/small/c")
    assert used(cluster, "small") == (3 * MIB + 5, 4)
    cluster.run("volume", "set", "small", "--quota", "0")
    assert used(cluster, "small") == (None, None)
    assert "--quota" in cluster.fails("volume", "set", "small", "--quota", "lots", expect=2)


def test_every_way_to_grow_is_refused_and_changes_nothing(cluster):
    def outcome(*ops):
        return client.exchange(client.prepare(*ops, minor=2)).outcome

    cluster.run("volume", "create", "full")
    client = Client(cluster.port)
    client.put("/full/f", b"12345678")
    client.put("/full/empty", b"")
    cluster.run("volume", "set", "full", "--quota", "10", "--quota-files", "2")
    root, (file, opened), (empty, _) = walk("/full"), *map(client.open, ("/full/f", "/full/empty"))
    for ops in ([file, nfs4.write(8, b"abc")], [file, nfs4.setattr_(size=11)],
                [empty, op(59, pack("xQQ", ANONYMOUS, 0, 3))],
                [file, SAVEFH, empty, op(71, pack("xxQQQ", ANONYMOUS, ANONYMOUS, 0, 0, 0))],
                [*root, nfs4.open_("new", create=0o644)], [*root, nfs4.mkdir("new")],
                [*root, nfs4.symlink("new", "f")]):
        assert outcome(*ops) == "DQUOT"
    assert outcome(file, nfs4.layoutget(opened)) == "LAYOUTUNAVAILABLE"
    assert "quota" in cluster.fails("clone", "/full/f", "/full/new")
    assert (client.names("/full"), client.get("/full/f")) == (["empty", "f"], b"12345678")
    assert used(cluster, "full") == (8, 2)

    client.run(file, nfs4.write(8, b"ab"))
    cluster.run("volume", "set", "full", "--quota", "1")
    client.run(file, nfs4.write(0, b"over"), SAVEFH, *root, nfs4.link("g"), SAVEFH,
               nfs4.rename("g", "h"), file, nfs4.setattr_(size=4), empty, nfs4.setattr_(size=MIB))
    assert used(cluster, "full") == (4, 2)
    cluster.run("fsck")


def test_setting_a_quota_waits_until_all_is_counted(cluster):
    client = Client(cluster.port, slots=32)
    data = nfs4.putfh(client.run(*walk("/data"), nfs4.GETFH)[-1])
    for batch in range(30):
        client.run_together([[data, nfs4.mkdir(f"{batch}.{n}")] for n in range(32)])
    shown = cluster.json("volume", "set", "data", "--quota-files", "960")
    assert (shown["used_files"], shown["counting"]) == (960, False)
    assert client.attempt(data, nfs4.mkdir("more")) == "DQUOT"


def test_what_an_earlier_release_stored_is_counted_once_it_is_finalized(stored):  # noqa: F811
    cluster, _ = stored
    client, acl = Client(cluster.port), [*walk("/team"), set_acl("A::1001:rx")]
    assert "upgrade finalize" in cluster.fails("volume", "set", "team", "--quota", "1G")
    assert client.attempt(*acl) == "ATTRNOTSUPP"
    cluster.wait_for_health("ok")
    cluster.run("upgrade", "finalize", "--yes")
    assert client.attempt(*acl) == "OK"
    for volume in ("team", "data", "twin"):
        cluster.run("volume", "set", volume, "--quota", "1G")
    cluster.run("clone", "data@first", "later")
    assert used(cluster, "team") == (len(b"of the team"), 1)
    assert used(cluster, "later")[0] > 2 * MIB
    assert cluster.json("fsck")["state"] == "clean"
