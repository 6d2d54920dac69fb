"""`pontoon doctor` against real faults, in a network namespace of the tests' own."""

import json
import os
import re
import subprocess
from contextlib import closing, contextmanager

import pytest

from cluster import wait_until
from disks import MIB, Mounts, ThinDisk, may_mount
from ganesha import private_network
from guest import Guest
from nfs4 import Client
from scrape import Scrape

pytestmark = pytest.mark.skipif(not may_mount(), reason="needs root")


@pytest.fixture(scope="module")
def mounts(tmp_path_factory):
    with private_network(), closing(Mounts(tmp_path_factory.mktemp("mounts"))) as made:
        yield made


def found_on(cluster, disks):
    """Starts it anew, with the nodes' data on these disks."""
    cluster.up().down()
    (cluster.dir / "ready").unlink()
    for name in cluster.nodes + cluster.data_servers:
        (cluster.dir / name / "data").rename(cluster.dir / name / "unused")
    for node, disk in zip(cluster.nodes, disks):
        (cluster.dir / node / "data").symlink_to(disk.path)
    return cluster.up()


@pytest.fixture(scope="module")
def patient(mounts, make_module_cluster):
    """Its logs are in memory, so that no disk is slow unless a test makes it so."""
    cluster = make_module_cluster(start=False)
    return found_on(cluster, [mounts.tmpfs(node, 4096 * MIB) for node in cluster.nodes])


def problems_in(output):
    report = json.loads(output)
    assert all(each["cure"] for each in report["findings"] if each["severity"] != "ok")
    found = {(each["check"], each["subject"]): each for each in report["findings"]
             if each["severity"] == "problem"}
    assert report["ok"] == (not found)
    return found


def examine(cluster, *args):
    done = cluster.run("doctor", "--json", *args, expect=None)
    found = problems_in(done.stdout)
    assert done.returncode == bool(found), done.stderr
    return found


@contextmanager
def firewall(port, verdict):
    """Stops new connections, so the leader keeps the one that it has."""
    rule = f"type filter hook input priority 0; tcp dport {port} tcp flags == syn {verdict};"
    subprocess.run(["nft", f"table inet wall {{ chain input {{ {rule} }}; }}"], check=True)
    try:
        yield
    finally:
        subprocess.run(["nft", "delete table inet wall"], check=True)


@contextmanager
def slow_syncs(pid, log):
    tracer = subprocess.Popen(["strace", "-f", "-o", log, "-p", str(pid), "-e", "trace=fdatasync",
                               "-e", "inject=fdatasync:delay_exit=60000"], stderr=subprocess.PIPE)
    try:
        assert b"attached" in tracer.stderr.readline()
        yield
    finally:
        tracer.terminate()
        tracer.communicate()


def test_a_healthy_cluster_has_no_problem_and_its_bundle_no_secret(patient, tmp_path):
    bundle = tmp_path / "bundle"
    patient.run("ds", "set", "ds1", "--label", "origin=s3://user:hunter2@host/b?key=hunter3")
    reader = patient.json("token", "create", "doctor", "--role", "reader")["token"]
    config = tmp_path / "client.conf"
    config.write_text(patient.config.read_text().replace(patient.token, reader))
    output = patient.run("doctor", "--config", config, "--bundle", bundle).stdout
    assert "reaches 3 of 3 data servers" in output and output.count("syncs its log") == 3
    assert "PROBLEM" not in output and "Warning" not in output

    text = bundle.read_text()
    settings = (patient.dir / "mds1" / "config").read_text()
    secrets = [patient.token, reader, "hunter", "PRIVATE KEY",
               *re.findall(r"^secret = (\S+)", settings, re.M)]
    assert len(secrets) == 5 and not any(secret in text for secret in secrets)
    assert bundle.stat().st_mode & 0o777 == 0o600
    facts = json.loads(text)
    assert facts["status"]["data_servers"][0]["labels"]["origin"] == "s3://...@host/b?..."
    assert all("pontoon_raft_term" in facts["nodes"][node]["metrics"] for node in patient.nodes)
    assert "leader" in [event["kind"] for event in facts["events"][0]["items"]]


def test_a_bad_token_and_path_are_named_and_only_a_bundle_is_replaced(patient, tmp_path):
    config, bundle = tmp_path / "client.conf", tmp_path / "bundle"
    config.write_text(patient.config.read_text().replace(patient.token, "not-the-token"))
    for _ in range(2):
        found = examine(patient, "--config", config, "--mount", tmp_path, "--bundle", bundle)
        assert json.loads(bundle.read_text())["findings"]
    assert "token" in found["config", "client.conf"]["text"]
    assert "not on an NFS mount" in found["mount", str(tmp_path)]["text"]
    before = config.read_text()
    assert "is no bundle" in patient.fails("doctor", "--config", config, "--bundle", config)
    assert config.read_text() == before


def test_an_authority_that_cannot_be_read_holds_nothing_up(patient, tmp_path):
    os.mkfifo(tmp_path / "stuck.pem")
    config = tmp_path / "client.conf"
    config.write_text(f"endpoints = https://127.0.0.1:{patient.api_port('mds1')}\n"
                      f"ca = {tmp_path}/stuck.pem\n")
    found = examine(patient, "--config", config, "--timeout", "1s")
    assert "hangs" in found["config", "client.conf"]["text"]


def test_a_slow_disk_and_a_firewalled_data_server_are_named(patient, tmp_path):
    slow = patient.followers()[0]
    with slow_syncs(patient.pid(slow), tmp_path / "trace"), firewall(patient.data_port("ds2"),
                                                                     "reject"):
        found = examine(patient)
    assert set(found) == {("slow-disk", slow), ("firewall", "ds2")}
    assert "SSD" in found["slow-disk", slow]["cure"]
    assert f"open 127.0.0.1:{patient.data_port('ds2')}" in found["firewall", "ds2"]["cure"]


def test_a_client_without_layouts_a_dead_server_and_a_lost_quorum_are_named(patient):
    Client(patient.port).put("/data/detour", bytes(5 * MIB))
    assert Scrape(patient)("clients_fallen_back") == 1
    first, second = patient.followers()
    patient.kill("ds3", first)
    wait_until(lambda: Scrape(patient)("data_servers_down") == 1
               and Scrape(patient)("voters_unreachable") == 1, "the leader to notice")
    found = examine(patient)
    assert "5 MiB" in found["fallback", "127.0.0.1"]["text"].replace(".0 ", " ")
    assert ("data-server", "ds3") in found and ("member", first) in found

    leader = patient.leader()
    patient.kill(second)
    wait_until(lambda: not Scrape(patient, leader)("leader")
               and Scrape(patient, leader)("voters_unreachable") == 2, "the leader to step down")
    [(key, finding)] = examine(patient).items()
    assert key == ("quorum", f"{first}, {second}")
    assert f"start {first}, {second}" in finding["cure"]
    patient.kill(leader)
    assert list(examine(patient)) == [("quorum", "cluster")]


@pytest.mark.long
@pytest.mark.skipif(not os.path.exists("/dev/loop-control"), reason="no loop devices")
def test_a_disk_that_hangs_and_a_firewall_that_drops_are_named(mounts, make_cluster):
    thin = ThinDisk(mounts, 512 * MIB)
    cluster = found_on(make_cluster(start=False), [thin])
    cluster.run("member", "transfer-leader", "mds2")
    with thin.frozen(), firewall(cluster.data_port("ds1"), "drop"):
        found = examine(cluster)
    assert "has not ended" in found["slow-disk", "mds1"]["text"]
    assert "timed out" in found["firewall", "ds1"]["text"]


@pytest.mark.long
@pytest.mark.guest
class TestWithLinux:
    @pytest.fixture(scope="class")
    def guest(self, mounts, tmp_path_factory):
        with closing(Guest("6.12", tmp_path_factory.mktemp("share"))) as booted:
            yield booted

    @pytest.fixture
    def cluster(self, guest, make_cluster):
        cluster = make_cluster(nodes=1, data_servers=1, sanitized=False)
        (guest.share / "client.conf").write_text(cluster.config.read_text())
        yield cluster
        guest.unmount()

    @staticmethod
    def mount(guest, cluster, options=""):
        guest.run(f"mount -t nfs -o vers=4.2,port={cluster.port}{options} 127.0.0.1:/data /mnt")

    @staticmethod
    def examine_in(guest, cluster, *args):
        config = guest.share / "client.conf"
        command = cluster.command("doctor", "--json", "--config", config, *args)
        output = guest.run(f"{' '.join(command)} 2>/tmp/errors | cat || :")
        # This machine's disk is not what is tested here.
        return {key: finding for key, finding in problems_in(output).items()
                if key[0] != "slow-disk"}

    def test_the_io_that_linux_reports_is_counted_exactly(self, guest, cluster):
        self.mount(guest, cluster)
        guest.run("""for round in 1 2; do
                dd if=/dev/zero of=/mnt/file bs=1M count=8 conv=fsync,notrunc
            done
            dd if=/mnt/file of=/dev/null bs=1M count=3 iflag=direct""")
        wait_until(lambda: Scrape(cluster)("layoutstats_read_bytes_total"), "the last report")
        scrape = Scrape(cluster)
        assert scrape("layoutstats_written_bytes_total", server="ds1") == 16 * MIB
        assert scrape("layoutstats_read_bytes_total", server="ds1") == 3 * MIB
        assert scrape("layoutstats_write_seconds_total") > 0
        assert self.examine_in(guest, cluster, "--mount", "/mnt") == {}

    def test_a_firewalled_client_finishes_its_writes_and_is_named(self, guest, cluster):
        content = os.urandom(8 * MIB)
        (guest.share / "content").write_bytes(content)
        self.mount(guest, cluster)
        with firewall(cluster.data_port("ds1"), "reject with tcp reset"):
            guest.run(f"timeout 60 dd if={guest.share}/content of=/mnt/file bs=1M conv=fsync")
        cluster.check_copies("/data/file", content, 1)
        assert "cannot reach data server ds1" in examine(cluster)["fallback", "127.0.0.1"]["text"]

    def test_a_mount_that_hangs_holds_nothing_up(self, guest, cluster):
        self.mount(guest, cluster, ",noac")
        guest.run(f"cp {guest.share}/client.conf /mnt")
        cluster.freeze("mds1")
        try:
            found = self.examine_in(guest, cluster, "--mount", "/mnt/../mnt/", "--timeout", "2s",
                                    "--config", "/mnt/client.conf", "--bundle", "/mnt/bundle")
            assert "its file system hangs" in guest.run("cat /tmp/errors")
        finally:
            cluster.thaw("mds1")
        assert set(found) == {("mount-hangs", "/mnt/../mnt/"), ("config", "client.conf")}

    def test_a_client_without_the_driver_is_named_on_both_sides(self, guest, cluster):
        guest.run("""modprobe -r nfs_layout_flexfiles; mkdir -p /run/modprobe.d
            echo blacklist nfs_layout_flexfiles >/run/modprobe.d/off.conf""")
        self.mount(guest, cluster)
        guest.run("dd if=/dev/zero of=/mnt/file bs=1M count=8 conv=fsync")
        found = self.examine_in(guest, cluster, "--mount", "/mnt")
        assert set(found) == {("fallback", "/mnt"), ("fallback", "127.0.0.1")}
        assert "modprobe" in found["fallback", "/mnt"]["cure"]
