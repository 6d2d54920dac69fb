"""Runs a real cluster under faults and checks its history. It needs root."""

from __future__ import annotations

import argparse
import itertools
import os
import signal
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Callable

from network import may_make_namespaces

from . import ROOT, planted
from .catalog import WORKLOADS
from .faults import FAULTS
from .run import Plan, run


def some_of(known: Iterable[str]) -> Callable[[str], list[str]]:
    def parse(text: str) -> list[str]:
        for name in text.split(","):
            if name not in known:
                raise argparse.ArgumentTypeError(f"'{name}' is not one of {', '.join(known)}")
        return text.split(",")
    return parse


def positive(text: str) -> int:
    if not text.isdigit() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"'{text}' is not a whole number above 0")
    return int(text)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./dev jepsen", description=__doc__)
    parser.add_argument("--seed", type=positive, default=1, metavar="N", help="default: 1")
    parser.add_argument("--time", type=positive, default=60, metavar="SECONDS",
                        help="of faults in each run (default: 60)")
    parser.add_argument("--nodes", type=int, choices=(3, 5), default=3, help="default: 3")
    parser.add_argument("--copies", type=int, choices=(1, 2, 3), default=2, help="default: 2")
    parser.add_argument("--workload", type=some_of(WORKLOADS), action="extend", metavar="A,B",
                        help=f"default: all of {', '.join(WORKLOADS)}")
    parser.add_argument("--fault", type=some_of([*FAULTS, "none"]), action="extend", metavar="A,B",
                        help=f"none, or by default all of {', '.join(FAULTS)}")
    parser.add_argument("--leader-changes", type=positive, default=0, metavar="N",
                        help="go on with the next seeds until so many have been seen")
    parser.add_argument("--out", type=Path, default=ROOT / "build" / "jepsen", metavar="DIR",
                        help="gets a folder for each run (default: build/jepsen)")
    plant = parser.add_subparsers(dest="command", metavar="[planted]").add_parser(
        "planted", help="build with each planted fault, and fail unless a checker catches it")
    plant.add_argument("names", nargs="?", type=some_of(planted.HUNTS), metavar="A,B",
                       help=f"default: all of {', '.join(planted.HUNTS)}")
    return parser.parse_args()


def run_seeds(options: argparse.Namespace) -> bool:
    programs = Path(os.environ.get("PONTOON_BIN") or ROOT / "build" / "bin").resolve()
    workloads = list(dict.fromkeys(options.workload or WORKLOADS))
    faults = [name for name in dict.fromkeys(options.fault or FAULTS) if name != "none"]
    changes = 0
    for seed in itertools.count(options.seed):
        out = options.out / f"seed-{seed}"
        verdict = run(Plan(seed, options.time, options.nodes, options.copies, workloads, faults),
                      programs, out)
        changes += verdict["leader_changes"]
        print(f"seed {seed}: {'valid' if verdict['valid'] else 'INVALID'}, "
              f"{sum(verdict['operations'].values())} operations, "
              f"{sum(verdict['faults'].values())} faults, {verdict['leader_changes']} leader "
              f"changes ({changes} in all): {out / 'report.html'}", flush=True)
        for checker, problems in verdict["problems"].items():
            for problem in problems[:3]:
                print(f"  {checker}: {problem[:600]}")
        if not verdict["valid"] or not verdict["leader_changes"]:
            break
        if changes >= options.leader_changes:
            break
    if verdict["valid"] and changes < options.leader_changes:
        print("These faults do not change the leader. Add one that does, such as --fault kill")
    return bool(verdict["valid"]) and changes >= options.leader_changes


def main() -> int:
    options = parse_arguments()
    if not may_make_namespaces():
        sys.exit("jepsen: making network namespaces and disks needs root")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    options.out = options.out.resolve()
    try:
        return not (planted.catch_all(options.names or list(planted.HUNTS), options.out,
                                      options.seed)
                    if options.command else run_seeds(options))
    except KeyboardInterrupt:
        return 130


if __name__ == "__main__":
    sys.exit(main())
