"""NFSv4 ACLs on the wire. Entries are written as nfs4_acl(5) has them."""

import random

import pytest

import nfs4
from cluster import with_settings
from nfs4 import GETATTR, GETFH, Client, Op, op, pack, putfh, walk

ALICE, BOB = {"uid": 1000, "gid": 1000}, {"uid": 1001, "gid": 1001}
CAROL = {"uid": 1002, "gid": 50}
FLAGS = {"f": 1, "d": 2, "n": 4, "i": 8, "S": 16, "g": 64}
RIGHTS = {"r": 1, "w": 2, "a": 4, "x": 0x20, "D": 0x40, "d": 0x10000, "t": 0x80, "T": 0x100,
          "c": 0x20000, "C": 0x40000, "o": 0x80000, "y": 0x100000}
ACL, MODE, MODE_UMASK = 12, 33, 81


def fattr(values):
    bits = sum(1 << number for number in values)
    return pack("IIIIs", 3, *(bits >> shift & 0xffffffff for shift in (0, 32, 64)),
                b"".join(values[number] for number in sorted(values)))


def encode(text):
    entries = [entry.split(":") for entry in text.split()]
    return pack("I", len(entries)) + b"".join(
        pack("IIIs", "ADU".index(kind), sum(map(FLAGS.get, flags)), sum(map(RIGHTS.get, rights)),
             who) for kind, flags, who, rights in entries)


def decode(reply):
    def letters(table, bits):
        return "".join(letter for letter, bit in table.items() if bits & bit)
    body = nfs4.Reader(reply.many("bs")[1])
    return " ".join(f"{'AD'[kind]}:{letters(FLAGS, flags)}:{who.decode()}:{letters(RIGHTS, rights)}"
                    for kind, flags, rights, who in (body.many("IIIs")
                                                     for _ in range(body.one("I"))))


GET_ACL = Op(pack("III", 9, 1, 1 << ACL), decode)


def set_acl(text):
    return op(34, nfs4.ANONYMOUS + fattr({ACL: encode(text)}), "b")


def masked(mode, umask=0o022):
    return {MODE_UMASK: pack("II", mode, umask)}


@pytest.fixture(scope="module")
def cluster(make_module_cluster):
    return make_module_cluster(nodes=1, data_servers=1)


class Node:
    """A file or directory of Alice's."""

    def __init__(self, client, handle):
        self.client, self.at = client, putfh(handle)

    def ask(self, *ops, user=ALICE):
        return self.client.exchange(self.client.prepare(self.at, *ops, minor=2, **user))

    def may(self, user, *ops):
        outcome = self.ask(*ops, user=user).outcome
        assert outcome in ("OK", "ACCESS", "PERM")
        return outcome == "OK"

    def run(self, *ops):
        return self.ask(*ops).checked()[-1]

    def mkdir(self, name, values):
        making = op(6, pack("Isx", nfs4.DIRECTORY, name, fattr(values)), "IQQb")
        return Node(self.client, self.run(making, GETFH))

    def create(self, name, values):
        opening = Op(pack("IIIIQsIIxIs", 18, 0, nfs4.BOTH, 0, 0, "opener", 1, 1, fattr(values), 0,
                          name), nfs4.open_("").decode)
        return Node(self.client, self.run(opening, nfs4.close(), GETFH))

    def rights(self, user):
        """Of a file, by ACCESS."""
        granted = self.ask(op(3, pack("I", 0x25), "II"), user=user).checked()[-1][1]
        return "".join(letter for letter, bit in zip("rwx", (1, 4, 0x20)) if granted & bit)

    acl = property(lambda self: self.run(GET_ACL))
    mode = property(lambda self: self.run(GETATTR)["mode"])


@pytest.fixture
def home(cluster, request):
    client = Client(cluster.port)
    data = Node(client, client.run(*walk("/data"), GETFH)[-1])
    return data.mkdir(request.node.name, masked(0o777))


def test_every_mode_has_a_list_that_means_the_same(home):
    file = home.create("f", masked(0o666))
    assert file.acl == "A::OWNER@:rwatTcCy A::GROUP@:rtcy A::EVERYONE@:rtcy"
    for mode in random.Random(1).sample(range(0o1000), 60):
        plain = file.run(nfs4.setattr_(mode=mode), GET_ACL)
        assert file.run(nfs4.setattr_(mode=0o4000), set_acl(plain + " A::7:r"),
                        GETATTR)["mode"] == 0o4000 | mode
        assert [file.rights(user) for user in (ALICE, {"uid": 5, "gid": 1000}, BOB)] == [
            "".join(letter for letter, bit in zip("rwx", (4, 2, 1)) if mode >> shift & bit)
            for shift in (6, 3, 0)]
        file.run(set_acl(plain))


def test_the_first_entry_that_speaks_decides_opens_io_and_layouts(home):
    file = home.create("f", masked(0o600))
    file.run(nfs4.write(0, b"content"))
    text = "A::OWNER@:rwa D::1002:wa A:g:50:rwa A::1001:r D::1001:r"
    file.run(set_acl(text))
    assert (file.acl, file.mode) == (text, 0o600)
    for user, rights in ((BOB, "r"), (CAROL, "r"), ({"uid": 9, "gid": 50}, "rw"),
                         ({"uid": 50, "gid": 1001}, "")):
        assert file.rights(user) == rights
        assert file.may(user, nfs4.read(0, 1)) == ("r" in rights)
        assert file.may(user, nfs4.write(0, b"c")) == ("w" in rights)
        assert file.may(user, nfs4.setattr_(size=7)) == ("w" in rights)
        assert home.may(user, nfs4.open_("f"), nfs4.close()) == ("w" in rights)
    opened = home.run(nfs4.open_("f"))
    assert file.ask(nfs4.layoutget(opened), user=BOB).outcome == "LAYOUTUNAVAILABLE"
    assert file.may(BOB, nfs4.layoutget(opened, mode=nfs4.READ, length=1))
    file.run(set_acl(""))
    assert (file.mode, file.rights(BOB)) == (0, "")


def test_a_change_of_mode_limits_named_users_and_keeps_what_is_passed_on(home):
    home.run(set_acl("A:fd:1001:rwax D::1002:r A:fd:OWNER@:rwax A::EVERYONE@:rwax"),
             nfs4.setattr_(mode=0o750))
    changed = ("A::OWNER@:rwaxtTcCy A:fdi:1001:rwax A::1001:rx D::1002:r A:fdi:OWNER@:rwax "
               "A::GROUP@:rxtcy A::EVERYONE@:tcy")
    assert (home.acl, home.mode) == (changed, 0o750)
    assert home.may(BOB, nfs4.readdir()) and not home.may(BOB, nfs4.mkdir("his"))
    assert home.run(nfs4.setattr_(mode=0o750), GET_ACL) == changed
    home.run(nfs4.setattr_(mode=0o700))
    assert not home.may(BOB, nfs4.readdir())


def test_an_inherited_refusal_of_everyone_outweighs_the_mode(home):
    home.run(set_acl("A::OWNER@:rwax A:f:1001:rwa D:f:EVERYONE@:rwax"))
    file = home.create("f", masked(0o666))
    assert [file.rights(user) for user in (ALICE, BOB, CAROL)] == ["rw", "rw", ""]


def test_entries_are_inherited_as_their_flags_say(home):
    home.run(set_acl("A:fd:OWNER@:rwax A:f:1:r A:d:2:r A:fdn:3:r A:fn:4:r A:fdi:5:rwax A::6:r"))
    file, directory = home.create("f", masked(0o666)), home.mkdir("d", masked(0o777))
    assert (file.acl, file.mode) == ("A::OWNER@:rwa A::1:r A::3:r A::4:r A::5:rwa", 0o600)
    assert directory.acl == "A:fd:OWNER@:rwax A:fi:1:r A:d:2:r A::3:r A:fd:5:rwax"
    assert directory.create("f", {}).acl == "A::OWNER@:rwax A::1:r A::5:rwax"
    assert home.create("private", masked(0o600)).acl == "A::OWNER@:rwa"
    assert home.create("given", {ACL: encode("A::9:r")}).acl == "A::9:r"
    by_mode = home.create("by mode", {MODE: pack("I", 0o644)})
    assert (by_mode.mode, by_mode.rights({"uid": 5, "gid": 5})) == (0o644, "r")

    home.run(set_acl("A::OWNER@:rwax A:fdg:50:rwax"))
    shared = home.create("shared", masked(0o666, 0o077))
    assert (shared.mode, shared.rights(CAROL), shared.rights(BOB)) == (0o600, "rw", "")


def test_names_are_added_and_removed_by_their_own_rights(home):
    for name, acl in (("plain", "A::OWNER@:r"), ("free", "A::1002:d"), ("kept", "D::1001:d")):
        home.create(name, {ACL: encode(acl)})
    home.run(set_acl("A::EVERYONE@:rx A::OWNER@:wa A::1001:w A::1002:a"))
    assert not home.may(BOB, nfs4.mkdir("d")) and home.may(CAROL, nfs4.mkdir("d"))
    assert not home.may(CAROL, nfs4.symlink("l", "x")) and home.may(BOB, nfs4.symlink("l", "x"))
    assert not home.may(CAROL, nfs4.remove("plain")) and home.may(CAROL, nfs4.remove("free"))
    assert not home.may(BOB, nfs4.remove("kept")) and home.may(BOB, nfs4.remove("plain"))
    assert not home.may(BOB, nfs4.SAVEFH, nfs4.rename("l", "kept"))
    home.run(set_acl("A::EVERYONE@:rx D::1001:D A::1001:w A::1002:D"))
    assert not home.may(BOB, nfs4.remove("l")) and home.may(CAROL, nfs4.remove("kept"))


def test_only_the_owner_and_those_whom_it_names_change_a_list_or_an_owner(home):
    file = home.create("f", {ACL: encode("A::EVERYONE@:rwa A::1002:Co")})
    for change in (set_acl("A::1001:C"), nfs4.setattr_(mode=0o777), nfs4.setattr_(owner="1001")):
        assert not file.may(BOB, change)
    assert not file.may(CAROL, nfs4.setattr_(owner="1001"))
    assert file.acl == "A::EVERYONE@:rwa A::1002:Co"
    assert file.may(CAROL, nfs4.setattr_(mode=0o6755)) and file.mode == 0o755
    assert file.may(CAROL, nfs4.setattr_(owner="1002", group="50"))
    assert not file.may(ALICE, set_acl("A::1000:r"))


def test_a_bad_list_changes_nothing_and_the_longest_survives_changes_of_mode(home):
    longest = " ".join(f"A:fd:{n}:rwaxd" for n in range(1, 129))
    home.run(set_acl(longest))
    for text, status in ((longest + " A::0:r", 28), ("A::alice@example:r", 10039), ("A:::r", 22),
                         ("U:S:1:r", 10032), ("A:i:1:r", 10032)):
        assert home.ask(set_acl(text)).status == status
    assert home.ask(op(34, nfs4.ANONYMOUS + fattr({ACL: pack("II", 1, 0)}))).outcome == "BADXDR"
    assert home.ask(op(34, nfs4.ANONYMOUS + fattr(masked(0o777)))).outcome == "INVAL"
    assert home.acl == longest
    for mode in (0o124, 0o750, 0o700):
        assert home.run(nfs4.setattr_(mode=mode), GETATTR)["mode"] == mode
    assert len(home.mkdir("d", {MODE: pack("I", 0o124)}).acl.split()) == 261


def test_lists_are_in_snapshots_restores_and_diffs_and_survive_a_restart(cluster):
    def acl(path):
        return client.run(*walk(f"/kept/{path}"), GET_ACL)[-1]

    cluster.run("volume", "create", "kept")
    client = Client(cluster.port)
    client.run(*walk("/kept"), set_acl("A::OWNER@:rwax A::1001:rwax"), nfs4.mkdir("d"),
               set_acl("A:f:1001:r"), nfs4.open_("f", create=0o640), nfs4.close())
    before = acl("d"), acl("d/f")
    cluster.run("snapshot", "create", "kept@s")
    client.run(*walk("/kept/d/f"), set_acl(before[1].replace("1001", "1002")))
    assert [each["path"] for each in cluster.json("snapshot", "diff", "kept@s", "kept")] == ["/d/f"]
    cluster.run("snapshot", "restore", "kept@s", "/d", "--to", "/kept/back")
    cluster.run("volume", "set", "kept", "--mode", "700")
    cluster.restart_all()
    assert (acl("back"), acl("back/f")) == (acl(".snapshot/s/d"), acl(".snapshot/s/d/f")) == before
    assert client.attempt(*walk("/kept"), nfs4.readdir(), **BOB) == "ACCESS"
    cluster.run("fsck")


def test_the_server_finds_a_users_groups_past_sixteen(make_cluster, tmp_path, monkeypatch):
    (tmp_path / "passwd").write_text("bob:x:1001:1001::/:/bin/false\n")
    (tmp_path / "group").write_text("root:x:0:bob\n" + "".join(
        f"g{gid}:x:{gid}:bob\n" for gid in range(5000, 5400)))
    cluster = make_cluster(nodes=1, data_servers=1, sanitized=False)
    cluster.run("volume", "create", "team", "--owner", "0:5399", "--mode", "770")
    cluster.run("volume", "create", "wheel", "--owner", "0:0", "--mode", "770")
    assert Client(cluster.port).attempt(*walk("/team"), nfs4.readdir(), **BOB) == "ACCESS"
    monkeypatch.setenv("LD_PRELOAD", "libnss_wrapper.so")
    monkeypatch.setenv("NSS_WRAPPER_PASSWD", str(tmp_path / "passwd"))
    monkeypatch.setenv("NSS_WRAPPER_GROUP", str(tmp_path / "group"))
    config = cluster.dir / "mds1" / "config"
    config.write_text(config.read_text().replace("127.0.0.0/8", "127.0.0.1/32"))
    with_settings(cluster, server_groups="true")
    cluster.run("export", "add", "wheel", "127.0.1.1", "--insecure")
    client, squashed = Client(cluster.port), Client(cluster.port, ("127.0.1.1", 0))
    assert client.attempt(*walk("/team"), nfs4.readdir(), **BOB) == "OK"
    assert client.attempt(*walk("/team"), nfs4.readdir(), **ALICE) == "ACCESS"
    assert client.attempt(*walk("/wheel"), nfs4.readdir(), **BOB) == "OK"
    assert squashed.attempt(*walk("/wheel"), nfs4.readdir(), **BOB) == "ACCESS"
