"""A stock MinIO, and a proxy that meddles with what passes between it and a cluster."""

from __future__ import annotations

import hashlib
import hmac
import http.client
import os
import shutil
import signal
import ssl
import subprocess
import sys
import threading
import time
from contextlib import closing, suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any, Callable
from urllib.parse import parse_qsl, quote
from xml.etree import ElementTree

from cluster import PortRange, wait_until

INSTALLED = Path(__file__).resolve().parents[2] / "build" / "s3-server" / "bin" / "minio"
MISSING = "this needs MinIO: ./dev test installs it with micromamba, or put minio on the PATH"
KEY_ID, SECRET = "tests-key-id", "tests/secret+only-for-loopback"
BUCKET = "bucket"
MARKER = "pontoon-owner"


def find_program() -> str | None:
    return str(INSTALLED) if INSTALLED.exists() else shutil.which("minio")


def query_of(target: str) -> dict[str, str]:
    return dict(parse_qsl(target.partition("?")[2]))


def _signed(method: str, host: str, path: str, query: str, body: bytes) -> dict[str, str]:
    """Signature version 4."""
    now = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
    scope = f"{now[:8]}/us-east-1/s3/aws4_request"
    digest = hashlib.sha256(body).hexdigest()
    headers = {"host": host, "x-amz-content-sha256": digest, "x-amz-date": now}
    request = "\n".join([method, path, query, *map(":".join, headers.items()), "",
                         ";".join(headers), digest])
    text = f"AWS4-HMAC-SHA256\n{now}\n{scope}\n{hashlib.sha256(request.encode()).hexdigest()}"
    key = f"AWS4{SECRET}".encode()
    for part in [*scope.split("/"), text]:
        key = hmac.digest(key, part.encode(), "sha256")
    return headers | {"authorization": f"AWS4-HMAC-SHA256 Credential={KEY_ID}/{scope}, "
                      f"SignedHeaders={';'.join(headers)}, Signature={key.hex()}"}


class Store:
    """It has one bucket. `host` is loopback, or an address in a namespace with no way out."""

    def __init__(self, home: Path, tls: bool = False, host: str = "127.0.0.1") -> None:
        self.home, self.tls, self.host = home, tls, host
        self._ports = PortRange()
        self.port = self._ports.base
        self.address = f"{host}:{self.port}"
        self.process: subprocess.Popen[bytes] | None = None
        self.ca = home / "certs" / "public.crt"
        self.credentials = home / "credentials"
        self.ca.parent.mkdir(parents=True)
        self.credentials.write_text(
            f"[default]\naws_access_key_id = {KEY_ID}\naws_secret_access_key = {SECRET}\n")
        if tls:
            subprocess.run(["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt",
                            "ec_paramgen_curve:P-256", "-nodes", "-subj", "/CN=store", "-addext",
                            f"subjectAltName=IP:{host}", "-out", self.ca, "-keyout",
                            self.ca.with_name("private.key")], capture_output=True, check=True)

    def url(self, prefix: str) -> str:
        return f"s3://{self.address}/{BUCKET}/{prefix}" + ("" if self.tls else "?tls=off")

    def start(self) -> Store:
        """It ends with the thread that calls this."""
        program = find_program()
        assert program, MISSING
        # Nothing is inherited, so no proxy or cloud is known to it, and it calls nobody.
        env = {"PATH": os.defpath, "HOME": str(self.home), "MINIO_ROOT_USER": KEY_ID,
               "MINIO_ROOT_PASSWORD": SECRET, "MINIO_UPDATE": "off", "MINIO_BROWSER": "off",
               "MINIO_CALLHOME_ENABLE": "off"}
        with open(self.home / "log", "ab") as log:
            self.process = subprocess.Popen(
                ["setpriv", "--pdeathsig", "KILL", program, "server", "--quiet", "--address",
                 self.address, "--certs-dir", self.ca.parent, self.home / "data"], env=env,
                stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True)
        wait_until(self._has_bucket, f"MinIO; see {self.home}/log", 60)
        return self

    def _has_bucket(self) -> bool:
        try:
            return self.call("PUT")[0] in (200, 409)
        except (OSError, http.client.HTTPException):
            return False

    def signal(self, number: int) -> None:
        assert self.process
        self.process.send_signal(number)

    def kill(self) -> None:
        if self.process:
            self.signal(signal.SIGKILL)
            self.process.wait()
        self.process = None

    def close(self) -> None:
        self.kill()
        self._ports.release()

    def connect(self) -> http.client.HTTPConnection:
        if not self.tls:
            return http.client.HTTPConnection(self.host, self.port, timeout=30)
        return http.client.HTTPSConnection(self.host, self.port, timeout=30,
                                           context=ssl.create_default_context(cafile=self.ca))

    def call(self, method: str, key: str = "", body: bytes = b"",
             query: dict[str, str] | None = None) -> tuple[int, bytes]:
        path = f"/{BUCKET}/{key}".rstrip("/")
        text = "&".join(f"{name}={quote(value, safe='')}"
                        for name, value in sorted((query or {}).items()))
        with closing(self.connect()) as connection:
            connection.request(method, f"{path}?{text}", body,
                               _signed(method, self.address, path, text, body))
            answer = connection.getresponse()
            return answer.status, answer.read()

    def must(self, method: str, key: str = "", body: bytes = b"",
             query: dict[str, str] | None = None) -> bytes:
        status, reply = self.call(method, key, body, query)
        assert status < 300, reply
        return reply

    def objects(self, prefix: str) -> list[str]:
        """The first thousand keys, but for the marker."""
        page = self.must("GET", query={"list-type": "2", "prefix": f"{prefix}/"})
        keys = [key.text or "" for key in ElementTree.fromstring(page).iterfind(".//{*}Key")]
        return [key for key in keys if key != f"{prefix}/{MARKER}"]

    def uploads(self) -> list[Path]:
        """Their records on its disk, since it lists only those of one key.

        A part that arrives during an abort leaves a folder with no record, which no call can reach.
        """
        with suppress(FileNotFoundError):
            return list(self.home.glob("data/.minio.sys/multipart/*/*/xl.meta"))
        return self.uploads()


@dataclass
class Exchange:
    method: str
    target: str
    is_ranged: bool
    body: bytes
    status: int = 0  # Until the store has answered. Setting it before answers in its place.
    reply: bytes = b""


class Meddler(ThreadingHTTPServer):
    """Speaks plain HTTP on loopback. `before` and `after` may change an exchange, or wait."""

    def __init__(self, store: Store) -> None:
        super().__init__(("127.0.0.1", 0), _Relay)
        self.store = store
        self.behave()
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def behave(self) -> None:
        self.before: Callable[[Exchange], object] = lambda _: None
        self.after: Callable[[Exchange], object] = lambda _: None

    def url(self, prefix: str) -> str:
        return f"s3://127.0.0.1:{self.server_port}/{BUCKET}/{prefix}?tls=off"

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exception(), OSError):  # Callers die, and give up.
            super().handle_error(request, client_address)

    def close(self) -> None:
        self.shutdown()
        self.server_close()


class _Relay(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Meddler
    upstream: http.client.HTTPConnection | None = None

    def relay(self) -> None:
        exchange = Exchange(self.command, self.path, "Range" in self.headers,
                            self.rfile.read(int(self.headers.get("Content-Length", 0))))
        headers: dict[str, str] = {}
        self.server.before(exchange)
        if not exchange.status:
            self.upstream = self.upstream or self.server.store.connect()
            self.upstream.request(self.command, self.path, exchange.body or None, {
                name: value for name, value in self.headers.items() if name != "Expect"})
            answer = self.upstream.getresponse()
            exchange.status, exchange.reply = answer.status, answer.read()
            headers = {name.lower(): value for name, value in answer.getheaders()}
            self.server.after(exchange)
        headers.pop("transfer-encoding", None)
        if self.command != "HEAD" or not headers:
            headers["content-length"] = str(len(exchange.reply))
        self.send_response_only(exchange.status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(exchange.reply * (self.command != "HEAD"))

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay

    def finish(self) -> None:
        if self.upstream:
            self.upstream.close()
        super().finish()
