"""Finds again a package whose folder was put on `sys.path` at run time, as for `trust_remote_code`.

A folder names its user, so a file has it only relative to the script or to an environment variable.
"""

import os
import re
import sys
from collections.abc import Iterable, Iterator
from importlib.machinery import PathFinder

from achar._objects.attributes import instance_dict
from achar._objects.functions import importability
from achar._objects.functions.rebuild_modules import module_file

_ANCHOR = re.compile(r"\w+_(HOME|CACHE|DIR)|TMPDIR")


def added_for(modules: Iterable[str]) -> dict[str, list[str]]:
    """Return the ways to each such folder, by the name of its top-level package."""
    usual = {module_file(""), *os.environ.get("PYTHONPATH", "").split(os.pathsep)}
    added = {os.path.abspath(one) for one in sys.path if isinstance(one, str)}
    added -= set(map(os.path.abspath, usual))
    found = {}
    for module in sorted(modules):
        # A library may run a module from its file, without importing the packages above it.
        names = instance_dict(sys.modules.get(module))
        file = names.get("__file__")
        if isinstance(file, str) and not importability.is_installed(module):
            steps = [os.pardir] * (module.count(".") + 1 + ("__path__" in names))
            folder = os.path.abspath(os.path.join(file, *steps))
            if folder in added and (ways := sorted(_ways_to(folder))):
                found[module.partition(".")[0]] = ways
    return found


def _ways_to(folder: str) -> Iterator[str]:
    anchors = {f"${name}": value for name, value in os.environ.items() if _ANCHOR.fullmatch(name)}
    anchors |= {".": module_file(""), "~": os.path.expanduser("~")}
    for name, anchor in anchors.items():
        if os.path.isabs(anchor) and anchor != os.sep:
            inside = os.path.relpath(folder, anchor)
            # In the home folder, only the hidden ones are programs' rather than the user's.
            if inside.split(os.sep)[0] != os.pardir and (name != "~" or inside[0] == "."):
                yield os.path.join(name, inside)


def add(folders: dict[str, list[str]]) -> None:
    """Put on `sys.path` the folder of each of these packages that cannot be imported otherwise."""
    for top, ways in folders.items():
        for way in ways:
            folder = os.path.normpath(module_file(os.path.expanduser(os.path.expandvars(way))))
            is_missing = top not in sys.modules and not importability.find_spec(top)
            if is_missing and PathFinder.find_spec(top, [folder]):
                sys.path.append(folder)
