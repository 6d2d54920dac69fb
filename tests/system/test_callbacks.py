"""The back channel, and what goes over it."""

import copy
import os

import pytest

import nfs4
from cluster import wait_until, with_settings
from nfs4 import Client, getdeviceinfo, walk

CB_LAYOUTRECALL, CB_NOTIFY_LOCK, CB_NOTIFY_DEVICEID = 5, 13, 14
CHANGE, DELETE = 2, 4
PATH_DOWN, PATH_DOWN_SESSION = 0x1, 0x200


@pytest.fixture(scope="module")
def cluster(make_module_cluster):
    """Its tests may fail it over. A recall waits for them, however slow they are."""
    return with_settings(make_module_cluster(), recall_time="1h")


def new_file(client):
    path = f"/data/{os.urandom(8).hex()}"
    client.put(path, b"contents")
    return path


class Contest:
    """A lock that `waiter` has been refused, and that `release` frees."""

    def __init__(self, waiter):
        self.holder, self.waiter = Client(waiter.port), waiter
        path = new_file(self.holder)
        self.file, opened = self.holder.open(path)
        self.locked = self.holder.run(self.file, nfs4.lock(opened, 0, 10))[-1]
        self.wanted = nfs4.lock(waiter.open(path)[1], 5, 1, blocking=True)
        assert waiter.attempt(self.file, self.wanted) == "DENIED"

    def release(self):
        self.holder.run(self.file, nfs4.unlock(self.locked, 0, 10))

    def check_notice(self):
        number, arguments = self.waiter.await_callback()
        assert number == CB_NOTIFY_LOCK
        handle, *owner = arguments.many("sQs")
        assert (nfs4.putfh(handle).data, owner) == (self.file.data, [self.waiter.id, b"locker"])
        assert self.waiter.attempt(self.file, self.wanted) == "OK"


def test_a_blocked_locker_is_told_when_the_lock_is_free(cluster):
    contest = Contest(Client(cluster.port, back_channel=True))
    contest.release()
    contest.check_notice()


def test_the_back_channel_is_asked_for_until_it_is_bound_again(cluster):
    client = Client(cluster.port, back_channel=True)
    assert client.status_flags() == 0
    client.disconnect()
    wait_until(lambda: client.status_flags() == PATH_DOWN | PATH_DOWN_SESSION, "the flags")
    first = client.session, client.sequence
    client.create_session(back_channel=True)
    client.session, client.sequence = first
    assert client.status_flags() == PATH_DOWN_SESSION
    client.bind_back_channel()
    assert client.status_flags() == 0


def test_callbacks_go_on_in_order_after_a_failover(cluster):
    waiter = Client(cluster.port, back_channel=True)
    answered, lost = Contest(waiter), Contest(waiter)
    answered.release()
    answered.check_notice()
    lost.release()
    waiter.connection.receive_call()  # It has a number, but the client never runs it.
    cluster.fail_over()
    assert waiter.status_flags() & PATH_DOWN
    waiter.bind_back_channel()
    lost.check_notice()
    assert waiter.status_flags() == 0


def test_a_truncate_waits_for_the_layout_that_it_recalls(cluster):
    holder, cutter = Client(cluster.port, back_channel=True), Client(cluster.port)
    path = new_file(holder)
    file, opened = holder.open(path)
    layout = holder.run(file, nfs4.layoutget(opened))[-1]
    cut = cutter.prepare(file, nfs4.setattr_(size=3))
    cutter.post(cut)
    number, arguments = holder.await_callback()
    assert number == CB_LAYOUTRECALL
    *_, offset, length, stateid = arguments.many("IIIIsQQS")
    assert (offset, length, stateid) == (0, nfs4.ALL_BYTES, b"\0\0\0\2" + layout.stateid[4:])
    assert holder.stat(path)["size"] == 8
    holder.run(file, nfs4.layoutreturn(stateid))
    nfs4.Reply.parse(cutter.connection.receive_result(), cut.ops).checked()
    assert holder.get(path) == b"con"


@pytest.mark.parametrize("fail_over", [False, True], ids=["same-leader", "next-leader"])
def test_a_layoutget_that_a_return_overtook_is_told_to_try_again(cluster, fail_over):
    """BAD_STATEID would make Linux test its opens and locks. One that insists must get it."""
    client = Client(cluster.port)
    file, opened = client.open(new_file(client))
    returned = client.run(file, nfs4.layoutget(opened))[-1].stateid
    client.run(file, nfs4.layoutreturn(returned))
    if fail_over:
        cluster.fail_over()
    assert client.attempt(file, nfs4.layoutget(returned)) == "RECALLCONFLICT"
    wait_until(lambda: client.attempt(file, nfs4.layoutget(returned)) == "BAD_STATEID", "a refusal")
    held = client.run(file, nfs4.layoutget(opened))[-1].stateid
    assert client.attempt(file, nfs4.layoutget(b"\0\0\0\7" + held[4:])) == "BAD_STATEID"


def test_a_writers_own_read_layout_is_recalled_before_its_data_file_goes(cluster):
    """Linux would go on reading through it, even under a newer layout for writing."""
    cluster.run("volume", "set", "data", "--segment-size", "1M")
    client = Client(cluster.port, back_channel=True)
    file, opened = client.open(new_file(client))
    old = client.run(file, nfs4.write(2**20, b"tail"), nfs4.layoutget(opened, mode=nfs4.READ))[-1]
    punching = copy.copy(client)
    punching.connection = None
    punching.create_session()
    punch = punching.prepare(file, nfs4.op(62, nfs4.pack("xQQ", opened, 0, 2**20)), minor=2)
    punching.post(punch)
    assert client.await_callback()[0] == CB_LAYOUTRECALL
    client.run(file, nfs4.layoutreturn(old.stateid))
    nfs4.Reply.parse(punching.connection.receive_result(), punch.ops).checked()
    assert client.attempt(file, nfs4.layoutget(opened, mode=nfs4.READ)) == "BADLAYOUT"
    assert client.run(file, nfs4.layoutget(opened))[-1].handle != old.handle


def device_by_server(cluster, client):
    """Leaves no file behind."""
    devices = {}
    while len(devices) < len(cluster.data_servers):
        path = new_file(client)
        file, opened = client.open(path)
        server = cluster.json("explain", path)["segments"][0]["copies"][0]["server"]
        layout = client.run(file, nfs4.layoutget(opened))[-1]
        devices[server] = layout.device
        client.run(file, nfs4.layoutreturn(layout.stateid), nfs4.close(opened), *walk("/data"),
                   nfs4.remove(path.rsplit("/", 1)[1]))
    wait_until(lambda: not any(each["copies"] for each in cluster.json("ds", "list")), "removals")
    return devices


def check_deletion(client, device):
    number, arguments = client.await_callback()
    assert number == CB_NOTIFY_DEVICEID
    assert arguments.many("Ibs") == [1, [DELETE], nfs4.pack("Ix", nfs4.FLEX_FILES, device)]
    assert client.attempt(getdeviceinfo(device)) == "NOENT"


def test_a_data_server_can_be_removed_with_calls_under_way(make_cluster):
    cluster = make_cluster(nodes=1, data_servers=2)
    server = {"name": "ds1", "url": f"pontoon://127.0.0.1:{cluster.data_port('ds1')}"}
    cluster.run("ds", "remove", "ds1")
    for _ in range(3):
        assert cluster.api("POST", "/v1/data-servers", server).status == 201
        cluster.freeze("ds1")  # While its pool is being filled.
        try:
            assert cluster.api("DELETE", "/v1/data-servers/ds1").status == 200
        finally:
            cluster.thaw("ds1")
    wait_until(lambda: not cluster.json("job", "list"), "the jobs to end")
    client = Client(cluster.port)
    for _ in range(2):
        copies = cluster.settled_segments(new_file(client))[0]["copies"]
        assert [each["server"] for each in copies] == ["ds2"]


def test_those_who_asked_are_told_that_a_data_server_is_gone(make_cluster):
    cluster = make_cluster()
    present, absent, deaf = (Client(cluster.port, back_channel=True) for _ in range(3))
    devices = device_by_server(cluster, present)
    for client in (present, absent, deaf):
        assert client.run(getdeviceinfo(devices["ds1"], CHANGE | DELETE))[0][2] == CHANGE | DELETE
    deaf.run(getdeviceinfo(devices["ds1"]), getdeviceinfo(devices["ds2"], DELETE))
    absent.disconnect()

    cluster.run("ds", "remove", "ds1")
    check_deletion(present, devices["ds1"])
    cluster.kill("ds2")
    cluster.run("ds", "remove", "ds2")
    check_deletion(deaf, devices["ds2"])
    paths = [new_file(present) for _ in range(3)]
    assert "holds 3 copies" in cluster.fails("ds", "remove", "ds3")
    assert "no data server 'ds1'" in cluster.fails("ds", "remove", "ds1")

    cluster.fail_over()
    absent.bind_back_channel()
    check_deletion(absent, devices["ds1"])
    cluster.run("ds", "add", "ds1", f"pontoon://127.0.0.1:{cluster.data_port('ds1')}")
    assert [each["name"] for each in cluster.json("ds", "list")] == ["ds3", "ds1"]
    assert present.attempt(getdeviceinfo(devices["ds1"])) == "NOENT"
    assert [present.get(path) for path in paths] == [b"contents"] * 3
