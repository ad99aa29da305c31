"""Checks that an object saved by name can be found under that name in another process."""

import sys

from achar._errors import SaveError
from achar._native.walk import Global
from achar._objects.attributes import instance_dict
from achar._objects.functions import importability


def checked_global(obj: object, name: str | None) -> Global:
    """Return the global for `obj`, under `name` or its own. Raise if it cannot be imported."""
    name = name or getattr(obj, "__qualname__", None) or getattr(obj, "__name__", "")
    module = getattr(obj, "__module__", None)
    if not isinstance(module, str):
        module = _module_holding(obj, name)
    if module is None or importability.look_up(sys.modules.get(module), name) is not obj:
        raise SaveError(
            f"this {type(obj).__qualname__} is saved by its name, but {module or '?'}.{name} "
            "does not lead back to it"
        )
    if not importability.is_importable(module):
        raise SaveError(
            f"this {type(obj).__qualname__} is saved by its name, {module}.{name}, which another "
            "process cannot import"
        )
    return Global(module, name)


def _module_holding(obj: object, name: str) -> str | None:
    first = name.partition(".")[0]
    for home in ("builtins", *sys.modules):
        module = sys.modules.get(home)
        if (
            home not in importability.SCRIPT_NAMES
            and first in instance_dict(module)
            and importability.look_up(module, name) is obj
        ):
            return home
    return None
