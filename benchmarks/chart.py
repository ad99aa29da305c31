"""The rows as an SVG bar chart of speed against the fastest peer, on a logarithmic scale."""

import math
from html import escape

from harness import Row

LABELS, BARS, LINE, TOP = 380, 360, 24, 44
LOWEST, HIGHEST = 0.5, 32


def position(ratio: float) -> float:
    clamped = min(max(ratio, LOWEST), HIGHEST)
    return round(LABELS + BARS * math.log(clamped / LOWEST) / math.log(HIGHEST / LOWEST), 1)


def draw(rows: list[Row]) -> str:
    width, bottom = LABELS + BARS + 60, TOP + LINE * len(rows)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {bottom + 10}" '
        'font-family="sans-serif" font-size="13" fill="#222">',
        '<rect width="100%" height="100%" fill="white"/>',
        f'<text x="{LABELS}" y="16" font-weight="bold">Speed against the fastest peer</text>',
    ]
    for tick in (0.5, 1, 2, 4, 8, 16, 32):
        x, colour = position(tick), "#222" if tick == 1 else "#ddd"
        parts.append(f'<path d="M{x} {TOP - 4}V{bottom}" stroke="{colour}"/>')
        parts.append(f'<text x="{x}" y="{TOP - 9}" text-anchor="middle">{tick}x</text>')
    for index, row in enumerate(rows):
        y, label = TOP + LINE * index, escape(row.work.replace("`", ""))
        left, right = sorted([position(1), position(row.ratio)])
        parts += [
            f'<text x="{LABELS - 10}" y="{y + 15}" text-anchor="end">{label}</text>',
            f'<rect x="{left}" y="{y + 3}" width="{right - left:.1f}" height="16" fill="#2a7d4f"/>',
            f'<text x="{right + 5:.1f}" y="{y + 15}">{row.ratio:.1f}x</text>',
        ]
    return "\n".join([*parts, "</svg>\n"])
