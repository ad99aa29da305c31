"""Reads a saved object's class, state and items from its term, without building the object."""

from collections import Counter, defaultdict, deque
from typing import Any, NamedTuple

from achar._objects.attributes import definer
from achar._state.in_place.terms import Symbol, Term, maker_of, name_of

_STANDARD = ("builtins", "collections", "types")


class Structure(NamedTuple):
    cls: Any
    """The node of the object's class."""
    state: Any = None
    items: Any = None
    """A container's dict, list or tuple."""
    maxlen: Any = None


def structure_of(saved: Any, like: type) -> Structure | None:
    """Read `saved` as a pickled instance of `like`. Return `None` if it has a custom reduction."""
    if type(saved) in (dict, list):
        return Structure(Symbol("builtins", type(saved).__name__), items=saved)
    if type(saved) is not Term:
        return None
    cls, args, state, items = saved.maker, saved.args, saved.state, saved.items
    if maker_of(saved) == "copyreg._reconstructor":
        cls, _, value = args
        items = items or value
    elif maker_of(saved) == "std_construct":
        cls, _, args, _ = args
    elif saved.keywords is not None:
        items = args if issubclass(like, tuple) else items
    elif not _is_reduced_as_usual(like) or (args and not issubclass(like, _TAKE_ARGUMENTS)):
        return None
    if name_of(saved.setter) == "std_fill":
        state, items = state[0], items or state[1]
    if issubclass(like, Counter) and args and items is None:
        items = args[0]
    for base, usual in ((dict, dict), ((list, deque), list), (tuple, tuple)):
        if issubclass(like, base):
            items = usual() if items is None else items
            if type(items) is not usual:
                return None
    return Structure(cls, state, items, args[1] if issubclass(like, deque) and args else None)


_TAKE_ARGUMENTS = (Counter, defaultdict, deque)


def _is_reduced_as_usual(cls: type) -> bool:
    definers = (definer(cls, name) for name in ("__reduce__", "__reduce_ex__"))
    return all(each.__module__ in _STANDARD for each in definers)
