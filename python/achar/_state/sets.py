"""Preserves a set's iteration order, which depends on its history of additions and removals."""

from typing import Any

from achar._native.sets import lay_out, layout_of

Contents = tuple[tuple[Any, ...], tuple[bytes, int]]


def contents_of(members: set[Any] | frozenset[Any]) -> Contents:
    base: Any = set if isinstance(members, set) else frozenset
    return tuple(base.__iter__(members)), layout_of(members)


def fill_set(target: set[Any], contents: Contents) -> set[Any]:
    set.clear(target)
    lay_out(target, *contents)
    # Strings and plain objects hash differently in each process, so their order cannot be kept.
    if not all(set.__contains__(target, member) for member in contents[0]):
        set.clear(target)
        set.update(target, contents[0])
    return target


def frozen_set(contents: Contents) -> frozenset[Any]:
    made: frozenset[Any] = frozenset(iter(()))
    lay_out(made, *contents)
    return made if all(member in made for member in contents[0]) else frozenset(contents[0])
