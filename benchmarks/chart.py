"""The rows as an SVG bar chart of speed against the fastest peer, on a logarithmic scale.

First calls have a colour of their own, and a line shows the range of each ratio.
"""

import math
from html import escape

from harness import Row

LABELS, BARS, LINE, TOP = 460, 360, 24, 44
LOWEST, HIGHEST = 0.25, 32
FIRST_CALL, OTHER = "#e0913a", "#58a878"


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
        f'<rect x="10" y="6" width="12" height="12" fill="{FIRST_CALL}"/>',
        '<text x="28" y="16">the first call of a new process, with achar\'s imports</text>',
    ]
    for tick in (0.25, 0.5, 1, 2, 4, 8, 16, 32):
        x, colour = position(tick), "#222" if tick == 1 else "#ddd"
        parts.append(f'<path d="M{x} {TOP - 4}V{bottom}" stroke="{colour}"/>')
        parts.append(f'<text x="{x}" y="{TOP - 9}" text-anchor="middle">{tick}x</text>')
    for index, row in enumerate(rows):
        y, label = TOP + LINE * index, escape(row.work.replace("`", ""))
        left, right = sorted([position(1), position(row.ratio)])
        low, high = position(min(row.ratios)), position(max(row.ratios))
        fill = FIRST_CALL if row.is_first_call else OTHER
        parts += [
            f'<text x="{LABELS - 10}" y="{y + 15}" text-anchor="end">{label}</text>',
            f'<rect x="{left}" y="{y + 3}" width="{right - left:.1f}" height="16" fill="{fill}"/>',
            f'<path d="M{low} {y + 11}H{high}" stroke="#222"/>',
            f'<text x="{max(right, high) + 5:.1f}" y="{y + 15}">{row.ratio:.1f}x</text>',
        ]
    return "\n".join([*parts, "</svg>\n"])
