"""What was asked and what was answered, on one clock."""

from __future__ import annotations

import itertools
import json
import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

OK, FAIL, INFO = "ok", "fail", "info"  # It acted; it did not; nobody knows.
NEMESIS = "nemesis"


@dataclass
class Op:
    workload: str
    process: int
    key: str  # Operations on different keys are independent.
    f: str
    value: Any
    start: float
    end: float = math.inf
    type: str = INFO
    result: Any = None

    def __str__(self) -> str:
        return (f"[{self.start:.3f}s, {self.end:.3f}s] process {self.process} {self.f} {self.key} "
                f"{json.dumps(self.value)} -> {self.type} {json.dumps(self.result)}")


class History:
    def __init__(self) -> None:
        self.ops: list[Op] = []
        self._origin = time.monotonic()
        self._processes = itertools.count()

    def now(self) -> float:
        return time.monotonic() - self._origin

    def new_process(self) -> int:
        return next(self._processes)

    @contextmanager
    def record(self, workload: str, process: int, key: str, f: str,
               value: Any = None) -> Iterator[Op]:
        """The operation is ok unless the block says that it failed, or raises."""
        op = Op(workload, process, key, f, value, self.now())
        self.ops.append(op)
        yield op
        op.type = OK if op.type == INFO else op.type
        op.end = self.now()

    def of(self, workload: str) -> list[Op]:
        """As of one instant, so that it can be checked while the processes go on."""
        instant = self.now()
        return [replace(op) if op.end <= instant else replace(op, end=math.inf, type=INFO)
                for op in self.ops if op.workload == workload and op.start <= instant]

    def expect_cause(self, refusal: str, faults: str) -> None:
        """Fails unless a fault has begun whose name starts with `faults`."""
        assert any(op.workload == NEMESIS and op.f.startswith(faults) for op in self.ops), (
            f"no fault explains {refusal}")

    def events(self) -> list[dict[str, Any]]:
        """An invocation and a completion for each operation, as Jepsen has them."""
        events: list[dict[str, Any]] = []
        closing = self.now()
        for op in self.ops:
            is_fault = op.workload == NEMESIS
            common = {"process": NEMESIS if is_fault else op.process, "workload": op.workload,
                      "key": op.key, "f": op.f, "value": op.value}
            events.append({"time": int(op.start * 1e9), "type": INFO if is_fault else "invoke",
                           **common})
            events.append({"time": int(min(op.end, closing) * 1e9),
                           "type": INFO if is_fault else op.type, **common,
                           "result": "healed" if is_fault else op.result})
        events.sort(key=lambda event: int(event["time"]))
        return [{"index": index, **event} for index, event in enumerate(events)]

    def save(self, directory: Path) -> None:
        events = self.events()
        (directory / "history.jsonl").write_text("".join(json.dumps(e) + "\n" for e in events))
        (directory / "history.edn").write_text("".join(event_as_edn(e) + "\n" for e in events))


def edn(value: Any) -> str:
    if value is None:
        return "nil"
    if isinstance(value, dict):
        return "{" + ", ".join(f":{key} {edn(item)}" for key, item in value.items()) + "}"
    if isinstance(value, (list, tuple)):
        return "[" + " ".join(map(edn, value)) + "]"
    return json.dumps(value)


def event_as_edn(event: dict[str, Any]) -> str:
    def field(name: str, value: Any) -> str:
        is_keyword = name in ("type", "f", "process", "workload") and isinstance(value, str)
        return f":{name} " + (f":{value}" if is_keyword else edn(value))
    if event["type"] == OK and event["value"] is None:  # Where Jepsen looks for what was read.
        event = {**event, "value": event["result"]}
    return "{" + ", ".join(field(*item) for item in event.items()) + "}"


def by_key(ops: list[Op]) -> dict[str, list[Op]]:
    groups: dict[str, list[Op]] = {}
    for op in ops:
        groups.setdefault(op.key, []).append(op)
    return groups
