"""How long a change of leader stalls a client that reconnects at once."""

from __future__ import annotations

import os
import resource
import signal
import statistics
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Callable

from stage import Stage, settle, verdict

import etcd
import nfs4
from cluster import Cluster, is_running, wait_until
from crowd import Crowd
from targets import check

FAILOVER_TARGET_MS = 500
HANDOVER_TARGET_MS = 100
ETCD_ROUNDS = 10
TAKEOVER_TOLERANCE = 0.2
MARGIN_S = 0.1  # Of calls before and after a hand-over.


def summarize(rounds_ms: list[float]) -> dict[str, Any]:
    return {"median_ms": statistics.median(rounds_ms), "max_ms": max(rounds_ms),
            "rounds_ms": rounds_ms}


def describe(figure: dict[str, Any]) -> str:
    return (f"{len(figure['rounds_ms'])} rounds: median {figure['median_ms']:.0f} ms, "
            f"max {figure['max_ms']:.0f} ms")


def change_something(client: nfs4.Client) -> None:
    client.run(*nfs4.walk("/data"), nfs4.mkdir(os.urandom(8).hex()))


def time_a_kill(cluster: Cluster, client: nfs4.Client) -> float:
    """From kill -9 of the leader until the client has made a directory. Restarts that node."""
    settle(cluster)
    leader = cluster.leader()
    pid = cluster.pid(leader)
    change_something(client)
    start = time.monotonic()
    os.kill(pid, signal.SIGKILL)
    change_something(client)
    stall_ms = (time.monotonic() - start) * 1000
    wait_until(lambda: not is_running(pid), "the old leader to end")
    cluster.restart(leader)
    return stall_ms


def failover(stage: Stage) -> dict[str, Any]:
    """The stall after kill -9 of the leader, beside that of etcd"""
    with stage.cluster() as cluster:
        client = nfs4.Client(cluster.port)
        figure = summarize([time_a_kill(cluster, client) for _ in range(stage.options.rounds)])
    print(f"Failover, {describe(figure)}. Target {FAILOVER_TARGET_MS} ms: "
          f"{verdict(figure['max_ms'] <= FAILOVER_TARGET_MS)}", flush=True)
    figure["checks"] = [check("failover", figure["rounds_ms"], " ms", at_most=FAILOVER_TARGET_MS)]
    if etcd.is_installed():
        with etcd.cluster(stage) as members:
            figure["etcd"] = summarize([members.time_a_kill()
                                        for _ in range(min(stage.options.rounds, ETCD_ROUNDS))])
        print(f"etcd with its default timeouts, {describe(figure['etcd'])}")
    return figure


def time_a_handover(cluster: Cluster, client: nfs4.Client,
                    hand_over: Callable[[Cluster, str], None]) -> float:
    """The longest call of a client that makes one change after another throughout."""
    settle(cluster)
    leader, stop = cluster.leader(), threading.Event()

    def longest_call_ms() -> float:
        longest = 0.0
        while not stop.is_set():
            start = time.monotonic()
            change_something(client)
            longest = max(longest, time.monotonic() - start)
        return longest * 1000

    with ThreadPoolExecutor(1) as pool:
        worker = pool.submit(longest_call_ms)
        try:
            time.sleep(MARGIN_S)
            hand_over(cluster, leader)
            assert cluster.leader() != leader
            time.sleep(MARGIN_S)
        finally:
            stop.set()
    if not is_running(cluster.pid(leader)):
        cluster.restart(leader)
    return worker.result()


def by_request(cluster: Cluster, leader: str) -> None:
    answer = cluster.api("POST", "/v1/leader/transfer", {"from": leader}, node=leader)
    assert answer.status == 200, answer.body


def by_signal(cluster: Cluster, leader: str) -> None:
    cluster.kill(leader, how=signal.SIGTERM)


def handover(stage: Stage) -> dict[str, Any]:
    """The stall of a planned change of leader, by request and by SIGTERM"""
    figures = {}
    with stage.cluster() as cluster:
        client = nfs4.Client(cluster.port)
        for name, hand_over in (("request", by_request), ("sigterm", by_signal)):
            figure = figures[name] = summarize([time_a_handover(cluster, client, hand_over)
                                                for _ in range(stage.options.rounds)])
            print(f"Hand-over by {name}, {describe(figure)}. Target {HANDOVER_TARGET_MS} ms: "
                  f"{verdict(figure['max_ms'] < HANDOVER_TARGET_MS)}")
    return figures


def takeover(stage: Stage) -> dict[str, Any]:
    """The failover stall without state, and with many clients, opens and locks

    The crowd is connected but idle when the leader dies. After each round all of it comes back at
    once, which is timed apart.
    """
    options = stage.options
    _, descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (descriptors, descriptors))
    with stage.cluster() as cluster:
        client = nfs4.Client(cluster.port)
        empty = summarize([time_a_kill(cluster, client) for _ in range(options.rounds)])
        print(f"Takeover of an empty cluster, {describe(empty)}", flush=True)

        crowd = Crowd(cluster.port, options.clients, options.opens)
        client, stalls, returns = nfs4.Client(cluster.port), [], []
        for _ in range(options.rounds):
            stalls.append(time_a_kill(cluster, client))
            start = time.monotonic()
            crowd.come_back()
            returns.append((time.monotonic() - start) * 1000)
        held = crowd.count_locks()
    loaded, returned = summarize(stalls), summarize(returns)
    assert held == options.clients * options.opens, f"only {held} locks are left"
    ratio = loaded["median_ms"] / empty["median_ms"]
    print(f"Takeover with {options.clients} clients that hold {held} opens and as many locks, "
          f"{describe(loaded)}\n"
          f"Ratio of the medians {ratio:.2f}. Target within {TAKEOVER_TOLERANCE:.0%}: "
          f"{verdict(ratio <= 1 + TAKEOVER_TOLERANCE)}\n"
          f"All clients reconnecting and making a call, {describe(returned)}")
    return {"empty": empty, "loaded": loaded, "ratio": ratio, "locks": held, "return": returned}
