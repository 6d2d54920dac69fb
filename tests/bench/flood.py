"""What is left for a polite client while another host floods the leader."""

from __future__ import annotations

import multiprocessing
import os
import selectors
import socket
import statistics
import time
from contextlib import suppress
from typing import Any

from stage import Stage

import nfs4
from cluster import Cluster
from load import highest_term, resident_mib

FLOODER = ("127.0.0.2", 0)
CONNECTIONS = 64
SECONDS = 4
BURST_BYTES = 2**15
MIB = 2**20


def pour(port: int, record: bytes, reads: bool) -> None:
    """Sends the record without end on every connection."""
    os.setsid()  # As the servers have: the scheduler may share the cores by session.
    burst = memoryview(nfs4.framed(record) * (BURST_BYTES // len(record) + 1))
    selector = selectors.DefaultSelector()
    sent = {socket.create_connection(("127.0.0.1", port), None, FLOODER): 0
            for _ in range(CONNECTIONS)}
    wanted = selectors.EVENT_WRITE | (selectors.EVENT_READ if reads else 0)
    for peer in sent:
        peer.setblocking(False)
        selector.register(peer, wanted, peer)
    while True:
        for key, events in selector.select():
            peer = key.data
            try:
                with suppress(BlockingIOError):
                    if events & selectors.EVENT_READ:
                        peer.recv(MIB)
                    if events & selectors.EVENT_WRITE:
                        sent[peer] = (sent[peer] + peer.send(burst[sent[peer]:])) % len(burst)
            except ConnectionError:
                selector.unregister(peer)


def watch(cluster: Cluster, client: nfs4.Client) -> dict[str, Any]:
    """The client makes one change at a time."""
    pid, term = cluster.pid(cluster.leader()), highest_term(cluster)
    calls_ms, most_mib, start = [], 0.0, time.monotonic()
    while (before := time.monotonic()) < start + SECONDS:
        client.run(*nfs4.walk("/data"), nfs4.setattr_(mode=0o755))
        calls_ms.append((time.monotonic() - before) * 1000)
        most_mib = max(most_mib, resident_mib(pid))
    return {"per_second": len(calls_ms) / (before - start), "max_ms": max(calls_ms),
            "median_ms": statistics.median(calls_ms), "leader_mib": most_mib,
            "elections": highest_term(cluster) - term}


def floods(port: int, files: int) -> dict[str, tuple[bytes, bool]]:
    """Each one's record, and whether the replies are read. A record that changes nothing runs as
    often as it is sent, so each has a session of its own and one slot."""
    def record(*ops: nfs4.Op) -> bytes:
        return nfs4.Client(port).prepare(*ops).record

    client = nfs4.Client(port, slots=50)
    home = nfs4.walk("/data")
    for first in range(0, files, 50):
        client.run_together([[*home, nfs4.mkdir(f"{n:064}")] for n in range(first, first + 50)])
    hole, stateid = client.open("/data/hole", create=0o644)
    client.run(hole, nfs4.setattr_(stateid, size=MIB))
    farewell = nfs4.op(57, nfs4.pack("Q", client.id))  # DESTROY_CLIENTID, which is refused.
    return {
        "lookups": (record(*home, nfs4.GETATTR), True),
        "1 MiB listings": (record(*home, nfs4.readdir(size=MIB)), True),
        "no session": (nfs4.compound([farewell]), True),
        "1 MiB writes": (nfs4.compound([nfs4.write(0, bytes(MIB))]), True),
        "unread replies": (record(hole, nfs4.read(0, MIB)), False),
    }


def flood(stage: Stage) -> list[dict[str, Any]]:
    """A polite client's rate, and the leader's memory, beside a host that floods"""
    with stage.cluster() as cluster:
        kinds = floods(cluster.port, stage.options.files)
        client = nfs4.Client(cluster.port)
        rows = [{"flood": "none", **watch(cluster, client)}]
        for name, (record, reads) in kinds.items():
            flooder = multiprocessing.Process(target=pour, args=(cluster.port, record, reads))
            flooder.start()
            try:
                time.sleep(0.5)
                rows.append({"flood": name, **watch(cluster, client)})
                assert flooder.is_alive()
            finally:
                flooder.kill()
                flooder.join()
    print(f"{'FLOOD':16}{'PER SECOND':>11}{'MEDIAN MS':>11}{'MAX MS':>11}{'LEADER MIB':>11}"
          f"{'ELECTIONS':>11}")
    for row in rows:
        print(f"{row['flood']:16}{row['per_second']:11.0f}{row['median_ms']:11.1f}"
              f"{row['max_ms']:11.0f}{row['leader_mib']:11.0f}{row['elections']:11}")
    return rows
