"""usage: chart.py RESULTS.json CHART.svg. Draws the ratios that `./dev bench --json` wrote."""

import json
import sys
from pathlib import Path
from xml.sax.saxutils import escape

COLUMNS, LINE, LABEL, SCALE, LONGEST = 2, 19, 125, 52, 5.0
WIDTH = LABEL + int(SCALE * LONGEST) + 45


def ratios(results: Path) -> dict[str, float]:
    rows = (row for section in json.loads(results.read_text())["sections"].values() for row in section)
    return {row["name"]: cell["value"] for row in rows if (cell := row["cells"].get("over the fastest peer"))}


def draw(bars: dict[str, float]) -> str:
    depth = -(-len(bars) // COLUMNS)
    bottom = 34 + depth * LINE
    parts = [
        f"<svg xmlns='http://www.w3.org/2000/svg' width='{COLUMNS * WIDTH}' height='{bottom + 8}'"
        " font-family='sans-serif' font-size='12'>",
        "<rect width='100%' height='100%' fill='white'/>",
        "<text x='10' y='18' font-weight='bold'>"
        "Speed over the fastest peer on a CPU, called from Python. The line is 1×.</text>",
    ]
    for n, (name, ratio) in enumerate(bars.items()):
        x, y, length = n // depth * WIDTH + LABEL, 34 + n % depth * LINE, SCALE * min(ratio, LONGEST)
        parts += [
            f"<text x='{x - 6}' y='{y + 11}' text-anchor='end'>{escape(name)}</text>",
            f"<rect x='{x}' y='{y}' width='{length:.0f}' height='14' fill='#1f5fa8'/>",
            f"<text x='{x + max(length, SCALE) + 5:.0f}' y='{y + 11}'>{ratio:.2f}×</text>",
        ]
    for column in range(COLUMNS):
        parts.append(
            f"<path d='M{column * WIDTH + LABEL + SCALE} 30V{bottom}' stroke='#f2b134' stroke-width='2'/>"
        )
    return "\n".join([*parts, "</svg>\n"])


if __name__ == "__main__":
    Path(sys.argv[2]).write_text(draw(ratios(Path(sys.argv[1]))))
