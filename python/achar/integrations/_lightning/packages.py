"""Serves both `lightning.pytorch` and `pytorch_lightning`, whose classes are unrelated."""

from importlib import import_module
from importlib.util import find_spec
from typing import Any

from achar._state import random_state

_PACKAGES = ("lightning.pytorch", "pytorch_lightning")


def modules_named(name: str) -> list[Any]:
    """Import this module of each package that is installed: a script may import either later."""
    installed = [package for package in _PACKAGES if find_spec(package.partition(".")[0])]
    generators = random_state.capture()
    modules = [import_module(f"{package}.{name}") for package in installed or _PACKAGES[:1]]
    random_state.restore(generators)
    return modules


def base_for_both(module: str, name: str) -> Any:
    """Return a subclass of each package's class of this name."""
    bases = tuple(getattr(each, name) for each in modules_named(module))
    return type(name, bases, {"__module__": __name__})
