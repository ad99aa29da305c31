"""Decides what an entry such as `"sklearn.*"` in `trust=` covers."""

import re
import sys
from enum import Enum
from types import FunctionType
from typing import TYPE_CHECKING, Any

from achar import _libraries
from achar._trust.host import Name, dotted, imported, name_of
from achar._trust.rule import NONE, Rule, expect

if TYPE_CHECKING:
    from achar._trust.gate import Gate

_NEVER_WHOLE = sys.stdlib_module_names | {"__main__", "__mp_main__", "achar", "numpy", "torch"}
# Importing one of these runs a program or tests, or brings in the classes of another project.
_NOT_LIBRARY = re.compile(
    r"__\w+__|\w+_tests?|_*(tests?(_\w+)?|testing|conftest|setup|noxfile|manage|build_utils"
    r"|benchmarks|bin|examples|scripts|extern(als)?|third_party|vendor(ed)?)"
)
_CYTHON_HELPER = "__pyx_unpickle_"
_CLASS_NAME = re.compile(r"_*[A-Z]\w*")


def check(entry: str) -> None:
    """Raise unless `trust=` may hold this entry, which has a star."""
    package, *inner = words = entry.removesuffix(".*").split(".")
    if not all(word.isidentifier() for word in words):
        raise ValueError(f'a wildcard in trust is a package and ".*", as "pkg.*", not {entry!r}')
    if package in _NEVER_WHOLE or any(map(_NOT_LIBRARY.fullmatch, inner)):
        raise ValueError(
            f"trust cannot take the wildcard {entry!r}, since some classes there may open files "
            "or run commands. List the classes that you need, or pass trust=True."
        )


def review_of(name: str) -> Any:
    """Return the `review` hook of the package that a dotted name lies in, or `None`."""
    package = name.partition(".")[0]
    return _libraries.hook(package, "review") if package in _libraries.offering("review") else None


def is_left_out(name: str) -> bool:
    """Whether a dotted name lies in a part of its package that no wildcard covers."""
    review = review_of(name)
    is_harmful = review is not None and f"{name}.".startswith(review.LEFT_OUT)
    words = name.split(".")[1:]
    return is_harmful or any(map(_NOT_LIBRARY.fullmatch, words))


def is_constructed(cls: type) -> bool:
    """Whether a class of a reviewed package is pickled as a call with arguments."""
    name = name_of(cls)
    return issubclass(cls, Enum) or f"{name}.".startswith(review_of(name).CONSTRUCTED)


def suggestion_for(name: Name) -> str | None:
    """Return the wildcard of a reviewed package that should cover a name. It imports nothing."""
    text = dotted(name)
    is_covered = _CLASS_NAME.fullmatch(name[1]) or rule_for(name)
    if review_of(text) and is_covered and not is_left_out(text):
        return f"{text.partition('.')[0]}.*"
    return None


def covers(trusted: frozenset[str], name: Name) -> bool:
    """Whether a wildcard covers a name. This imports a module under one, which may fail."""
    module, qualname = name
    packages = tuple(entry[:-1] for entry in trusted if entry.endswith(".*"))
    if not (qualname and f"{module}.".startswith(packages)) or is_left_out(dotted(name)):
        return False
    first, *inner = qualname.split(".")
    found = imported(module, first)
    for word in inner:
        found = vars(found).get(word) if isinstance(found, type) else None
    if rule_for(name):
        is_made_by_cython = callable(found) and type(found) is not FunctionType
        return is_made_by_cython and f"{found.__module__}.".startswith(packages)
    if not isinstance(found, type) or (inner and found.__qualname__ != qualname):
        return False
    return name_of(found).startswith(packages) and not is_left_out(name_of(found))


def rule_for(name: Name) -> Rule | None:
    """Return the rule for a function that a wildcard covers, since it only rebuilds objects."""
    if name[1].startswith(_CYTHON_HELPER) and "." not in name[1]:
        return Rule(_cython_instance, weighed=NONE)
    review = review_of(name[0])
    return Rule(_blank_instance, weighed=NONE) if review and name in review.BLANK_MAKERS else None


def _cython_instance(gate: "Gate", function: Any, cls: Any, checksum: Any, state: Any) -> Any:
    expect(isinstance(cls, type) and gate.trusts(cls), "a class that is not trusted")
    return gate.adopt(cls, function(cls, checksum, state))


def _blank_instance(gate: "Gate", function: Any, cls: Any) -> Any:
    return gate.new(cls, ())
