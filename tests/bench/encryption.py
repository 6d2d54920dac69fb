"""What TLS between the nodes costs."""

from __future__ import annotations

import os
from contextlib import closing
from typing import Any
from unittest import mock

from stage import Stage, settle

from cluster import Cluster
from meter import run_work
from targets import check, print_checks, ratios, spread

LEAST_SHARE = 0.9


def create_rate(stage: Stage, encrypted: bool) -> float:
    with (mock.patch.dict(os.environ, PONTOON_NO_TLS="" if encrypted else "1"),
          stage.scratch() as home, closing(Cluster(stage.programs, home)) as cluster):
        settle(cluster.up())
        assert ("TLS" in cluster.run("status").stdout) != encrypted, "only its lack is remarked on"
        report = run_work(stage.programs, cluster, ["create"], stage.options.files, "--keep")
        return float(report["results"]["create"]["per_second"])


def tls(stage: Stage) -> dict[str, Any]:
    """The rate of creates with TLS between the nodes, and without"""
    rates: dict[bool, list[float]] = {True: [], False: []}
    for turn in range(stage.options.turns):
        for encrypted in (True, False) if turn % 2 else (False, True):
            rates[encrypted].append(create_rate(stage, encrypted))
    print(f"Creates a second: {spread(rates[True])} with TLS, {spread(rates[False])} without\n")
    checks = [check("create with TLS / without", ratios(rates[True], rates[False]), "x",
                    at_least=LEAST_SHARE)]
    print_checks(checks)
    return {"with": rates[True], "without": rates[False], "checks": checks}
