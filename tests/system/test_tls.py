"""TLS between members and on the API."""

import http.client
import json
import re
import signal
import socket
import ssl
import subprocess
from contextlib import closing

import pytest

import network
from cluster import wait_until, with_settings


@pytest.fixture(scope="module")
def site(make_module_cluster):
    return make_module_cluster(data_servers=0)


def https(cluster, node, authority=None):
    context = ssl.create_default_context(cafile=authority or cluster.dir / "ca.pem")
    context.verify_flags |= ssl.VERIFY_X509_STRICT
    return closing(http.client.HTTPSConnection("127.0.0.1", cluster.api_port(node), timeout=10,
                                               context=context))


def served_serial(cluster, node, authority=None):
    with https(cluster, node, authority) as connection:
        connection.connect()
        return connection.sock.getpeercert()["serialNumber"]


def serials(listed):
    return {member["name"]: member["serial"] for member in listed}


def test_a_stranger_on_the_peer_port_is_told_nothing(site, tmp_path):
    site.run("cert", "init", "--out", tmp_path)
    assert "exists" in site.fails("cert", "init", "--out", tmp_path)
    before = site.status()
    for node, kind, complaint in zip(site.nodes, ("plain", "bare", "foreign"), (
            "does not use TLS", "shows no certificate", "not from this cluster's authority")):
        context = ssl.create_default_context(cafile=site.dir / "ca.pem")
        if kind == "foreign":
            context.load_cert_chain(tmp_path / "ca.pem", tmp_path / "ca.key")
        with socket.create_connection(("127.0.0.1", site.api_port(node) + 10), 10) as stranger:
            if kind == "plain":
                stranger.sendall(bytes(12))
                assert stranger.recv(100) == b""
            else:
                with context.wrap_socket(stranger, server_hostname="127.0.0.1") as secured:
                    with pytest.raises(ssl.SSLError, match="CERTIFICATE_REQUIRED|UNKNOWN_CA"):
                        secured.recv(100)
        wait_until(lambda: complaint in site.log(node), complaint)
    after = site.status()
    assert (after["term"], after["health"], after["tls"]) == (before["term"], "ok", "required")
    assert not any("TLS" in warning for warning in after["warnings"])


def test_the_command_line_trusts_only_the_named_authority(site, tmp_path):
    site.run("cert", "init", "--out", tmp_path)
    config = tmp_path / "client.conf"
    follower = f"endpoints = https://127.0.0.1:{site.api_port(site.followers()[0])}\n"
    config.write_text(f"{follower}token = {site.token}\nca = ca.pem\n")
    assert "cannot verify" in site.fails("volume", "create", "v", "--config", config)
    (tmp_path / "ca.pem").write_bytes((site.dir / "ca.pem").read_bytes())
    site.run("volume", "create", "v", "--config", config)


def test_certificates_renew_under_open_connections(site):
    term, leader = site.status()["term"], site.leader()
    before = serials(site.json("cert", "list"))
    with https(site, leader) as held:
        held.request("GET", "/healthz")
        held.getresponse().read()
        assert held.sock.getpeercert()["serialNumber"] == before[leader]
        after = serials(site.json("cert", "renew"))
        assert after == {node: served_serial(site, node) for node in site.nodes}
        assert not set(before.values()) & set(after.values())
        held.request("POST", "/v1/volumes", bytes(4 << 20),
                     {"Authorization": f"Bearer {site.token}"})
        assert held.getresponse().status == 413
    assert site.status()["term"] == term


@pytest.mark.long
def test_certificates_renew_before_they_expire(make_cluster):
    cluster = with_settings(make_cluster(data_servers=0), tls_lifetime="6s")
    seen = set()
    wait_until(lambda: seen.add(served_serial(cluster, "mds1")) or len(seen) == 3, "two renewals")
    cluster.fail_over()


@pytest.mark.long
def test_the_authority_is_replaced_while_serving(make_cluster, tmp_path):
    cluster = make_cluster(data_servers=0)
    cluster.run("cert", "init", "--out", tmp_path)
    public, key = cluster.dir / "ca.pem", cluster.dir / "ca.key"
    old, new = public.read_text(), (tmp_path / "ca.pem").read_text()
    public.write_text(new)
    assert "has not renewed" in cluster.fails("cert", "renew")
    assert "does not belong" in cluster.log("mds1")
    for file, text in ((public, old + new), (key, (tmp_path / "ca.key").read_text()),
                       (public, new)):
        file.write_text(text)
        cluster.run("cert", "renew")
        cluster.fail_over()
    assert served_serial(cluster, "mds1", tmp_path / "ca.pem")


def restart_in_turn(cluster, edit):
    for node in cluster.nodes:
        config = cluster.dir / node / "config"
        config.write_text(edit(config.read_text()))
        cluster.kill(node, how=signal.SIGTERM)
        cluster.run("fs", "put", "-", f"/data/{node}")
        cluster.up().wait_for_health("ok")


@pytest.mark.long
def test_a_cluster_without_tls_says_so_and_moves_to_it(make_cluster):
    cluster = make_cluster(data_servers=0, start=False)
    cluster.run(*cluster.up_args, "--no-tls")
    assert "runs without TLS" in cluster.run("status", "--check").stdout
    assert "without TLS" in cluster.fails("cert", "renew")
    cluster.run("cert", "init", "--out", cluster.dir)
    restart_in_turn(cluster, lambda text:
                    "tls = optional\ntls_ca = ../ca.pem\ntls_ca_key = ../ca.key\n" + text)
    assert "tls = required" in cluster.run("status").stdout
    restart_in_turn(cluster, lambda text: text.replace("optional", "required"))
    assert "TLS" not in cluster.run("status", "--check").stdout


@pytest.fixture
def remote(sanitized_programs, tmp_path):
    """Starts a cluster of one, in a namespace of its own and so off loopback."""
    if not network.may_make_namespaces():
        pytest.skip("this needs the right to make network namespaces")
    subprocess.run([sanitized_programs / "pontoon", "cert", "init", "--out", tmp_path], check=True)
    made = []

    def start(mode, scheme):
        made.append(network.Network(sanitized_programs, tmp_path, "three-nodes", str))
        made[0].nodes = ["mds1"]
        (tmp_path / "mds1.conf").write_text(
            f"name = mds1\ndata_dir = {tmp_path}/mds1\ncluster_name = c\ntls = {mode}\n"
            f"secret = {'s' * 16}\nadmin_token = {'t' * 16}\ntls_ca = ca.pem\n"
            "tls_ca_key = ca.key\n[members]\nmds1 = 10.0.0.1:2060, 10.0.0.1:2050\n")
        (tmp_path / "client.conf").write_text(
            f"endpoints = {scheme}://10.0.0.1:2050\ntoken = {'t' * 16}\nca = ca.pem\n")
        made[0].up()
        return made[0]
    with network.inside(None):
        network.make_switch()
        yield start
        for each in made:
            each.close()


def test_off_loopback_only_probes_are_answered_without_tls(remote, tmp_path):
    cluster = remote("required", "https")
    with closing(http.client.HTTPConnection("10.0.0.1", 2050, timeout=10)) as plain:
        for method, path, status in (("GET", "/v1/leader", 200), ("GET", "/healthz", 200),
                                     ("GET", "/metrics", 400), ("DELETE", "/v1/volumes/data", 400)):
            plain.request(method, path, headers={"Authorization": f"Bearer {'t' * 16}"})
            answer = plain.getresponse()
            assert (answer.status, b"https://" in answer.read()) == (status, status == 400)
    assert "data" in cluster.pontoon("volume", "list")
    added = json.loads(cluster.pontoon("member", "add", "mds2", "10.0.0.2", "--json", "--out",
                                       str(tmp_path / "new")))
    assert added["api"] == "https://10.0.0.2:2050"
    assert (tmp_path / "new/ca.key").read_text() == (tmp_path / "ca.key").read_text()
    assert "s" * 16 in (tmp_path / "new/mds.conf").read_text()


def test_off_loopback_neither_end_replicates_without_tls(remote, tmp_path):
    remote("optional", "http")
    body = json.dumps({"endpoints": ["http://10.0.0.1:2050"], "token": "t" * 16, "every_ms": 1000})
    with closing(http.client.HTTPConnection("10.0.0.1", 2050, timeout=10)) as plain:
        for path, cause in (("/v1/volumes/data/replication", b"not encrypted"),
                            ("/v1/replicas/twin", b"takes TLS")):
            plain.request("POST", path, body, {"Authorization": f"Bearer {'t' * 16}"})
            answer = plain.getresponse()
            assert answer.status == 400 and cause in answer.read()


def test_member_add_sends_no_secret_in_the_clear(remote, tmp_path):
    remote("optional", "http").pontoon("member", "add", "mds2", "10.0.0.2", "--out",
                                       str(tmp_path / "new"))
    assert sorted(file.name for file in (tmp_path / "new").iterdir()) == ["ca.pem", "mds.conf"]
    assert not re.search("s{16}|t{16}", (tmp_path / "new/mds.conf").read_text())
