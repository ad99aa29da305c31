"""Objects that were saved as a name alone."""

from typing import Any

from achar import _loading
from achar._errors import LoadError

__all__ = ["external_object"]
UNTRUSTED = frozenset(__all__)


def external_object(name: str) -> Any:
    given = _loading.current().external
    if name not in given:
        raise LoadError(
            f"{name!r} was left out of the file as external; pass external={{{name!r}: ...}}"
        )
    return given[name]
