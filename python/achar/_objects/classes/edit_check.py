"""Tells whether the loading script's class has been edited since it was saved.

A file stores a summary of the class, made of plain data. Values alone cannot tell an edited
constant from an incremented counter, so the statement that defines each attribute is digested too.
"""

import enum
import re
import sys
from hashlib import blake2b
from types import FunctionType
from typing import Any, NamedTuple

from achar._objects.attributes import instance_dict
from achar._objects.classes import declarations, introspect
from achar._objects.classes.blueprint import Blueprint
from achar._objects.functions import bytecode
from achar._objects.functions.edits import check_version, function_digest, same_code, script_object
from achar._objects.functions.importability import SCRIPT_NAMES, is_installed, look_up
from achar._objects.functions.marshalling import PYTHON

_DEEPEST = 6
_LONGEST = 1000
_OPAQUE = "<?>"
# These are derived from the rest, or do not affect the class's behaviour.
_IGNORED = frozenset(
    (
        *("__doc__", "__module__", "__qualname__", "__classcell__", "__match_args__"),
        *("__orig_bases__", "__parameters__", "__type_params__"),
    )
)


class _Entry(NamedTuple):
    """The summary of one attribute or field."""

    role: str
    """`code`, `field`, `constant`, or `state` for what is likely to change as the program runs."""
    value: str
    """A digest; empty if the value contains an object that cannot be compared."""
    functions: tuple[str, ...]
    statement: str
    """A digest; empty if the class body does not bind the name, or could not be read."""


def script_class(qualname: str) -> type | None:
    """Return the running script's class of this name, or `None`."""
    top, _, rest = qualname.partition(".")
    found: Any = script_object(top)
    found = look_up(found, rest) if rest else found
    if not issubclass(type(found), type):
        found = look_up(found, "__wrapped__")
    if issubclass(type(found), type) and found.__qualname__ == qualname:
        return None if is_installed(introspect.module_of(found)) else found
    return None


def is_top_level(cls: type) -> bool:
    """Whether `cls` is a top-level class of the script, or an earlier definition of one."""
    if cls.__module__ not in SCRIPT_NAMES or "<" in cls.__qualname__:
        return False
    named = script_class(cls.__qualname__)
    if named is None or named is cls:
        return True
    # It may only share the name: a factory made it, it is a base, or a decorator replaced it.
    prefix = f"{cls.__qualname__}."
    own = {f for f in declarations.methods_of(cls) if f.__code__.co_qualname.startswith(prefix)}
    is_base = any(base is cls for base in named.__mro__)
    return bool(own) and not is_base and own.isdisjoint(declarations.methods_of(named))


def summary_of(cls: type) -> dict[str, Any]:
    blueprint = Blueprint(cls)
    statements = declarations.statements_of(cls)
    entries = _entries(cls, blueprint, statements or {})
    # These bases have no top-level name, so no other check would notice an edit to them.
    for position, base in enumerate(cls.__mro__[1:], 1):
        if base.__module__ in SCRIPT_NAMES and not is_top_level(base):
            inherited = _entries(base, Blueprint(base), {})
            entries |= {f"{name} of base {position}": entry for name, entry in inherited.items()}
    hints = re.sub(r" at 0x\w+|__mp_main__\.|__main__\.", "", repr(blueprint.annotations))
    return {
        "python": PYTHON,
        "bases": tuple(base.__qualname__ for base in (*cls.__bases__, *_metaclass(cls))),
        "annotated": tuple(blueprint.annotations),
        "annotations": _digest(hints),
        "declared": statements is not None,
        "entries": {name: tuple(entry) for name, entry in entries.items()},
    }


def find_edit(saved: dict[str, Any], cls: type) -> str | None:
    """Say how `cls` differs from the saved summary, as "in its bases", or return `None`."""
    check_version(saved.get("version", 1))
    current = summary_of(cls)
    same_python = saved["python"] == PYTHON
    if saved["bases"] != current["bases"]:
        return "in its bases"
    if saved["annotated"] != current["annotated"]:
        return "in its fields"
    if same_python and saved["annotations"] != current["annotations"]:
        return "in its annotations"
    declared = saved["declared"] and current["declared"]
    for name in {**saved["entries"], **current["entries"]}:
        old, new = (side["entries"].get(name) for side in (saved, current))
        if _is_edited(old and _Entry(*old), new and _Entry(*new), declared, same_python):
            return f"in {name}"
    return None


def _is_edited(old: _Entry | None, new: _Entry | None, declared: bool, same_python: bool) -> bool:
    if old is None or new is None:
        only = old or new
        assert only is not None
        if only.role == "field" or (only.role == "code" and (only is new or not declared)):
            return True
        return bool(only.statement) if declared else only.role == "constant" and only is new
    rewritten = declared and old.statement != new.statement
    if old.role == new.role and old.role in ("code", "field"):
        same_functions = len(old.functions) == len(new.functions) and all(
            map(same_code, old.functions, new.functions)
        )
        return not same_functions or old.value != new.value or (rewritten and same_python)
    if old.value and old.value == new.value:
        return False
    if declared and (old.statement or new.statement):
        return rewritten
    return "state" not in (old.role, new.role) and not declared


def _metaclass(cls: type) -> tuple[type, ...]:
    """Return the metaclass in a tuple, unless it is a standard one: those vary between Pythons."""
    return () if type(cls).__module__ in sys.stdlib_module_names else (type(cls),)


def _entries(cls: type, blueprint: Blueprint, statements: dict[str, Any]) -> dict[str, _Entry]:
    changed = declarations.changed_in(_functions_around(cls))
    entries = {}
    for name, value in (blueprint.attributes | blueprint.fields).items():
        statement = _digest(statements[name]) if name in statements else ""
        written = list(filter(_is_users, introspect.functions_in(value)))
        if name in blueprint.fields:
            role, written = "field", []
            digest = _digest(_describe(value, written))
        elif name in _IGNORED or (_is_dunder(name) and not (written or statement)):
            continue
        elif written:
            role, digest = "code", type(value).__name__
        else:
            seen = ascii(_describe(value, []))
            digest = "" if _OPAQUE in seen else _digest(seen)
            is_unfilled = type(value) in (list, dict, set) and not value
            # A library may patch the class as it is used, as torch does an optimizer's `step`.
            varies = not digest or is_unfilled or type(value) is FunctionType or name in changed
            role = "state" if varies else "constant"
        entries[name] = _Entry(role, digest, tuple(map(function_digest, written)), statement)
    return entries


def _functions_around(cls: type) -> list[FunctionType]:
    """List the methods of the class, and the functions and methods at the top of its script."""
    functions = declarations.methods_of(cls)
    for value in list(instance_dict(sys.modules.get(cls.__module__)).values()):
        if type(value) is FunctionType:
            functions.append(value)
        elif issubclass(type(value), type) and value.__module__ == cls.__module__:
            functions += declarations.methods_of(value)
    return list(filter(_is_users, functions))


def _is_dunder(name: str) -> bool:
    return name.startswith("__") and name.endswith("__") and name != "__slots__"


def _is_users(function: FunctionType) -> bool:
    """Whether the user wrote `function`. A change in a library's wrapper is not an edit."""
    home = function.__globals__.get("__name__")
    return not (isinstance(home, str) and home not in SCRIPT_NAMES and is_installed(home))


def _describe(value: Any, functions: list[FunctionType], depth: int = 0) -> Any:
    """Convert a value to data that any process reproduces. Add its functions to `functions`."""
    kind = type(value)
    if bytecode.is_literal(value):
        return bytecode.describe(value)
    if issubclass(kind, enum.Enum):
        return kind.__qualname__, value._name_
    if issubclass(kind, type):
        return value.__qualname__
    if kind is FunctionType:
        functions += filter(_is_users, [value])
        return value.__name__
    if kind in (tuple, list, set, frozenset, dict) and depth < _DEEPEST and len(value) < _LONGEST:
        if kind in (set, frozenset):
            return sorted(ascii(_describe(item, [], depth + 1)) for item in value)
        items = value.items() if kind is dict else value
        return kind.__name__, [_describe(item, functions, depth + 1) for item in items]
    return _OPAQUE


def _digest(value: object) -> str:
    return blake2b(ascii(value).encode(), digest_size=8).hexdigest()
