"""A page that needs nothing else: the verdict, and latency over time with the faults marked."""

from __future__ import annotations

import itertools
import math
from html import escape
from typing import Any

from .history import NEMESIS, OK, History, Op

LEFT, WIDTH_PER_S, LEAST_WIDTH = 70, 18, 1000
LANE_HEIGHT, PLOT_HEIGHT = 20, 360
DECADES = ("0.1 ms", "1 ms", "10 ms", "100 ms", "1 s", "10 s", "100 s")
COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#7a5195", "#666",
           "#8c9a00")
LANES = {"nodes": "#d55e00", "data": "#0072b2", "ambient": "#888"}
STYLE = """
body { font: 15px/1.4 system-ui, sans-serif; margin: 2em; color: #222; background: #fff }
td, th { padding: .15em 1.2em .15em 0; text-align: left; vertical-align: top }
.valid { color: #007a57 } .invalid { color: #c00 } .chart { overflow-x: auto }
svg text { font-size: 11px; fill: #333 } code { overflow-wrap: anywhere }
"""


def _height_of(seconds: float) -> float:
    decades = min(max(math.log10(max(seconds, 1e-9)) + 4, 0), len(DECADES) - 1)
    return decades / (len(DECADES) - 1) * PLOT_HEIGHT


def _chart(history: History, reigns: list[tuple[float, int, str]], colours: dict[str, str]) -> str:
    last = max((op.start if op.end == math.inf else op.end for op in history.ops), default=1)
    width = max(LEAST_WIDTH, last * WIDTH_PER_S)
    top = (len(LANES) + 1) * LANE_HEIGHT + 10
    bottom, right = top + PLOT_HEIGHT, LEFT + width

    def x(seconds: float) -> float:
        return round(LEFT + min(seconds, last) / last * width, 1)

    def label(at_x: float, at_y: float, text: str, anchor: str = "end") -> str:
        return f'<text x="{at_x}" y="{at_y}" text-anchor="{anchor}">{text}</text>'

    def band(op: Op) -> str:
        span = f'x="{x(op.start)}" width="{max(x(op.end) - x(op.start), 1):.1f}"'
        y, colour = list(LANES).index(op.key) * LANE_HEIGHT, LANES[op.key]
        fits = x(op.end) - x(op.start) > 6 * len(op.f)
        return (f'<g><title>{op.f} {escape(" ".join(map(str, op.value)))}</title>'
                f'<rect {span} y="{y}" height="{LANE_HEIGHT - 3}" fill="{colour}" opacity=".45"/>'
                f'<rect {span} y="{top}" height="{PLOT_HEIGHT}" fill="{colour}" opacity=".08"/>'
                + label(x(op.start) + 2, y + 12, op.f, "start") * fits + "</g>")

    parts = [label(LEFT - 8, n * LANE_HEIGHT + 12, name)
             for n, name in enumerate([*LANES, "leaders"])]
    parts += map(band, history.of(NEMESIS))
    parts += [f'<rect x="{x(when)}" y="{len(LANES) * LANE_HEIGHT}" width="2" height="16">'
              f"<title>{node}, term {term}</title></rect>" for when, term, node in reigns]
    for n, text in enumerate(DECADES):
        y = bottom - _height_of(10.0 ** (n - 4))
        parts += [f'<path d="M{LEFT} {y:.0f}H{right:.0f}" stroke="#ddd"/>',
                  label(LEFT - 8, round(y) + 4, text)]
    parts += [label(x(second), bottom + 18, f"{second} s", "middle")
              for second in range(0, int(last) + 1, 5)]
    for name, colour in colours.items():
        dots = {(x(op.start), round(bottom - _height_of(op.end - op.start)))
                for op in history.of(name) if op.type == OK}
        path = "".join(f"M{at_x} {at_y}h0" for at_x, at_y in sorted(dots))
        parts.append(f'<path d="{path}" stroke="{colour}" stroke-width="3.5" '
                     'stroke-linecap="round" opacity=".75"/>')
    parts += [label(x(op.start), round(bottom - _height_of(op.end - op.start)) + 4, "×", "middle")
              for op in history.ops if op.type != OK and op.workload != NEMESIS]
    return (f'<svg width="{right + 20:.0f}" height="{bottom + 25}" role="img" '
            f'aria-label="Latency over time">{"".join(parts)}</svg>')


def page(verdict: dict[str, Any], history: History, reigns: list[tuple[float, int, str]]) -> str:
    plan, word = verdict["plan"], "valid" if verdict["valid"] else "invalid"
    colours = dict(zip(plan["workloads"], itertools.cycle(COLOURS)))
    legend = " &nbsp; ".join(f'<span style="color:{colour}">●</span>&nbsp;{name}'
                             for name, colour in colours.items())
    rows = "".join(
        f"<tr><td>{name}<td>{verdict['operations'].get(name, '')}<td>"
        + ("<br>".join(f'<code class="invalid">{escape(text)}</code>' for text in problems)
           or '<span class="valid">none</span>')
        for name, problems in verdict["problems"].items())
    faults = ", ".join(f"{name}&nbsp;{count}" for name, count in sorted(verdict["faults"].items()))
    return f"""<!doctype html>
<html lang="en"><meta charset="utf-8"><title>Pontoon under faults: seed {plan["seed"]}</title>
<style>{STYLE}</style>
<h1>Seed {plan["seed"]} is <span class="{word}">{word}</span></h1>
<p>{plan["nodes"]} nodes, {plan["copies"]} copies, {plan["time"]:g} s,
{verdict["leader_changes"]} leader changes. Faults: {faults or "none"}.
<h2>Latency</h2>
<p>{legend} &nbsp; × failed or unanswered. Point at a fault or a leader for its details.
<div class="chart">{_chart(history, reigns, colours)}</div>
<h2>Checkers</h2>
<table><tr><th>Checker<th>Operations<th>Violations{rows}</table>
</html>
"""
