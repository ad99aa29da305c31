"""Stands in, after a load, for a namespace or configuration of which only parts were saved."""

from typing import Any

ABSENT = NotImplemented
"""The item under a key, or under `.name` for an attribute, that the original did not have."""

_ITEMS = "<items>"


class Narrowed:
    """Has the attributes and items that the saved code reads.

    Edited code may ask for more. That raises, where `get` or `getattr` would give a default.
    """

    __module__ = "achar._rebuild"

    def __getattr__(self, name: str) -> Any:
        # Other errors get past `getattr` with a default. Libraries probe for private names.
        if name.startswith("_") or f".{name}" in vars(self).get(_ITEMS, ()):
            raise AttributeError(name)
        raise LookupError(_not_saved(name))

    def __setitem__(self, key: str, value: Any) -> None:
        vars(self).setdefault(_ITEMS, {})[key] = value

    def __getitem__(self, key: str) -> Any:
        if (value := self.get(key, ABSENT)) is ABSENT:
            raise KeyError(key)
        return value

    def get(self, key: str, default: Any = None) -> Any:
        if key not in (items := vars(self).get(_ITEMS, {})):
            raise LookupError(_not_saved(key))
        return default if items[key] is ABSENT else items[key]


def _not_saved(name: object) -> str:
    return f"{name!r} was not saved, since the code that captured this object did not read it"
