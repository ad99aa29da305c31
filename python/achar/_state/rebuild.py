"""Defines the functions that a pickle of changes calls as `achar.state.NAME`. None needs trust.

Their names and signatures are part of the format.
"""

import enum
import io
import random
import sys
import weakref
from collections.abc import Callable
from itertools import islice
from types import CellType, FunctionType, MethodType
from typing import Any

from achar._arrays.view import View, extent_of
from achar._errors import CorruptError, LoadError
from achar._objects.functions.importability import look_up
from achar._objects.stdlib.rebuild import std_from_environment
from achar._state.sets import fill_set, frozen_set


def cell(*contents: Any) -> CellType:
    return CellType(*contents)


def closed_file() -> io.StringIO:
    file = io.StringIO()
    file.close()
    return file


def empty_set() -> set[Any]:
    return set()


def generator(state: Any) -> random.Random:
    made = random.Random(0)
    made.setstate(state)
    return made


def item(container: Any, position: int) -> Any:
    """Look up an item of a set-up container that is too long for its items to be nodes."""
    items = container.values() if isinstance(container, dict) else container
    return items[position] if type(items) is list else next(islice(items, position, None))


def member(home: Any, name: Any) -> enum.Enum:
    """Look up an enum member, without importing. `home` is the enum, or its module and name."""
    cls = look_up(sys.modules.get(home[0]), home[1]) if type(home) is tuple else home
    if not isinstance(cls, enum.EnumType):
        raise LoadError(f"the checkpoint has a member of {home}, which the script has not imported")
    found: enum.Enum = cls[name] if type(name) is str else cls(name[0])
    return found


def method(function: Any, owner: Any) -> MethodType:
    if type(function) is not FunctionType:
        raise CorruptError("the checkpoint has a method that is made of no function")
    return MethodType(function, owner)


def reference(target: Any) -> Any:
    return weakref.ref(target)


REBUILDERS: dict[str, Callable[..., Any]] = {
    function.__name__: function
    for function in (
        *(cell, closed_file, empty_set, fill_set, frozen_set),
        *(generator, item, member, method, reference, std_from_environment),
    )
}


def check_within(view: View, base: View, strides: tuple[int, ...]) -> None:
    """Raise unless a saved view lies within `base`, and `base` still has the saved `strides`."""
    (low, high), (first, last) = extent_of(view), extent_of(base)
    axes = zip(base.shape, base.strides, strides, strict=False)
    if low < first or high > last or any(size > 1 and a != b for size, a, b in axes):
        raise LoadError("the checkpoint has a view of an array that now has another size or layout")
