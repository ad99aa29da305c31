"""Reads the options and accessors of pandas that bear on a cached call."""

from functools import cache, reduce
from operator import getitem
from types import FunctionType
from typing import Any

import pandas as pd
from pandas._config import config

from achar._fingerprint.usage import attributes_of
from achar._objects.functions.importability import is_users

FORMATTERS = frozenset(("to_html", "to_latex", "to_string"))

_FORMATS = ("display.", "styler.")


def modes() -> dict[str, Any]:
    return _changed(are_formats=False)


def formats() -> dict[str, Any]:
    return _changed(are_formats=True)


def doubt(functions: list[FunctionType]) -> str | None:
    """Look for the user's own accessors, whose code no fingerprint leads to."""
    names = attributes_of(functions)
    for cls in pd.DataFrame, pd.Index, pd.Series:
        for name in names & cls._accessors:
            if is_users(str(getattr(getattr(cls, name, None), "__module__", "pandas"))):
                return f"may have used your accessor {name!r}"
    return None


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
