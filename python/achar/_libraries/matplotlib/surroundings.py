"""Reads the settings of Matplotlib, which bear on a cached call that draws."""

from typing import Any

import matplotlib

FORMATTERS = frozenset(
    ("figure", "Figure", "gca", "gcf", "plot", "rcParams", "savefig", "subplots")
)


def formats() -> dict[str, Any]:
    # The backend is chosen at the first plot, and reading it through `rcParams` would choose it.
    return {name: value for name, value in dict.items(matplotlib.rcParams) if name != "backend"}
