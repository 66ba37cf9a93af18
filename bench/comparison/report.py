"""Findings as JSON, as Markdown tables and as a chart."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from math import log2
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, tostring

from .findings import Findings, Table, Verdict, number

MET, MISSED, INK, RULE = "#2b7bba", "#d95f02", "#222222", "#dddddd"
LABELS_WIDTH, BARS_WIDTH, FIGURES_WIDTH, LINE, TOP = 470, 360, 190, 22, 62
# The chart shows from an eighth of the target to eight times it.
OCTAVES = 3


def save(findings: Findings, path: Path) -> None:
    path.write_text(json.dumps(asdict(findings), indent=2, ensure_ascii=False) + "\n", encoding="utf-8")


def load(path: Path) -> Findings:
    saved = json.loads(path.read_text(encoding="utf-8"))
    verdicts = [Verdict(**verdict) for verdict in saved["verdicts"]]
    return Findings(verdicts, [Table(**table) for table in saved["tables"]], saved["conditions"])


def _measured(verdict: Verdict) -> str:
    return number(verdict.value) + verdict.unit


def _target(verdict: Verdict) -> str:
    return f"{'≥' if verdict.at_least else '≤'} {verdict.target:.3g}{verdict.unit}"


def _table(rows: Sequence[Sequence[str]]) -> str:
    header, *body = (f"| {' | '.join(row)} |" for row in rows)
    return "\n".join([header, "|---" * len(rows[0]) + "|", *body])


def markdown(sections: Mapping[str, Findings]) -> str:
    verdicts = [
        [verdict.measure, _measured(verdict), _target(verdict), "met" if verdict.attainment >= 1 else "**missed**"]
        for findings in sections.values()
        for verdict in findings.verdicts
    ]
    blocks = ["# Benchmark", _table([["Measure", "Measured", "Target", ""], *verdicts])]
    blocks.append("Figures are medians, with the least and the greatest round in brackets.")
    for name, findings in sections.items():
        blocks += [f"## {name}", findings.conditions]
        for table in findings.tables:
            blocks += [f"{table.title}:", _table(table.rows)]
    return "\n\n".join(blocks) + "\n"


def chart(sections: Mapping[str, Findings]) -> str:
    """One bar for each target, as SVG: to the right of the line where it is met, and to the left where it is missed."""
    verdicts = [verdict for findings in sections.values() for verdict in findings.verdicts]
    width, bottom = LABELS_WIDTH + BARS_WIDTH + FIGURES_WIDTH, TOP + LINE * len(verdicts)
    svg = Element("svg", xmlns="http://www.w3.org/2000/svg", viewBox=f"0 0 {width} {bottom + LINE}", fill=INK)
    svg.attrib |= {"width": str(width), "font-family": "sans-serif", "font-size": "12"}

    def add(tag: str, text: str | None = None, **attributes: object) -> None:
        SubElement(svg, tag, {name.replace("_", "-"): str(value) for name, value in attributes.items()}).text = text

    def x_of(octave: float) -> int:
        return round(LABELS_WIDTH + BARS_WIDTH * (max(-OCTAVES, min(OCTAVES, octave)) + OCTAVES) / (2 * OCTAVES))

    add("rect", width="100%", height="100%", fill="white")
    add("text", "Each measure against its target: right of the line is better", x=12, y=24, font_size=15)
    for octave in range(-OCTAVES, OCTAVES + 1):
        label = "target" if octave == 0 else f"{2 ** abs(octave)}× {'better' if octave > 0 else 'worse'}"
        add("line", x1=x_of(octave), x2=x_of(octave), y1=TOP - 4, y2=bottom, stroke=RULE if octave else INK)
        add("text", label, x=x_of(octave), y=TOP - 10, text_anchor="middle", font_size=10)
    for index, verdict in enumerate(verdicts):
        y = TOP + LINE * index
        left, right = sorted([x_of(0), x_of(log2(verdict.attainment))])
        add("text", verdict.measure, x=LABELS_WIDTH - 10, y=y + 15, text_anchor="end")
        colour = MET if verdict.attainment >= 1 else MISSED
        add("rect", x=left, y=y + 4, width=max(right - left, 2), height=LINE - 8, fill=colour)
        add("text", f"{_measured(verdict)} (target {_target(verdict)})", x=LABELS_WIDTH + BARS_WIDTH + 12, y=y + 15)
    return tostring(svg, encoding="unicode") + "\n"
