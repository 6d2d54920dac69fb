"""Plug-ins, built as their users would: outside the tree, from the installed header."""

import random
import shutil
import subprocess
from pathlib import Path

import pytest

import nfs4
from cluster import wait_until, with_settings

EXAMPLE = Path(__file__).resolve().parents[2] / "examples" / "dir-engine" / "dir_engine.c"
RELAY = Path(__file__).with_name("relay_engine.c")
CONTENT = random.Random(7).randbytes(2 * 2**20 + 100)


@pytest.fixture(scope="module")
def build(sanitized_programs, tmp_path_factory):
    home = tmp_path_factory.mktemp("plugin")
    subprocess.run(["cmake", "--install", sanitized_programs.parent, "--prefix", home,
                    "--component", "header"], check=True)

    def compile_(name, old="", new="", source=EXAMPLE, flags=()):
        assert old in source.read_text()
        (home / f"{name}.c").write_text(source.read_text().replace(old, new))
        subprocess.run(["cc", "-shared", "-fPIC", "-std=c99", "-Wall", "-Wextra", "-Wpedantic",
                        "-Werror", "-fvisibility=hidden", "-Wl,--no-undefined", "-Iinclude",
                        "-o", f"{name}.so", f"{name}.c", *flags], cwd=home, check=True)
        return home / f"{name}.so"
    return compile_


@pytest.fixture(scope="module")
def example(build):
    return build("example")


@pytest.fixture
def conform(sanitized_programs, tmp_path):
    suite = sanitized_programs.parent / "test-bin" / "engine-conformance"
    return lambda plugin, url=f"dir://{tmp_path}": subprocess.run(
        [suite, plugin, url], text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)


def test_the_example_conforms(example, conform):
    done = conform(example)
    assert done.returncode == 0 and "PASSED" in done.stdout, done.stdout


def test_the_suite_catches_an_engine_that_does_not_fence(build, conform):
    done = conform(build("lax", "request->uid == server->tag.uid", "request->uid"))
    assert done.returncode == 1
    assert "FAILED  ] fence_stops_the_old_owner" in done.stdout


def test_a_plugin_is_loaded_and_listed(example, make_cluster, tmp_path):
    cluster = with_settings(make_cluster(nodes=1, data_servers=0), engine=example)
    assert [(each["name"], each["plugin"]) for each in cluster.json("engine", "list")] == [
        ("pontoon", None), ("nfs", None), ("s3", None), ("dir", str(example))]
    assert "built in" in cluster.run("engine", "list").stdout
    assert "no address at which clients" in cluster.fails("ds", "add", "d", f"dir://{tmp_path}")
    assert "No such file" in cluster.fails("ds", "add", "d", f"dir://{tmp_path}/absent")
    assert "write dir:///PATH" in cluster.fails("ds", "add", "d", "dir://relative")
    assert not list(tmp_path.iterdir())


def test_a_plugin_that_does_not_fit_is_refused_by_name(build, example, sanitized_programs,
                                                       tmp_path):
    def check(*plugins):
        config = tmp_path / "mds.conf"
        config.write_text("".join(f"engine = {plugin}\n" for plugin in plugins) + f"""
            name = a\ndata_dir = /unused\ncluster_name = c\nsecret = {"s" * 16}
            admin_token = {"t" * 16}\n[members]\na = 127.0.0.1:1, 127.0.0.1:2""")
        return subprocess.run([sanitized_programs / "pontoon-mds", "--config", config, "--check"],
                              capture_output=True, text=True)

    assert str(example) in check(example).stdout
    future = build("future", ".abi = PONTOON_ENGINE_ABI", ".abi = 2")
    for plugin, cause in [
        (future, "has ABI version 2, and this Pontoon takes version 1"),
        (build("nameless", "pontoon_engine_entry", "other"), "does not define"),
        (build("sizeless", ".size = sizeof(struct pontoon_engine),", ""), "not all filled in"),
        (shutil.copy(example, tmp_path), "already serves dir://"),
        (tmp_path / "absent.so", "No such file"),
        ("relative.so", "not an absolute path"),
    ]:
        done = check(example, plugin)
        assert done.returncode == 1 and cause in done.stderr and str(plugin) in done.stderr


@pytest.fixture(scope="module")
def relay(build):
    return build("relay", source=RELAY, flags=["-lnfs"])


def test_a_plugin_with_addresses_conforms(relay, conform, make_cluster):
    cluster = make_cluster(nodes=1, data_servers=1)
    cluster.run("ds", "remove", "ds1")
    done = conform(relay, f"relay://127.0.0.1:{cluster.data_port('ds1')}")
    assert done.returncode == 0 and "PASSED" in done.stdout, done.stdout


def test_a_plugin_serves_clients_through_failures_and_a_drain(relay, make_cluster):
    cluster = with_settings(make_cluster(), engine=relay)
    cluster.run("volume", "set", "data", "--segment-size", "1M", "--copies", 2)
    for name in cluster.data_servers:
        cluster.run("ds", "remove", name)
    for name in ("ds1", "ds2"):
        cluster.run("ds", "add", name, f"relay://127.0.0.1:{cluster.data_port(name)}")

    cluster.run("fs", "put", "-", "/data/f", stdin=CONTENT)
    assert cluster.run_bytes("fs", "get", "/data/f", "-").stdout == CONTENT
    assert set(cluster.status()["nfs"].values()) == {0}
    cluster.check_copies("/data/f", CONTENT, copies=2)

    cluster.run("snapshot", "create", "data@s")
    cluster.fail_over()
    cluster.kill("ds1")
    client = nfs4.Client(cluster.port)
    file, opened = client.open("/data/f")
    client.run(file, nfs4.write(0, b"new", opened))
    cluster.restart("ds1")
    cluster.run("wait", "--protected")
    cluster.check_copies("/data/f", b"new" + CONTENT[3:], copies=2)

    cluster.run("ds", "add", "ds3", f"pontoon://127.0.0.1:{cluster.data_port('ds3')}")
    cluster.run("ds", "drain", "ds2")
    wait_until(lambda: cluster.json("ds", "show", "ds2")["copies"] == 0, "ds2 to be empty")
    cluster.run("ds", "remove", "ds2")
    cluster.check_copies("/data/f", b"new" + CONTENT[3:], copies=2)
    cluster.check_copies("/data/.snapshot/s/f", CONTENT, copies=2)
    cluster.run("fsck")


def test_a_leader_that_lacks_a_plugin_counts_its_servers_as_down_and_harms_nothing(relay,
                                                                                   make_cluster):
    cluster = with_settings(make_cluster(nodes=1, data_servers=1), engine=relay)
    cluster.run("volume", "set", "data", "--copies", 1)
    cluster.run("ds", "remove", "ds1")
    cluster.run("ds", "add", "ds1", f"relay://127.0.0.1:{cluster.data_port('ds1')}")
    cluster.run("fs", "put", "-", "/data/f", stdin=CONTENT)
    config = cluster.dir / "mds1" / "config"
    whole = config.read_text()
    cluster.kill("mds1")
    config.write_text(whole.replace(f"engine = {relay}\n", ""))
    cluster.restart("mds1")
    assert "no engine serves" in cluster.json("ds", "show", "ds1")["problem"]
    assert "/data/f" in cluster.fails("wait", "--protected", "--timeout", "1s")
    cluster.kill("mds1")
    config.write_text(whole)
    cluster.restart("mds1")
    assert cluster.run_bytes("fs", "get", "/data/f", "-").stdout == CONTENT
