"""Detects modules that only monitor the process, such as a heartbeat or a watchdog.

Their counters describe this process and cannot affect a result, so they are not saved.
"""

import dis
import sys
from collections.abc import Collection, Iterator, Mapping
from itertools import pairwise
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any

from achar._fingerprint.usage import usage_of
from achar._state.classify import is_users
from achar._state.frames import is_notebook, module_name, users_frames
from achar._state.kinds import SIMPLE

_SYSTEM_MODULES = ("logging", "os", "resource", "signal", "sys", "time")


def modules_with_state(known: Collection[int], frame: FrameType) -> dict[str, dict[str, Any]]:
    """Return the globals of the user's modules by name, but for monitors and the `known` ids."""
    found = {
        module_name(vars(module)): vars(module)
        for name, module in list(sys.modules.items())
        if is_users(name) and not is_notebook(vars(module))
    }
    return {
        name: namespace
        for name, namespace in sorted(found.items())
        if id(namespace) not in known and not _is_monitor(name, found, frame)
    }


def _is_monitor(name: str, modules: Mapping[str, dict[str, Any]], frame: FrameType) -> bool:
    """Return whether no value can pass between this module and the rest of the user's code."""
    namespace = modules[name]
    procedures = set()
    for key, value in list(namespace.items()):
        if key.startswith("__") or type(value) in SIMPLE or _is_system_module(value):
            continue
        if not _is_procedure(value, namespace):
            return False
        procedures.add(key)
    if not procedures:
        return False
    module = sys.modules.get(name)
    aliases = {key for each in modules.values() for key, value in each.items() if value is module}
    for usage in map(usage_of, _all_code(modules, frame)):
        chains = [chain for alias in {name, *aliases} for chain in usage.chains.get(alias, ())]
        chains += ((key,) for found in usage.imports if found.module == name for key in found.names)
        if not all(len(chain) == 1 and chain[0] in procedures for chain in chains):
            return False
    return "." not in name


def _is_system_module(value: Any) -> bool:
    return type(value) is ModuleType and value.__name__ in _SYSTEM_MODULES


def _is_procedure(value: Any, namespace: dict[str, Any]) -> bool:
    """Return whether `value` is this module's function with no parameter, result or `raise`."""
    if type(value) is not FunctionType or value.__globals__ is not namespace:
        return False
    code = value.__code__
    steps = list(dis.get_instructions(code))
    for before, step in pairwise(steps):
        result = {"RETURN_VALUE": before, "RETURN_CONST": step}.get(step.opname)
        if result and not ("CONST" in result.opname and result.argval is None):
            return False
        if step.opname in ("IMPORT_NAME", "RAISE_VARARGS", "YIELD_VALUE"):
            return False
    return not code.co_argcount and not code.co_kwonlyargcount and not code.co_flags & 0xC


def _all_code(modules: Mapping[str, dict[str, Any]], frame: FrameType) -> Iterator[CodeType]:
    yield from (each.f_code for each in users_frames(frame))
    for namespace in modules.values():
        if (spec := namespace.get("__spec__")) and hasattr(spec.loader, "get_code"):
            yield from filter(None, [spec.loader.get_code(spec.name)])
