"""Results, as Markdown and as JSON."""

import json
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field

from build import AttncError

DIGITS = {
    "×": 2,
    "%": 0,
    "GFLOP/s": 0,
    "TFLOP/s": 0,
    "GB/s": 1,
    "s": 0,
    "ms": 1,
    "µs": 1,
    "KiB": 2,
    "MiB": 2,
    "tokens/s": 1,
}


@dataclass(frozen=True)
class Figure:
    value: float
    unit: str = ""
    at_least: float | None = None
    at_most: float | None = None
    remark: str = ""

    @property
    def met(self) -> bool | None:
        """None if there is no target."""
        if self.at_least is not None:
            return self.value >= self.at_least
        return None if self.at_most is None else self.value <= self.at_most

    def __str__(self) -> str:
        unit = f" {self.unit}" if self.unit[:1].isalpha() else self.unit
        text = f"{self.value:.{DIGITS[self.unit]}f}{unit}" if unit else f"{self.value:.1e}"
        if self.met is not None:
            target = f"≥ {self.at_least:g}" if self.at_most is None else f"≤ {self.at_most:g}"
            text += f" ({target}: {'met' if self.met else '**missed**'})"
        return f"{text}, {self.remark}" if self.remark else text


def duration(seconds: float, remark: str = "") -> Figure:
    scale, unit = (1e3, "ms") if seconds >= 1e-3 else (1e6, "µs")
    return Figure(seconds * scale, unit, remark=remark)


@dataclass
class Row:
    name: str
    cells: dict[str, Figure | str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    failure: str | None = None
    samples: dict[str, list[float]] = field(default_factory=dict)  # Each entry's seconds, by round.

    def figures(self) -> list[Figure]:
        return [cell for cell in self.cells.values() if isinstance(cell, Figure)]

    def to_json(self) -> dict[str, object]:
        cells = {
            heading: asdict(cell) | {"met": cell.met} if isinstance(cell, Figure) else cell
            for heading, cell in self.cells.items()
        }
        return asdict(self) | {"cells": cells}


@dataclass(frozen=True)
class Section:
    title: str
    explanation: str
    cases: Mapping[str, Callable[[], list[Row]]]  # By the names that --only matches.

    def measure(self, name: str) -> list[Row]:
        try:
            return self.cases[name]()
        except AttncError as error:
            return [Row(name, failure=str(error))]


def summary(rows: list[Row]) -> str:
    verdicts = [figure.met for row in rows for figure in row.figures()]
    failures = sum(row.failure is not None for row in rows)
    return f"Targets met: {verdicts.count(True)}. Missed: {verdicts.count(False)}. Failures: {failures}."


def to_json(conditions: Mapping[str, object], results: Mapping[str, list[Row]]) -> str:
    tables = {title: [row.to_json() for row in rows] for title, rows in results.items()}
    return json.dumps({"conditions": conditions, "sections": tables}, indent=2) + "\n"


def markdown(section: Section, rows: list[Row]) -> str:
    paragraphs = [f"## {section.title}", section.explanation, _table(rows)]
    notes = [f"- {row.name}: {note}" for row in rows for note in row.notes]
    failures = [f"- {row.name} **failed**: {row.failure}" for row in rows if row.failure]
    return "\n\n".join(filter(None, [*paragraphs, "\n".join(notes + failures)])) + "\n"


def _table(rows: list[Row]) -> str:
    headings = list(dict.fromkeys(heading for row in rows for heading in row.cells))
    if not headings:
        return ""
    lines = [["", *headings], ["---"] * (len(headings) + 1)]
    lines += [[row.name, *(str(row.cells.get(heading, "")) for heading in headings)] for row in rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)
