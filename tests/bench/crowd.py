"""Thousands of clients that hold opens and locks, driven by one thread."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor
from typing import Any, Callable

import nfs4

FILES_A_CALL = 5  # Three operations each, and a session takes 16.
STATEIDS_A_CALL = 100
CALLS_IN_FLIGHT = 500
TEST_STATEID = 55


class Crowd:
    """Each client has a connection, a session, and a directory of files that it opens and locks."""

    def __init__(self, port: int, clients: int, files: int, slots: int = 4) -> None:
        with ThreadPoolExecutor(16) as pool:
            self.clients = list(pool.map(lambda _: nfs4.Client(port, slots=slots), range(clients)))
        self.homes = [nfs4.putfh(results[-1]) for results in self._call_all(
            lambda n: [*nfs4.walk("/data"), nfs4.mkdir(f"client{n}"), nfs4.GETFH])]
        self.locks: list[list[bytes]] = [[] for _ in self.clients]
        lock = nfs4.lock(nfs4.CURRENT_STATEID, 0, 1)
        # In turns, so that no lease runs out meanwhile.
        for first in range(0, files, FILES_A_CALL):
            opens = [nfs4.open_(f"file{number}", create=0o644)
                     for number in range(first, min(first + FILES_A_CALL, files))]
            replies = self._call_all(
                lambda n: [op for each in opens for op in (self.homes[n], each, lock)])
            for locks, results in zip(self.locks, replies):
                locks += results[2::3]

    def _call_all(self, ops_of: Callable[[int], list[nfs4.Op]]) -> list[list[Any]]:
        """One COMPOUND from each client, by its number. Any refusal ends the benchmark."""
        results = []
        for first in range(0, len(self.clients), CALLS_IN_FLIGHT):
            sent = []
            for number, client in enumerate(self.clients[first:first + CALLS_IN_FLIGHT], first):
                request = client.prepare(*ops_of(number))
                sent.append((client.post(request), request))
            results += [nfs4.Reply.parse(connection.receive_result(), request.ops).checked()[1:]
                        for connection, request in sent]
        return results

    def come_back(self) -> None:
        """Every client connects to the new leader, and goes on with its session."""
        for client in self.clients:
            client.disconnect()
        self._call_all(lambda n: [self.homes[n], nfs4.GETFH])

    def count_locks(self) -> int:
        """Those that the server still calls valid."""
        def test(locks: list[bytes]) -> nfs4.Op:
            return nfs4.op(TEST_STATEID, nfs4.pack("Ix", len(locks), b"".join(locks)), "b")
        return sum(statuses.count(0)
                   for first in range(0, len(self.locks[0]), STATEIDS_A_CALL)
                   for statuses, in self._call_all(
                       lambda n: [test(self.locks[n][first:first + STATEIDS_A_CALL])]))
