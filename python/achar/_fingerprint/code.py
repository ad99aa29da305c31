"""What a function or a module counts for beyond what a save would store of it.

A save leaves it to the loader to import a module. A fingerprint has to look into the user's own.
"""

import sys
from collections.abc import Iterable
from importlib.util import resolve_name
from types import FunctionType, ModuleType
from typing import TYPE_CHECKING, Any

from achar._fingerprint import libraries
from achar._fingerprint.usage import IMPORTERS, Chain, Import, Usage, usage_of
from achar._native.walk import Global, Named, Recipe
from achar._objects.attributes import instance_dict
from achar._objects.functions import importability, reducers
from achar._objects.functions.packing import facts_of

if TYPE_CHECKING:
    from achar._fingerprint.session import FingerprintSession

_MODULE = Global("", "module")

_DYNAMIC = ("globals", "eval", "exec")
# These tell where and how a module was loaded.
_CIRCUMSTANCES = frozenset(
    f"__{name}__"
    for name in (
        *("annotations", "builtins", "cached", "file", "loader", "name", "package", "path"),
        *("spec", "warningregistry"),
    )
)


def revise_function(function: FunctionType, answer: Any, session: "FingerprintSession") -> Any:
    """The general rules' answer, with what the function takes from the user's modules."""
    home = function.__globals__
    is_own = not importability.goes_by_name(str(home.get("__name__")), session)
    if type(answer) is Global and is_own and _is_written_out(function):
        # The user's function has been put in the place of a library's.
        return Named(None, reducers.copy_of(function, session))
    if not _is_made_by(answer, "function_make"):
        return answer
    code, namespace, cells = answer.args
    state = dict(answer.state)
    if is_own:
        state |= _reached(function, state, session)
        # The globals that it reads are in its state, and a load may give it a copy of the rest.
        namespace = _plain_name(home.get("__name__"))
    parts = Named("<code>", code), Named("<module>", namespace), Named("<cells>", cells)
    return Recipe(answer.make, parts, state)


def reduce_module(module: ModuleType, session: "FingerprintSession") -> Any:
    """All of one of the user's modules, since there is no telling what will be taken from it."""
    if not (name := _own_name(module, session)):
        return NotImplemented
    contents = _contents(instance_dict(module))
    return Recipe(_MODULE, (name, Named("<class>", type(module))), contents)


def revise_module(module: ModuleType, answer: Any, session: "FingerprintSession") -> Any:
    """A library's module as a global, which makes its version count."""
    return Global(answer.args[0], "<module>") if _is_made_by(answer, "module_import") else answer


def _is_written_out(function: FunctionType) -> bool:
    """Whether it stands in a script or a module's file, unlike those that libraries generate."""
    home = function.__globals__
    is_in_script = home.get("__name__") in importability.SCRIPT_NAMES
    return is_in_script or function.__code__.co_filename == home.get("__file__")


def _is_made_by(answer: Any, name: str) -> bool:
    return type(answer) is Recipe and type(answer.make) is Global and answer.make.qualname == name


def _reached(
    function: FunctionType, state: dict[str, Any], session: "FingerprintSession"
) -> dict[str, Any]:
    home, usage = function.__globals__, usage_of(function.__code__)
    reached: dict[str, Any] = {
        label: {
            name: _narrowed(value, usage.chains.get(name, [()]), session)
            for name, value in state[label].value.items()
        }
        for label in ("<globals>", "<closure>")
        if label in state
    }
    if _may_read_any_global(function, usage):
        reached["<globals>"] = _contents(home)
    for statement in usage.imports:
        reached.setdefault("<imports>", []).append(_imported(statement, home, session))
    return {label: Named(label, values) for label, values in reached.items()}


def _may_read_any_global(function: FunctionType, usage: Usage) -> bool:
    """By a builtin that sees them all, by `f.__globals__`, or by looking up its own module."""
    facts, home = facts_of(function.__code__), function.__globals__
    if any(name in facts.names and name not in home for name in _DYNAMIC):
        return True
    lists_modules = any(chain[:1] == ("modules",) for chain in usage.chains.get("sys", ()))
    finds_modules = lists_modules or not facts.attributes.isdisjoint(IMPORTERS)
    return "__globals__" in facts.attributes or (finds_modules and "__name__" in usage.chains)


def _own_name(value: object, session: "FingerprintSession") -> str | None:
    """The name of `value`, if it is an imported module of the user's."""
    name = instance_dict(value).get("__name__")
    if not isinstance(name, str) or sys.modules.get(name) is not value:
        return None
    return None if importability.goes_by_name(name, session) else _plain_name(name)


def _plain_name(module: Any) -> Any:
    return "__main__" if module in importability.SCRIPT_NAMES else module


def _contents(namespace: dict[str, Any]) -> dict[str, Any]:
    names = sorted(name for name in namespace if name not in _CIRCUMSTANCES)
    return {name: namespace[name] for name in names}


def _narrowed(value: Any, chains: Iterable[Chain], session: "FingerprintSession") -> Any:
    """For a module of the user's, only the attributes that the chains take, if that is sure."""
    if type(value) is not ModuleType or not (name := _own_name(value, session)):
        return value
    taken: dict[str, list[Chain]] = {}
    for chain in sorted(chains):
        if not chain or chain[0] not in vars(value):
            return value
        taken.setdefault(chain[0], []).append(chain[1:])
    parts = {key: _narrowed(vars(value)[key], rest, session) for key, rest in taken.items()}
    return Recipe(_MODULE, (name,), parts)


def _imported(statement: Import, home: dict[str, Any], session: "FingerprintSession") -> Named:
    """What an import inside a function gives it. Only the user's own modules are imported."""
    try:
        name = resolve_name(statement.module, home.get("__package__"))
        if not _library_of(name, statement):
            _import(name, statement.names, session)
    except ImportError:  # The function may well be ready for that.
        return Named(statement.module, None)
    if library := _library_of(name, statement):
        return Named(name, library)
    start = name.partition(".")[0] if statement.is_top else name
    return Named(start, _narrowed(sys.modules[start], statement.chains, session))


def _library_of(name: str, statement: Import) -> str | None:
    if any(f"{name}.".startswith(f"{package}.") for package in importability.registered):
        return None
    # After `from namespace import package`, only the second says whose it is.
    return libraries.library_of(".".join((name, *statement.names)))


def _import(name: str, names: tuple[str, ...], session: "FingerprintSession") -> None:
    wanted = [name, *(f"{name}.{one}" for one in names)]
    absent = [one for one in wanted if one not in sys.modules]
    __import__(name, fromlist=names)
    session.has_imported |= any(one in sys.modules for one in absent)
