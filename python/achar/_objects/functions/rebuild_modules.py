"""Rebuilds modules that were saved by name or by value."""

import os
from importlib import import_module
from types import ModuleType
from typing import Any

from achar._objects import load_context
from achar._objects.attributes import instance_dict
from achar._objects.functions.edits import script_object
from achar._objects.load_context import forward


def module_import(name: str) -> ModuleType:
    return import_module(load_context.current().moved(name))


def module_file(relative: str) -> str:
    """Resolve a path against the running script's folder or, in a notebook, the current one."""
    script = os.path.abspath(script_object("__file__") or "script.py")
    return os.path.join(os.path.dirname(script), relative)


def module_fill(module: ModuleType, state: dict[str, Any]) -> None:
    """Give a new, plain module its contents and its class. It is not put in `sys.modules`."""
    instance_dict(module).update(state["__dict__"])
    if "<borrowed>" in state:
        name, keys = state["<borrowed>"]
        real = instance_dict(import_module(name))
        instance_dict(module).update((key, real[key]) for key in keys if key in real)
    if "__class__" in state:
        module.__class__ = state["__class__"]
    for name, value in state.get("__slots__", {}).items():
        object.__setattr__(module, name, value)
    forward(module)
