"""Runs the real programs under faults, and checks what clients saw. See docs/jepsen.md."""

import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
# The NFS encoder and the tools for namespaces and disks are those of the system tests.
sys.path.insert(0, str(ROOT / "tests" / "system"))
