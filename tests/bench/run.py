"""Runs benchmarks, each on a cluster of its own. Use a quiet machine."""

from __future__ import annotations

import argparse
import json
import os
import tempfile
from pathlib import Path
from typing import Any, Callable

from stage import ROOT, Stage, positive

import encryption
import failovers
import flood
import imports
import load
import metadata
import multitude
import replication
import scale
import snapshots
import throughput
import tiering

# Each prints its figures and returns them. The first line of its docstring is its help.
BENCHMARKS: dict[str, Callable[[Stage], Any]] = {
    "idle": load.idle,
    "meta": metadata.meta,
    "scale": scale.scale,
    "tls": encryption.tls,
    "import": imports.imports,
    "data": throughput.data,
    "tier": tiering.tier,
    "failover": failovers.failover,
    "handover": failovers.handover,
    "takeover": failovers.takeover,
    "crowd": multitude.crowd,
    "flood": flood.flood,
    "soak": load.soak,
    "snapshots": snapshots.snapshots,
    "replicate": replication.replicate,
}
# These take minutes.
ONLY_BY_NAME = {"data", "scale", "tls", "takeover", "crowd", "flood", "soak", "snapshots",
                "tier", "replicate", "import"}
OWN_DEFAULTS = {"tier": {"files": 500, "size": 128, "turns": 3},
                "meta": {"files": 100000, "turns": 3}, "scale": {"files": 50000, "turns": 3},
                "tls": {"files": 100000}, "import": {"files": 100000, "turns": 3}}


def rows_of(text: str) -> list[str]:
    if not set(text.split(",")) <= set(metadata.ROWS):
        raise argparse.ArgumentTypeError(f"the rows are {', '.join(metadata.ROWS)}")
    return text.split(",")


def parse_arguments(benchmark: str = "") -> argparse.Namespace:
    listing = [f"  {name:12}{(run.__doc__ or '').splitlines()[0]}"
               for name, run in BENCHMARKS.items()]
    parser = argparse.ArgumentParser(
        prog="./dev bench", description=__doc__, epilog="\n".join(["benchmarks:", *listing]),
        formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME",
                        help=f"default: all but {', '.join(sorted(ONLY_BY_NAME))}")
    for flag, default, meaning in [
            ("rounds", 30, "changes of leader, or calls, for each figure"),
            ("idle", 20, "idle and crowd: seconds at rest"),
            ("files", 10000, "files in a run; for meta, tls and import 100000, for scale 50000"),
            ("long-turns", 1, "meta: runs of create_layout, create_4k and layoutget"),
            ("scale-files", 10000000, "scale: files in the full cluster"),
            ("streams", 4, "data and tier: files that are moved side by side"),
            ("size", 256, "data: MiB in each file; for tier 128"),
            ("turns", 7, "runs of each contender; for meta, scale and import 3"),
            ("cap", 4, "data: MiB/s of each data server, for scaling"),
            ("clients", 4000, "takeover and crowd: clients"),
            ("servers", 1000, "crowd: data servers"),
            ("opens", 100, "takeover: files that each client opens and locks"),
            ("minutes", 10, "soak: its length"),
            ("volume-files", 1000000, "snapshots and replicate: files in the large volume"),
            ("writers", 1000, "snapshots: files that are open for writing"),
            ("snapshots", 10000, "snapshots: how many a volume has for the rates")]:
        parser.add_argument(f"--{flag}", type=positive, default=default, metavar="N",
                            help=f"{meaning} (default {default})")
    parser.add_argument("--rows", type=rows_of, default=metadata.ROWS, metavar="ROW,..",
                        help=f"meta: some of {', '.join(metadata.ROWS)}")
    parser.add_argument("--keep", action="store_true",
                        help="scale: keep the full cluster under --dir, or use the one kept there")
    parser.add_argument("--dir", default="/var/tmp", help="the disk to use (default /var/tmp)")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the results there")
    parser.set_defaults(**OWN_DEFAULTS.get(benchmark, {}))
    options = parser.parse_intermixed_args()
    for name in options.names:
        if name not in BENCHMARKS:
            parser.error(f"there is no benchmark '{name}'; there are {', '.join(BENCHMARKS)}")
    return options


def main() -> None:
    options = parse_arguments()
    programs = Path(os.environ.get("PONTOON_BIN") or ROOT / "build" / "bin").resolve()
    results: dict[str, Any] = {}
    for name in options.names or [name for name in BENCHMARKS if name not in ONLY_BY_NAME]:
        with tempfile.TemporaryDirectory(dir=options.dir) as home:
            stage = Stage(programs, Path(home).resolve(), parse_arguments(name))
            results[name] = BENCHMARKS[name](stage)
        if options.json:
            options.json.write_text(json.dumps(results, indent=2) + "\n")


if __name__ == "__main__":
    main()
