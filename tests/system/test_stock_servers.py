"""Linux on a cluster that mixes pontoon-ds, NFS-Ganesha and the kernel's nfsd, by TCP and RDMA.

One guest is both the client and the nfsd, so that soft-RoCE needs no second one.
"""

import json
import os
import subprocess
from types import SimpleNamespace

import pytest

import ganesha
from cluster import wait_until
from network import CLIENT
from testbed import Testbed

pytestmark = [pytest.mark.guest, pytest.mark.long]

MIB = 2**20
SEGMENT, TAIL = 4 * MIB, 2 * MIB
NFSD = "10.0.0.101"
EXPORT = "exportfs -i -o no_subtree_check,insecure"
START_NFSD = f"""
modprobe -a loop xfs nfsd rdma_rxe rpcrdma
rdma link add rxe0 type rxe netdev eth0
mkdir -p /run/rpcbind /tmp/{{disk,fixed,squashed,scratch}}
truncate -s 2G /tmp/image; mkfs.xfs -q -l size=64m /tmp/image; mount -o loop /tmp/image /tmp/disk
mount -t nfsd nfsd /proc/fs/nfsd
{EXPORT},fsid=1,rw,no_root_squash 10.0.0.0/24:/tmp/disk
{EXPORT},fsid=2,ro,no_root_squash 10.0.0.0/24:/tmp/fixed
{EXPORT},fsid=3,rw,root_squash 10.0.0.0/24:/tmp/squashed
{EXPORT},fsid=4,rw,no_root_squash 10.0.0.0/24:/tmp/scratch
{{ rpcbind; rpc.mountd; rpc.nfsd -N 4 --rdma=20049; }} &>/dev/console"""


@pytest.fixture(scope="module")
def mixed(sanitized_programs, tmp_path_factory):
    if not ganesha.can_run():
        pytest.skip("this needs root, namespaces and nfs-ganesha")
    home = tmp_path_factory.mktemp("mixed")
    with (Testbed(sanitized_programs, home, ["6.12"]).switched_on() as bed,
          ganesha.ganesha(home / "ganesha", version=3) as port,
          bed.cluster(settings="election_timeout = 2s") as network):
        guest, = bed.guests
        guest.run(START_NFSD)
        for name in ("ds2", "ds3"):
            network.pontoon("ds", "remove", name)
        network.pontoon("ds", "add", "ganesha", f"nfs://{CLIENT}:{port}{home}/ganesha/export")
        network.pontoon("ds", "add", "nfsd", f"nfs://{NFSD}/tmp/disk")
        network.pontoon("volume", "set", "data", "--copies", "3", "--segment-size", str(SEGMENT))
        wait_until(lambda: not ask(network, "job", "list"), "the pools to fill", 300)
        yield SimpleNamespace(network=network, guest=guest, home=home)


def ask(network, *args):
    return json.loads(network.pontoon(*args, "--json"))


def nfsd(network):
    return next(each for each in ask(network, "ds", "list") if each["name"] == "nfsd")


def read_back(mixed, name):
    """It stops at the end, past which Linux has no layout and would ask the metadata server."""
    original = mixed.guest.share / name
    count = original.stat().st_size // MIB
    mixed.guest.run(f"dd if=/mnt/{name} bs=1M count={count} iflag=direct | cmp - {original}")


def served(network):
    counts = ask(network, "status")["nfs"]
    return counts["bytes_written"], counts["bytes_relayed"]


def write_and_read(mixed, name, segments=0):
    """By layouts alone, so many whole segments and 1 MiB. Checks each copy on its server's disk."""
    content, guest = os.urandom(segments * SEGMENT + MIB), mixed.guest
    (guest.share / name).write_bytes(content)
    before, carried = guest.calls(), served(mixed.network)
    guest.run(f"dd if={guest.share}/{name} of=/mnt/{name} bs=1M conv=fsync")
    read_back(mixed, name)
    calls = guest.calls() - before
    assert calls["LAYOUTGET"] and not (calls["READ"] or calls["READ_PLUS"])
    assert served(mixed.network) == tuple(each + segments * TAIL for each in carried)

    def settled():
        found = ask(mixed.network, "explain", f"/data/{name}")["segments"]
        return all([copy["state"] for copy in each["copies"]] == ["ok"] * 3
                   and not each["being_written"] for each in found) and found

    for segment in wait_until(settled, "three copies", 120):
        for copy in segment["copies"]:
            if copy["server"] == "nfsd":
                guest.run(f"cat /tmp/disk/{copy['file']} >{guest.share}/{copy['file']}")
            directory = {"nfsd": guest.share, "ganesha": mixed.home / "ganesha" / "export",
                         "ds1": mixed.network.dir / "ds1" / "files"}[copy["server"]]
            start = segment["offset"]
            same = (directory / copy["file"]).read_bytes()[start:] == content[start:start + SEGMENT]
            assert same, copy


def rdma_transfers(guest):
    """nfsd's RDMA Reads, which fetch what a client writes, and its RDMA Writes."""
    return [int(count) for count in
            guest.run("cat /proc/sys/sunrpc/svc_rdma/rdma_stat_{read,write}").split()]


def test_three_kinds_of_server_hold_one_file(mixed):
    write_and_read(mixed, "mixed", segments=2)


def test_data_moves_by_rdma_once_that_is_advertised(mixed):
    write_and_read(mixed, "by-tcp")
    assert rdma_transfers(mixed.guest) == [0, 0]
    mixed.network.pontoon("ds", "set", "nfsd", "--advertise", f"rdma://{NFSD}:20049")
    for attempt in range(40):  # Until a read goes to nfsd's copy.
        write_and_read(mixed, f"by-rdma-{attempt}")
        written, read = rdma_transfers(mixed.guest)
        assert written
        if read:
            break
    assert read
    mixed.network.pontoon("ds", "set", "nfsd", "--advertise", "none")


def test_an_export_of_nfsd_that_is_unfit_is_named(mixed, capfd):
    for path, cause in [("fixed", "read-only"), ("squashed", "root is squashed"),
                        ("absent", "no such export"), ("disk/", "already added, as 'nfsd'")]:
        with pytest.raises(subprocess.CalledProcessError):
            mixed.network.pontoon("ds", "add", "bad", f"nfs://{NFSD}/tmp/{path}")
        assert cause in capfd.readouterr().err


def test_nfsd_serves_with_the_line_that_is_printed(mixed):
    url = f"nfs://{NFSD}/tmp/printed"
    (mixed.guest.share / "exports").write_text(
        ask(mixed.network, "ds", "config", url, "--clients", "10.0.0.0/24")["exports"])
    mixed.guest.run(f"""mkdir /tmp/printed; truncate -s 1G /tmp/second; mkfs.xfs -q /tmp/second
        mount -o loop /tmp/second /tmp/printed
        mount --bind {mixed.guest.share}/exports /etc/exports; exportfs -a""")
    mixed.network.pontoon("ds", "add", "printed", url)
    mixed.guest.run("mkdir /mnt/printed")
    mixed.network.pontoon("objective", "set", "/data/printed", "--copies", "4")
    before = mixed.guest.calls()
    mixed.guest.run("echo content >/mnt/printed/f; grep -rq content /tmp/printed")
    assert not (mixed.guest.calls() - before)["WRITE"]
    mixed.guest.run("rm -r /mnt/printed")
    wait_until(lambda: not ask(mixed.network, "ds", "show", "printed")["copies"], "the removal")
    mixed.network.pontoon("ds", "remove", "printed")


def test_nfsd_conforms(mixed, sanitized_programs):
    subprocess.run([sanitized_programs.parent / "test-bin" / "engine-conformance",
                    f"nfs://{NFSD}/tmp/scratch"], check=True)


def test_nfsd_with_its_disk_unmounted_is_not_trusted(mixed):
    write_and_read(mixed, "kept")
    mixed.guest.run("""until exportfs -f; echo /tmp/disk >/proc/fs/nfsd/unlock_filesystem
        umount /tmp/disk; do ((++tries < 100)); sleep 0.1; done; exportfs -f""")
    wait_until(lambda: nfsd(mixed.network)["empty"], "the empty directory to be noticed", 60)
    assert mixed.guest.run("ls /tmp/disk") == ""
    mixed.guest.run("mount -o loop /tmp/image /tmp/disk; exportfs -f")
    wait_until(lambda: nfsd(mixed.network)["state"] == "up", "its return", 60)
    read_back(mixed, "kept")
    wait_until(lambda: not ask(mixed.network, "status")["reasons"], "health", 120)


def test_a_client_off_the_rdma_network_uses_tcp(mixed):
    mixed.network.pontoon("ds", "set", "nfsd", "--advertise", "rdma://10.0.1.101:20049")
    before = rdma_transfers(mixed.guest)
    write_and_read(mixed, "fallen-back")
    assert rdma_transfers(mixed.guest) == before


@pytest.mark.parametrize("name, clients", [("open", "10.0.0.0/24"), ("shut", "10.0.0.0/29")])
def test_a_read_only_export_of_nfsd_is_imported(mixed, name, clients):
    """The second is exported to the metadata servers alone, so the guest reads through them."""
    network, guest, top = mixed.network, mixed.guest, f"/tmp/{name}"
    guest.run(f"""mkdir -p {top}/own; cd {top}; head -c {SEGMENT + 5} /dev/urandom >own/file
        ln own/file link; ln -s own/file symbolic; chown -R 5:5 own; chmod -R go= own
        {EXPORT},fsid={5 + (name == "shut")},ro,root_squash {clients}:{top}""")
    before = ask(network, "status")["nfs"]["bytes_read"]
    assert ask(network, "import", f"nfs://{NFSD}{top}", f"/data/{name}")["files"] == 3
    guest.run(f"""cd /mnt/{name}; setpriv --reuid 5 --regid 5 --clear-groups \\
        sh -ec 'cmp symbolic {top}/link; test link -ef own/file'""")
    assert (ask(network, "status")["nfs"]["bytes_read"] > before) == (name == "shut")
