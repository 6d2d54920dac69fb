"""Export rules, as hosts on other loopback addresses meet them."""

import itertools

import pytest

import nfs4
from cluster import wait_until
from nfs3 import DataServers
from nfs4 import GETATTR, GETFH, SAVEFH, Client, op, pack, putfh, walk

ALICE, BOB = {"uid": 1000, "gid": 1000}, {"uid": 1001, "gid": 1001}
NUMBERS = itertools.count(1)


@pytest.fixture(scope="module")
def cluster(make_module_cluster):
    """Only 127.0.0.1 may use every volume."""
    made = make_module_cluster(nodes=1, data_servers=1)
    made.down()
    config = made.dir / "mds1" / "config"
    config.write_text("recall_time = 50ms\n"
                      + config.read_text().replace("127.0.0.0/8", "127.0.0.1/32"))
    return made.up()


class Team:
    """A volume with the file "f" and the snapshot "s", and a network that is its own."""

    def __init__(self, cluster):
        number = next(NUMBERS)
        self.cluster, self.name = cluster, f"team{number}"
        self.network, self.host = f"127.0.{number}.0/24", f"127.0.{number}.1"
        cluster.run("volume", "create", self.name, "--mode", "777")
        self.admin = Client(cluster.port)
        self.admin.put(f"/{self.name}/f", b"content", 0o666)
        cluster.run("snapshot", "create", f"{self.name}@s")
        self.root, self.file = self.handle(""), self.handle("f")

    def handle(self, path):
        return putfh(self.admin.run(*walk(f"/{self.name}/{path}"), GETFH)[-1])

    def export(self, *options):
        self.cluster.run("export", "add", self.name, self.network, "--insecure", *options)

    def client(self):
        return Client(self.cluster.port, (self.host, 0))

    def is_untouched(self):
        return (self.admin.names(f"/{self.name}") == ["f"]
                and self.admin.get(f"/{self.name}/f") == b"content")


@pytest.fixture
def team(cluster):
    return Team(cluster)


def outcome(client, *ops, **cred):
    return client.exchange(client.prepare(*ops, minor=2, **cred)).outcome


def clone(source=nfs4.ANONYMOUS):
    return op(71, pack("xxQQQ", source, nfs4.ANONYMOUS, 0, 0, 0))


def test_rules_are_added_replaced_listed_and_removed(cluster, team):
    def rules(*volume):
        return [(rule["network"], rule["read_only"], rule["no_root_squash"], rule["insecure"])
                for rule in cluster.json("export", "list", *volume) if rule["volume"] == team.name]

    cluster.run("volume", "set", team.name, "--allow", "10.0.1.7/24")
    cluster.run("export", "add", team.name, "fd00::/64", "--no-root-squash", "--insecure")
    cluster.run("export", "add", team.name, "10.0.1.0/24", "--ro")
    both = [("fd00::/64", False, True, True), ("10.0.1.0/24", True, False, False)]
    assert rules() == rules(team.name) == both
    assert "read-only" in cluster.run("export", "list").stdout
    assert "export list" in cluster.fails("export", "remove", team.name, "10.0.0.0/16")
    assert "no volume" in cluster.fails("export", "add", "absent", "10.0.0.0/16")
    assert "network" in cluster.fails("export", "add", team.name, "10.0.0/16", expect=2)
    cluster.run("export", "remove", team.name, "fd00::/64")
    cluster.run("clone", f"{team.name}@s", "twin")
    assert rules() == both[1:]
    assert cluster.json("volume", "show", "twin")["allow"] == ["10.0.1.0/24"]

    full = [f"10.1.{n}.0/24" for n in range(64)]
    assert cluster.api("PATCH", f"/v1/volumes/{team.name}", {"allow": full}).status == 200
    assert "up to 64" in cluster.fails("export", "add", team.name, "10.2.0.0/16")


def test_a_host_that_no_volume_allows_makes_no_state_and_ends_none(cluster, team):
    for n in range(130):  # More than one step looks at.
        assert cluster.api("POST", "/v1/volumes", {"name": f"filler{n}"}).status == 201
    victim = Client(cluster.port, owner="victim")
    before = len(cluster.json("client", "list"))
    stranger = nfs4.Connection(cluster.port, (team.host, 0))
    channel = pack("IIIIIII", 0, 4096, 4096, 4096, 16, 1, 0)
    for call in (op(42, pack("QsIII", 1, "victim", 0, 0, 0)),
                 op(43, pack("QIIxxIII", victim.id, 2, 0, channel, channel, 0x40000000, 1, 0)),
                 op(41, pack("xII", victim.session, 3, 0)),
                 op(44, victim.session), op(57, pack("Q", victim.id))):
        stranger.send(nfs4.compound([call]))
        assert nfs4.STATUS_NAMES[stranger.receive_status()] == "ACCESS"
    cluster.run("export", "add", "filler129", team.network)
    with pytest.raises(nfs4.Refused, match="ACCESS"):  # Its port is too high.
        team.client()
    assert len(cluster.json("client", "list")) == before
    assert victim.attempt(team.root) == "OK"
    cluster.run("export", "add", "filler129", team.network, "--insecure")
    assert team.client().names("/") == ["filler129"]


def test_no_handle_of_a_forbidden_volume_works(cluster, team):
    own = Team(cluster)
    own.export("--no-root-squash")
    client = own.client()
    assert client.names("/") == [own.name]
    assert outcome(client, *walk(f"/{team.name}")) == "ACCESS"
    for path in ("", "f", ".snapshot", ".snapshot/s", ".snapshot/s/f"):
        assert outcome(client, own.handle(path), GETATTR) == "OK"
        for use in ([GETATTR], [nfs4.read(0, 9)], [nfs4.write(0, b"x")], [nfs4.remove("f")],
                    [SAVEFH, own.root, nfs4.link("taken")], [SAVEFH, own.file, clone()],
                    [SAVEFH, own.root, nfs4.rename("f", "taken")]):
            assert outcome(client, team.handle(path), *use) == "ACCESS"
    assert team.is_untouched() and own.is_untouched()


def test_a_read_only_rule_refuses_every_change_even_under_an_earlier_open(team):
    team.export("--no-root-squash")
    client = team.client()
    file, opened = client.open(f"/{team.name}/f")
    team.export("--no-root-squash", "--ro")
    for ops in ([file, nfs4.write(0, b"x", opened)], [file, nfs4.setattr_(opened, size=0)],
                [file, nfs4.layoutget(opened)], [file, op(62, pack("xQQ", opened, 0, 9))],
                [file, op(73, pack("Iss", 0, "key", "value"))],
                [team.handle(".snapshot/s/f"), SAVEFH, file, clone()],
                [team.root, nfs4.open_("f")], [team.root, nfs4.open_("new", create=0o644)],
                [team.root, nfs4.mkdir("new")], [team.root, nfs4.remove("f")],
                [team.root, SAVEFH, nfs4.rename("f", "g")],
                [file, SAVEFH, team.root, nfs4.link("g")]):
        assert outcome(client, *ops) == "ROFS"
    assert client.get(f"/{team.name}/f") == b"content"
    client.run(file, nfs4.close(opened))
    assert team.is_untouched()


def test_the_longest_prefix_decides_whether_root_is_squashed(cluster, team):
    team.admin.put(f"/{team.name}/secret", b"root's", 0o600)
    team.export("--no-root-squash")
    client = team.client()
    file, opened = client.open(f"/{team.name}/secret")
    assert client.attempt(file, nfs4.read(0, 9, opened)) == "OK"
    cluster.run("export", "add", team.name, team.host, "--insecure")
    assert client.attempt(file, nfs4.read(0, 9, opened)) == "ACCESS"
    assert client.attempt(file, nfs4.write(0, b"x", opened)) == "ACCESS"
    assert client.attempt(file, nfs4.layoutget(opened)) == "LAYOUTUNAVAILABLE"
    assert client.run(team.root, nfs4.mkdir("d"), GETATTR)[-1]["owner"] == b"65534"
    assert team.admin.get(f"/{team.name}/secret") == b"root's"


@pytest.mark.parametrize("change", ["remove", "read-only", "allow none"])
def test_a_layout_that_the_rules_no_longer_allow_is_fenced(cluster, team, change):
    team.export()
    client, servers = team.client(), DataServers(team.admin)
    file, opened = client.open(f"/{team.name}/f")
    layout = client.run(file, nfs4.layoutget(opened))[-1]
    assert servers.write(layout, 0, b"content") == ["OK"]
    if change == "remove":
        cluster.run("export", "remove", team.name, team.network)
    elif change == "read-only":
        team.export("--ro")
    else:
        cluster.run("volume", "set", team.name, "--allow", "none")
    assert client.attempt(file, nfs4.write(0, b"x", opened)) in ("ACCESS", "ROFS")
    wait_until(lambda: servers.write(layout, 0, b"content") == ["ACCESS"], "the fence")
    assert team.is_untouched()


def test_a_layout_goes_only_to_a_user_who_may_read_or_write(team):
    client = team.admin
    opened, handle = client.run(team.root, nfs4.open_("hers", create=0o640), GETFH, **ALICE)[-2:]
    file = putfh(handle)
    client.run(file, nfs4.write(0, b"private", opened), **ALICE)

    def layouts(**user):
        return [client.attempt(file, nfs4.layoutget(opened, mode=mode, length=1), **user) == "OK"
                for mode in (nfs4.READ, nfs4.WRITE)]

    assert layouts(**BOB) == [False, False]
    assert layouts(uid=1001, gid=1000) == [True, False]
    assert layouts(**ALICE) == [True, True]
    client.run(file, nfs4.setattr_(mode=0o622), **ALICE)
    client = Client(team.cluster.port)
    opened = client.run(team.root, nfs4.open_("hers", nfs4.WRITE), **BOB)[-1]
    assert layouts(**BOB) == [False, False]
    assert client.attempt(file, nfs4.read(0, 9, opened), **BOB) == "ACCESS"
    assert client.attempt(file, nfs4.write(0, b"P", opened), **BOB) == "OK"
