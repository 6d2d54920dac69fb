"""Every workload, by name."""

from .backups import Backups
from .guards import Guards
from .imports import Imports
from .replicas import Replicas
from .tiering import Tiering
from .workloads import (Clones, Data, ExactlyOnce, Locks, Namespace, Register, Snapshots, Synced,
                        Workload, Xattrs)

WORKLOADS: dict[str, type[Workload]] = {kind.name: kind for kind in (
    Namespace, Register, Xattrs, ExactlyOnce, Locks, Data, Synced, Snapshots, Clones, Guards,
    Backups, Tiering, Replicas, Imports)}
