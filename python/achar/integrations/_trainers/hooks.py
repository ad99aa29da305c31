"""Patches a trainer's private methods, and raises if a new release has changed them."""

import inspect
import sys
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from operator import attrgetter
from typing import Any

from achar._errors import Error, SaveError

_ABSENT = object()


def changed(library: str, detail: str) -> Error:
    version = getattr(sys.modules.get(library), "__version__", "")
    return SaveError(
        f"cannot resume exactly: {library} {version} has changed something that achar relies on "
        f"({detail}). Use a release that achar's manual names, or a newer achar."
    )


def check(library: str, root: Any, needed: Mapping[str, str]) -> None:
    """Check that attributes exist. `needed` maps dotted paths to lists such as `attr f(x,y)`."""
    for path, names in needed.items():
        for name, _, parameters in (each.partition("(") for each in names.split()):
            dotted = f"{path}.{name}".lstrip(".")
            try:
                found = attrgetter(dotted)(root)
            except AttributeError:
                raise changed(library, f"{dotted} is gone") from None
            wanted = set(filter(None, parameters.rstrip(")").split(",")))
            if parameters and not callable(found):
                raise changed(library, f"{dotted} is no longer a method")
            if wanted and not wanted <= inspect.signature(found).parameters.keys():
                raise changed(library, f"{dotted} takes other arguments")


@contextmanager
def replaced(obj: Any, **attributes: Any) -> Iterator[None]:
    """Temporarily set these attributes on one instance."""
    before = {name: vars(obj).get(name, _ABSENT) for name in attributes}
    vars(obj).update(attributes)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is _ABSENT:
                vars(obj).pop(name, None)
            else:
                vars(obj)[name] = value


def wrapped(obj: Any, wrappers: Any, names: str) -> AbstractContextManager[None]:
    """Temporarily route each named method of `obj` through its namesake in `wrappers`."""
    pairs = ((name, getattr(wrappers, name), getattr(obj, name)) for name in names.split())
    return replaced(obj, **{name: partial(wrapper, own) for name, wrapper, own in pairs})


def nothing(*args: Any, **kwargs: Any) -> None:
    """Do nothing, in place of a step that the interrupted process had already taken."""


def base_names(obj: object) -> set[str]:
    """Return the names of an object's class and bases, which match in both Lightning packages."""
    return {base.__name__ for base in type(obj).__mro__}
