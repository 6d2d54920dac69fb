"""Tiering to a real S3 server, over TLS or through a proxy that meddles."""

import hashlib
import itertools
import random
import select
import shutil
import signal
import socket
import subprocess
import threading
import time
from collections import Counter
from contextlib import closing

import pytest

import s3
from cluster import wait_until
from guest import Guest
from sites import way_to
from test_backup import restore, spare_node

MIB = 2**20
# With segments of 10 MiB: an upload of two parts, and then a small object.
CONTENT = random.Random(9).randbytes(10 * MIB + 70001)
SMALL = CONTENT[:200001]
FRAME = 65536 + 8
numbers = itertools.count()

pytestmark = pytest.mark.skipif(not s3.find_program(), reason=s3.MISSING)


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    with closing(s3.Store(tmp_path_factory.mktemp("s3"), tls=True)) as made:
        yield made.start()


class Tier:
    """A cluster, and a prefix of the bucket as its data server "cold"."""

    def __init__(self, cluster, store, meddler=None):
        self.cluster, self.store, self.meddler = cluster, store, meddler
        self.prefix = f"tests/{next(numbers)}"
        self.run = cluster.run
        self.run("volume", "set", "data", "--segment-size", "10M", "--copies", 2)
        self.run("config", "set", "cold_idle", "1s")
        self.run("ds", "add", "cold", (meddler or store).url(self.prefix), "--label", "tier=cold",
                 "--credentials", store.credentials, *([] if meddler else ["--ca", store.ca]))

    def put(self, path, content=CONTENT):
        self.run("fs", "put", "-", path, stdin=content)

    def get(self, path):
        return self.cluster.run_bytes("fs", "get", path, "-").stdout

    def chill(self):
        self.run("objective", "set", "/data", "--after", "1s:tier=cold")

    def objects(self):
        return self.store.objects(self.prefix)

    def homes(self, path):
        return {" ".join(sorted(copy["server"] for copy in each["copies"] if copy["state"] == "ok"))
                for each in self.cluster.api("GET", f"/v1/explain?path={path}").json["segments"]}

    def await_cold(self, timeout=30):
        wait_until(lambda: not self.cluster.used_data_files(), "empty data servers", timeout)

    def await_empty(self):
        wait_until(lambda: not self.objects() and not self.store.uploads(), "an empty store", 60)

    def server(self):
        return self.cluster.api("GET", "/v1/data-servers/cold").json

    def events(self, kind):
        return [each for each in self.cluster.json("events") if each["kind"] == kind]


@pytest.fixture
def tier(store, make_cluster):
    return Tier(make_cluster(data_servers=2), store)


@pytest.fixture(scope="module")
def meddler(store):
    with closing(s3.Meddler(store)) as made:
        yield made


@pytest.fixture(scope="module")
def meddled_for_all(store, meddler, make_module_cluster):
    return Tier(make_module_cluster(nodes=1, data_servers=2), store, meddler)


@pytest.fixture
def meddled(meddled_for_all):
    """Each test has one file, /data/f, and deleting it must leave nothing."""
    meddled_for_all.chill()
    yield meddled_for_all
    meddled_for_all.meddler.behave()
    meddled_for_all.run("fs", "rm", "/data/f", expect=None)
    meddled_for_all.await_empty()


def flipped(data, at):
    return data[:at] + bytes([data[at] ^ 1]) + data[at + 1:]


def test_idle_data_leaves_the_data_servers_and_comes_back(tier):
    tier.put("/data/f")
    tier.chill()
    tier.await_cold()
    assert tier.homes("/data/f") == {"cold"} and tier.server()["used_bytes"] == len(CONTENT)
    objects = tier.objects()
    stored = [tier.store.must("GET", key) for key in objects]
    assert sorted(b"".join(each[at:at + FRAME][:-8] for at in range(0, len(each), FRAME))
                  for each in stored) == sorted([CONTENT[:10 * MIB], CONTENT[10 * MIB:]])

    tier.cluster.fail_over()
    assert tier.get("/data/f") == CONTENT
    assert tier.cluster.status()["nfs"]["bytes_read"] == 0
    assert tier.objects() == objects
    assert tier.cluster.json("fsck")["findings"] == []

    tier.run("ds", "drain", "cold")
    tier.await_empty()
    tier.cluster.check_copies("/data/f", CONTENT, 2)
    wait_until(lambda: tier.server()["copies"] == 0, "the drain")
    tier.run("ds", "remove", "cold", "--yes")
    assert tier.store.call("HEAD", f"{tier.prefix}/{s3.MARKER}")[0] == 404


def test_mistakes_are_explained_and_keys_are_never_shown(meddled_for_all, store, tmp_path):
    cluster, url = meddled_for_all.cluster, store.url("mistakes")
    keys, trust = ("--credentials", store.credentials), ("--ca", store.ca)
    wrong = tmp_path / "wrong"
    wrong.write_text(store.credentials.read_text().replace(s3.SECRET, s3.SECRET + "x"))
    (tmp_path / "bare").write_text(s3.SECRET)
    said = []
    for expected, *flags in [
            ("needs credentials", url),
            ("give --ca", url, *keys),
            ("403 SignatureDoesNotMatch", url, "--credentials", wrong, *trust),
            ("aws_secret_access_key = SECRET", url, "--credentials", tmp_path / "bare"),
            ("make the bucket first", url.replace(s3.BUCKET, "absent"), *keys, *trust),
            ("go in --credentials", url.replace("//", f"//{s3.KEY_ID}:{s3.SECRET}@"), *keys),
            ("clients do not reach", url, *keys, *trust, "--local-to", "127.0.0.1"),
            ("certificates in PEM", url, *keys, "--ca", store.ca.with_name("private.key")),
            ("already added, as 'cold'", store.url(meddled_for_all.prefix), *keys, *trust),
            ("only an object store", f"pontoon://127.0.0.1:{cluster.data_port('ds1')}/", *keys)]:
        said.append(cluster.fails("ds", "add", "other", *flags))
        assert expected in said[-1]

    cluster.run("ds", "set", "cold", "--credentials", wrong)
    assert "check its credentials" in wait_until(lambda: meddled_for_all.server().get("problem"),
                                                 "the store to refuse us")
    cluster.run("doctor", "--bundle", tmp_path / "bundle", expect=None)
    said.append((tmp_path / "bundle").read_text())
    said += [cluster.api("GET", path).body.decode() for path in (
        "/v1/status", "/v1/data-servers", "/v1/audit", "/v1/events", "/v1/overview", "/metrics")]
    cluster.run("ds", "set", "cold", "--credentials", "-", stdin=store.credentials.read_bytes())
    wait_until(lambda: meddled_for_all.server()["state"] == "up", "the store to take us back")
    text = "\n".join([*said, cluster.log("mds1")])
    assert "credentials" in text and s3.SECRET not in text and s3.KEY_ID not in text


def test_the_environment_gives_neither_keys_nor_a_proxy(store, make_cluster, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as decoy:
        address = f"http://127.0.0.1:{decoy.getsockname()[1]}"
        for name, value in dict(https_proxy=address, AWS_EC2_METADATA_SERVICE_ENDPOINT=address,
                                no_proxy="", NO_PROXY="", AWS_ACCESS_KEY_ID=s3.KEY_ID,
                                AWS_SECRET_ACCESS_KEY=s3.SECRET).items():
            monkeypatch.setenv(name, value)
        cluster = make_cluster(nodes=1, data_servers=0)
        flags = ("ds", "add", "cold", store.url("environment"), "--ca", store.ca)
        assert "'credentials' must have" in cluster.fails(*flags)
        cluster.run(*flags, "--credentials", store.credentials)
        assert select.select([decoy], [], [], 0)[0] == []
    assert "there is no data server" in cluster.run("status").stdout


def test_each_kind_of_call_is_tried_again(meddled):
    tries = Counter()

    def refuse_at_first(exchange):
        call = exchange.method, exchange.target, exchange.is_ranged
        tries[call] += 1
        if tries[call] == 1:
            # The end of an upload may fail after its status has been sent.
            exchange.status = 200 if "?uploadId" in exchange.target else 503
            exchange.reply = b"<Error><Code>SlowDown</Code></Error>"
        elif tries[call] == 2 and exchange.method == "PUT":
            exchange.body = flipped(exchange.body, 1000)
    meddled.meddler.before = refuse_at_first
    meddled.put("/data/f")
    meddled.await_cold()
    assert meddled.get("/data/f") == CONTENT
    # No job had to start again under another name.
    assert [count for (method, *_), count in tries.items() if method == "PUT"] == [3, 3, 3]


@pytest.mark.long
def test_an_object_that_reads_back_damaged_replaces_no_copy(meddled):
    names = set()

    def damage(exchange):
        if exchange.is_ranged and s3.MARKER not in exchange.target:
            names.add(exchange.target)
            exchange.reply = flipped(exchange.reply, len(exchange.reply) - 20)
    meddled.meddler.after = damage
    meddled.put("/data/f", SMALL)
    wait_until(lambda: len(names) > 1, "a second attempt")
    assert meddled.homes("/data/f") == {"ds1 ds2"}
    meddled.meddler.behave()
    meddled.await_cold()
    assert meddled.get("/data/f") == SMALL


@pytest.mark.parametrize("harm", [
    pytest.param(lambda data: flipped(data, 3 * FRAME + 5), id="bit"),
    pytest.param(lambda data: data[:2 * FRAME], id="cut", marks=pytest.mark.long),
    pytest.param(lambda data: data[FRAME:2 * FRAME] + data[:FRAME] + data[2 * FRAME:],
                 id="swapped", marks=pytest.mark.long),
    pytest.param(lambda data: None, id="gone", marks=pytest.mark.long)])
def test_a_damaged_object_is_an_error_until_it_is_put_right(meddled, harm):
    meddled.put("/data/f", SMALL)
    meddled.await_cold()
    key = wait_until(lambda: len(keys := meddled.objects()) == 1 and keys[0], "one object")
    sound, failures = meddled.store.must("GET", key), len(meddled.events("copy-failing"))
    meddled.store.must("PUT" if harm(sound) else "DELETE", key, harm(sound) or b"")
    assert meddled.cluster.run_bytes("fs", "get", "/data/f", "-", expect=1).stdout == b""
    assert len(meddled.events("copy-failing")) > failures
    meddled.store.must("PUT", key, sound)
    wait_until(lambda: meddled.cluster.run_bytes("fs", "get", "/data/f", "-",
                                                 expect=None).stdout == SMALL, "the data")


def test_deleting_during_an_upload_leaves_nothing(meddled):
    has_part, is_deleted = threading.Event(), threading.Event()

    def hold_second_part(exchange):
        if "partNumber=2" in exchange.target:
            has_part.set()
            is_deleted.wait(30)
    meddled.meddler.before = hold_second_part
    meddled.put("/data/f")
    assert has_part.wait(30) and meddled.store.uploads()
    meddled.run("fs", "rm", "/data/f")
    meddled.await_empty()
    is_deleted.set()


def test_listings_go_on_past_a_page(meddled):
    pages = []

    def shorten(exchange):
        """The store is asked for pages of one key, which takes another signature."""
        if "max-keys=1000" in exchange.target:
            pages.append(query := s3.query_of(exchange.target) | {"max-keys": "1"})
            exchange.status, exchange.reply = meddled.store.call("GET", query=query)
    meddled.put("/data/f", SMALL)
    meddled.await_cold()
    stray = meddled.objects()[-1][:-4] + "ffff"
    meddled.store.must("PUT", stray, b"nobody's object")
    meddled.meddler.before = shorten
    findings = meddled.cluster.run("fsck", expect=None).stdout
    meddled.store.must("DELETE", stray)
    assert f"the object {stray.split('/')[-1]} belongs to nothing" in findings
    assert sum("continuation-token" in query for query in pages) >= 2


@pytest.mark.long
def test_a_slow_store_loses_nothing_and_holds_no_writer_up(meddled):
    is_uploading, has_written = threading.Event(), threading.Event()

    def dawdle(exchange):
        if exchange.method == "PUT":
            is_uploading.set()
            has_written.wait(60)
        time.sleep(2 * (exchange.is_ranged or exchange.method == "PUT"))
    meddled.meddler.before = dawdle
    meddled.put("/data/f", SMALL)
    assert is_uploading.wait(30)
    meddled.put("/data/f")
    assert meddled.get("/data/f") == CONTENT
    has_written.set()
    meddled.await_cold(90)
    assert meddled.get("/data/f") == CONTENT


@pytest.mark.long
@pytest.mark.parametrize("how", ["killed", "frozen"])
def test_with_the_store_down_readers_wait_and_copies_stay(tier, how):
    tier.put("/data/old")
    tier.chill()
    tier.await_cold()
    tier.store.kill() if how == "killed" else tier.store.signal(signal.SIGSTOP)
    try:
        reader = subprocess.Popen(tier.cluster.command("fs", "get", "/data/old", "-", "--timeout",
                                                       "5m"),
                                  env=tier.cluster.env, stdout=subprocess.PIPE)
        tier.put("/data/new", SMALL)
        tier.cluster.wait_for_health("degraded")
        tier.run("snapshot", "create", "data@meanwhile")
        time.sleep(25)  # Longer than the server lets a request wait.
        assert reader.poll() is None and tier.homes("/data/new") == {"ds1 ds2"}
    finally:
        tier.store.start() if how == "killed" else tier.store.signal(signal.SIGCONT)
    assert reader.communicate(timeout=120)[0] == CONTENT
    tier.await_cold(90)
    assert tier.get("/data/new") == SMALL


@pytest.mark.long
def test_a_leader_that_dies_in_an_upload_leaves_none(store, meddler, make_cluster):
    tier, has_part = Tier(make_cluster(data_servers=2), store, meddler), threading.Event()

    def stop_after_first_part(exchange):
        if "partNumber=1" in exchange.target and not has_part.is_set():
            tier.cluster.kill_leader()
            has_part.set()
    meddler.after = stop_after_first_part
    tier.put("/data/f")
    tier.chill()
    assert has_part.wait(30)
    meddler.behave()
    tier.await_cold(60)
    wait_until(lambda: len(tier.objects()) == 2 and not store.uploads(), "only the two objects")
    assert tier.get("/data/f") == CONTENT


@pytest.mark.long
def test_a_backup_of_cold_data_is_rehearsed_and_restored(tier, tmp_path):
    cluster, backup = tier.cluster, tmp_path / "backup"
    tier.put("/data/f")
    tier.chill()
    tier.await_cold()
    tier.run("backup", "create", backup)
    tier.run("fs", "rm", "/data/f")
    tier.put("/data/newer", SMALL)
    wait_until(lambda: tier.homes("/data/newer") == {"cold"}, "the newer file to go cold")
    with spare_node(cluster, tmp_path / "rehearsal") as (spare, config):
        restore(cluster, config, backup, "--read-only")
        spare.restart("mds1")
        spare.leader()
        assert spare.run_bytes("fs", "get", "/data/f", "-").stdout == CONTENT
        assert spare.json("fsck")["state"] == "clean"

    cluster.kill(*cluster.nodes)
    shutil.rmtree(cluster.dir / "mds1" / "data")
    restore(cluster, cluster.dir / "mds1" / "config", backup, "--take-over")
    cluster.restart("mds1")
    cluster.leader()
    assert tier.get("/data/f") == CONTENT
    wait_until(lambda: cluster.log("mds1").count("is stamped") == 3, "the stamps")
    tier.run("backup", "purge", "--yes")
    assert len([key for key in tier.objects() if not key.endswith("superseded")]) == 2


@pytest.mark.long
@pytest.mark.guest
@pytest.mark.parametrize("kernel", ["6.1", "6.12"])
def test_linux_reads_and_writes_a_tiered_data_set(tier, tmp_path, kernel):
    files = {f"f{n}": CONTENT[n:n + size] for n, size in enumerate([len(CONTENT) - 9, 1, 70000, 0])}

    def check(directory, expected):
        tier.await_cold()
        sums = guest.run(f"""echo 3 >/proc/sys/vm/drop_caches; cd {directory}; md5sum f*""")
        assert sums.split() == [word for name, content in expected.items()
                                for word in (hashlib.md5(content).hexdigest(), name)]
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    with closing(Guest(kernel, tmp_path)) as guest:
        guest.run(f"""mount -t nfs -o vers=4.2,port={tier.cluster.port} 127.0.0.1:/data /mnt
            cp {tmp_path}/f? /mnt""")
        tier.run("snapshot", "create", "data@before")
        tier.chill()
        check("/mnt", files)
        tier.await_cold()
        guest.run("""cd /mnt; printf changed | dd of=f0 bs=1 seek=5000000 conv=notrunc
            printf more >>f1; truncate -s 100 f2""")
        check("/mnt", files | {"f0": files["f0"][:5000000] + b"changed" + files["f0"][5000007:],
                               "f1": files["f1"] + b"more", "f2": files["f2"][:100]})
        check("/mnt/.snapshot/before", files)
        guest.run("rm /mnt/f?")
        guest.unmount()
    tier.run("snapshot", "delete", "data@before", "--yes")
    tier.await_empty()


@pytest.mark.long
def test_what_only_snapshots_hold_goes(meddled):
    meddled.run("objective", "set", "/data", "--after", "none", "--snapshots", "tier=cold")
    meddled.put("/data/f", SMALL)
    meddled.run("snapshot", "create", "data@s")
    meddled.put("/data/f", b"live")
    wait_until(lambda: meddled.homes("/data/.snapshot/s/f") == {"cold"}, "the snapshot to go cold")
    assert meddled.homes("/data/f") == {"ds1 ds2"}
    assert meddled.get("/data/.snapshot/s/f") == SMALL
    assert "--snapshots tier=cold" in meddled.run("objective", "list").stdout
    meddled.run("snapshot", "delete", "data@s", "--yes")


@pytest.mark.long
def test_data_that_is_only_in_the_store_is_replicated(tier, make_cluster, tmp_path):
    west = make_cluster(nodes=1, data_servers=1)
    tier.put("/data/f")
    tier.chill()
    tier.await_cold()
    tier.run("replicate", "add", "data", "--as", "twin", "--every", "1d", "--to",
             way_to(west, tmp_path / "west.conf", west.token))
    tier.run("replicate", "sync", "data")
    assert west.run_bytes("fs", "get", "/twin/f", "-").stdout == CONTENT
    tier.await_cold()
