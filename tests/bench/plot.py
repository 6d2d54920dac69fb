"""Draws the results of `./dev bench --json FILE` against their targets, as SVG on stdout."""

from __future__ import annotations

import argparse
import json
import math
from html import escape
from pathlib import Path
from typing import Any, Iterator

from targets import Check, figure, target_of

LABEL_END, TARGET_X, NOTE_X, WIDTH = 270, 440, 615, 860
ROW, TOP = 20, 44
DOUBLING, DOUBLINGS = 52, 3  # Pixels, and how many fit on each side of the target.
MET, MISSED = "#2a7ab0", "#d9662b"


def checks_in(value: Any) -> Iterator[Check]:
    if isinstance(value, dict):
        yield from (each for each in value.get("checks", []) if each["met"] is not None)
        value = list(value.values())
    if isinstance(value, list):
        for inner in value:
            yield from checks_in(inner)


def x_of(each: Check, key: str) -> float:
    """Better is to the right, whichever way the target points."""
    doublings = math.log2(max(each[key], 1e-9) / (each["at_least"] or each["at_most"]))
    doublings *= 1 if each["at_least"] else -1
    return round(TARGET_X + DOUBLING * max(-DOUBLINGS, min(DOUBLINGS, doublings)), 1)


def text(x: float, y: float, anchor: str, words: str) -> str:
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}">{escape(words)}</text>'


def draw(checks: list[Check]) -> Iterator[str]:
    height = TOP + ROW * len(checks) + 8
    yield (f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" '
           f'width="{WIDTH}" font-family="sans-serif" font-size="12">')
    yield f'<rect width="{WIDTH}" height="{height}" fill="white"/>'
    yield text(TARGET_X, 16, "middle", "Times better than the target: median and range")
    for step in range(-DOUBLINGS, DOUBLINGS + 1):
        x = TARGET_X + step * DOUBLING
        yield f'<path d="M{x} {TOP - 4}V{height - 6}" stroke="{"#ddd" if step else "black"}"/>'
        yield text(x, TOP - 9, "middle",
                   f"1/{2**-step}" if step < 0 else f"{2**step}" if step else "target")
    for number, each in enumerate(checks):
        y = TOP + ROW * number + ROW // 2
        yield text(LABEL_END, y + 4, "end", each["what"])
        yield (f'<path d="M{TARGET_X} {y}H{x_of(each, "value")}" stroke-width="12" '
               f'stroke="{MET if each["met"] else MISSED}"/>')
        yield f'<path d="M{x_of(each, "min")} {y}H{x_of(each, "max")}" stroke="black"/>'
        yield text(NOTE_X, y + 4, "start",
                   f"{figure(each['value'])}{each['unit']}; {target_of(each)}")
    yield "</svg>"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path, metavar="FILE")
    checks = list(checks_in([json.loads(path.read_text()) for path in parser.parse_args().files]))
    if not checks:
        parser.error("these results have no targets; use those of meta, scale or failover")
    print(*draw(checks), sep="\n")


if __name__ == "__main__":
    main()
