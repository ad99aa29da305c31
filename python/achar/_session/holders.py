"""Keeps a variable one object with the attribute of the user's module that it was imported from.

After `from config import CFG`, the module's functions must see what the notebook does to `CFG`.
"""

import sys
from collections.abc import Iterator
from contextlib import suppress
from importlib import import_module
from typing import Any, NamedTuple

from achar._fingerprint.libraries import file_digest
from achar._objects.attributes import instance_dict
from achar._objects.functions import importability
from achar._session.variables import may_change


class Holder(NamedTuple):
    variable: str
    module: str
    attribute: str
    digest: str
    """That of the module's file."""

    def give(self, value: Any) -> None:
        """Put the loaded value in the module. One that has been edited keeps its new value."""
        with suppress(Exception):  # The variable has loaded, and does not need the module.
            module = import_module(self.module)
            if file_digest(self.module) == self.digest:
                instance_dict(module)[self.attribute] = value


def holders_of(variables: dict[str, Any]) -> Iterator[Holder]:
    names = {id(value): name for name, value in variables.items() if may_change(value)}
    for home, module in list(sys.modules.items()):
        if importability.is_users(home) and importability.is_importable(home):
            for attribute, value in list(instance_dict(module).items()):
                if id(value) in names and not str(attribute).startswith("__"):
                    with suppress(OSError):
                        yield Holder(names[id(value)], home, attribute, file_digest(home))
