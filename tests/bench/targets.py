"""Figures beside their targets, in the one form that the reports print and plot.py draws."""

from __future__ import annotations

from statistics import median
from typing import Any, Iterable, Sequence

from stage import verdict

Check = dict[str, Any]


def check(what: str, samples: Sequence[float], unit: str, *, at_least: float | None = None,
          at_most: float | None = None) -> Check:
    """The median is judged. With no bound it is only reported."""
    value = median(samples)
    met = value >= at_least if at_least else value <= at_most if at_most else None
    return {"what": what, "value": value, "min": min(samples), "max": max(samples), "unit": unit,
            "at_least": at_least, "at_most": at_most, "met": met}


def ratios(ours: Sequence[float], theirs: Sequence[float]) -> list[float]:
    """Turn by turn, since a machine's speed drifts."""
    return [a / b for a, b in zip(ours, theirs)]


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{round(value, 3):.3g}"


def spread(samples: Sequence[float], unit: str = "") -> str:
    if not samples:
        return "-"
    low, high = min(samples), max(samples)
    return figure(median(samples)) + unit + (f" ({figure(low)}-{figure(high)})" * (low < high))


def target_of(each: Check) -> str:
    if each["met"] is None:
        return "-"
    return (f"{'at least' if each['at_least'] else 'at most'} "
            f"{figure(each['at_least'] or each['at_most'])}{each['unit']}")


def print_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    lines = [headings, *rows]
    widths = [max(map(len, column)) for column in zip(*lines)]
    for line in lines:
        print("  ".join(map(str.ljust, line, widths)).rstrip())
    print(flush=True)


def print_checks(checks: Iterable[Check]) -> None:
    print_table(["WHAT", "MEDIAN (RANGE)", "TARGET", "VERDICT"], (
        [each["what"], spread([each["min"], each["value"], each["max"]], each["unit"]),
         target_of(each), "-" if each["met"] is None else verdict(each["met"])] for each in checks))
