"""Chooses the globals of a function that is saved by value, and which values are saved with it.

- A script's functions share one copy of the globals that they use.
- A function from an importable module gets that module's real globals. In a pickle, a closure or
  lambda of the user's own module gets a copy, since a worker's module may have other settings.
  The functions with which it shares changing state are copied into that too.
- One that calls, by global name, wrappers that are saved by value must call the copies. It gets a
  private namespace whose other names are fetched from the module.
"""

import sys
from collections.abc import Callable, Iterable
from functools import cache
from types import FunctionType, ModuleType
from typing import TYPE_CHECKING, Any

from achar._native.walk import Global, Recipe
from achar._objects import scopes
from achar._objects.attributes import instance_dict, resolved
from achar._objects.functions import bytecode, importability, wrapping, writes
from achar._objects.functions.importability import SCRIPT_NAMES
from achar._objects.functions.marshalling import facts_of

if TYPE_CHECKING:
    from achar._objects.walk.session import Session

_MODULE = Global("types", "ModuleType")
_VARS = Global("builtins", "vars")
_NAMESPACE = Global("achar._rebuild", "function_namespace")
_FALLBACK_ITEMS = 64
_FALLBACK_BYTES = 4096


def used_globals(function: FunctionType) -> dict[str, Any]:
    namespace, names = function.__globals__, facts_of(function.__code__).names
    return {name: resolved(namespace[name]) for name in names if name in namespace}


def namespace_for(
    function: FunctionType, session: "Session", copy: Callable[[FunctionType, "Session"], Any]
) -> tuple[Any, dict[str, Any]]:
    """Return what to save as the function's globals, and the values to put in them.

    `copy` gives what to save for a function that must be saved by value although it has a name.
    """
    namespace, used = function.__globals__, used_globals(function)
    if session.is_substituted(namespace):
        return namespace, session.substituted_globals(function.__code__)
    home = stand_in_for(namespace, session)
    if not isinstance(home, Global):
        return home, used
    name = home.module
    companions: dict[int, list[FunctionType]] = session.scratch.get(_sharing_state, dict)
    is_closure = "<" in function.__code__.co_qualname or id(function) in companions
    if "<locals>" not in function.__code__.co_qualname and calls_copies(function):
        for key, value in used.items():
            if _is_own_function(value, namespace) and calls_copies(value):
                used[key] = copy(value, session)
            elif not wrapping.is_copied_wrapper(value):
                used[key] = Global(name, key)
        return session.scratch.for_object("private", namespace, lambda: _blank(namespace)), used
    if session.is_pickle and is_closure and not importability.is_installed(name):
        has_callees = FunctionType in map(type, used.values())
        helpers = (companions.get(id(function)) or _sharing_state(function)) if has_callees else []
        for key, value in used.items():
            if any(value is helper for helper in helpers):
                used[key] = copy(value, session)
                companions[id(used[key])] = helpers
            elif not _fits_fallback(value, name, session) and session.refusal_of(value):
                used[key] = Global(name, key)
        return _copy_of_module(namespace, session), used
    # A loader may lack the user's own module, so save a fallback if the globals are small.
    if not importability.is_installed(name) and all(
        _fits_fallback(one, name, session) for one in used.values()
    ):
        return _globals_if_present(name, tuple(used)), used
    return home, {}


def _sharing_state(function: FunctionType) -> list[FunctionType]:
    """List the module's functions through which a closure reaches a variable that both name, and
    that one of them changes. Called by name, they would use the module's and not the copy's."""
    own = set(facts_of(function.__code__).names)

    def is_sharing(helper: FunctionType) -> bool:
        changed = writes.changed_by(function.__code__) | writes.changed_by(helper.__code__)
        return not (own & changed).isdisjoint(facts_of(helper.__code__).names)

    return [one for one in _callees(function)[1:] if any(map(is_sharing, _callees(one)))]


def _callees(function: FunctionType) -> list[FunctionType]:
    """List `function`, and the functions of its module that it leads to by name."""
    reached = [function]
    for caller in reached:
        for value in used_globals(caller).values():
            is_sibling = type(value) is FunctionType and value.__globals__ is function.__globals__
            if is_sibling and value not in reached:
                reached.append(value)
    return reached


def stand_in_for(namespace: dict[str, Any], session: "Session") -> Any:
    """Return what to save for `namespace`: an importable module's dict, or one shared copy."""
    name = namespace.get("__name__")
    if name in SCRIPT_NAMES:
        is_marked = session.is_task and is_scripts_own(namespace)
        mark = {scopes.SCRIPT_MARK: True} if is_marked else {}
        return session.scratch.for_object("copy", namespace, lambda: _blank(namespace) | mark)
    if isinstance(name, str) and is_live(namespace) and importability.goes_by_name(name, session):
        return Global(name, "__dict__")
    return _copy_of_module(namespace, session)


def _copy_of_module(namespace: dict[str, Any], session: "Session") -> Recipe:
    blank = blank_module(namespace, session)
    return session.scratch.for_object("copy", namespace, lambda: Recipe(_VARS, (blank,)))


def blank_module(namespace: dict[str, Any], session: "Session") -> Recipe:
    """Return the recipe for the empty module whose dict becomes the copy of `namespace`."""

    def make() -> Recipe:
        blank = _blank(namespace)
        return Recipe(_MODULE, (str(blank["__name__"]),), blank)

    return session.scratch.for_object("module", namespace, make)


def is_live(namespace: dict[str, Any]) -> bool:
    """Whether `namespace` is the dict of a module in `sys.modules`."""
    name = namespace.get("__name__")
    return isinstance(name, str) and instance_dict(sys.modules.get(name)) is namespace


def is_scripts_own(namespace: dict[str, Any]) -> bool:
    """Whether these are the running script's globals, or the copy of them that a task has."""
    name = namespace.get("__name__")
    is_running = name == "__mp_main__" or (name == "__main__" and is_live(namespace))
    return is_running or scopes.SCRIPT_MARK in namespace


def calls_copies(function: FunctionType) -> bool:
    """Whether the function, or a helper that it calls, names a wrapper that is saved by value."""
    reached = [function]
    for caller in reached:
        for value in used_globals(caller).values():
            if wrapping.is_copied_wrapper(value):
                return True
            if _is_own_function(value, caller.__globals__) and value not in reached:
                reached.append(value)
    return False


def submodules(function: FunctionType, values: Iterable[object], session: "Session") -> list[str]:
    """List the submodules that the function reaches as `package.sub` from one of `values`."""
    reached = {id(value): value for value in values if issubclass(type(value), ModuleType)}
    pending, found = list(reached.values()), set()
    while pending:
        package = pending.pop()
        members = instance_dict(package)
        for attribute in facts_of(function.__code__).attributes:
            name, member = f"{members.get('__name__')}.{attribute}", members.get(attribute)
            if member is None and _is_imported_lazily(name):
                member = getattr(package, attribute, None)
            if issubclass(type(member), ModuleType):
                if sys.modules.get(name) is member and importability.goes_by_name(name, session):
                    found.add(name)
                if id(member) not in reached:
                    reached[id(member)] = member
                    pending.append(member)
    return sorted(found)


def _is_imported_lazily(module: str) -> bool:
    """Whether a `lazy import` names this module, or one inside it."""
    names = getattr(sys, "lazy_modules", ())
    return any(f"{name}.".startswith(f"{module}.") for name in tuple(names))


@cache
def _globals_if_present(module: str, names: tuple[str, ...]) -> Recipe:
    return Recipe(_NAMESPACE, (module, names, _fallback_namespace(module)))


@cache
def _fallback_namespace(module: str) -> dict[str, Any]:
    """Return the same dict on each call, so that the module's functions share it when loaded."""
    return _blank(instance_dict(sys.modules[module]))


def _blank(namespace: dict[str, Any]) -> dict[str, Any]:
    name, package = namespace.get("__name__"), namespace.get("__package__")
    blank = {"__name__": "__main__" if name in SCRIPT_NAMES else name}
    return {**blank, "__package__": package} if package else blank


def _is_own_function(value: Any, namespace: dict[str, Any]) -> bool:
    """Whether `value` is a function of the same module, or of another of the user's modules."""
    if type(value) is not FunctionType:
        return False
    home = value.__globals__
    return home is namespace or not importability.is_installed(str(home.get("__name__")))


def _fits_fallback(value: Any, home: str, session: "Session") -> bool:
    """Whether `value` is small, can certainly be saved, and does not need the module `home`."""
    cls = type(value)
    if cls is dict or cls is list or cls is set or cls is tuple:
        items = value.items() if cls is dict else value
        return len(value) <= _FALLBACK_ITEMS and all(map(_is_small_literal, items))
    if cls is ModuleType:
        name = instance_dict(value).get("__name__", home)
        return (
            name != home
            and sys.modules.get(name) is value
            and importability.goes_by_name(name, session)
        )
    if cls is FunctionType or cls is type(len) or issubclass(cls, type):
        found = importability.global_for(value, session)
        return found is not None and found.module != home
    return _is_small_literal(value)


def _is_small_literal(value: object) -> bool:
    return bytecode.is_literal(value) and sys.getsizeof(value) <= _FALLBACK_BYTES
