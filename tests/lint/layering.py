"""Checks that folders include only those above them, and reach the world only through env.h."""
import re
import sys
from collections.abc import Iterator
from pathlib import Path

ORDER = [
    "common", "rpc", "kv", "raft", "layouts", "dataplane", "client", "mds/archive", "mds/core",
    "mds/blobs", "mds/fs", "mds/state", "mds/ops", "mds/fsck", "mds/nfs", "mds/node",
    "mds/control", "mds/ha", "mds", "cli", "tests",
]
INDEPENDENT = {"kv", "raft", "layouts", "dataplane"}
UNSIMULATED = (
    "common/", "cli/", "dataplane/server/", "client/api", "mds/main.c", "mds/config",
    "mds/control/http", "mds/daemon", "mds/recover", "mds/ha/", "dataplane/plugin/",
    "dataplane/s3/",
)
OUTSIDE_CALL = re.compile(
    r"(?<![\w.])(?<!->)(time|clock|clock_gettime|gettimeofday|u?sleep|nanosleep|s?rand|s?random"
    r"|getrandom|getentropy|RAND_bytes|getpid|fork|(?:pthread|thrd|uv|env_uv|epoll|io_uring)_\w+"
    r"|socket|connect|bind|listen|accept4?|send(?:to|msg)?|recv(?:from|msg)?|poll|select"
    r"|getaddrinfo|f?open(?:at|dir)?|close|[pf]read|[pf]write|f(?:data)?sync|[fl]?stat|statvfs"
    r"|access|mkdir|rmdir|rename|unlink|remove|f?truncate|mmap)\("
)
COMMENT_OR_STRING = re.compile(r"""/\*.*?\*/|//[^\n]*|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])'""", re.S)


def layer_of(path: str) -> str | None:
    return next((layer for layer in ORDER if path.startswith((layer + "/", layer + "."))), None)


def may_include(path: str, header: str) -> bool:
    if header in ("uv.h", "common/env_uv.h"):
        return path.startswith(UNSIMULATED)
    if header.startswith("rocksdb/"):
        return path.startswith("kv/rocksdb")
    own, other = layer_of(path), layer_of(header)
    if own is None or other is None or own == other or header == "raft/uv.h":
        return header != "raft/uv.h"
    return ORDER.index(other) < ORDER.index(own) and not {own, other} <= INDEPENDENT


def faults(path: str, text: str) -> Iterator[str]:
    code = COMMENT_OR_STRING.sub(lambda found: "\n" * found[0].count("\n"), text)
    for number, (line, bare) in enumerate(zip(text.split("\n"), code.split("\n")), 1):
        include = re.match(r'#include ["<](.*)[">]', line)
        if include and not may_include(path, include[1]):
            yield f"{path}:{number}: may not include {include[1]}"
        call = OUTSIDE_CALL.search(bare)
        if call and not path.startswith(UNSIMULATED):
            yield f"{path}:{number}: calls {call[1]}; use common/env.h"


def main() -> int:
    root = Path(__file__).resolve().parents[2]
    found = [
        fault
        for folder in ORDER if "/" not in folder and folder != "tests"
        for file in sorted((root / folder).rglob("*.[ch]"))
        for fault in faults(str(file.relative_to(root)), file.read_text())
    ]
    for fault in found:
        print(fault)
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
