"""Defines the stand-in for an object that could not be loaded, or that a session could not save."""

import reprlib
from collections.abc import Iterable, Mapping
from typing import Any, NoReturn

from achar._errors import LoadError, SaveError, printable

_BRIEF = reprlib.Repr()
_BRIEF.maxlevel, _BRIEF.maxdict, _BRIEF.maxstring, _BRIEF.maxother = 3, 20, 60, 80


class _UseError(LoadError):
    """A placeholder was used as if it were the real thing."""

    __module__ = "achar._rebuild"

    placeholder: "Placeholder | None" = None


class _AttributeGoneError(_UseError, AttributeError):
    """Also an `AttributeError`, so that other objects' loading code can probe a placeholder."""

    __module__ = "achar._rebuild"


class Placeholder:
    """Stands for a class, function, object or tensor that could not be loaded or saved.

    `name` is what it was and `reason` is why it is not here. `args`, `state` and `contents` are
    what the file gave the object: its constructor's arguments, its attributes, and its items if it
    was a list, dict or set. Any other use raises `LoadError`.
    """

    __module__ = "achar"

    def __init__(self, name: str, reason: str, args: tuple[Any, ...] | None = None) -> None:
        self.name, self.reason, self.args = name, reason, args
        self.state: Any = None
        self.contents: Any = None

    @reprlib.recursive_repr()
    def __repr__(self) -> str:
        parts = {"args": self.args or None, "state": self.state, "contents": self.contents}
        shown = (f" {key}={_BRIEF.repr(part)}" for key, part in parts.items() if part is not None)
        return printable(f"<placeholder for {self.name}{''.join(shown)}>")

    def __getattr__(self, attribute: str) -> NoReturn:
        raise _caused_by(self, _AttributeGoneError(f"cannot get {attribute!r}: {_message(self)}"))

    def __reduce_ex__(self, protocol: object) -> NoReturn:
        raise SaveError(_message(self))

    def _refuse(self, /, *args: object, **keywords: object) -> NoReturn:
        raise _caused_by(self, _UseError(_message(self)))

    __call__ = __bool__ = __len__ = __iter__ = __next__ = __contains__ = _refuse
    __getitem__ = __setitem__ = __delitem__ = __enter__ = __exit__ = __array__ = _refuse
    __int__ = __float__ = __index__ = __neg__ = __lt__ = __le__ = __gt__ = __ge__ = _refuse
    __add__ = __sub__ = __mul__ = __truediv__ = __matmul__ = __pow__ = _refuse
    __radd__ = __rsub__ = __rmul__ = __rtruediv__ = __rmatmul__ = __rpow__ = _refuse


def std_placeholder(name: str, reason: str) -> Placeholder:
    if type(name) is not str or type(reason) is not str:
        raise TypeError("a placeholder's name and reason are strings")
    return Placeholder(name, reason)


def would_spoil(namespace: Mapping[str, Any], name: str, value: object) -> bool:
    """Whether setting `name` would put a placeholder where there is a real value."""
    return type(value) is Placeholder and type(namespace.get(name, value)) is not Placeholder


def _message(placeholder: Placeholder) -> str:
    return printable(f"this is only a placeholder for {placeholder.name}, as {placeholder.reason}")


def _caused_by(placeholder: Placeholder, error: _UseError) -> _UseError:
    error.placeholder = placeholder
    return error


def cause_of(error: Exception, args: Iterable[Any]) -> Placeholder | None:
    """Return the placeholder that made a call fail: one that it used, or else an argument."""
    if isinstance(error, _UseError):
        return error.placeholder
    return next((arg for arg in args if isinstance(arg, Placeholder)), None)


def in_place_of(obj: object, name: str, reason: str) -> Placeholder:
    """Make a placeholder for a half-built object, converting it in place if its layout allows.

    Objects that were loaded in a cycle with it then hold the placeholder too.
    """
    placeholder = Placeholder(name, reason)
    try:
        object.__setattr__(obj, "__class__", Placeholder)
    except TypeError:
        return placeholder
    obj.__dict__ = placeholder.__dict__
    return obj  # type: ignore[return-value]
