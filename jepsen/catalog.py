"""Every workload, by name."""

from .backups import Backups
from .guards import Guards
from .workloads import (Clones, Data, ExactlyOnce, Imports, Locks, Namespace, Register, Replicas,
                        Snapshots, Synced, Tiering, Workload, Xattrs)

WORKLOADS: dict[str, type[Workload]] = {kind.name: kind for kind in (
    Namespace, Register, Xattrs, ExactlyOnce, Locks, Data, Synced, Snapshots, Clones, Guards,
    Backups, Tiering, Replicas, Imports)}
