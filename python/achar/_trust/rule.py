"""Defines `Rule`, which says how a stream may use a name that needs no trust, and its helpers."""

from collections.abc import Callable
from typing import Any, NamedTuple

NONE = slice(0)


class Rule(NamedTuple):
    """The allowed uses of a name. With none, it is only a value. A check takes the gate first."""

    call: Callable[..., Any] | None = None
    """Takes the named object and the arguments, checks them, and makes the call."""
    new: Callable[..., Any] | None = None
    """The same, in place of `__new__`."""
    build: Callable[..., Any] | None = None
    """Takes an instance and its state, and returns the object to use from now on."""
    filled_as: type | None = None
    """`list` or `dict`, if instances may be filled as those are."""
    weighed: slice = slice(None)
    """The arguments to charge to the budget. The call only stores the others, or checks them."""


VALUE = Rule()


class UnusualError(Exception):
    """A stream used an allowed name in a way that no pickler does."""


def expect(condition: object, otherwise: str = "unusual arguments") -> None:
    if not condition:
        raise UnusualError(otherwise)


def shaped(values: Any, *kinds: type) -> bool:
    """Whether `values` is a tuple of exactly these types."""
    return type(values) is tuple and tuple(map(type, values)) == kinds


def unchecked(gate: object, function: Any, *args: Any) -> Any:
    """The check for a function that checks its own arguments."""
    return function(*args)


def blank(gate: object, cls: Any, *ignored: Any) -> Any:
    """The check for `__new__` of a class whose instances are harmless without their state."""
    return cls.__new__(cls)


def taking(*signatures: tuple[type, ...]) -> Callable[..., Any]:
    """Make a check that allows arguments of exactly these types."""

    def call(gate: object, function: Any, *args: Any) -> Any:
        expect(tuple(map(type, args)) in signatures)
        return function(*args)

    return call


def is_sizes(sizes: Any) -> bool:
    """Whether this could be an array's shape, or its strides."""
    short = isinstance(sizes, tuple | list) and len(sizes) <= 64
    return short and all(type(size) is int and size >= 0 for size in sizes)


def raw(data: Any) -> Any:
    """Return the bytes of a Python 2 string that was decoded as Latin-1."""
    return data.encode("latin-1") if type(data) is str else data
