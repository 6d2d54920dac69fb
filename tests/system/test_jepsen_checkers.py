"""Each checker of jepsen/ accepts hand-made good histories and rejects bad ones."""

import itertools
import math
import random

import pytest

from jepsen import checkers, linearizable
from jepsen.history import FAIL, INFO, OK, History, Op, event_as_edn


def op(start, end, f, value=None, result=None, process=0, outcome=OK, key="k"):
    """With no end, the outcome is unknown."""
    return Op("w", process, key, f, value, start, math.inf if end is None else end,
              INFO if end is None else outcome, result)


def in_turn(*steps):
    return [op(2 * n, 2 * n + 1, *step) for n, step in enumerate(steps)]


def blocks(*tokens):
    return [*tokens, *[0] * (checkers.REGION_BLOCKS - len(tokens))]


def writes(count):
    """Write n lasts from 10 n to 10 n + 5."""
    return [op(10 * n, 10 * n + 5, "write", n) for n in range(1, count + 1)]


def snapshot(start, end, *views):
    return [op(start, end, "snapshot", "s"),
            *(op(100 + n, 101 + n, "read", "s", [view]) for n, view in enumerate(views))]


CREATE = ("create", ["a", 1], "OK")
DONE = ["OK", "x"]
TWO, THREE = [0, 1, 2, 0, 0, 0], [0, 1, 2, 3, 0, 0]
FAMILY = [("write", ["k", 0, 1]), ("clone", ["k", "c"]), ("write", ["k", 1, 2]),
          ("write", ["c", 2, 3])]

GOOD = {
    "tiering: the last write": in_turn(("write", 1), ("cold write", 2), ("cold read", None, [[2]])),
    "namespace: links and renames": in_turn(
        CREATE, ("link", ["b", 1], "OK"), ("rename", ["a", "b"], "OK"), ("lookup", ["a"], 1),
        ("remove", ["a"], "OK"), ("rename", ["b", "c"], "OK"), ("list", None, ["c"]),
        ("remove", ["c"], "OK"), ("link", ["a", 1], "STALE")),
    "namespace: the later of two creates wins": [
        op(0, 9, "create", ["a", 1], "EXIST"), op(1, 2, "create", ["a", 2], "OK")],
    "namespace: an unanswered create acts late": [
        op(0, None, "create", ["a", 1]), op(1, 2, "lookup", ["a"], "NOENT"),
        op(3, 4, "lookup", ["a"], 1)],
    "register: reads beside a write": [
        op(0, 9, "write", 1), op(1, 2, "read", None, 0), op(3, 4, "read", None, 1)],
    "register: an unanswered write never acts": [
        op(0, None, "write", 1), op(5, 6, "read", None, 0)],
    "register: keys are apart": [op(0, 1, "write", 1), op(2, 3, "read", None, 0, key="other")],
    "locks: shared, apart and in turn": in_turn(
        ("lock", [0, 2, False], True, 1), ("lock", [1, 2, False], True, 2),
        ("lock", [2, 3, True], True, 3), ("lock", [0, 1, True], False, 4),
        ("unlock", None, None, 1), ("lock", [0, 1, True], True, 4)),
    "exactly_once: repeated answers": in_turn(
        ("mkdir", [None, "a"], [DONE, DONE]), ("rename", ["a", "b"], [DONE]),
        ("list", None, ["b"])),
    "data: all mirrors agree": in_turn(("write", [1, 7]), ("read", None, [blocks(0, 7)] * 2)),
    "mirrors: a write under way is on one": [
        op(0, 1, "append", 0), op(2, 9, "append", 1),
        op(3, 4, "read", [0, 3], [[1, 2, 0], [1, 0, 0]])],
    "snapshots: without the write under way": writes(8) + snapshot(31, 32, TWO, TWO),
    "snapshots: with it": writes(8) + snapshot(31, 32, THREE),
    "snapshots: cells are used again": writes(8) + snapshot(76, 77, [6, 7, 2, 3, 4, 5]),
    "snapshots: a promoted copy lacks it": [
        *writes(8), *snapshot(31, 32, THREE, TWO), op(99, 99, "promoted", "s")],
    "clones: each has its own": in_turn(*FAMILY, ("read", "k", [[1, 2, 0, 0, 0, 0]]),
                                        ("read", "c", [[1, 0, 3, 0, 0, 0]])),
}

BAD = {
    "tiering: an old object": in_turn(("write", 1), ("cold write", 2), ("cold read", None, [[1]])),
    "namespace: a lost create": in_turn(CREATE, ("lookup", ["a"], "NOENT")),
    "namespace: two creates win": [op(0, 9, *CREATE), op(0, 9, "create", ["a", 2], "OK")],
    "namespace: a create ran twice": in_turn(("create", ["a", 1], "EXIST")),
    "namespace: the wrong file": in_turn(CREATE, ("lookup", ["a"], 2)),
    "namespace: half a rename": in_turn(CREATE, ("rename", ["a", "b"], "OK"),
                                        ("list", None, ["a", "b"])),
    "namespace: a link to a removed file": in_turn(CREATE, ("remove", ["a"], "OK"),
                                                   ("link", ["b", 1], "OK")),
    "register: a stale read": in_turn(("write", 1), ("write", 2), ("read", None, 1)),
    "register: new, then old": [
        op(0, 9, "write", 1), op(1, 2, "read", None, 1), op(3, 4, "read", None, 0)],
    "register: a read from the future": in_turn(("read", None, 1), ("write", 1)),
    "register: two swaps win": [op(0, 9, "cas", [0, 1], True), op(0, 9, "cas", [0, 2], True)],
    "register: a swap fails for nothing": in_turn(("cas", [0, 1], False)),
    "register: an unanswered write acts twice": [
        op(0, None, "write", 1), op(1, 2, "read", None, 1), op(3, 4, "write", 2),
        op(5, 6, "read", None, 1)],
    "locks: two holders": in_turn(("lock", [0, 2, True], True, 1), ("lock", [1, 3, True], True, 2)),
    "locks: a reader beside a writer": in_turn(("lock", [0, 2, True], True, 1),
                                               ("lock", [1, 2, False], True, 2)),
    "locks: a writer beside a reader": in_turn(("lock", [0, 2, False], True, 1),
                                               ("lock", [1, 2, True], True, 2)),
    "locks: one outlives its release": in_turn(
        ("lock", [0, 1, True], True, 1), ("unlock", None, None, 1),
        ("lock", [0, 1, True], False, 2)),
    "exactly_once: a second answer fails": in_turn(("mkdir", [None, "a"], [DONE, ["EXIST", "y"]])),
    "exactly_once: it succeeds twice": in_turn(("mkdir", [None, "a"], [DONE, ["OK", "y"]])),
    "exactly_once: the only answer is a second run's": in_turn(
        ("mkdir", [None, "a"], [["EXIST", "y"]])),
    "exactly_once: it never ran": in_turn(("mkdir", [None, "a"], [DONE]), ("list", None, [])),
    "data: one mirror missed a write": in_turn(("write", [0, 7]),
                                               ("read", None, [blocks(7), blocks()])),
    "data: an evicted client's write": in_turn(("late-write", [0, 7], None, 0, FAIL),
                                               ("read", None, [blocks(7)])),
    "data: a torn block": in_turn(("write", [0, 7]), ("read", None, [blocks(-1)])),
    "data: no mirror": in_turn(("read", None, [])),
    "mirrors: one missed a synced write": in_turn(("append", 0), ("read", [0, 1], [[1], [0]])),
    "mirrors: a misplaced block": in_turn(("append", 0), ("read", [0, 2], [[1, 1]])),
    "mirrors: a block from the future": in_turn(("read", [0, 1], [[1]]), ("append", 0)),
    "mirrors: a short read": in_turn(("append", 0), ("read", [0, 2], [[1]])),
    "snapshots: no prefix": writes(8) + snapshot(0, 99, [0, 1, 0, 3, 0, 0]),
    "snapshots: an acknowledged write is missing": writes(8) + snapshot(36, 37, TWO),
    "snapshots: a later write is there": writes(8) + snapshot(26, 27, THREE),
    "snapshots: it changes": writes(8) + snapshot(31, 32, TWO, THREE),
    "snapshots: a promoted copy lacks a synced write": [
        *writes(8), *snapshot(36, 37, THREE, TWO), op(99, 99, "promoted", "s")],
    "clones: the origin's write shows": in_turn(*FAMILY, ("read", "c", [[1, 2, 3, 0, 0, 0]])),
    "clones: the clone's write shows": in_turn(*FAMILY, ("read", "k", [[1, 2, 3, 0, 0, 0]])),
    "clones: the past is missing": in_turn(*FAMILY, ("read", "c", [[0, 0, 3, 0, 0, 0]])),
}


def checker_of(case):
    return getattr(checkers, case.split(":")[0])


@pytest.mark.parametrize("case", GOOD)
def test_a_good_history_is_accepted(case):
    assert checker_of(case)(GOOD[case]) == []


@pytest.mark.parametrize("case", BAD)
def test_a_bad_history_is_rejected(case):
    assert len(checker_of(case)(BAD[case])) == 1


def has_an_order(ops):
    def fits(order):
        state = 0
        for n, each in enumerate(order):
            if any(later.end < each.start for later in order[n:]):
                return False
            if each.f == "read" and each.result != state:
                return False
            state = each.value if each.f == "write" else state
        return True
    # An unanswered write that never acts may as well come last.
    return any(map(fits, itertools.permutations(ops)))


def test_the_search_agrees_with_trying_every_order():
    chance, verdicts = random.Random(1), []
    for _ in range(300):
        ops = []
        for _ in range(5):
            start, value = chance.randrange(10), chance.randrange(3)
            end = start + chance.randrange(5)
            ops.append(op(start, end, "read", None, value) if chance.random() < 0.5
                       else op(start, chance.choice([end, end, None]), "write", value))
        verdicts.append(has_an_order(ops))
        assert verdicts[-1] == (not checkers.register(ops)), ops
    assert 50 < sum(verdicts) < 250


def test_a_search_that_gives_up_is_no_pass(monkeypatch):
    monkeypatch.setattr(linearizable, "MAX_CONFIGURATIONS", 10)
    assert "too many" in checkers.register([op(0, 1, "write", n) for n in range(8)])[0]


def test_a_history_is_written_in_jepsens_form():
    history = History()
    history.ops = [op(1, 2, "cas", [0, "a"], True), op(1.5, None, "read", process=1)]
    history.now = lambda: 3
    lines = [event_as_edn(event) for event in history.events()]
    assert [line.split(", ")[2] for line in lines] == [
        ":type :invoke", ":type :invoke", ":type :ok", ":type :info"]
    assert lines[2] == ('{:index 2, :time 2000000000, :type :ok, :process 0, :workload :w, '
                        ':key "k", :f :cas, :value [0 "a"], :result true}')


def test_edn_has_what_was_read_as_the_value():
    history = History()
    history.ops = [op(1, 2, "read", None, 7)]
    history.now = lambda: 3
    assert ":value 7" in event_as_edn(history.events()[1])


def test_a_refusal_needs_a_fault_of_its_kind():
    history = History()
    with history.record("nemesis", -1, "nodes", "kill"):
        with pytest.raises(AssertionError, match="no fault explains EIO"):
            history.expect_cause("EIO", "ds-")
    with history.record("nemesis", -1, "data", "ds-loss"):
        history.expect_cause("EIO", "ds-")


def test_a_history_is_checked_as_of_one_instant():
    """The read ends, having seen a later write, while the history is being copied."""
    history = History()
    history.ops = [op(0, 1, "write", 1), op(2, 6, "read", None, 2), op(4, 5, "write", 2)]
    history.now = lambda: 3
    assert [(each.type, each.end) for each in history.of("w")] == [(OK, 1), (INFO, math.inf)]
    assert not checkers.register(history.of("w"))
