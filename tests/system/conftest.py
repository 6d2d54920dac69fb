"""Fixtures for tests of the built programs.

$PONTOON_BIN holds the programs (default: build/bin), and $PONTOON_SAN_BIN the sanitized ones.
Clusters use the sanitized ones if there are any, unless a test asks for `sanitized=False`.
"""

import os
from contextlib import ExitStack
from pathlib import Path

import pytest

import ganesha
from cluster import Cluster

ROOT = Path(__file__).resolve().parents[2]


def pytest_configure(config):
    config.addinivalue_line("markers", "guest: mounts the cluster from a Linux guest")
    config.addinivalue_line("markers", "slow: takes more than a few seconds")
    config.addinivalue_line("markers", "long: left to ./dev test long")


def pytest_collection_modifyitems(items):
    """Files run side by side, so the longest start first."""
    longest = "test_linux.py", "test_linux_snapshots.py", "test_two_clients.py"
    items.sort(key=lambda item: item.path.name not in longest)


@pytest.fixture(scope="session")
def programs():
    return Path(os.environ.get("PONTOON_BIN") or ROOT / "build" / "bin").resolve()


@pytest.fixture(scope="session")
def sanitized_programs(programs):
    return Path(os.environ.get("PONTOON_SAN_BIN") or programs).resolve()


def cluster_factory(programs, sanitized_programs, tmp_path_factory):
    with ExitStack() as stack:
        def make(nodes=3, data_servers=3, start=True, sanitized=True):
            made = Cluster(sanitized_programs if sanitized else programs,
                           tmp_path_factory.mktemp("cluster") / "c", nodes, data_servers)
            stack.callback(made.close)
            return made.up() if start else made
        yield make


@pytest.fixture
def make_cluster(programs, sanitized_programs, tmp_path_factory):
    """make_cluster(nodes=3, data_servers=3, start=True, sanitized=True), closed after the test."""
    yield from cluster_factory(programs, sanitized_programs, tmp_path_factory)


@pytest.fixture(scope="module")
def make_module_cluster(programs, sanitized_programs, tmp_path_factory):
    """Likewise, closed after the module."""
    yield from cluster_factory(programs, sanitized_programs, tmp_path_factory)


@pytest.fixture
def cluster(make_cluster):
    """Three nodes and three data servers, for this test alone."""
    return make_cluster()


@pytest.fixture(scope="module")
def shared_cluster(make_module_cluster):
    """The same, for the tests of a module that stop no process."""
    return make_module_cluster()


@pytest.fixture
def stock_server(tmp_path):
    """Ask for it before `make_cluster`, so that it outlasts the cluster."""
    if not ganesha.can_run():
        pytest.skip("this needs root, namespaces and nfs-ganesha")
    with ganesha.private_network(), ganesha.ganesha(tmp_path, version=3) as port:
        yield f"nfs://127.0.0.1:{port}{tmp_path}/export"
