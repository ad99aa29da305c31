"""Wraps every use of torch's private names.

Each function has the same meaning on all supported torch releases. If a private name is gone, the
function raises instead of silently dropping state.
"""

from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec, TypeVar

import torch

from achar._errors import Error

TESTED_RELEASES = "2.9 to 2.14"

_P = ParamSpec("_P")
_R = TypeVar("_R")


def changed(error: type[Error], task: str, detail: object) -> Error:
    """Return the error for a torch release whose internals are not as expected."""
    return error(
        f"cannot {task}: torch {torch.__version__} has changed something that achar relies on "
        f"({detail}). achar is tested with torch {TESTED_RELEASES}; use one, or a newer achar."
    )


def relies_on_internals(
    error: type[Error], task: str
) -> Callable[[Callable[_P, _R]], Callable[_P, _R]]:
    """Return a decorator that reports a missing name as an incompatible change in torch."""

    def decorate(function: Callable[_P, _R]) -> Callable[_P, _R]:
        @wraps(function)
        def checked(*args: _P.args, **kwargs: _P.kwargs) -> _R:
            try:
                return function(*args, **kwargs)
            except (AttributeError, ImportError, KeyError) as cause:
                raise changed(error, task, f"{type(cause).__name__}: {cause}") from cause

        return checked

    return decorate


def inherits(cls: type, package: str, *names: str) -> bool:
    """Whether `cls` descends from one of these classes of `package`, which need not be imported."""
    return any(base.__name__ in names and is_from(base, package) for base in cls.__mro__)


def is_from(obj: Any, package: str) -> bool:
    """Whether `package` or one of its submodules defines this class or function."""
    return f"{getattr(obj, '__module__', '')}.".startswith(f"{package}.")
