"""Records the variables that import statements have bound, and imports them again.

They stay out of the pickle. It therefore cannot call them, and data beside them is still data.
"""

import builtins
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from importlib import import_module
from operator import attrgetter
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

from achar._libraries import LIBRARIES
from achar._objects.attributes import instance_dict
from achar._objects.functions import importability
from achar._objects.functions.generated import has_handlers_of_script
from achar._objects.walk.session import Session
from achar._session.variables import may_change

# Importing one of these runs a program.
_PROGRAMS = {"antigravity", "idlelib", "this", "turtledemo"}
_HARMLESS = (sys.stdlib_module_names - _PROGRAMS) | {"achar", *LIBRARIES}


class Import(NamedTuple):
    module: str
    attribute: str = ""
    """The qualified name of a class, function or other object in the module, or else empty."""
    submodules: tuple[str, ...] = ()
    """The public modules of this package that had been imported, as by `import a.b.c`."""

    @property
    def dotted(self) -> str:
        return f"{self.module}.{self.attribute}" if self.attribute else self.module

    @property
    def name(self) -> tuple[str, str]:
        """What has to be trusted. With submodules it is given whole, which no wildcard covers."""
        return (self.dotted, "") if self.submodules else (self.module, self.attribute)

    def renamed(self, moved: Callable[[str], str]) -> "Import":
        """Apply `rename=`. A moved class or function is taken to be at its new module's top."""
        new = moved(self.dotted)
        if not self.attribute:
            return Import(new, "", tuple(map(moved, self.submodules)))
        module, _, attribute = new.rpartition(".")
        return self if new == self.dotted else Import(module, attribute)

    def needs_trust(self, variable: str, namespace: dict[str, Any]) -> bool:
        """Whether it could run unknown code, or change what a name in the notebook's code calls."""
        module = sys.modules.get(self.module)
        loaded = instance_dict(module).get(self.attribute) if self.attribute else module
        if namespace.get(variable, vars(builtins).get(variable, loaded)) is not loaded:
            return True
        new = [name for name in self.submodules if name not in sys.modules]
        is_deep = "." in self.attribute or self.attribute.startswith("__")
        return is_deep or not all(map(_is_harmless, [self.module, *new] if loaded is None else new))

    def run(self) -> Any:
        module = import_module(self.module)
        # Most of these the package imported for itself, so another version need not have them.
        with warnings.catch_warnings(action="ignore"):
            for name in self.submodules:
                with suppress(Exception):
                    import_module(name)
        return attrgetter(self.attribute)(module) if self.attribute else module


def imports_among(variables: dict[str, Any]) -> dict[str, Import]:
    session = Session()
    found = ((name, _import_of(value, session)) for name, value in variables.items())
    imports = {name: each for name, each in found if each}
    others = {k: v for k, v in variables.items() if k not in imports and may_change(v)}
    own = _libraries_own(others)
    return imports | {name: own[id(value)] for name, value in others.items() if id(value) in own}


def _libraries_own(variables: dict[str, Any]) -> dict[int, Import]:
    """Find, by id, objects such as `rcParams` and `sys.path`, whose copies would control nothing.

    Other libraries keep the user's objects in such places, as in `wandb.config`.
    """
    found: dict[int, Import] = {}
    for home, module in sorted(sys.modules.copy().items(), key=lambda item: len(item[0])):
        attributes = instance_dict(module) if _is_harmless(home) else {}
        for name in variables.keys() & attributes.keys():
            if attributes[name] is variables[name] and importability.is_installed(home):
                found.setdefault(id(variables[name]), Import(home, name))
    return found


def _import_of(value: Any, session: Session) -> Import | None:
    if issubclass(type(value), ModuleType):
        name = str(instance_dict(value).get("__name__"))
        is_imported = sys.modules.get(name) is value and importability.goes_by_name(name, session)
        if not is_imported or type(value).__module__ in importability.SCRIPT_NAMES:
            return None
        return Import(name, "", tuple(_submodules(value, name)))
    if not callable(value) or (type(value) is FunctionType and has_handlers_of_script(value)):
        return None
    with suppress(Exception):  # A proxy may raise anything when it is asked for its name.
        if found := importability.global_for(value, session):
            # What a decorator has made of the user's own function may have state to save.
            is_plain = issubclass(type(value), type | FunctionType)
            if is_plain or importability.is_installed(found.module):
                return Import(found.module, found.qualname)
    return None


def _submodules(package: object, name: str) -> Iterator[str]:
    for word, member in list(instance_dict(package).items()):
        is_module = issubclass(type(member), ModuleType)
        if is_module and sys.modules.get(inner := f"{name}.{word}") is member:
            is_own = instance_dict(member).get("__name__") == inner
            if is_own and not word.startswith("_"):
                yield inner
                yield from _submodules(member, inner)


def _is_harmless(module: str) -> bool:
    return module.partition(".")[0] in _HARMLESS and "__" not in module
