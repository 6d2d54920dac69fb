"""The grants that keep Linux from writing one segment's pages to the next one's mirrors."""

from contextlib import closing

import pytest

import ganesha
import nfs4
from cluster import wait_until
from nfs3 import DataServers
from nfs4 import Client

MIB = 2**20
RELAY = bytes([0xff] * 8)
LINUX = "Linux 6.12.122 #1"


@pytest.fixture
def mirrored(shared_cluster):
    shared_cluster.run("volume", "set", "data", "--segment-size", "1M", "--copies", 2)
    return shared_cluster


def test_our_own_client_gets_every_mirror_of_every_segment(mirrored):
    client = Client(mirrored.port)
    file, opened = client.open("/data/ours", create=0o644)
    assert [client.run(file, nfs4.layoutget(opened, offset))[-1].mirrors
            for offset in (0, MIB)] == [2, 2]


def relay(client, layout, offset, data):
    mirror = layout.others[0]
    return client.attempt(nfs4.putfh(mirror.handle), nfs4.write(offset, data),
                          uid=mirror.uid, gid=mirror.gid)


def test_linux_gets_the_tail_of_a_segment_with_the_relay_as_second_mirror(mirrored):
    mirrored.run("volume", "set", "data", "--segment-size", "8M")
    client = Client(mirrored.port, implementation=LINUX)
    file, opened = client.open("/data/tail", create=0o600)
    body, tail, after = (client.run(file, nfs4.layoutget(opened, at * MIB))[-1] for at in (0, 7, 8))
    assert [each.span for each in (body, tail, after)] == [
        range(0, 6 * MIB), range(6 * MIB, 8 * MIB), range(8 * MIB, 14 * MIB)]
    assert tail.handle == body.handle and tail.others[0].device[8:] == RELAY
    _, address, notices = client.run(nfs4.getdeviceinfo(tail.others[0].device, 6))[0]
    assert (address, notices) == (b"127.0.0.1.%d.%d" % divmod(mirrored.port, 256), 0)

    assert relay(client, tail, 7 * MIB, b"both") == "OK"
    copies = mirrored.json("explain", "/data/tail")["segments"][0]["copies"]
    assert [(copy["state"], mirrored.copy_path(copy).read_bytes()[7 * MIB:][:4])
            for copy in copies] == [("ok", b"both")] * 2
    with closing(DataServers(client)) as servers:
        assert servers.write(body.others[0], 0, b"second") == ["OK"]
    assert mirrored.copy_path(copies[0]).read_bytes()[:6] == b"second"


def test_the_relay_takes_only_the_ids_of_a_layout_that_stands(mirrored):
    client = Client(mirrored.port, implementation=LINUX)
    file, opened = client.open("/data/fenced", create=0o666)
    old, neighbour = (client.run(file, nfs4.layoutget(opened, at))[-1] for at in (0, MIB))
    assert relay(client, old, 0, b"in time") == "OK"
    assert relay(client, old, MIB, b"astray") == "ACCESS"
    assert client.attempt(nfs4.putfh(old.others[0].handle), nfs4.write(0, b"root")) == "ACCESS"
    client.run(file, nfs4.layoutreturn(neighbour.stateid))
    mirrored.settled_segments("/data/fenced")
    assert relay(client, old, 0, b"late") == "ACCESS"
    new = client.run(file, nfs4.layoutget(opened))[-1]
    assert [relay(client, each, 0, b"IN") for each in (old, new)] == ["ACCESS", "OK"]
    assert client.get("/data/fenced")[:7] == b"IN time"


def test_a_files_layouts_all_have_as_many_mirrors(mirrored):
    client = Client(mirrored.port, implementation=LINUX)
    mirrored.run("fs", "put", "-", "/data/mixed", stdin=bytes(MIB))
    file, opened = client.open("/data/mixed")
    assert client.run(file, nfs4.layoutget(opened))[-1].mirrors == 2
    mirrored.run("volume", "set", "data", "--copies", 1)
    padded = client.run(file, nfs4.layoutget(opened, MIB))[-1]
    assert [each.handle for each in padded.others] == [padded.handle]

    mirrored.run("volume", "set", "data", "--copies", 3)
    assert client.attempt(file, nfs4.layoutget(opened, 2 * MIB)) == "RECALLCONFLICT"
    client.run(file, nfs4.layoutreturn(padded.stateid))
    assert [client.run(file, nfs4.layoutget(opened, at * MIB))[-1].mirrors
            for at in (1, 2)] == [3, 3]
    client.run(file, nfs4.close(opened))


def test_a_client_that_cannot_reach_the_relay_is_refused_the_tail(mirrored):
    client = Client(mirrored.port, implementation=LINUX)
    file, opened = client.open("/data/unreachable", create=0o644)
    tail = client.run(file, nfs4.layoutget(opened))[-1]
    nxio, illegal = 6, 10044
    report = nfs4.op(64, nfs4.pack("QQxIxII", 0, 4096, tail.stateid, 1, tail.others[0].device,
                                   nxio, illegal))
    client.exchange(client.prepare(file, report, minor=2)).checked()
    assert client.attempt(file, nfs4.layoutget(opened)) == "LAYOUTUNAVAILABLE"


def test_the_default_is_two_copies_once_there_are_two_hosts(make_cluster):
    cluster = make_cluster(nodes=1, data_servers=2)
    cluster.run("ds", "set", "ds2", "--label", "host=ds1")
    Client(cluster.port).put("/data/file", b"content")
    cluster.check_copies("/data/file", b"content", copies=1)
    assert cluster.status()["health"] == "ok"
    cluster.run("ds", "set", "ds2", "--label", "host=ds2")
    wait_until(lambda: len(cluster.used_data_files()) == 2, "a second copy")
    cluster.check_copies("/data/file", b"content", copies=2)


def test_a_read_layout_leaves_out_a_server_that_is_away(make_cluster):
    cluster = make_cluster(nodes=1, data_servers=2)
    client = Client(cluster.port)
    client.put("/data/file", b"content")
    cluster.check_copies("/data/file", b"content", copies=2)
    file, opened = client.open("/data/file")
    for name in cluster.data_servers:
        cluster.kill(name)
        wait_until(lambda: cluster.json("ds", "show", name)["state"] == "down", "the probe")
        layout = client.run(file, nfs4.layoutget(opened, 0, nfs4.READ))[-1]
        client.run(file, nfs4.layoutreturn(layout.stateid))
        assert layout.mirrors == (1 if name == "ds1" else 2)


@pytest.mark.parametrize("release, answer", [
    ("6.1.195", "LAYOUTUNAVAILABLE"), ("6.8.0", "LAYOUTUNAVAILABLE"), ("6.12.48", "OK")])
def test_old_kernels_get_no_write_layout_while_open_for_direct_writes(mirrored, release, answer):
    client = Client(mirrored.port, implementation=f"Linux {release}")
    file, opened = client.open(f"/data/{release}", create=0o644)
    client.run(file, nfs4.layoutget(opened))

    def reopen(access):
        return client.run(*nfs4.walk("/data"), nfs4.open_(release, access))[-1]

    def layouts():
        return mirrored.json("client", "show", client.id)["layouts"]

    reopen(nfs4.READ | nfs4.WANT_NO_DELEGATION)
    assert layouts() == 1
    reopen(nfs4.WRITE | nfs4.WANT_NO_DELEGATION)
    assert layouts() == (answer == "OK")
    opened = reopen(nfs4.WRITE)
    assert client.attempt(file, nfs4.layoutget(opened)) == answer
    assert client.attempt(file, nfs4.layoutget(opened, 0, nfs4.READ)) == "OK"
    client.run(file, nfs4.close(opened))
    assert client.attempt(file, nfs4.layoutget(reopen(nfs4.WRITE))) == "OK"


def test_times_stand_still_once_writes_through_the_server_are_acknowledged(mirrored):
    """The second write makes us extend the first one's data file, which is no change."""
    client = Client(mirrored.port)
    file, opened = client.open("/data/still", create=0o644)
    client.run(file, nfs4.write(0, b"near", opened))
    client.run(file, nfs4.write(2 * MIB, b"far", opened))
    written = client.stat("/data/still")
    mirrored.settled_segments("/data/still")
    assert client.stat("/data/still") == written


def copy_states(cluster, path):
    return [[copy["state"] for copy in segment["copies"]]
            for segment in cluster.json("explain", path)["segments"]]


def test_the_relay_goes_on_while_its_segment_is_extended_or_another_is_fenced(make_cluster):
    cluster = make_cluster(nodes=1, data_servers=2)
    cluster.run("volume", "set", "data", "--segment-size", "1M")
    writer, other = Client(cluster.port, implementation=LINUX), Client(cluster.port)
    file, opened = writer.open("/data/f", create=0o644)
    tail = writer.run(file, nfs4.layoutget(opened))[-1]
    mirror, (_, theirs) = tail.others[0], other.open("/data/f")

    def relay_during(change):
        """A frozen server keeps the change from ending first."""
        def waiting():
            return len(cluster.json("ops", "--older", "0"))

        first = other.prepare(file, change)
        write = writer.prepare(nfs4.putfh(mirror.handle), nfs4.write(0, b"data"),
                               uid=mirror.uid, gid=mirror.gid)
        cluster.freeze("ds2")
        try:
            other.post(first)
            wait_until(lambda: "resize blob" in cluster.run("job", "list").stdout, "the change")
            before = waiting()
            writer.post(write)
            wait_until(lambda: waiting() > before, "the write to be taken")
        finally:
            cluster.thaw("ds2")
        nfs4.Reply.parse(writer.connection.receive_result(), write.ops).checked()
        return nfs4.Reply.parse(other.connection.receive_result(), first.ops).checked()[-1]

    later = relay_during(nfs4.layoutget(theirs, MIB))
    relay_during(nfs4.layoutreturn(later.stateid))


@pytest.mark.parametrize("want, second", [(0, "ok"), (nfs4.WANT_NO_DELEGATION, "unverified")])
def test_mirrors_are_compared_wherever_a_direct_write_may_be_resent(mirrored, want, second):
    client, path = Client(mirrored.port, implementation=LINUX), f"/data/resent-{want}"
    client.put(path, bytes(3 * MIB))
    mirrored.settled_segments(path)
    opened, handle = client.run(*nfs4.walk("/data"), nfs4.open_(path[6:], nfs4.WRITE | want),
                                nfs4.GETFH)[-2:]
    file = nfs4.putfh(handle)
    client.run(file, nfs4.layoutget(opened))
    mirrored.run("snapshot", "create", f"data@resent-{want}")
    mirrored.run("snapshot", "delete", f"data@resent-{want}", "--yes")
    mirrored.settled_segments(path)
    for at in range(3):
        client.run(file, nfs4.layoutget(opened, at * MIB))
    assert copy_states(mirrored, path) == [["ok", second], ["ok", second], ["ok", "ok"]]
    client.run(file, nfs4.close(opened))


def test_a_mirror_is_compared_before_it_stands_in_for_one_in_maintenance(make_cluster):
    cluster = make_cluster(nodes=1, data_servers=2)
    holder, writer = Client(cluster.port), Client(cluster.port)
    file, opened = holder.open("/data/f", create=0o644)
    layout = holder.run(file, nfs4.layoutget(opened))[-1]
    with closing(DataServers(holder)) as servers:
        assert servers.write(layout, 0, b"first") == ["OK", "OK"]
        assert servers.write(layout.others[0], 0, b"other") == ["OK"]
    ok, _ = cluster.json("explain", "/data/f")["segments"][0]["copies"]
    cluster.run("ds", "maintenance", ok["server"])
    writer.run(file, nfs4.write(5, b"!"))
    assert (writer.get("/data/f"), copy_states(cluster, "/data/f")) == (
        b"first!", [["ok", "stale"]])
    assert "copy-promoted" not in cluster.run("events").stdout


@pytest.mark.skipif(not ganesha.can_run(), reason="this needs root, namespaces and nfs-ganesha")
def test_linux_is_given_one_write_size_for_servers_that_differ(make_cluster, tmp_path):
    def write_size(device):
        body = client.run(nfs4.op(47, nfs4.pack("xIIII", device, nfs4.FLEX_FILES, 4096, 1, 4),
                                  "Isb"))[0][1]
        return nfs4.Reader(body).many("IssIIIII")[-1]

    with ganesha.private_network():
        cluster, home = make_cluster(nodes=1, data_servers=1), tmp_path / "nas"
        block = cluster.json("ds", "config", f"nfs://127.0.0.1{home}/export")["ganesha"]
        with ganesha.ganesha(home, 3, block.replace("FSAL", "MaxWrite = 65536; FSAL")) as port:
            cluster.run("ds", "add", "nas", f"nfs://127.0.0.1:{port}{home}/export")
            client = Client(cluster.port, implementation=LINUX, back_channel=True)
            file, opened = client.open("/data/f", create=0o644)
            layouts = [client.run(file, nfs4.layoutget(opened, 0, mode))[-1]
                       for mode in (nfs4.WRITE, nfs4.READ)]
            sizes = [{mirror.device: write_size(mirror.device) for mirror in (each, *each.others)}
                     for each in layouts]
            assert [sorted(each.values()) for each in sizes] == [[65536, 65536], [65536, MIB]]

            cluster.run("ds", "set", "ds1", "--advertise", "tcp://127.0.0.1:1")
            gone = {client.await_callback()[1].many("Ibs")[2][4:] for _ in layouts}
            assert [len(gone & set(each)) for each in sizes] == [1, 1]
        cluster.down()
