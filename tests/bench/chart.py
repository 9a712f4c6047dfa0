"""Draws docs/speed.svg, the README's chart, from the tables in docs/performance.md."""

import re
from collections.abc import Iterator
from pathlib import Path
from xml.sax.saxutils import escape

DOCS = Path(__file__).parents[2] / "docs"
COLUMNS, LINE, LABEL, SCALE, LONGEST = 2, 19, 145, 52, 5.0
WIDTH = LABEL + int(SCALE * LONGEST) + 45
HEADING = 34

Row = dict[str, str]


def table_rows(page: str) -> Iterator[Row]:
    for table in re.findall(r"(?:^\|.*\n)+", page, re.MULTILINE):
        names, _, *rows = (
            [cell.strip(" *×") for cell in line.split("|")[1:-1]] for line in table.splitlines()
        )
        yield from (dict(zip(names, row, strict=True)) for row in rows)


def panel(title: str, bars: dict[str, float], top: int) -> tuple[list[str], int]:
    """The elements of one group of bars, and where the next group may start."""
    depth = -(-len(bars) // COLUMNS)
    first, bottom = top + HEADING, top + HEADING + depth * LINE
    parts = [f"<text x='10' y='{top + 18}' font-weight='bold'>{escape(title)} The line is 1×.</text>"]
    for n, (name, ratio) in enumerate(bars.items()):
        x, y, length = n // depth * WIDTH + LABEL, first + n % depth * LINE, SCALE * min(ratio, LONGEST)
        parts += [
            f"<text x='{x - 6}' y='{y + 11}' text-anchor='end'>{escape(name)}</text>",
            f"<rect x='{x}' y='{y}' width='{length:.0f}' height='14' fill='#1f5fa8'/>",
            f"<text x='{x + max(length, SCALE) + 5:.0f}' y='{y + 11}'>{ratio:.2f}×</text>",
        ]
    for column in range(COLUMNS):
        x = column * WIDTH + LABEL + SCALE
        parts.append(f"<path d='M{x} {first - 4}V{bottom}' stroke='#f2b134' stroke-width='2'/>")
    return parts, bottom + 8


def draw(page: str) -> str:
    rows = list(table_rows(page))
    on_cpu = {row["workload"]: float(row["ratio"]) for row in rows if {"workload", "ratio"} <= row.keys()}
    on_gpu = {row["prefill"]: float(row["attnc"]) / float(row["cuDNN"]) for row in rows if "prefill" in row}
    upper, middle = panel("Speed over the fastest peer on a CPU, called from Python.", on_cpu, 0)
    lower, bottom = panel("Prefill speed over cuDNN's on an NVIDIA H200.", on_gpu, middle)
    opening = (
        f"<svg xmlns='http://www.w3.org/2000/svg' width='{COLUMNS * WIDTH}' height='{bottom}'"
        " font-family='sans-serif' font-size='12'>"
    )
    return "\n".join([opening, "<rect width='100%' height='100%' fill='white'/>", *upper, *lower, "</svg>\n"])


if __name__ == "__main__":
    (DOCS / "speed.svg").write_text(draw((DOCS / "performance.md").read_text()))
