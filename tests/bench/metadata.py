"""Metadata rates and latency, beside NFS-Ganesha, etcd and the machine's own limits."""

from __future__ import annotations

import sys
import threading
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from statistics import median
from typing import Any, Iterator

from stage import Stage, settle

import etcd
import floors
import ganesha
from cluster import Cluster
from meter import Row, metric, run_work
from targets import Check, check, figure, print_checks, print_table, ratios, spread

ROWS = ("create", "create_shared", "lookup", "setattr", "rename", "readdir", "remove",
        "create_layout", "create_4k", "layoutget", "latency")
PLAIN = ("create", "lookup", "setattr", "rename", "readdir", "remove")
LAYOUTGETS = ("layoutget_read", "layoutget_write")
# Each work of ours: that of Ganesha that it is held against, and the least ratio.
AGAINST_GANESHA = {
    "create": ("create", 1.5), "create_shared": ("create_shared", 1.5), "lookup": ("lookup", 3),
    "rename": ("rename", 1.5), "readdir": ("readdir", 1.5), "remove": ("remove", 1.5),
    "create_layout": ("create", 0.4), "create_4k": ("create_4k", None)}
ETCD_RATIO, COMMIT_RATIO = 2, 1.5
P99_MS, P99_APPENDS = 5, 3
LAYOUTGETS_A_SECOND, LAYOUTGET_US = 20000, 20
SERIAL_CALLS = 3000
# The latency run has so many times the files, and is repeated until it meets a compaction.
LATENCY_LENGTH, LATENCY_TRIES = 4, 3


class Contest:
    """Each run of a contender starts from nothing, and has the machine to itself."""

    def __init__(self, stage: Stage) -> None:
        self.stage, self.rows = stage, set(stage.options.rows)
        if self.rows & {"create_layout", "latency"}:
            self.rows.add("create")  # Both are set by it.
        self.serial_calls = min(SERIAL_CALLS, stage.options.files)
        self.ours: dict[str, list[Row]] = defaultdict(list)
        self.theirs: dict[str, list[Row]] = defaultdict(list)
        self.puts: list[float] = []
        self.commits: list[float] = []

    @contextmanager
    def _cluster(self) -> Iterator[Cluster]:
        with self.stage.scratch() as home, closing(Cluster(self.stage.programs, home)) as cluster:
            settle(cluster.up())
            yield cluster

    def _run(self, cluster: Cluster | None, where: list[str], short: bool, long: bool) -> None:
        """Files are kept, since removing the whole directory afterwards is faster."""
        def run(names: list[str], *flags: str, suffix: str = "") -> None:
            if not names:
                return
            for name, row in run_work(self.stage.programs, cluster, names, self.stage.options.files,
                                      *where, *flags)["results"].items():
                (self.ours if cluster else self.theirs)[name + suffix].append(row)
                print(f"  {'Pontoon' if cluster else 'Ganesha'} {name}{suffix}: "
                      f"{row['per_second']:,}/s", file=sys.stderr)

        if short:
            run([name for name in PLAIN if name in self.rows and (cluster or name != "setattr")],
                "--keep")
            run(["create"] * ("create_shared" in self.rows), "--shared-dir", "--keep",
                suffix="_shared")
        if long:
            run(["create_layout"] * bool(cluster and "create_layout" in self.rows), "--keep")
            run(["create_4k"] * ("create_4k" in self.rows)
                + list(LAYOUTGETS) * bool(cluster and "layoutget" in self.rows), "--keep")

    def pontoon(self, short: bool, long: bool) -> None:
        with self._cluster() as cluster:
            self._run(cluster, [], short, long)

    def ganesha(self, short: bool, long: bool) -> None:
        with self.stage.scratch() as home, ganesha.ganesha(home, version=4) as port:
            self._run(None, [f"--server=127.0.0.1:{port}", "--path=/export"], short, long)

    def etcd(self, short: bool, _: bool) -> None:
        if short:
            with etcd.cluster(self.stage) as members:
                self.puts.append(members.puts_per_second(self.serial_calls))

    def empty_commit(self, short: bool, _: bool) -> None:
        if short:
            self.commits.append(floors.empty_commits_per_second(self.stage, self.serial_calls))

    def latency(self) -> None:
        rate = max(int(median(row["per_second"] for row in self.ours["create"])) // 2, 1)
        with self._cluster() as cluster:
            appends = floors.synced_appends_us(self.stage.home, self.serial_calls // 2)
            tries: list[Row] = []
            for _ in range(LATENCY_TRIES):
                with floors.standstills(P99_MS) as still, upkeep_of(cluster) as upkeep:
                    row = run_work(self.stage.programs, cluster, ["create"],
                                   LATENCY_LENGTH * self.stage.options.files, f"--rate={rate}",
                                   "--keep")["results"]["create"]
                tries.append({**row, **still})
                if all(upkeep.values()):
                    break
        appends = sorted(appends + floors.synced_appends_us(self.stage.home, len(appends) + 1))
        worst: Row = sorted(tries, key=lambda each: float(each["p99_us"]))[-1]
        self.ours["latency"].append(
            {**worst, **upkeep, "rate": rate, "append_p99_us": appends[len(appends) * 99 // 100]})


@contextmanager
def upkeep_of(cluster: Cluster) -> Iterator[dict[str, int]]:
    """Counts how often the leader trims its log, and the store's files that compaction ends."""
    leader, stop = cluster.leader(), threading.Event()
    counts = {"trims": 0, "files_compacted": 0}

    def watch() -> None:
        firsts, seen, ending = set(), set(), False
        while True:
            files = set((cluster.dir / leader / "data" / "store").glob("*.sst"))
            seen |= files
            firsts.add(metric(cluster, leader, "raft_first_index"))
            counts.update(trims=len(firsts) - 1, files_compacted=len(seen - files))
            if ending:
                return
            ending = stop.wait(1)

    with ThreadPoolExecutor(1) as pool:
        watcher = pool.submit(watch)
        try:
            yield counts
        finally:
            stop.set()
        watcher.result()


def samples(turns: list[Row], key: str = "per_second") -> list[float]:
    return [row[key] for row in turns if key in row]


def judge(contest: Contest, name: str, turns: list[Row]) -> Iterator[Check]:
    rates = samples(turns, "sustained_per_second" if name == "create_layout" else "per_second")
    theirs, target = AGAINST_GANESHA.get(name, ("", None))
    if contest.theirs.get(theirs):
        yield check(f"{name} / Ganesha's {theirs}", ratios(rates, samples(contest.theirs[theirs])),
                    "x", at_least=target)
    if name == "setattr" and contest.puts:
        yield check("setattr / etcd's put", ratios(rates, contest.puts), "x", at_least=ETCD_RATIO)
    if name == "setattr" and contest.commits:
        yield check("setattr's time / an empty commit's", ratios(contest.commits, rates), "x",
                    at_most=COMMIT_RATIO)
    if name in LAYOUTGETS:
        yield check(name, rates, "/s", at_least=LAYOUTGETS_A_SECOND)
    if name in LAYOUTGETS and samples(turns, "ordering_us_per_op"):
        yield check(f"{name} on the ordering thread", samples(turns, "ordering_us_per_op"), " us",
                    at_most=LAYOUTGET_US)
    if name == "latency":
        row, = turns
        bound_ms = max(P99_MS, P99_APPENDS * row["append_p99_us"] / 1000)
        p99_ms = row["p99_us"] / 1000
        settled = p99_ms > bound_ms or (row["trims"] and row["files_compacted"])
        yield check("p99 of create at half load", [p99_ms], " ms",
                    at_most=bound_ms if settled else None)


def summarize(contest: Contest, name: str, turns: list[Row]) -> Row:
    """The median of each number, and all that it came from."""
    row: Row = {key: median(samples(turns, key)) for turn in turns
                for key, value in turn.items() if isinstance(value, (int, float))}
    row.update(name=name, turns=turns, checks=list(judge(contest, name, turns)))
    theirs = samples(contest.theirs.get(AGAINST_GANESHA.get(name, ("",))[0], []))
    if theirs:
        row.update(ganesha_per_second=median(theirs), ganesha_turns=theirs,
                   ratio=row["checks"][0]["value"])
    if name == "setattr":
        row.update(etcd_turns=contest.puts, empty_commit_turns=contest.commits)
    return row


def print_rows(rows: list[Row]) -> None:
    def cells(row: Row, *keys: str) -> list[str]:
        return [figure(row[key]) if key in row else "-" for key in keys]

    def jobs_left(row: Row) -> str:
        return spread([turn["backlog"]["jobs"] for turn in row["turns"] if "backlog" in turn])

    print_table(["WORK", "PER SECOND", "GANESHA", "P50 US", "P99 US", "JOBS LEFT", "DRAIN S"], (
        [row["name"], spread(samples(row["turns"])), spread(row.get("ganesha_turns", [])),
         *cells(row, "p50_us", "p99_us"), jobs_left(row), *cells(row, "drain_s")] for row in rows))
    costs = {"ordering_us": "ORDERING US", "leader_us": "LEADER US", "followers_us": "FOLLOWERS US",
             "data_servers_us": "DATA SERVERS US", "client_us": "CLIENT US", "keys_applied": "KEYS",
             "keys_stored": "STORED", "log_bytes_written": "LOG BYTES"}
    print_table(["FOR EACH", *costs.values()],
                ([row["name"], *cells(row, *(f"{key}_per_op" for key in costs))] for row in rows))
    for row in rows:
        if row["name"] == "setattr":
            print(f"One at a time, per second: etcd's puts {spread(row['etcd_turns'])}, empty "
                  f"commits {spread(row['empty_commit_turns'])}.")
        if row["name"] == "latency":
            print(f"Latency is at {row['rate']:,} creates a second, through {row['trims']} trims "
                  f"of the log and the compaction of {row['files_compacted']} files; a pass "
                  f"needs both. The longest took {row['max_us']:,} us. A synced "
                  f"append's p99 is {row['append_p99_us']:,.0f} us.")
        if "standstill_share" in row:
            print(f"For {row['standstill_share']:.1%} of that run, the machine itself stood still "
                  f"with over {P99_MS} ms to go.")
        if any(samples(row["turns"], "elections")):
            print(f"There was an election during {row['name']}.")
    print()
    print_checks(each for row in rows for each in row["checks"])


def meta(stage: Stage) -> list[Any]:
    """Metadata rates and latency against their targets; the peers need root"""
    options, contest = stage.options, Contest(stage)
    serial = "setattr" in contest.rows
    peers = [(contest.ganesha, bool(contest.rows & set(AGAINST_GANESHA)), ganesha.can_run()),
             (contest.etcd, serial, etcd.is_installed()),
             (contest.empty_commit, serial, floors.empty_commit_program(stage).exists())]
    contenders = [contest.pontoon, *(run for run, wanted, able in peers if wanted and able)]
    short_turns = options.turns * bool(contest.rows & {"create_shared", *PLAIN})
    long_turns = options.long_turns * bool(contest.rows & {"create_layout", "create_4k",
                                                           "layoutget"})
    with ExitStack() as stack:
        if ganesha.can_run():
            stack.enter_context(ganesha.private_network())
        for turn in range(max(short_turns, long_turns)):
            for run in contenders if turn % 2 == 0 else reversed(contenders):
                run(turn < short_turns, turn < long_turns)
        if "latency" in contest.rows:
            contest.latency()
    rows = [summarize(contest, name, turns) for name, turns in contest.ours.items()]
    print_rows(rows)
    for run, wanted, able in peers:
        if wanted and not able:
            print(f"No comparison with {run.__name__}: run ./dev bench, as root.")
    return rows
