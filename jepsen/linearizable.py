"""Looks for an order of operations that respects real time and a model.

This is Lowe's just-in-time search (Testing for linearizability, 2017): it keeps every state that
the history so far allows, and places an operation only when its completion forces that.
"""

from __future__ import annotations

from typing import Any, Callable, Optional

from .history import FAIL, OK, Op, by_key

MAX_CONFIGURATIONS = 200_000
UNDECIDED = "too many orders to try"

# The state after an operation, or None if it cannot give its result in this one. An operation of
# unknown outcome has no result to fit.
Model = Callable[[Any, Op], Optional[Any]]
# A state, and the pending operations that have acted in it.
Configuration = tuple[Any, frozenset[int]]


class TooHard(Exception):
    """The search gave up, which proves nothing."""


def _place(configurations: set[Configuration], pending: dict[int, Op], wanted: int,
           model: Model) -> set[Configuration]:
    placed, seen, stack = set(), set(configurations), list(configurations)
    while stack:
        state, done = stack.pop()
        if wanted in done:
            placed.add((state, done - {wanted}))
            continue
        for number, op in pending.items():
            after = None if number in done else model(state, op)
            if after is not None and (successor := (after, done | {number})) not in seen:
                seen.add(successor)
                stack.append(successor)
        if len(seen) > MAX_CONFIGURATIONS:
            raise TooHard
    return placed


def _check_key(ops: list[Op], initial: Any, model: Model) -> list[str]:
    # At equal times an invocation comes first, so that the two count as concurrent.
    events = sorted([(op.start, False, n) for n, op in enumerate(ops) if op.type != FAIL]
                    + [(op.end, True, n) for n, op in enumerate(ops) if op.type == OK])
    configurations: set[Configuration] = {(initial, frozenset())}
    pending: dict[int, Op] = {}
    for _, completes, number in events:
        if not completes:
            pending[number] = ops[number]
            continue
        try:
            placed = _place(configurations, pending, number, model)
        except TooHard:
            return [f"{UNDECIDED} at {ops[number]}"]
        if not placed:
            states = sorted({repr(state) for state, _ in configurations})
            return [f"no order explains {ops[number]}; the state was {' or '.join(states[:4])}"]
        configurations = placed
        del pending[number]
    return []


def check(ops: list[Op], initial: Any, model: Model) -> list[str]:
    """Gives the first violation of each key."""
    return [problem for group in by_key(ops).values()
            for problem in _check_key(group, initial, model)]
