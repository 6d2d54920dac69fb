"""docs/deployment.md, followed to the letter on hosts that have systemd and no checkout."""

import hashlib
import json
import os
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

import hosts
from cluster import wait_until
from guest import Guest
from network import CLIENT
from testbed import Work

pytestmark = [pytest.mark.slow,
              pytest.mark.skipif(not hosts.can_run(), reason="containers need root and cgroups")]

PAGE = (hosts.CHECKOUT / "docs/deployment.md").read_text()
UNITS = ("pontoon-mds", "pontoon-ds")


def blocks(kind):
    """The page's commands, by the heading above them."""
    parts = re.split(r"^#+ (.*)\n", PAGE, flags=re.M)[1:]
    found = {heading: "".join(re.findall(rf"^```{kind}\n(.*?)^```", text, re.M | re.S))
             for heading, text in zip(parts[::2], parts[1::2])}
    return {heading: re.sub(r"(?m)^\$ ", "", text) for heading, text in found.items() if text}


@pytest.fixture(scope="module")
def package(programs, tmp_path_factory):
    out = tmp_path_factory.mktemp("package")
    subprocess.run(["cpack", "--config", programs.parent / "CPackConfig.cmake", "-B", out],
                   check=True)
    return next(out.glob("pontoon_*.deb"))


def pids(fleet):
    return [host.unit(unit, "MainPID") for host in fleet for unit in UNITS]


def status(host):
    return json.loads(host.run("pontoon status --json"))


def content(step):
    return f"step {step}\n".encode() * 3000


def digests(files):
    return {name: hashlib.md5(data).hexdigest() for name, data in files.items()}


def checksums(run, directory):
    listed = run(f"cd {directory}; ls | grep -v held | xargs md5sum")
    return {name: digest for digest, name in map(str.split, listed.splitlines())}


def query(host, expression):
    return host.run(f"promtool query instant http://127.0.0.1:9090 '{expression}'")


def save(writer, path, data):
    fd = writer.create(path)
    writer.write(fd, data)
    writer.fsync(fd)
    writer.close(fd)


def check_confinement(host):
    assert not host.run(f"systemd-analyze verify {'.service '.join(UNITS)}.service 2>&1")
    for unit, user, capabilities in (("pontoon-mds", "pontoon", 0x3400),
                                     ("pontoon-ds", "pontoon-ds", 0)):
        pid = host.unit(unit, "MainPID")
        assert host.run(f"stat -c %U /proc/{pid}") == f"{user}\n"
        assert f"CapBnd:\t{capabilities:016x}" in host.run(f"cat /proc/{pid}/status")
        assert host.unit(unit, "WatchdogTimestampMonotonic") != "0"
    for secret in ("mds.conf", "ca.key", "client.conf"):
        refused = host.attempt(f"runuser -u pontoon-ds cat /etc/pontoon/{secret}")
        assert "Permission denied" in refused.stderr


@pytest.mark.guest
def test_the_deployment_page(request, tmp_path):
    steps = blocks("sh")
    with ExitStack() as stack:
        fleet = stack.enter_context(hosts.fleet(tmp_path, 3))
        (tmp_path / "share").mkdir()
        booting = stack.enter_context(ThreadPoolExecutor(1)).submit(
            Guest, "6.12", tmp_path / "share", ["--net", "tap:tap0", "--ip", "10.0.0.101/24"],
            CLIENT)
        stack.callback(lambda: booting.result().close())
        first = fleet[0]
        for host in fleet:
            host.wait_for_boot()
        first.put(request.getfixturevalue("package"), "/root")
        assert not first.run(f"ls -A {hosts.CHECKOUT}")

        def follow(heading):
            return first.run(steps.pop(heading))

        follow("Install")
        assert set(pids(fleet)) == {"0"}
        follow("Configure and start")
        check_confinement(first)
        follow("Watch")
        follow("Make a volume")

        guest = booting.result()
        guest.run(mount := steps.pop("Mount"))
        writer = guest.process("/mnt")
        held = writer.create("held")
        assert writer.try_lock(held)
        with Work(lambda step: save(writer, f"file{step}", content(step))) as work:
            work.advance()
            assert status(first)["nfs"]["bytes_written"] == 0, "the data should go by layouts"
            follow("Prove the failover")
            report = json.loads(first.run("cat drill.json"))
            assert report["passed"] and report["rounds"][0]["noticed"]
            work.advance()

            before = pids(fleet)
            first.run("dpkg -i pontoon_*.deb")
            assert pids(fleet) == before
            follow("Restart the nodes in turn")
            assert not {"0", *before} & set(pids(fleet))
            work.advance()
        writer.write(held, b"The lock has lasted, or this would give EIO.")
        writer.fsync(held)
        writer.close(held)

        follow("Back up")
        writer.unlink("file0")
        save(writer, "newer", b"than the backup")
        guest.unmount()
        saved = {f"file{step}": content(step) for step in range(work.rounds[0])}
        follow("Rehearse a restore")
        assert checksums(first.run, "rehearsed") == digests(saved)
        assert "newer" in first.run("pontoon fs ls /team-a")

        refused = first.attempt("pontoon-mds restore monday.pontoon --take-over --yes")
        assert refused.returncode == 1 and "still answers" in refused.stderr
        follow("Restore for real")
        wait_until(lambda: [each["voter"] for each in status(first)["members"]] == [True] * 3,
                   "three voters")
        guest.run(mount)
        assert checksums(guest.run, "/mnt") == digests(saved)
        guest.run("echo it takes writes >/mnt/again; sync /mnt/again")
        wait_until(lambda: status(first)["health"] == "ok", "health")
        assert json.loads(first.run("pontoon fsck --json"))["state"] == "clean"
        nodes_seen = "count(last_over_time(pontoon_build_info[10m]))"
        wait_until(lambda: "=> 3 " in query(first, nodes_seen), "Prometheus to scrape each node")
        assert not steps, "the page has commands that no step follows"


def check_main_job(host):
    host.run("""pontoon volume create v --mode 777 --allow 10.0.0.0/24
        pontoon fs put /bin/bash /v/bash; pontoon fs get /v/bash copy; cmp /bin/bash copy""")


@pytest.mark.long
def test_the_playbook_deploys_and_then_changes_nothing(package, tmp_path):
    with hosts.fleet(tmp_path, 4) as fleet:
        for host in fleet:
            host.wait_for_boot()
        controller = fleet[3]
        controller.put(package, "/root")
        controller.run("""mv pontoon_*.deb pontoon.deb; dpkg -i pontoon.deb
            cp /usr/share/pontoon/configs/ansible/* .""")
        playbook = blocks("console")["A fleet, with Ansible"]
        assert "20490" in controller.run(playbook)
        now = json.loads(controller.run("pontoon --config site/client.conf status --check --json"))
        assert sorted(each["name"] for each in now["data_servers"]) == ["host2", "host3", "host4"]
        check_main_job(fleet[0])

        before = pids(fleet)
        fleet[1].run("echo '# mine' | tee -a /etc/pontoon/{mds,ds}.conf")
        assert re.findall(r"changed=(\d+)", controller.run(playbook)) == ["0"] * 4
        assert pids(fleet) == before
        fleet[1].run("grep mine /etc/pontoon/mds.conf; grep mine /etc/pontoon/ds.conf")

        assert "Put them back" in controller.attempt(f"mv site away; {playbook}").stdout
        controller.run("test ! -e site")


ONE_NODE = """pontoon init --node mds1=10.0.0.1 --out site; cp site/mds1/* /etc/pontoon
    systemctl enable --now pontoon-mds pontoon-ds; pontoon ds add --from site/data-servers.txt"""


@pytest.mark.long
def test_installed_from_a_checkout_it_runs_without_it(programs, tmp_path):
    subprocess.run(["cmake", "--install", programs.parent], check=True,
                   env={**os.environ, "DESTDIR": str(tmp_path / "installed")})
    with hosts.fleet(tmp_path, 1) as (host,):
        host.wait_for_boot()
        host.put(tmp_path / "installed/usr/local", "/usr/local")
        host.run(blocks("console")["What is installed"].splitlines()[1].replace("sudo ", ""))
        host.run(ONE_NODE)
        check_confinement(host)
        check_main_job(host)
        assert host.run("man -w pontoon pontoon-mds pontoon-ds").count("/usr/local/") == 3
        host.run("""pontoon local up --dir local --port 12049 --nodes 1 --data-servers 1
            pontoon --config local/client.conf fs put /bin/bash /data/bash""")


@pytest.mark.long
def test_a_stuck_server_is_restarted_and_a_purge_keeps_the_data(package, tmp_path):
    with hosts.fleet(tmp_path, 1) as (host,):
        host.wait_for_boot()
        host.put(package, "/root")
        host.run("""dpkg -i pontoon_*.deb; mkdir /etc/systemd/system/pontoon-.service.d
            printf '[Service]\\nWatchdogSec=3s\\nLimitCORE=0' \\
                >/etc/systemd/system/pontoon-.service.d/quick.conf""")
        host.run(ONE_NODE)
        check_main_job(host)
        for unit in UNITS:
            assert host.unit(unit, "NRestarts") == "0"
            host.run(f"kill -STOP {host.unit(unit, 'MainPID')}")
            wait_until(lambda: host.unit(unit, "NRestarts") == "1", "the watchdog")
        host.run("dpkg --purge pontoon")
        assert pids([host]) == ["0", "0"]
        host.run("""dpkg -i pontoon_*.deb; systemctl start pontoon-mds pontoon-ds
            pontoon fs get /v/bash again; cmp /bin/bash again""")
