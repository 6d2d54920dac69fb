"""Shows that the checkers can fail: each patch plants a fault in a scratch copy of the tree."""

from __future__ import annotations

import re
import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from . import ROOT
from .linearizable import UNDECIDED
from .run import Plan, run

PATCHES = Path(__file__).parent / "patches"
SEEDS = 3
SECONDS = 40  # At most: a run ends at its first violation.


@dataclass(frozen=True)
class Hunt:
    """Only these workloads' checkers count: a crash or a stall is not a catch."""

    workloads: list[str]
    faults: list[str]
    copies: int = 2


HUNTS = {
    "reply-before-commit": Hunt(["register", "namespace"], ["partition", "kill"]),
    "reads-without-lease": Hunt(["register"], ["freeze"]),
    "reply-cache-not-replicated": Hunt(["exactly-once"], ["kill", "hand-over"]),
    "fence-skipped": Hunt(["data", "snapshots", "clones"], ["kill"]),
    "log-not-synced": Hunt(["register", "namespace"], ["blackout"]),
    "stale-copy-promoted": Hunt(["mirrors", "data"], ["ds-kill"], copies=3),
}


def target_of(name: str) -> str:
    """A patch replaces lines that occur once in one file, so that it needs no context."""
    lines = (PATCHES / f"{name}.patch").read_text().splitlines()
    target, = [line.removeprefix("--- a/") for line in lines if line.startswith("--- a/")]
    old = "".join(f"\n{line[1:]}" for line in lines if re.match(r" |-(?!-- a/)", line)) + "\n"
    if (count := (ROOT / target).read_text().count(old)) != 1:
        raise ValueError(f"{name}.patch fits {count} places in {target}. Make it fit one")
    return target


def apply(name: str, tree: Path, *flags: str) -> None:
    subprocess.run(["patch", "--silent", "--fuzz=0", "--force", "--no-backup-if-mismatch", *flags,
                    target_of(name), PATCHES / f"{name}.patch"], cwd=tree, check=True)


def _copy_tree(copy: Path) -> None:
    listing = subprocess.run(["git", "ls-files", "-z", "--cached", "--others",
                              "--exclude-standard"], cwd=ROOT, check=True, capture_output=True,
                             text=True).stdout
    for name in listing.split("\0"):
        if (ROOT / name).is_file():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, copy / name)


def _hunt(name: str, programs: Path, out: Path, first_seed: int) -> str:
    """Gives the first violation, or nothing."""
    hunt = HUNTS[name]
    for seed in range(first_seed, first_seed + SEEDS):
        plan = Plan(seed, SECONDS, copies=hunt.copies, workloads=hunt.workloads,
                    faults=hunt.faults, until_violation=True)
        verdict = run(plan, programs, out / f"{name}-{seed}")
        for checker in hunt.workloads:
            for problem in verdict["problems"][checker]:
                if not problem.startswith(UNDECIDED):
                    return f"{checker} with seed {seed}: {problem[:300]}"
        if not any(verdict["operations"].values()):
            raise RuntimeError(f"nothing was tried against {name}: {verdict['problems']['errors']}")
    return ""


def catch_all(names: list[str], out: Path, seed: int) -> bool:
    survivors = []
    out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="tree-", dir=out) as scratch:
        tree = Path(scratch)
        _copy_tree(tree)
        subprocess.run(["cmake", "-G", "Ninja", "-B", "build", "--log-level=WARNING",
                        "-DPONTOON_TESTS=OFF"], cwd=tree, check=True, stdout=subprocess.DEVNULL)
        for name in names:
            target = tree / target_of(name)
            original = target.read_bytes()
            apply(name, tree)
            subprocess.run(["ninja", "--quiet", "-C", "build"], cwd=tree, check=True)
            caught = _hunt(name, tree / "build" / "bin", out, seed)
            print(f"{name}: " + (f"caught by {caught}" if caught else "SURVIVED"), flush=True)
            survivors += [name] * (not caught)
            target.write_bytes(original)
    print(f"{len(names) - len(survivors)} of {len(names)} planted faults were caught")
    return not survivors
