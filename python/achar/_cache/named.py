"""Finds the files and variables that a call's strings name, since native code reads them unseen."""

import os
import re
import sys
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from achar._cache.readings import Kind, Reading
from achar._fingerprint import expressions
from achar._fingerprint.object_graph import ObjectGraph
from achar._fingerprint.usage import usage_of
from achar._objects.attributes import instance_dict

_LONGEST_STRING = 1 << 14
# More strings than this are data. They count as whole paths that exist, and in no other way.
_MOST_STRINGS = 2000
_MOST_FOLDERS = 16

_WORD = re.compile(r"""'([^'\n]+)'|"([^"\n]+)"|([^\s'"(),;=<>|]+)""")
_SUFFIX = re.compile(r"[^\s/.]\.[A-Za-z]\w{0,11}\Z")
_PATTERN = re.compile(r"[*?]|\[.+\]")
_SHELL_VARIABLE = re.compile(r"\$\{?([A-Z_][A-Z\d_]*)")


def readings_of(graph: ObjectGraph) -> Iterator[Reading]:
    """Yield what the arguments, globals and constants in a call's graph name."""
    session: Any = graph.session
    data = {text for text in graph.graph.strings(_LONGEST_STRING) if text not in sys.modules}
    sure = {text for function in session.functions for text in usage_of(function.__code__).strings}
    sure.update(path for paths_of in session.sources for path in paths_of())
    if len(data) > _MOST_STRINGS:
        yield from filter(None, map(reading_of, _likely_paths(data)))
        data = set()
    yield from in_strings(data | sure)
    homes = [function.__globals__ for function in session.functions]
    for name in {name for text in data for name in expressions.names_in(text)}:
        if name.strip("_") and any(name in home for home in homes):
            yield Reading(Kind.GLOBAL, name)


def in_strings(texts: set[str]) -> Iterator[Reading]:
    """Yield what these name, whole or as a word of a query or a command."""
    words = {"".join(found) for text in texts for found in _WORD.findall(text)}
    names = texts | {word for word in words if "/" in word or _SUFFIX.search(word)}
    paths = {os.path.expanduser(name.removeprefix("file://")) for name in names if "\0" not in name}
    yield from filter(None, map(reading_of, paths))
    # A file that a reader did not find matters once it is there.
    yield from (Reading(Kind.FILE, path) for path in paths if _is_awaited(path))
    folders = sorted(path for path in paths if path.strip("./") and os.path.isdir(path))
    for folder in folders[:_MOST_FOLDERS]:
        inside = (os.path.join(folder, name.lstrip("/")) for name in names if name.strip("./"))
        yield from filter(None, map(reading_of, inside))
    for text in texts:
        yield from (Reading(Kind.ENVIRONMENT, name) for name in _SHELL_VARIABLE.findall(text))


def reading_of(path: str) -> Reading | None:
    """Return the reading for a file, a folder of data or a pattern, or else `None`."""
    if os.path.isfile(path):
        return None if is_code(path) else Reading(Kind.FILE, path)
    if os.path.isdir(path):
        return None if _is_general(path) else Reading(Kind.TREE, path)
    if not (found := _PATTERN.search(path)) or re.search(r"\n|\s\S*[*?[]\S*\s", path):
        return None
    start = os.path.dirname(path[: found.start()])
    if not start or _is_general(start):
        is_pattern = _SUFFIX.search(path) and start != "/"
    else:
        is_pattern = os.path.isdir(start)
    return Reading(Kind.TREE, path) if is_pattern else None


def is_code(path: str) -> bool:
    """Whether it is the source of a loaded module, whose code counts without its comments."""
    if not path.endswith(".py"):
        return False
    files = (instance_dict(module).get("__file__") for module in list(sys.modules.values()))
    return os.path.abspath(path) in files


def _likely_paths(texts: set[str]) -> list[str]:
    """Spare a `stat` for each of a million sentences."""
    starts = {"", ".", ".."}
    with suppress(OSError):
        starts.update(os.listdir())
    paths = (os.path.expanduser(text) if text[:2] == "~/" else text for text in texts)
    return [path for path in paths if path.partition("/")[0] in starts and not path.isalpha()]


def _is_awaited(path: str) -> bool:
    is_name = _SUFFIX.search(path) and not re.search(r"[\s*]|://", path)
    return bool(is_name) and not os.path.exists(path)


def _is_general(folder: str) -> bool:
    """Whether it holds the project, the user's home or temporary files, and so is not just data."""
    script = instance_dict(sys.modules.get("__main__")).get("__file__") or "."
    inside = os.path.join(os.path.realpath(folder), "")
    places = ".", script, os.path.expanduser("~"), tempfile.gettempdir()
    return any(f"{os.path.realpath(place)}/".startswith(inside) for place in places)
