"""Findings as JSON, as Markdown tables and as a chart."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from math import ceil
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, tostring

from .findings import Findings, Gain, Table, Verdict, number
from .settings import OLD_RELEASE

NOW, BEFORE, INK, RULE = "#2b7bba", "#b8b8b8", "#222222", "#e4e4e4"
LABELS_WIDTH, BARS_WIDTH, MARGIN, BAR, LINE, TOP = 150, 520, 50, 11, 30, 76


def save(findings: Findings, path: Path) -> None:
    path.write_text(json.dumps(asdict(findings), indent=2, ensure_ascii=False) + "\n", encoding="utf-8")


def load(path: Path) -> Findings:
    saved = json.loads(path.read_text(encoding="utf-8"))
    verdicts = [Verdict(**verdict) for verdict in saved["verdicts"]]
    tables, gains = [Table(**table) for table in saved["tables"]], [Gain(**gain) for gain in saved["gains"]]
    return Findings(verdicts, tables, gains, saved["conditions"])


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
    """Two bars for each workload that was measured beside HBase, as SVG."""
    gains = [gain for findings in sections.values() for gain in findings.gains]
    most = ceil(max((max(gain.now, gain.before) for gain in gains), default=1))
    width, bottom = LABELS_WIDTH + BARS_WIDTH + MARGIN, TOP + LINE * len(gains)
    svg = Element("svg", xmlns="http://www.w3.org/2000/svg", viewBox=f"0 0 {width} {bottom + BAR}", fill=INK)
    svg.attrib |= {"width": str(width), "font-family": "sans-serif", "font-size": "12"}

    def add(tag: str, text: str | None = None, **attributes: object) -> None:
        SubElement(svg, tag, {name.replace("_", "-"): str(value) for name, value in attributes.items()}).text = text

    def x_of(times: float) -> int:
        return round(LABELS_WIDTH + BARS_WIDTH * times / most)

    add("rect", width="100%", height="100%", fill="white")
    add("text", "Operations per server CPU-second, against HBase with the same Java client", x=12, y=22, font_size=15)
    for x, colour, name in [
        (LABELS_WIDTH, NOW, "This release"),
        (LABELS_WIDTH + 120, BEFORE, f"Release {OLD_RELEASE}"),
    ]:
        add("rect", x=x, y=34, width=BAR, height=BAR, fill=colour)
        add("text", name, x=x + BAR + 5, y=44)
    for times in range(1, most + 1):
        add("line", x1=x_of(times), x2=x_of(times), y1=TOP - 4, y2=bottom, stroke=INK if times == 1 else RULE)
        label = "HBase" if times == 1 else f"{times}×"
        add("text", label, x=x_of(times), y=TOP - 9, text_anchor="middle", font_size=10)
    for index, gain in enumerate(gains):
        top = TOP + LINE * index
        add("text", gain.label, x=LABELS_WIDTH - 8, y=top + BAR + 4, text_anchor="end")
        for y, colour, value in [(top, NOW, gain.now), (top + BAR, BEFORE, gain.before)]:
            add("rect", x=LABELS_WIDTH, y=y, width=x_of(value) - LABELS_WIDTH, height=BAR, fill=colour)
            add("text", number(value), x=x_of(value) + 4, y=y + BAR - 2, font_size=10)
    return tostring(svg, encoding="unicode") + "\n"
