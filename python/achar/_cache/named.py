"""Finds the files and variables that a call's strings name, since native code reads them unseen."""

import os
import re
import sys
import tempfile
from collections.abc import Collection, Iterator
from contextlib import suppress
from types import FunctionType
from typing import Any

from achar._cache.readings import Kind, Reading
from achar._fingerprint import expressions
from achar._fingerprint.object_graph import ObjectGraph
from achar._fingerprint.usage import attributes_of, usage_of
from achar._objects.attributes import instance_dict

_LONGEST_STRING = 1 << 14
# More strings than this are data. They count as whole paths that exist, and in no other way.
_MOST_STRINGS = 2000
_MOST_FOLDERS = 16

_WORD = re.compile(r"""'([^'\n]+)'|"([^"\n]+)"|([^\s'"(),;=<>|]+)""")
_SUFFIX = re.compile(r"[^\s/.]\.[A-Za-z]\w{0,11}\Z")
_PATTERN = re.compile(r"[*?]|\[.+\]")
_SETTINGS = (".cfg", ".ini", ".json", ".sql", ".toml", ".txt", ".yaml", ".yml")
_TAKES_COMMAND_LINE = re.compile(r"argv|parse_\w*args\w*")
_SHELL_VARIABLE = re.compile(r"\$\{?([A-Z_][A-Z\d_]*)")


def readings_of(graph: ObjectGraph) -> Iterator[Reading]:
    """Yield what the arguments, globals and constants in a call's graph name."""
    session: Any = graph.session
    functions = session.functions
    constants = {text for one in functions for text in usage_of(one.__code__).strings.texts}
    data = {text for text in graph.graph.strings(_LONGEST_STRING) if text not in sys.modules}
    if len(data) > _MOST_STRINGS:
        yield from filter(None, map(reading_of, _likely_paths(data)))
        data = set()
    yield from in_strings(data.union(constants, *(paths_of() for paths_of in session.sources)))
    yield from globals_in(data, functions)
    # An `lru_cache` function may have read one before any cached call ran.
    for text in constants if session.memoizers else ():
        if text.isidentifier() and text.isupper():
            yield Reading(Kind.ENVIRONMENT, text)
    if any(map(_TAKES_COMMAND_LINE.fullmatch, attributes_of(functions))):
        yield Reading(Kind.COMMAND_LINE)


def globals_in(texts: Collection[str], functions: list[FunctionType]) -> Iterator[Reading]:
    """Yield the globals of these functions that a query or a formula among `texts` names."""
    evaluates = any(usage_of(one.__code__).strings.evaluates for one in functions)
    names = {text for text in texts if evaluates and text.isidentifier()}
    names.update(name for text in texts for name in expressions.names_in(text))
    for name in names:
        if name.strip("_") and any(name in one.__globals__ for one in functions):
            yield Reading(Kind.GLOBAL, name)


def in_file(path: str, functions: list[FunctionType]) -> Iterator[Reading]:
    """Yield what a small file of settings or SQL names."""
    if (
        path.endswith(_SETTINGS)
        and os.path.isfile(path)
        and os.path.getsize(path) < _LONGEST_STRING
    ):
        with open(path, errors="replace") as file:
            text = file.read()
        yield from filter(None, map(reading_of, _paths_in({text})))
        yield from globals_in([re.sub("--.*", "", text)], functions)


def in_strings(texts: set[str]) -> Iterator[Reading]:
    """Yield what these name, whole or as a word of a query or a command."""
    paths = _paths_in(texts)
    yield from filter(None, map(reading_of, paths))
    # A file that a reader did not find matters once it is there.
    yield from (Reading(Kind.FILE, path) for path in paths if _is_awaited(path))
    folders = sorted(path for path in paths if path.strip("./") and os.path.isdir(path))
    for folder in folders[:_MOST_FOLDERS]:
        names = (path.removeprefix(f"{expressions.HOLE}/").lstrip("/") for path in paths)
        inside = (os.path.join(folder, name) for name in names if name.strip("./"))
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


def _paths_in(texts: set[str]) -> set[str]:
    words = {"".join(found) for text in texts for found in _WORD.findall(text)}
    names = texts | {word for word in words if "/" in word or _SUFFIX.search(word)}
    return {os.path.expanduser(name.removeprefix("file://")) for name in names if "\0" not in name}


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
