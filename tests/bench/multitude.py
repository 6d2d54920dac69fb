"""The leader among thousands of clients and data servers."""

from __future__ import annotations

import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Callable, Iterator

from stage import Stage, settle, verdict

import light_servers
import nfs4
from cluster import Cluster, wait_until
from crowd import Crowd
from load import highest_term, resident_mib

CLIENT_TARGET_KIB = 16
IDLE_TARGET_PERCENT = 5
GRANT_TARGET_US = 20
SLOTS = 64
RENEWAL_S = 60  # Linux renews after two thirds of the lease.
SEGMENT_BYTES = 256 * 2**20
GRANTS = 2000
SPACE = nfs4.op(9, nfs4.pack("III", 2, 0, 0b111 << 10), "bs")  # GETATTR, as for df.


def thread_seconds(pid: int, thread: object = "*") -> float:
    """Processor time to the nanosecond. The ordering thread has the number of its process."""
    return sum(int(path.read_text().split()[0])
               for path in Path(f"/proc/{pid}/task").glob(f"{thread}/schedstat")) / 1e9


def ordering_us(cluster: Cluster, work: Callable[[], object]) -> float:
    """What `work` costs the ordering thread, less what it uses at rest in as long a time."""
    pid = cluster.pid(cluster.leader())
    start, before = time.monotonic(), thread_seconds(pid, pid)
    work()
    seconds, after = time.monotonic() - start, thread_seconds(pid, pid)
    rest_s = max(round(seconds), 1)
    time.sleep(rest_s)
    return (after - before - (thread_seconds(pid, pid) - after) * seconds / rest_s) * 1e6


@contextmanager
def light_fleet(count: int) -> Iterator[list[str]]:
    """Gives their ports."""
    with subprocess.Popen(["setpriv", "--pdeathsig", "KILL", sys.executable, light_servers.__file__,
                           str(count)], stdout=subprocess.PIPE, text=True,
                          start_new_session=True) as process:
        try:
            assert process.stdout
            yield process.stdout.readline().split()
        finally:
            process.kill()


def print_logs(cluster: Cluster) -> None:
    for node in cluster.nodes:
        print(f"The end of the log of {node}:", *cluster.log(node).splitlines()[-10:], sep="\n  ")


@contextmanager
def logs_on_failure(cluster: Cluster) -> Iterator[None]:
    """The clients here do not follow a change of leader."""
    try:
        yield
    except ConnectionError:
        print_logs(cluster)
        raise


def enrol(cluster: Cluster, ports: list[str]) -> None:
    leader = cluster.leader()
    for number, port in enumerate(ports):
        answer = cluster.api("POST", "/v1/data-servers", node=leader, body={
            "name": f"light{number}", "url": f"pontoon://127.0.0.1:{port}",
            "labels": {"host": f"light{number}"}})
        assert answer.status == 201, answer.body
    wait_until(lambda: not cluster.api("GET", "/v1/jobs").json["items"], "full pools", timeout=300)


def run_batches(client: nfs4.Client, batches: list[list[list[nfs4.Op]]]) -> None:
    for batch in batches:
        client.run_together(batch)


def grant_us(cluster: Cluster, name: str) -> float:
    """For a new segment, in batches that fill a session's slots."""
    client = nfs4.Client(cluster.port, slots=SLOTS)
    files = [client.open(f"/data/{name}{n}", create=0o644) for n in range(GRANTS)]
    calls = [[file, nfs4.layoutget(stateid)] for file, stateid in files]
    batches = [calls[first:first + SLOTS] for first in range(0, GRANTS, SLOTS)]
    cost = ordering_us(cluster, lambda: run_batches(client, batches))
    return cost / GRANTS


def idle_percent(cluster: Cluster, clients: list[nfs4.Client], seconds: int) -> float:
    """Meanwhile the clients renew their leases, one at a time."""
    pid = cluster.pid(cluster.leader())
    start, before = time.monotonic(), thread_seconds(pid)
    for number in range(len(clients) * seconds // RENEWAL_S):
        time.sleep(max(0, start + number * RENEWAL_S / len(clients) - time.monotonic()))
        clients[number % len(clients)].run()
    time.sleep(max(0, start + seconds - time.monotonic()))
    return 100 * (thread_seconds(pid) - before) / (time.monotonic() - start)


def gather(cluster: Cluster, count: int) -> tuple[Crowd, float, float]:
    """Also gives the leader's growth for each: with a session, an open and a lock, and then once
    each has logged a reply on every slot."""
    pid = cluster.pid(cluster.leader())
    before = resident_mib(pid)
    crowd = Crowd(cluster.port, count, 1, slots=SLOTS)
    joined = resident_mib(pid)
    for client, home in zip(crowd.clients, crowd.homes):
        client.run_together([[home, nfs4.setattr_(mode=0o755)]] * SLOTS)
    crowd.come_back()
    return crowd, (joined - before) * 1024 / count, (resident_mib(pid) - before) * 1024 / count


def elections_in_a_return(cluster: Cluster, crowd: Crowd) -> int:
    """After a kill of the leader, those beyond the one that replaces it."""
    dead = cluster.kill_leader()
    term = cluster.api("GET", "/v1/status").json["term"]
    crowd.come_back()
    cluster.restart(dead)
    cluster.wait_for_health("ok")
    crowd.come_back()
    elections = int(highest_term(cluster) - term)
    if elections:
        print_logs(cluster)
    return elections


def crowd(stage: Stage) -> dict[str, Any]:
    """What thousands of idle clients and data servers cost the leader"""
    options, figures = stage.options, {}
    light_servers.allow_many_sockets()

    def note(key: str, figure: float, text: str, target: float | None = None) -> None:
        figures[key] = figure
        judged = "" if target is None else f". Target under {target}: {verdict(figure < target)}"
        print(f"{text}: {figure:.1f}{judged}", flush=True)

    with (light_fleet(options.servers) as ports, stage.cluster() as cluster,
          logs_on_failure(cluster)):
        note("grant_few_us", grant_us(cluster, "few"), "A write grant with 3 data servers, us")
        enrol(cluster, ports)
        note("grant_us", grant_us(cluster, "many"), f"With {len(ports)} more, us", GRANT_TARGET_US)
        client = nfs4.Client(cluster.port, slots=SLOTS)
        df = [[*nfs4.walk("/data"), SPACE]] * SLOTS
        note("df_us", ordering_us(cluster, lambda: run_batches(client, [df] * 50))
             / (50 * SLOTS), "df, us")
        note("status_ms", ordering_us(cluster, lambda: [cluster.status() for _ in range(5)]) / 5000,
             "pontoon status, ms")
        people, joined_kib, kib = gather(cluster, options.clients)
        note("joined_kib", joined_kib, f"Growth for each of {options.clients} clients, KiB",
             CLIENT_TARGET_KIB)
        note("client_kib", kib, f"Once each has used {SLOTS} slots", CLIENT_TARGET_KIB)
        settle(cluster)
        note("idle_percent", idle_percent(cluster, people.clients, options.idle),
             "Idle, % of a core", IDLE_TARGET_PERCENT)
        note("leader_mib", resident_mib(cluster.pid(cluster.leader())), "The leader's memory, MiB")
        note("elections", elections_in_a_return(cluster, people),
             "Elections while all connect to a new leader", 1)
    return figures
