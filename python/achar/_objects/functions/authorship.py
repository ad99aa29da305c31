"""Tells whether the running script is the one that saved a file, however it was edited since.

A name is not enough, as every project has a `main.py`. So a file also holds short hashes of a
sample of the script's identifiers.
"""

import ast
import linecache
import os
import sys
from functools import lru_cache
from types import FunctionType
from typing import Any, NamedTuple
from zlib import crc32

from achar._objects.attributes import instance_dict
from achar._objects.functions.edits import script_object

MANIFEST_KEY = "script"

_SAMPLE_SIZE = 64
# The share of the sample that the script must still have, under its old name and under another.
_AFTER_EDITS, _AFTER_COPYING = 2 / 3, 0.9


class Outline(NamedTuple):
    """What the running script's source has. It is empty in a notebook."""

    hashes: frozenset[int] = frozenset()
    classes: frozenset[str] = frozenset()
    saves: bool = False


def script_file() -> str:
    return str(script_object("__file__") or "")


def script_globals() -> dict[str, Any]:
    """Return the globals of the script's functions. A spawned worker's module has only a copy."""
    namespace = instance_dict(sys.modules.get("__main__"))
    if namespace.get("__name__") != "__mp_main__":
        return namespace
    homes = (value.__globals__ for value in namespace.values() if type(value) is FunctionType)
    return next((home for home in homes if home.get("__name__") == "__mp_main__"), namespace)


def outline() -> Outline:
    return _outline_of("".join(linecache.getlines(script_file())))


def mentions(word: str) -> bool:
    return _hash(word) in outline().hashes


def describe() -> dict[str, Any]:
    """Return what `is_same_script` needs, as JSON data."""
    hashes, _, saves = outline()
    name = os.path.basename(script_file())
    return {"name": name, "sample": sorted(hashes)[:_SAMPLE_SIZE], "saves": saves}


def is_same_script(manifest: Any) -> bool:
    saved, (hashes, _, saves) = manifest.get(MANIFEST_KEY), outline()
    if type(saved) is not dict or type(sample := saved.get("sample")) is not list or not sample:
        return False
    share = sum(type(one) is int and one in hashes for one in sample) / len(sample)
    is_namesake = saved.get("name") == os.path.basename(script_file())
    return saves == saved.get("saves") and share >= (
        _AFTER_EDITS if is_namesake else _AFTER_COPYING
    )


@lru_cache(maxsize=1)
def _outline_of(text: str) -> Outline:
    try:
        nodes = list(ast.walk(ast.parse(text)))
    except (SyntaxError, ValueError, RecursionError):  # The file is being edited.
        return Outline()
    words = {node.id for node in nodes if type(node) is ast.Name}
    words |= {node.attr for node in nodes if type(node) is ast.Attribute}
    return Outline(
        frozenset(map(_hash, words)),
        frozenset(node.name for node in nodes if type(node) is ast.ClassDef),
        any(word.startswith("save") for word in words),
    )


def _hash(word: str) -> int:
    return crc32(word.encode()) & 0xFFFF
