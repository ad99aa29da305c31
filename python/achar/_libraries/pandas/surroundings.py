"""Reads the options of pandas that bear on a cached call."""

from functools import cache, reduce
from operator import getitem
from typing import Any

from pandas._config import config

FORMATTERS = frozenset(("to_html", "to_latex", "to_string"))

_FORMATS = ("display.", "styler.")


def modes() -> dict[str, Any]:
    return _changed(are_formats=False)


def formats() -> dict[str, Any]:
    return _changed(are_formats=True)


def _changed(are_formats: bool) -> dict[str, Any]:
    return {
        name: table[key]
        for name, table, key, default in _options(are_formats)
        if table[key] != default
    }


@cache
def _options(are_formats: bool) -> list[tuple[str, dict[str, Any], str, Any]]:
    """Find where each option is kept, since `get_option` is slow and warns of deprecated ones."""
    rows = []
    for name, option in config._registered_options.items():
        *path, key = name.split(".")
        if name.startswith(_FORMATS) == are_formats:
            rows.append((name, reduce(getitem, path, config._global_config), key, option.defval))
    return rows
