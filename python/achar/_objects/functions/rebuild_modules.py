"""Modules, by name and by value."""

from importlib import import_module
from types import ModuleType
from typing import Any

from achar import _loading
from achar._code.forwarding import forward
from achar._code.naming import attributes_of

__all__ = ["module_fill", "module_import"]
UNTRUSTED: list[str] = []


def module_import(name: str) -> ModuleType:
    return import_module(_loading.current().moved(name))


def module_fill(module: ModuleType, state: dict[str, Any]) -> None:
    """Gives a new, plain module its contents and its class. It is not put in `sys.modules`."""
    attributes_of(module).update(state["__dict__"])
    if "<borrowed>" in state:
        name, keys = state["<borrowed>"]
        real = attributes_of(import_module(name))
        attributes_of(module).update((key, real[key]) for key in keys if key in real)
    if "__class__" in state:
        module.__class__ = state["__class__"]
    for name, value in state.get("__slots__", {}).items():
        object.__setattr__(module, name, value)
    forward(module)
