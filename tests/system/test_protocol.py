"""Bad input, refusals, names, permissions and export rules, as seen on the wire."""

import os
import random
import socket
import struct
from contextlib import suppress

import pytest

import nfs4
from cluster import wait_until
from nfs4 import CURRENT_STATEID, GETATTR, GETFH, SAVEFH, Client, Connection, op, pack, walk

ALICE, BOB = {"uid": 1000, "gid": 1000}, {"uid": 1001, "gid": 1001}
EDGES = [0, 1, 2, 3, 4, 255, 256, 4095, 2**16, 2**20, 2**31 - 1, 2**31, 2**32 - 2, 2**32 - 1]


@pytest.fixture
def client(shared_cluster):
    return Client(shared_cluster.port)


@pytest.fixture
def home(client):
    """A new directory that anyone may write."""
    name = os.urandom(8).hex()
    client.run(*walk("/data"), nfs4.mkdir(name, 0o777))
    return f"/data/{name}"


@pytest.fixture
def unharmed(shared_cluster, client, home):
    """Checks afterwards that a file is intact, and that the same leader still takes changes."""
    client.run(*walk(home), nfs4.mkdir("private", 0o700))
    client.put(f"{home}/private/file", b"precious")
    before = shared_cluster.leader(), shared_cluster.status()["term"]
    yield
    assert client.get(f"{home}/private/file") == b"precious"
    client.put(f"{home}/private/another", b"more")
    status = shared_cluster.status()
    assert (status["health"], status["leader"], status["term"]) == ("ok", *before)


def send_and_drain(port, data):
    """Returns what the server said before it closed the connection."""
    answer = b""
    with Connection(port).socket as stream, suppress(ConnectionError):
        stream.sendall(data)
        with suppress(OSError):
            stream.shutdown(socket.SHUT_WR)
        while more := stream.recv(65536):
            answer += more
    return answer


def test_a_record_cut_anywhere_changes_nothing(shared_cluster, client, home, unharmed):
    sender = Client(shared_cluster.port)
    for length in range(0, 1000):
        request = sender.prepare(*walk(home), nfs4.mkdir("never"))
        if length == len(request.record):
            break
        whole = pack("I", nfs4.LAST_FRAGMENT | len(request.record))
        assert send_and_drain(shared_cluster.port, whole + request.record[:length]) == b""
        connection = Connection(shared_cluster.port)
        connection.send(request.record[:length])
        try:
            reply = connection.receive()
            accepted = reply.one("I") == 0 and reply.many("IsI")[2] == 0
        except ConnectionError:
            accepted = False
        connection.socket.close()
        status, _, done = reply.many("IsI") if accepted else (None, None, 0)
        assert status in (None, 10036), length
        if not done or reply.many("II") != [53, 0]:
            sender.sequence -= 1
    assert client.names(home) == ["private"]
    sender.exchange(request).checked()


@pytest.mark.parametrize("marks", [[nfs4.LAST_FRAGMENT | 2**31 - 1], [2**26], [2**20] * 64],
                         ids=["largest", "one_fragment", "many_fragments"])
def test_an_oversized_record_closes_its_connection(shared_cluster, unharmed, marks):
    connection = Connection(shared_cluster.port)
    with connection.socket, pytest.raises(ConnectionError):
        for mark in marks:
            connection.socket.sendall(pack("I", mark) + bytes(2**20))
        connection.receive()


def test_random_records_harm_nothing(shared_cluster, unharmed):
    chance = random.Random(1)
    header = nfs4.compound([])
    for _ in range(300):
        noise = chance.randbytes(chance.choice([0, 1, 7, 40, 300, 5000]))
        record = header[:chance.randrange(len(header) + 1)] + noise
        send_and_drain(shared_cluster.port, noise)
        send_and_drain(shared_cluster.port, pack("Ix", nfs4.LAST_FRAGMENT | len(record), record))


def sample_compounds(name):
    """Each starts in a directory. Together they use most operations."""
    made, current = nfs4.open_(name, create=0o644), CURRENT_STATEID
    layout_range = pack("QQ", 0, nfs4.ALL_BYTES)
    return [
        [nfs4.mkdir(name), GETFH, nfs4.readdir(), nfs4.LOOKUPP, nfs4.remove(name)],
        [nfs4.symlink(name, "target"), nfs4.READLINK, GETATTR, op(3, pack("I", 63))],
        [SAVEFH, made, nfs4.close(), nfs4.RESTOREFH, nfs4.rename(name, name + "2")],
        [made, nfs4.close(), SAVEFH, *walk("/scratch"), nfs4.link(name + "2"), nfs4.readdir(3)],
        [made, nfs4.write(5, b"some data", current), nfs4.read(0, 99, current),
         op(5, pack("QI", 0, 0)), nfs4.setattr_(current, size=7, mode=0o600), nfs4.close()],
        [made, nfs4.lock(current, 5, 10), nfs4.probe_lock(20, 1), nfs4.unlock(current, 7, 2),
         op(45, current)],
        [made, op(21, pack("xIII", current, 0, nfs4.BOTH, 0)), op(55, pack("Ix", 1, current))],
        [made, nfs4.layoutget(current),
         op(49, pack("xIxIQIIs", layout_range, 0, current, 1, 9, 0, nfs4.FLEX_FILES, b"")),
         op(51, pack("IIIIxxs", 0, nfs4.FLEX_FILES, 3, 1, layout_range, current, bytes(8)))],
        [op(47, pack("QQIIII", 0, 1, nfs4.FLEX_FILES, 4096, 1, 6)), op(52, pack("I", 0))],
        [nfs4.mkdir(name), nfs4.setattr_(owner="1000", group="1000"),
         op(37, nfs4.attributes(mode=0o755)), nfs4.LOOKUPP, op(33, pack("s", name))],
        [op(9, pack("IIII", 3, 2**32 - 1, 0xffbeffff, 2**32 - 1))],
    ]


def mutate(chance, ops):
    ops = list(ops)
    if chance.random() < 0.2:
        ops.insert(chance.randrange(len(ops)), chance.choice(chance.choice(sample_compounds("x"))))
    victim = chance.randrange(len(ops))
    data = bytearray(ops[victim].data)
    for _ in range(chance.choice([1, 1, 2, 4])):
        word = chance.choice([chance.choice(EDGES), chance.randrange(80), chance.getrandbits(32)])
        struct.pack_into(">I", data, chance.randrange(0, len(data), 4), word)
    ops[victim] = nfs4.Op(bytes(data), ops[victim].decode)
    return ops


def test_mutated_compounds_harm_nothing(shared_cluster, unharmed):
    """$PONTOON_FUZZ_ROUNDS makes it longer."""
    shared_cluster.run("volume", "create", "scratch", "--mode", "777")
    sender, chance, statuses = Client(shared_cluster.port), random.Random(2), set()
    for n in range(int(os.environ.get("PONTOON_FUZZ_ROUNDS", 2000))):
        ops = mutate(chance, chance.choice(sample_compounds(f"f{n}")))
        request = sender.prepare(*walk("/scratch"), *ops, minor=chance.choice([1, 2]), **ALICE)
        reply = nfs4.Reader(sender.post(request).receive_result())
        status, _, done = reply.many("IsI")
        statuses.add(status)
        if not done or reply.many("II") != [53, 0]:
            sender = Client(shared_cluster.port)
    assert 0 in statuses and len(statuses) > 15, "the mutations do not reach the operations"


def test_a_name_too_long_is_refused_by_every_operation(client, home):
    longest = "n" * client.stat(home)["maxname"]
    assert len(longest) == 255
    client.put(f"{home}/{longest}", b"fits")
    for name in (longest + "n", "n" * 4096):
        for ops in ([nfs4.lookup(name)], [nfs4.mkdir(name)], [nfs4.symlink(name, "target")],
                    [nfs4.open_(name)], [nfs4.open_(name, create=0o644)], [nfs4.remove(name)],
                    [SAVEFH, nfs4.rename(longest, name)], [SAVEFH, nfs4.rename(name, "short")],
                    [nfs4.lookup(longest), SAVEFH, *walk(home), nfs4.link(name)]):
            assert client.attempt(*walk(home), *ops) == "NAMETOOLONG"
    assert client.names(home) == [longest]


@pytest.mark.parametrize("name", ["", ".", "..", "a/b", "a\0b"])
def test_a_name_that_no_path_can_reach_is_refused(client, home, name):
    for making in (nfs4.mkdir(name), nfs4.open_(name, create=0o644)):
        assert client.attempt(*walk(home), making) in ("INVAL", "BADNAME", "BADCHAR")
    assert client.names(home) == []


def test_a_name_need_not_be_utf_8_and_the_server_says_so(client, home):
    client.run(*walk(home), nfs4.mkdir(b"caf\xe9"), *walk(home), nfs4.lookup(b"caf\xe9"))
    charset = [0, 0, 1 << 76 - 64]
    assert client.run(*walk(home), op(9, pack("IIII", 3, *charset), "bs"))[-1] == [
        charset, pack("I", 1)]


def test_a_made_up_or_outlived_handle_is_refused(client, home):
    handle = client.run(*walk(home), nfs4.mkdir("dir"), GETFH)[-1]
    client.run(*walk(home), nfs4.remove("dir"), nfs4.mkdir("dir"))
    assert client.attempt(nfs4.putfh(handle), GETATTR) == "STALE"
    for bad in (b"", handle[:-1], handle + b"x", b"\xff" * len(handle)):
        assert client.attempt(nfs4.putfh(bad), GETATTR) == "BADHANDLE"


@pytest.mark.parametrize("program, version, answer", [
    (100003, 2, [2, 4, 4]), (100003, 3, [2, 4, 4]), (100005, 3, [1])])
def test_an_older_protocol_is_told_what_is_served(shared_cluster, program, version, answer):
    connection = Connection(shared_cluster.port)
    with connection.socket:
        connection.send(pack("IIIIIIIsIs", 1, 0, 2, program, version, 0, 0, b"", 0, b""))
        assert connection.receive().many("IIs" + "I" * len(answer))[3:] == answer


@pytest.mark.parametrize("minor", [0, 3])
def test_another_minor_version_gets_a_mismatch(client, minor):
    request = nfs4.Request([], nfs4.compound([nfs4.PUTROOTFH], minor=minor))
    assert client.post(request).receive_result() == pack("IsI", 10021, "", 0)


# Of RFC 8881's and RFC 7862's tables. The first are those of 4.0 alone, then the optional ones.
NOT_OFFERED_IN_4_1 = {20, 30, 35, 36, 39} | {7, 8, 19, 46, 48, 56}
NOT_OFFERED_IN_4_2 = NOT_OFFERED_IN_4_1 | {60, 61, 63, 66, 67, 68, 70}


@pytest.mark.parametrize("minor, last, expected", [(1, 58, NOT_OFFERED_IN_4_1),
                                                   (2, 75, NOT_OFFERED_IN_4_2)])
def test_only_optional_operations_are_not_supported(client, minor, last, expected):
    statuses = {}
    for number in range(80):
        request = client.prepare(op(number, bytes(200)), minor=minor)
        status = nfs4.Reader(client.post(request).receive_result()).one("I")
        statuses.setdefault(nfs4.STATUS_NAMES.get(status), set()).add(number)
    assert statuses["NOTSUPP"] == expected
    assert statuses["OP_ILLEGAL"] == {0, 1, 2, *range(last + 1, 80)}
    assert 54 in statuses["INVAL"]  # SET_SSV


def test_every_required_attribute_is_given(client, home):
    required = [2**12 - 1 | 1 << 19, 0, 1 << 75 - 64]
    asking = op(9, pack("IIII", 3, *required), "bs")
    for path in ("/", "/data", home):
        given, values = client.run(*walk(path), asking)[-1]
        supported = nfs4.Reader(values).one("b")
        assert given == required == [a & b for a, b in zip(supported, required)]


def test_a_mode_with_undefined_bits_is_refused(client, home):
    for bad in (nfs4.setattr_(mode=0o40755), nfs4.mkdir("dir", 0o10000),
                nfs4.open_("file", create=0o100644)):
        assert client.attempt(*walk(home), bad) == "INVAL"
    assert (client.stat(home)["mode"], client.names(home)) == (0o777, [])


@pytest.mark.parametrize("kind, device", [(3, 8 << 32 | 1), (4, 1 << 32 | 3), (6, 0), (7, 0)],
                         ids=["block", "character", "socket", "fifo"])
def test_a_special_file_is_kept_and_holds_no_data(client, home, kind, device):
    making = op(6, pack("Ixsx", kind, pack("Q", device) if device else b"", "special",
                        nfs4.attributes(mode=0o666)), "IQQb")
    assert client.attempt(*walk(home), making, *walk(home), nfs4.remove("special"),
                          **ALICE) == ("PERM" if device else "OK")
    made = client.run(*walk(home), making, GETATTR)[-1]
    assert (made["type"], made["device"], made["mode"]) == (kind, device, 0o666)
    assert client.attempt(*walk(home), nfs4.open_("special")) == "WRONG_TYPE"
    for io in (nfs4.read(0, 1), nfs4.write(0, b"x"), nfs4.layoutget(nfs4.ANONYMOUS)):
        assert client.attempt(*walk(f"{home}/special"), io) == "WRONG_TYPE"


def test_a_listing_shows_each_lasting_name_once_while_others_come_and_go(client, home):
    lasting = [f"lasting{n}".ljust(200, "-") for n in range(120)]
    for name in lasting:
        client.run(*walk(home), nfs4.mkdir(name))
    listed, at_end = [], False
    while not at_end:
        page, at_end = client.run(*walk(home), nfs4.readdir(listed[-1][0] if listed else 0))[-1]
        listed += page
        client.run(*walk(home), nfs4.remove(listed[-1][1]))  # The one to resume after.
        for n in range(5):
            client.run(*walk(home), nfs4.mkdir(f"new{len(listed)}.{n}"))
    assert sorted(name for _, name in listed if name.startswith("lasting")) == sorted(lasting)
    cookies = {name: cookie for cookie, name in listed}
    assert len(set(cookies.values())) == len(listed)
    assert all(2 < cookie < 2**63 for cookie in cookies.values())
    again = client.run(*walk(home), nfs4.readdir())[-1][0]
    assert all(cookies[name] == cookie for cookie, name in again if name.startswith("lasting"))


def test_a_file_is_guarded_by_its_mode(client, home):
    path = f"{home}/file"
    client.put(path, b"secret", 0o640)
    client.run(*walk(path), nfs4.setattr_(owner="1000", group="50"))
    member = {"uid": 1001, "gid": 50}
    for who, reading, writing in ((ALICE, "OK", "OK"), (member, "OK", "ACCESS"),
                                  (BOB, "ACCESS", "ACCESS")):
        assert client.attempt(*walk(path), nfs4.read(0, 9), **who) == reading
        assert client.attempt(*walk(path), nfs4.write(0, b"s"), **who) == writing
        assert client.attempt(*walk(path), nfs4.setattr_(size=6), **who) == writing
        for access, outcome in ((nfs4.READ, reading), (nfs4.WRITE, writing)):
            assert client.attempt(*walk(home), nfs4.open_("file", access), nfs4.close(),
                                  **who) == outcome
    # A write layout holds the ids that write the data files, so a reader must not get one.
    assert client.attempt(*walk(home), nfs4.open_("file", nfs4.READ),
                          nfs4.layoutget(CURRENT_STATEID), **member) in ("ACCESS", "OPENMODE",
                                                                         "BADIOMODE")
    assert client.attempt(*walk(path), nfs4.setattr_(mode=0o666), **member) == "PERM"
    assert client.attempt(*walk(path), nfs4.setattr_(owner="1001"), **ALICE) == "PERM"
    assert client.attempt(*walk(path), nfs4.setattr_(group="51"), **ALICE) == "PERM"
    found = client.stat(path)
    assert (found["mode"], found["owner"], found["group"]) == (0o640, b"1000", b"50")
    assert client.get(path) == b"secret"


def test_a_directory_is_guarded_by_its_mode(client, home):
    client.run(*walk(home), nfs4.mkdir("dir", 0o700), nfs4.mkdir("hers"), **ALICE)
    inside = walk(f"{home}/dir")
    changes = ([nfs4.remove("hers")], [SAVEFH, nfs4.rename("hers", "his")])
    for ops in ([nfs4.lookup("hers")], [nfs4.readdir()], *changes):
        assert client.attempt(*inside, *ops, **BOB) == "ACCESS"
    client.run(*inside, nfs4.setattr_(mode=0o755), **ALICE)
    for ops in ([nfs4.mkdir("his")], [nfs4.open_("his", create=0o644)], *changes):
        assert client.attempt(*inside, *ops, **BOB) == "ACCESS"
    client.run(*inside, nfs4.setattr_(mode=0o1777), **ALICE)
    for ops in changes:
        assert client.attempt(*inside, *ops, **BOB) in ("PERM", "ACCESS")
    client.run(*inside, nfs4.mkdir("his"), **BOB)
    assert client.names(f"{home}/dir") == ["hers", "his"]


def low_port(address):
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    for port in range(700, 1024):
        with socket.socket(family) as probe, suppress(OSError):
            probe.bind((address, port))
            return address, port
    pytest.skip("binding a port below 1024 needs root")


def test_a_volume_serves_only_the_networks_that_it_allows(make_cluster):
    allowed_source, stranger_source = low_port("127.0.1.1"), low_port("127.0.2.1")
    cluster = make_cluster(nodes=1, data_servers=1)
    cluster.run("volume", "create", "team", "--mode", "777", "--allow", "127.0.1.0/24")
    team = nfs4.putfh(Client(cluster.port).run(*walk("/team"), GETFH)[-1])
    cluster.down()
    config = cluster.dir / "mds1" / "config"
    config.write_text(config.read_text().replace("open_networks", "# open_networks"))
    cluster.up()

    allowed = Client(cluster.port, allowed_source)
    assert allowed.names("/") == ["team"]
    assert allowed.attempt(*walk("/data")) in ("NOENT", "ACCESS")
    squashed = allowed.run(team, nfs4.mkdir("dir"), GETATTR)[-1]
    assert (squashed["owner"], squashed["group"]) == (b"65534", b"65534")
    cluster.run("export", "add", "data", "127.0.0.0/8", "--insecure")
    for refused in (Client(cluster.port, stranger_source), Client(cluster.port, ("127.0.1.1", 0))):
        assert refused.attempt(*walk("/team")) in ("NOENT", "ACCESS", "PERM")
        assert refused.attempt(team, nfs4.readdir()) in ("STALE", "ACCESS", "PERM")
    cluster.run("volume", "set", "team", "--allow", "none")
    assert allowed.attempt(team, nfs4.readdir()) in ("STALE", "ACCESS")


def test_ipv6_serves_for_mounts_rules_and_data_servers(make_cluster):
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("there is no IPv6 loopback")
    cluster = make_cluster(nodes=1, data_servers=1)
    cluster.run("ds", "remove", "ds1")
    port = cluster.data_port("ds1")
    for name, key in (("ds1", "listen"), ("mds1", "own_nfs")):
        config = cluster.dir / name / "config"
        config.write_text(config.read_text().replace(f"{key} = 127.0.0.1", f"{key} = [::1]"))
        cluster.kill(name)
        cluster.restart(name)
    cluster.leader()
    wait_until(lambda: not cluster.run("ds", "add", "six", f"pontoon://[::1]:{port}",
                                       expect=None).returncode, "the data server")
    Client(cluster.port).put("/data/file", b"over IPv6")

    with pytest.raises(nfs4.Refused, match="ACCESS"):
        Client(cluster.own_nfs_port("mds1"), ("::1", 0))
    cluster.run("volume", "set", "data", "--allow", "::1/128")
    client = Client(cluster.own_nfs_port("mds1"), low_port("::1"))
    assert client.get("/data/file") == b"over IPv6"
    opened, handle = client.run(*walk("/data"), nfs4.open_("file", nfs4.READ), GETFH)[-2:]
    layout = client.run(nfs4.putfh(handle), nfs4.layoutget(opened, mode=nfs4.READ))[-1]
    assert client.run(nfs4.getdeviceinfo(layout.device))[0][:2] == (
        b"tcp6", b"::1.%d.%d" % divmod(port, 256))
