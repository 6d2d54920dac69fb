"""`pontoon client`, `locks`, `ops`, `job` and `events`."""

import json
import subprocess

import pytest

import nfs4
from cluster import wait_until, with_settings
from nfs4 import Client, Connection, pack, walk
from scrape import Scrape


@pytest.fixture(scope="module")
def patient(make_module_cluster):
    """A recall there lasts until the test ends it."""
    return with_settings(make_module_cluster(nodes=1, data_servers=1), recall_time="1h")


def events(cluster, kind):
    return [event["text"] for event in cluster.json("events") if event["kind"] == kind]


def lock_again(locked, offset):
    """One more byte for the same owner, under whatever sequence number is current."""
    return nfs4.op(12, pack("IIQQIIxI", nfs4.WRITE, 0, offset, 1, 0, 0, locked[4:], 0), "S")


def test_show_counts_what_a_client_holds_and_has_sent(patient):
    client, idle = Client(patient.port, implementation="Linux 6.1 \x1b[2J"), Client(patient.port)
    client.put("/data/counted", b"x" * 5000)
    file, opened = client.open("/data/counted")
    client.open("/data/other", create=0o644)
    _, _, locked, layout = client.run(file, nfs4.read(0, 700), nfs4.lock(opened, 0, 1),
                                      nfs4.layoutget(opened))
    io_error = pack("QQxIxII", 0, 1, layout.stateid, 1, bytes(16), 5, 38)
    report = client.prepare(file, lock_again(locked, 2), lock_again(locked, 4),
                            nfs4.op(64, io_error), minor=2)
    client.exchange(report).checked()

    shown = patient.json("client", "show", client.id)
    wanted = {"name": str(client.id), "host": "127.0.0.1", "kernel": "Linux 6.1 ?[2J",
              "state": "active", "back_channel": "none", "opens": 2, "locks": 3, "layouts": 1,
              "data_server_errors": 1, "bytes_read": 700, "bytes_written": 5000}
    assert {key: shown[key] for key in wanted} == wanted
    assert "700 B read" in patient.run("client", "show", client.id).stdout
    listed = {each["name"]: each for each in patient.json("client", "list")}
    assert listed[str(idle.id)]["bytes_written"] == 0
    assert "Linux 6.1" in patient.run("client", "list").stdout


def test_a_linux_client_is_named_and_its_back_channel_watched(patient):
    connection = Connection(patient.port)

    def call(number, arguments):
        connection.send(nfs4.compound([nfs4.op(number, arguments)]))
        reply = nfs4.Reader(connection.receive_result())
        assert reply.many("IsIII")[0] == 0
        return reply

    owner = pack("QsIII", 1, "Linux NFSv4.2 0123abcd/gpu-17", 0, 0, 0)
    client, number = call(42, owner).many("QI")
    assert patient.json("client", "show", client)["state"] == "unconfirmed"
    channel = pack("IIIIIII", 0, 8192, 8192, 4096, 16, 4, 0)
    call(43, pack("QIIxxIII", client, number, 2, channel, channel, 0x40000000, 1, 0))
    shown = patient.json("client", "show", client)
    assert (shown["host"], shown["back_channel"]) == ("gpu-17", "up")
    connection.socket.close()
    wait_until(lambda: patient.json("client", "show", client)["back_channel"] == "down", "down")


def test_locks_are_listed_by_path_over_several_pages(patient):
    client = Client(patient.port)
    client.run(*walk("/data"), nfs4.mkdir("db"))
    file, opened = client.open("/data/db/table", create=0o644)
    locked = client.run(file, nfs4.lock(opened, 0, 1))[-1]
    for start in range(2, 602, 20):
        client.run(file, *(lock_again(locked, at) for at in range(start, start + 20, 2)))
    file, opened = client.open("/data/db2", create=0o644)
    client.run(file, nfs4.lock(opened, 7, nfs4.ALL_BYTES))

    assert len(patient.api("GET", "/v1/locks").json["items"]) == 256
    below = patient.json("locks", "/data/db")
    assert [(each["path"], each["offset"], each["length"], each["client"]) for each in below] == [
        ("/data/db/table", offset, 1, client.id) for offset in range(0, 602, 2)]
    assert patient.json("locks", "/data/db/table") == below
    assert patient.run("locks", "/data/db2").stdout.splitlines()[1].split() == [
        str(client.id), "(127.0.0.1)", "write", "7-end", "held", "/data/db2"]
    client.run(*walk("/data"), nfs4.remove("db2"))
    assert any(each["path"].startswith("/data/(deleted inode") for each in patient.json("locks"))


def test_locks_shows_who_waits_for_whom_over_several_pages(patient):
    holder, waiter = Client(patient.port), Client(patient.port)
    holder.run(*walk("/data"), nfs4.mkdir("queue"), *walk("/data"), nfs4.mkdir("queue2"))
    file, opened = holder.open("/data/queue/f", create=0o644)
    locked = holder.run(file, nfs4.lock(opened, 0, 300))[-1]
    _, opened = waiter.open("/data/queue/f")
    for n in range(260):
        blocking = pack("IIQQIIxIQs", 4, 0, n, 1, 1, 0, opened, 0, 0, f"process {n}")
        assert waiter.attempt(file, nfs4.op(12, blocking, "S")) == "DENIED"

    held, *waits = patient.json("locks", "/data/queue")
    assert held["client"] == holder.id and "blocked_by" not in held
    assert sorted((each["offset"], each["client"], each["blocked_by"]["client"])
                  for each in waits) == [(n, waiter.id, holder.id) for n in range(260)]
    assert f"waits for {holder.id} (127.0.0.1)" in patient.run("locks", "/data/queue/f").stdout
    assert patient.json("locks", "/data/queue2") == []
    patient.run("client", "evict", waiter.id, "--yes")
    holder.run(file, nfs4.unlock(locked, 0, 300))
    assert patient.json("locks", "/data/queue") == []


def test_an_evicted_writer_keeps_its_lock_until_it_is_fenced(patient):
    holder, other = Client(patient.port), Client(patient.port)
    holder.put("/data/fenced", b"x" * 100)
    file, opened = holder.open("/data/fenced")
    holder.run(file, nfs4.lock(opened, 0, 10), nfs4.layoutget(opened))
    patient.freeze("ds1")
    try:
        patient.run("client", "evict", holder.id, "--yes")
        wait_until(lambda: any(job["subject"] == f"client {holder.id}" and job["failures"]
                               for job in patient.json("job", "list")), "the purge to be held up")
        shown = patient.json("client", "show", holder.id)
        assert (shown["state"], shown["layouts"], shown["locks"]) == ("leaving", 0, 1)
        assert other.attempt(file, nfs4.probe_lock(0, 10)) == "DENIED"
    finally:
        patient.thaw("ds1")
    wait_until(lambda: other.attempt(file, nfs4.probe_lock(0, 10)) == "OK", "the lock")


def test_evict_asks_first_and_frees_the_locks(patient):
    holder, other = Client(patient.port), Client(patient.port)
    file, opened = holder.open("/data/contended", create=0o644)
    holder.run(file, nfs4.lock(opened, 0, 10))
    assert "--yes" in patient.fails("client", "evict", holder.id, expect=2)
    assert other.attempt(file, nfs4.probe_lock(0, 10)) == "DENIED"

    patient.run("client", "evict", holder.id, "--yes")
    assert holder.attempt(file) == "BADSESSION"
    wait_until(lambda: other.attempt(file, nfs4.probe_lock(0, 10)) == "OK", "the lock")
    assert patient.json("locks", "/data/contended") == []
    assert f"client {holder.id} at 127.0.0.1 was evicted" in events(patient, "client-evicted")


def wait_for_ops(cluster, *causes):
    ops = []

    def found():
        ops[:] = cluster.json("ops")
        return [each["waits_for"] for each in ops] == list(causes)
    wait_until(found, f"requests that wait for {causes}")
    return ops


def test_ops_names_the_holder_of_a_recalled_layout(patient):
    holder, first, second = (Client(patient.port) for _ in range(3))
    holder.put("/data/held", b"x" * 100)
    file, opened = holder.open("/data/held")
    holder.run(file, nfs4.layoutget(opened))
    first.post(first.prepare(file, nfs4.setattr_(size=1)))
    wait_for_ops(patient, "recall")
    second.post(second.prepare(file, nfs4.setattr_(size=2)))

    oldest, queued = wait_for_ops(patient, "recall", "earlier-request")
    assert (oldest["client"], oldest["operation"], oldest["path"]) == (
        first.id, "SETATTR", "/data/held")
    assert (oldest["recalled_from"]["client"], queued["client"]) == (holder.id, second.id)
    assert f"recall from client {holder.id}" in patient.run("ops").stdout
    assert patient.json("ops", "--older", "1h") == []
    assert {"name": "recall layout", "subject": f"/data/held, client {holder.id}", "failures": 0,
            "running": True, "next_attempt_ms": 0} in patient.json("job", "list")

    patient.run("client", "evict", holder.id, "--yes")
    wait_for_ops(patient)
    assert Client(patient.port).stat("/data/held")["size"] == 2


def test_ops_and_jobs_name_a_data_server_that_is_silent_or_down(patient):
    reader, cutter = Client(patient.port), Client(patient.port)
    reader.put("/data/read", b"x" * 100)
    cutter.put("/data/cut", b"x" * 100)
    patient.freeze("ds1")
    try:
        reader.post(reader.prepare(*walk("/data/read"), nfs4.read(0, 100)))
        read, = wait_for_ops(patient, "data-server")
        assert (read["operation"], read["data_server"], read["path"]) == (
            "READ", "ds1", "/data/read")
    finally:
        patient.kill("ds1")
    try:
        wait_until(lambda: events(patient, "data-server-down"), "the event")
        cutter.post(cutter.prepare(*walk("/data/cut"), nfs4.setattr_(size=1)))
        ops = wait_for_ops(patient, "data-server", "data-server")
        assert [each["data_server"] for each in ops] == ["ds1", "ds1"]
        wait_until(lambda: any(job["failures"] and job["subject"] == "/data/cut, offset 0"
                               for job in patient.json("job", "list")), "a failing job")
        assert "/data/cut" in patient.run("job", "list").stdout
    finally:
        patient.up()
    wait_for_ops(patient)
    wait_until(lambda: "ds1 is up" in events(patient, "data-server-up"), "the event")


def test_a_flood_of_one_kind_of_event_is_bounded_and_spares_the_others(patient):
    leaders = events(patient, "leader")
    clients = []
    for _ in range(260):
        client = Client(patient.port)
        client.disconnect()
        clients.append(client.id)
    assert set(clients) <= {int(each["name"]) for each in patient.json("client", "list")}
    for client in clients:
        assert patient.api("DELETE", f"/v1/clients/{client}", node="mds1").status == 200
    assert [int(text.split()[1]) for text in events(patient, "client-evicted")] == clients[-256:]
    assert events(patient, "leader") == leaders != []


def test_bad_input_is_refused(patient):
    assert "client list" in patient.fails("client", "show", 999999999)
    assert "client list" in patient.fails("client", "evict", "gpu-17", "--yes", expect=2)
    assert "/VOLUME" in patient.fails("locks", "data", expect=2)
    assert "missing" in patient.fails("locks", "/data/missing")
    for target in ("clients?from=x", "locks?from=1.2", "jobs?from=1.2.3.4.5.6", "events?from=",
                   "ops?older_ms=soon"):
        assert patient.api("GET", f"/v1/{target}").status == 400, target
    for target, parts in (("clients", 1), ("locks", 6), ("lock-waits", 3), ("jobs", 5),
                          ("events", 1)):
        end = ".".join([str(2**64 - 1)] * parts)
        assert patient.api("GET", f"/v1/{target}?from={end}").json == {"items": []}


def test_events_tell_of_leases_layouts_and_copies(make_cluster):
    cluster = with_settings(make_cluster(nodes=1, data_servers=2), recall_time="10ms")
    cluster.run("volume", "set", "data", "--copies", 2)
    holder, client = Client(cluster.port), Client(cluster.port)
    holder.put("/data/f", b"x" * 100)
    file, opened = holder.open("/data/f")
    holder.run(file, nfs4.layoutget(opened))
    client.run(file, nfs4.setattr_(size=90))
    assert events(cluster, "layout-revoked") == [
        f"client {holder.id} did not return its layout of /data/f in time"]

    for kind, lost in (("copy-stale", 1), ("copy-failing", 2)):
        path = f"/data/{kind}"
        client.put(path, b"x" * 100)
        client.run(*walk(path), nfs4.setattr_(size=90))
        copies = cluster.json("explain", path)["segments"][0]["copies"][-lost:]
        for copy in copies:
            next((cluster.dir / copy["server"]).rglob(copy["file"].split("/")[-1])).unlink()
        client.attempt(*walk(path), nfs4.setattr_(size=80))
        text, = wait_until(lambda: events(cluster, kind), kind)
        assert text.startswith(copies[0]["server"]) and text.endswith(f"offset 0 of {path}")
    wait_until(lambda: Scrape(cluster)("unavailable_segments") == 1, "the lost segment's count")

    with_settings(cluster, lease_time="1s")
    wait_until(lambda: f"the lease of client {holder.id} at 127.0.0.1 ran out"
               in events(cluster, "lease-expired"), "the lease")


def test_events_survive_a_failover_and_can_be_followed_through_it(make_cluster):
    cluster = make_cluster(data_servers=1)
    before = cluster.json("events")
    assert "leads, in term" in cluster.run("events").stdout
    with subprocess.Popen(["timeout", "60", *cluster.command("events", "--follow", "--json")],
                          stdout=subprocess.PIPE, env=cluster.env) as follower:
        try:
            assert [json.loads(follower.stdout.readline()) for _ in before] == before
            old = cluster.kill_leader()
            new = next(event for event in map(json.loads, follower.stdout)
                       if event["kind"] == "leader" and not event["text"].startswith(old))
        finally:
            follower.terminate()
    after = cluster.json("events")
    assert after[:len(before)] == before and new in after[len(before):]


def test_events_tell_of_members(make_cluster):
    cluster = make_cluster(data_servers=0)
    away = cluster.followers()[0]
    for kind, text, act in (("member-down", f"{away} is unreachable", cluster.kill),
                            ("member-up", f"{away} is back", cluster.restart)):
        before = events(cluster, kind).count(text)
        act(away)
        wait_until(lambda: events(cluster, kind).count(text) > before, kind)
    address = f"127.0.0.1:{cluster.port + 14}"
    cluster.run("member", "add", "mds4", address, "--out", cluster.dir / "new", "--yes")
    cluster.run("member", "remove", "mds4", "--yes")
    assert events(cluster, "member-added") == [f"mds4 was added at {address}"]
    assert events(cluster, "member-removed") == ["mds4 was removed"]
