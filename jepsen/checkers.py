"""Each checker takes one workload's operations, and describes those that broke a promise."""

from __future__ import annotations

from typing import Any

from . import linearizable
from .history import OK, Op, by_key

REGION_BLOCKS = 8
CELLS = 6

Names = frozenset[tuple[str, int]]
Locks = frozenset[tuple[int, int, int, bool]]


def _apply_to_names(names: dict[str, int], op: Op) -> list[Any]:
    """Gives the results that the operation may have. Files are known by a number."""
    if op.f == "list":
        return [sorted(names)]
    name = op.value[0]
    if op.f == "lookup":
        return [names.get(name, "NOENT")]
    if op.f in ("create", "link"):
        gone = op.f == "link" and op.value[1] not in names.values()
        refusals = ["EXIST"] * (name in names) + ["STALE", "NOENT"] * gone
        if not refusals:
            names[name] = op.value[1]
        return refusals or ["OK"]
    if name not in names:
        return ["NOENT"]
    if op.f == "remove":
        del names[name]
    elif names.get(op.value[1]) != names[name]:  # Between links of one file, rename does nothing.
        names[op.value[1]] = names.pop(name)
    return ["OK"]


def namespace(ops: list[Op]) -> list[str]:
    def model(state: Names, op: Op) -> Names | None:
        names = dict(state)
        results = _apply_to_names(names, op)
        return frozenset(names.items()) if op.type != OK or op.result in results else None
    return linearizable.check(ops, frozenset(), model)


def register(ops: list[Op]) -> list[str]:
    def model(state: int, op: Op) -> int | None:
        if op.f == "write":
            return int(op.value)
        if op.f == "read":
            return state if op.result == state else None
        expected, new = op.value
        if op.type == OK and op.result != (state == expected):
            return None
        return int(new) if state == expected else state
    return linearizable.check(ops, 0, model)


def locks(ops: list[Op]) -> list[str]:
    """A lock is granted exactly when no other holder's conflicts. A process has one at a time."""
    def model(held: Locks, op: Op) -> Locks | None:
        if op.f == "unlock":
            return frozenset(lock for lock in held if lock[0] != op.process)
        start, end, exclusive = op.value
        free = not any(holder != op.process and start < until and since < end
                       and (exclusive or alone) for holder, since, until, alone in held)
        if op.type == OK and op.result != free:
            return None
        return held | {(op.process, start, end, exclusive)} if free else held
    return linearizable.check(ops, frozenset(), model)


def exactly_once(ops: list[Op]) -> list[str]:
    """A directory has one user, whose requests all succeed if each runs once.

    A result has the status and a digest of each answer to the one request.
    """
    problems = []
    for group in by_key(ops).values():
        names: set[str] = set()
        for op in group:
            if op.type != OK:
                break
            if op.f == "list":
                if op.result != sorted(names):
                    problems.append(f"{op}; it should hold {sorted(names)}")
                continue
            if any(answer != op.result[0] for answer in op.result):
                problems.append(f"one request had different answers: {op}")
            elif op.result[0][0] != "OK":
                problems.append(f"a request failed that could not have: {op}")
            old, new = op.value
            names = (names | {new}) - {old, None}
    return problems


def data(ops: list[Op]) -> list[str]:
    """A region is a register of blocks, and a read must find the same on every mirror.

    The write of an evicted client is recorded as failed, so nobody may read it.
    """
    def model(blocks: tuple[int, ...], op: Op) -> tuple[int, ...] | None:
        if op.f == "write":
            index, token = op.value
            return (*blocks[:index], token, *blocks[index + 1:])
        fits = op.result and all(tuple(mirror) == blocks for mirror in op.result)
        return blocks if fits else None
    return linearizable.check(ops, (0,) * REGION_BLOCKS, model)


def mirrors(ops: list[Op]) -> list[str]:
    """Block n is written once, with the token n + 1. Once synced, it is on every mirror."""
    problems = []
    for group in by_key(ops).values():
        writes = {op.value: op for op in group if op.f == "append"}

        def allowed(block: int, read: Op) -> tuple[int, ...]:
            write = writes.get(block)
            if write is None or write.start > read.end:
                return (0,)
            return (block + 1,) if write.type == OK and write.end < read.start else (0, block + 1)

        for read in (op for op in group if op.f == "read" and op.type == OK):
            first, count = read.value
            wrong = sorted({block for mirror in read.result or [[]]
                            for block in range(first, first + count)
                            if len(mirror) != count
                            or mirror[block - first] not in allowed(block, read)})
            if wrong:
                problems.append(f"blocks {wrong} are wrong in {read}")
    return problems


def _cells_after(count: int) -> list[int]:
    """Write n puts n in cell n % CELLS, from n = 1."""
    return [max(count - (count - cell) % CELLS, 0) for cell in range(CELLS)]


def _check_snapshot(taking: Op, reads: list[Op], writes: list[Op], promoted: bool) -> list[str]:
    least = max((w.value for w in writes if w.type == OK and w.end < taking.start), default=0)
    most = max((w.value for w in writes if w.start <= taking.end), default=0)
    cuts = set()
    for read in reads:
        for view in read.result:
            cut = max(view)
            if view != _cells_after(cut):
                return [f"{taking.value} holds a state that never was: {read}"]
            if not least <= cut <= most:
                return [f"{taking.value} should end at a write from {least} to {most}: {read}"]
            cuts.add(cut)
            # The documented limit: the promoted copy may differ in the write that was under way.
            if max(cuts) - min(cuts) > promoted:
                return [f"{taking.value} has changed from {reads[0].result}: {read}"]
    return []


def snapshots(ops: list[Op]) -> list[str]:
    """A snapshot holds a prefix of its volume's writes, with all acknowledged before it, for ever.

    A read gives the cells once for each mirror.
    """
    problems = []
    for group in by_key(ops).values():
        done = [op for op in group if op.type == OK]
        writes = [op for op in group if op.f == "write"]
        promoted = {op.value for op in done if op.f == "promoted"}
        reads: dict[str, list[Op]] = {}
        for read in (op for op in done if op.f == "read"):
            reads.setdefault(read.value, []).append(read)
        for taking in (op for op in done if op.f == "snapshot"):
            problems += _check_snapshot(taking, reads.get(taking.value, []), writes,
                                        taking.value in promoted)
    return problems


def clones(ops: list[Op]) -> list[str]:
    """One process works on a family. Each member has its origin's past and its own writes."""
    problems = []
    for key, group in by_key(ops).items():
        members = {key: [0] * CELLS}
        for op in group:
            if op.type != OK:
                continue
            if op.f == "write":
                member, cell, token = op.value
                members[member][cell] = token
            elif op.f == "clone":
                origin, member = op.value
                members[member] = list(members[origin])
            elif op.f == "read" and any(view != members[op.value] for view in op.result):
                problems.append(f"{op}; it should hold {members[op.value]}")
    return problems


def tiering(ops: list[Op]) -> list[str]:
    """One process at a time uses a file, so each read is of its last write."""
    problems, written = [], {}
    for op in ops:
        if op.f.endswith("write"):
            written[op.key] = op.value
        elif op.type == OK and any(tokens != [written[op.key]] for tokens in op.result):
            problems.append(f"{op} is not the last write, {written[op.key]}")
    return problems


def imports(ops: list[Op]) -> list[str]:
    """There is one process, so each operation's value is the result that it must have."""
    return [f"{op.f} of the {op.key} at {op.start:.3f} s gave {op.result}, not {op.value}"
            for op in ops if op.type == OK and op.result != op.value]
