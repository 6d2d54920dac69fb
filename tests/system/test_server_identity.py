"""Which directory is which data server: adding, removing, changing, and coming back empty."""

import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

import ganesha
import nfs4
from cluster import wait_until
from nfs4 import Client, getdeviceinfo, walk

MARKER = "pontoon-owner"
POOL_FILES = 256


@pytest.fixture
def small(make_cluster):
    return make_cluster(nodes=1, data_servers=2)


def url(cluster, name, host="127.0.0.1"):
    return f"pontoon://{host}:{cluster.data_port(name)}"


def server(cluster, name):
    return next(each for each in cluster.json("ds", "list") if each["name"] == name)


def files(cluster, name):
    return {path.name for path in (cluster.dir / name / "data" / "files").iterdir()}


def await_full_pools(cluster):
    wait_until(lambda: not cluster.json("job", "list"), "the pools to fill")


def swap_disk(cluster, name, put_aside, bring_back=None):
    home = cluster.dir / name
    cluster.kill(name)
    (home / "data").rename(home / put_aside)
    if bring_back:
        (home / bring_back).rename(home / "data")
    cluster.restart(name)


def test_a_directory_has_one_name_and_one_cluster(small, make_cluster):
    other = make_cluster(nodes=1, data_servers=0)
    alias = url(small, "ds1", "localhost")
    assert "already added, as 'ds1'" in small.fails("ds", "add", "twin", alias)
    assert "used by another cluster" in other.fails("ds", "add", "ds1", alias)
    nowhere = f"pontoon://127.0.0.1:{small.port + 48}"
    refusal = small.fails("ds", "add", "dead", nowhere)
    assert refusal.count(nowhere) == 1 and "refused" in refusal

    await_full_pools(small)
    assert len(files(small, "ds1")) == POOL_FILES + 1
    assert small.json("ds", "remove", "ds1")["swept"]
    assert files(small, "ds1") == set()
    with ThreadPoolExecutor() as pool:
        answers = pool.map(
            lambda host: other.api("POST", "/v1/data-servers",
                                   {"name": host, "url": url(small, "ds1", host)}).status,
            ["localhost", "127.0.0.1"])
    assert sorted(answers) == [201, 409]

    other.fails("ds", "add", "taken", url(small, "ds2"), "--take-over", expect=2)
    other.run("ds", "add", "taken", url(small, "ds2"), "--take-over", "--yes")
    wait_until(lambda: "another cluster" in server(small, "ds2").get("problem", ""), "the loser")
    assert "another cluster" in small.fails("ds", "set", "ds2", "--accept-empty", "--yes")
    assert not small.json("ds", "remove", "ds2")["swept"]
    assert MARKER in files(small, "ds2") and server(other, "taken")["state"] == "up"


def test_a_server_that_comes_back_empty_is_not_trusted(make_cluster):
    cluster = make_cluster(nodes=1, data_servers=1)
    Client(cluster.port).put("/data/old", b"precious")
    old = cluster.settled_segments("/data/old")[0]["copies"][0]["file"]
    assert "nothing to accept" in cluster.fails("ds", "set", "ds1", "--accept-empty", "--yes")

    swap_disk(cluster, "ds1", put_aside="disk")
    wait_until(lambda: server(cluster, "ds1")["empty"], "the loss to be noticed")
    assert server(cluster, "ds1")["state"] == "down"
    assert "came back empty" in cluster.run("ds", "list").stdout
    assert "ds set ds1 --accept-empty" in server(cluster, "ds1")["problem"]
    wait_until(lambda: "data-server-empty" in cluster.run("events").stdout, "the event")
    assert files(cluster, "ds1") == set()

    swap_disk(cluster, "ds1", put_aside="blank", bring_back="disk")
    wait_until(lambda: server(cluster, "ds1")["state"] == "up", "its return")
    assert cluster.run("fs", "get", "/data/old", "-").stdout == "precious"

    swap_disk(cluster, "ds1", put_aside="disk", bring_back="blank")
    wait_until(lambda: server(cluster, "ds1")["empty"], "the loss to be noticed")
    assert cluster.run("ds", "set", "ds1", "--accept-empty", expect=2).stdout == "/data/old\n"
    cluster.run("ds", "set", "ds1", "--accept-empty", "--yes")
    wait_until(lambda: server(cluster, "ds1")["state"] == "up", "its use")
    cluster.run("fs", "put", "-", "/data/new", stdin=b"new")
    assert cluster.run("fs", "get", "/data/new", "-").stdout == "new"
    assert old not in files(cluster, "ds1")
    assert Client(cluster.port).attempt(*walk("/data/old"), nfs4.read(0, 8)) == "IO"

    swap_disk(cluster, "ds1", put_aside="newer", bring_back="disk")
    wait_until(lambda: "given up" in server(cluster, "ds1").get("problem", ""), "the old disk")


def test_an_accepted_server_gets_its_copies_again(small):
    small.run("volume", "set", "data", "--copies", 2)
    await_full_pools(small)
    Client(small.port).put("/data/file", b"mirrored")
    small.check_copies("/data/file", b"mirrored", copies=2)
    swap_disk(small, "ds1", put_aside="disk")
    wait_until(lambda: server(small, "ds1")["empty"], "the loss to be noticed")
    small.run("ds", "set", "ds1", "--accept-empty", "--yes")
    wait_until(lambda: len(small.used_data_files()) == 2, "a second copy")
    small.check_copies("/data/file", b"mirrored", copies=2)


def test_swapped_disks_are_noticed(small):
    small.kill("ds1")
    shutil.move(small.dir / "ds1" / "data", small.dir / "ds2" / "first")
    swap_disk(small, "ds2", put_aside="second", bring_back="first")
    wait_until(lambda: "another data server's" in server(small, "ds2").get("problem", ""), "it")
    assert "as 'ds1'" in small.fails("ds", "set", "ds2", "--accept-empty", "--yes")


def test_servers_are_added_from_a_file_and_labelled(small, tmp_path):
    for name in small.data_servers:
        small.run("ds", "remove", name)
    listing = tmp_path / "servers"
    first = f"# rack 1\r\n\r\na {url(small, 'ds1')} --label host=h --advertise=rdma://127.0.0.1\r\n"
    listing.write_text(first + f"b {url(small, 'ds2')} host=h\n")
    assert "line 4" in small.fails("ds", "add", "--from", listing, expect=2)
    assert small.json("ds", "list") == []
    listing.write_text(first + f"b {url(small, 'ds1', 'localhost')}")
    assert "1 of 2 added" in small.fails("ds", "add", "--from", listing)
    listing.write_text(first + f"b {url(small, 'ds2')} --label host=h # spare")
    added = small.json("ds", "add", "--from", listing, "--label", "rack=r1")
    assert [each["labels"] for each in added] == [{"host": "h"}, {"host": "h", "rack": "r1"}]
    assert added[0]["addresses"][0] == "rdma://127.0.0.1:20049"

    changed = small.json("ds", "set", "b", "--label", "host=other", "--unlabel", "rack")
    assert changed["labels"] == {"host": "other"}
    small.fails("ds", "set", "b", expect=2)
    assert "no data server 'c'" in small.fails("ds", "set", "c", "--label", "a=b")
    small.run("volume", "set", "data", "--copies", 2)
    await_full_pools(small)
    Client(small.port).put("/data/file", b"on two hosts")
    assert len(small.settled_segments("/data/file")[0]["copies"]) == 2


def test_a_marker_that_cannot_be_read_is_not_taken_for_none(small):
    small.run("ds", "remove", "ds2")
    small.kill("ds1")
    small.run("ds", "remove", "ds1")
    marker = small.dir / "ds1" / "data" / "files" / MARKER
    marker.write_text("\ufeff" + marker.read_text())
    small.restart("ds1")
    wait_until(lambda: "--take-over" in small.fails("ds", "add", "a", url(small, "ds1")), "it")
    small.run("ds", "add", "a", url(small, "ds1"), "--take-over", "--yes")


def test_a_list_of_servers_is_read_however_it_was_saved(small, tmp_path):
    small.run("ds", "remove", "ds1")
    small.run("ds", "remove", "ds2")
    listing = tmp_path / "servers"
    text = (f"a {url(small, 'ds1')} --label \"host=a\"\u00a0--label room='Z\u00fcrich #2' # it's\n"
            f"b {url(small, 'ds2')} \\\n\t--label=host=b\n")
    for saved in (text.encode(), text.replace("\n", "\r").encode(), text.encode("utf-16"),
                  text.replace("\n", "\r\n").encode("utf-8-sig")):
        listing.write_bytes(saved)
        assert [each["labels"] for each in small.json("ds", "add", "--from", listing)] == [
            {"host": "a", "room": "Z\u00fcrich #2"}, {"host": "b"}]
        assert small.run("ds", "add", "--from", listing).stderr == ""
        listing.write_text(text.replace("host=b", "host=c"))
        assert "ds set b" in small.run("ds", "add", "--from", listing).stderr
        small.run("ds", "remove", "a")
        small.run("ds", "remove", "b")
    for saved, cause in ((text.replace("2'", "2").replace("it's", "").encode(), "line 1"),
                         (text.encode("latin-1"), "UTF-8"), (text.encode("utf-16-le"), "UTF-8")):
        listing.write_bytes(saved)
        assert cause in small.fails("ds", "add", "--from", listing, expect=2)
    assert small.json("ds", "list") == []


def test_a_label_that_is_not_what_was_meant_is_refused(small):
    for label in ("rack=r1,tier=flash", "rack=r1 tier=flash", "rack = r1", "rack=r1\r"):
        assert "one KEY=VALUE" in small.fails("ds", "set", "ds1", "--label", label)
    assert "only the key" in small.fails("ds", "set", "ds1", "--unlabel", "host=ds1", expect=2)
    assert server(small, "ds1")["labels"] == {"host": "ds1"}


def test_two_servers_on_one_machine_are_warned_of_until_labels_tell(small):
    for labels, warned in (((), True), (("--label", "host=ds1"), False)):
        small.run("ds", "remove", "ds2")
        warning = small.run("ds", "add", "ds2", url(small, "ds2"), *labels).stderr
        assert ("ds2 has the address of ds1" in warning) == warned


def test_a_changed_address_is_a_new_device(make_cluster):
    cluster = make_cluster(nodes=1, data_servers=1)
    client = Client(cluster.port, back_channel=True)
    client.put("/data/file", b"contents")
    file, opened = client.open("/data/file")

    def device():
        layout = client.run(file, nfs4.layoutget(opened, mode=nfs4.READ))[-1]
        client.run(file, nfs4.layoutreturn(layout.stateid))
        return layout.device

    old = device()
    assert client.run(getdeviceinfo(old, 4))[0][0] == b"tcp"
    cluster.run("ds", "set", "ds1", "--label", "a=b", "--advertise", "none")
    for bad in ("udp://127.0.0.1:1", "rdma://localhost:1", "tcp://0.0.0.0:1", "127.0.0.1:1"):
        assert "cannot advertise" in cluster.fails("ds", "set", "ds1", "--advertise", bad)
    assert device() == old

    tcp = f"tcp://127.0.0.1:{cluster.data_port('ds1')}"
    changed = cluster.json("ds", "set", "ds1", "--advertise", tcp,
                           "--advertise", "rdma://[::1]:258")
    assert changed["addresses"] == ["rdma://[::1]:258", tcp]
    assert client.await_callback()[1].many("Ibs")[2] == nfs4.pack("Ix", nfs4.FLEX_FILES, old)
    assert client.attempt(getdeviceinfo(old)) == "NOENT"
    new = device()
    cluster.restart_all()
    assert client.run(getdeviceinfo(new))[0][:2] == (b"rdma6", b"::1.1.2")
    assert cluster.run("fs", "get", "/data/file", "-").stdout == "contents"
    assert cluster.json("ds", "set", "ds1", "--advertise", "none")["addresses"] == [tcp]


def test_pontoon_ds_accepts_the_configuration_that_is_printed(small, tmp_path):
    def listen(which):
        path = tmp_path / "ds.conf"
        path.write_text(small.run("ds", "config", which).stdout.replace("/var/lib", str(tmp_path)))
        subprocess.run([small.programs / "pontoon-ds", "--config", path, "--check"], check=True)
        return path.read_text().splitlines()[1].removeprefix("listen = ")

    port = small.data_port("ds1")
    assert listen("ds1") == f"127.0.0.1:{port}"
    assert listen(url(small, "ds1", "localhost")) == f"0.0.0.0:{port}"
    small.run("ds", "set", "ds1", "--advertise", f"tcp://127.0.0.2:{port}")
    assert listen("ds1") == f"0.0.0.0:{port}"
    assert "ds9" in small.fails("ds", "config", "ds9")
    assert "engine" in small.fails("ds", "config", "other://localhost")
    assert "quote" in small.fails("ds", "config", 'nfs://localhost/a"b')
    assert "network" in small.fails("ds", "config", "nfs://localhost/a", "--clients", "x", expect=2)
    assert "any host" in small.run("ds", "config", "nfs://localhost/a").stderr


@pytest.mark.skipif(not ganesha.can_run(), reason="this needs root, namespaces and nfs-ganesha")
def test_ganesha_serves_with_the_block_that_is_printed(make_cluster, tmp_path):
    home = tmp_path / "stock server"
    with ganesha.private_network():
        cluster = make_cluster(nodes=1, data_servers=0)
        printed = cluster.json("ds", "config", f"nfs://127.0.0.1{home}/export",
                               "--clients", "127.0.0.0/8")
        with ganesha.ganesha(home, 3, printed["ganesha"]) as port:
            cluster.run("ds", "add", "nas", f"nfs://127.0.0.1:{port}{home}/export")
            cluster.run("fs", "put", "-", "/data/f", stdin=b"content")
            assert cluster.run("fs", "get", "/data/f", "-").stdout == "content"
            assert cluster.json("ds", "config", "nas", "--clients", "127.0.0.0/8") == printed
        cluster.down()
