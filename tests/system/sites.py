"""What tests and benchmarks of replication share: a way to another cluster, and a link to cut."""

from __future__ import annotations

import socket
import threading
from contextlib import suppress
from pathlib import Path
from typing import Sequence

from cluster import Cluster


def way_to(cluster: Cluster, file: Path, token: str, ports: Sequence[int] = ()) -> Path:
    """Writes a client.conf for the cluster with TLS and this token, through any `ports`."""
    endpoints = ", ".join(f"https://127.0.0.1:{port}"
                          for port in ports or [cluster.api_port(each) for each in cluster.nodes])
    file.write_text(f"endpoints = {endpoints}\ntoken = {token}\nca = {cluster.dir}/ca.pem\n")
    return file


class Link:
    """Passes connections on to a cluster's API, until it is cut."""

    def __init__(self, cluster: Cluster) -> None:
        self.sent = 0  # Bytes, towards the cluster.
        self.limit: int | None = None  # It cuts itself once it has sent so many.
        self.heard: bytearray | None = None  # Set it to listen in.
        self._is_cut = False
        self._lock = threading.Lock()
        self._sockets: set[socket.socket] = set()
        self._listeners = [socket.create_server(("127.0.0.1", 0)) for _ in cluster.nodes]
        self.ports = [listener.getsockname()[1] for listener in self._listeners]
        for listener, node in zip(self._listeners, cluster.nodes):
            threading.Thread(target=self._accept, args=[listener, cluster.api_port(node)],
                             daemon=True).start()

    def _accept(self, listener: socket.socket, port: int) -> None:
        with suppress(OSError):
            while True:
                threading.Thread(target=self._serve, args=[listener.accept()[0], port],
                                 daemon=True).start()

    def _serve(self, near: socket.socket, port: int) -> None:
        with near, suppress(OSError), socket.create_connection(("127.0.0.1", port)) as far:
            for each in near, far:
                each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            with self._lock:
                if self._is_cut:
                    return
                self._sockets |= {near, far}
            back = threading.Thread(target=self._pass_on, args=[far, near, False], daemon=True)
            back.start()
            self._pass_on(near, far, True)
            back.join()
            with self._lock:
                self._sockets -= {near, far}

    def _pass_on(self, source: socket.socket, sink: socket.socket, counts: bool) -> None:
        with suppress(OSError):
            while data := source.recv(65536):
                if counts:
                    self.sent += len(data)
                if counts and self.heard is not None:
                    self.heard += data
                if self.limit is not None and self.sent > self.limit:
                    self.cut()
                sink.sendall(data)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)

    def cut(self) -> None:
        with self._lock:
            self._is_cut = True
            for each in self._sockets:
                with suppress(OSError):
                    each.shutdown(socket.SHUT_RDWR)

    def heal(self) -> None:
        self.limit, self._is_cut = None, False

    def close(self) -> None:
        self.cut()
        for listener in self._listeners:
            listener.shutdown(socket.SHUT_RDWR)
            listener.close()
