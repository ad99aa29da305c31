"""Tells whether a task can change a class. If none can, a worker's threads need no copies of it."""

import dis
import enum
import logging
from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise
from types import CodeType, FunctionType, ModuleType
from typing import Any

from achar._objects.classes import declarations
from achar._objects.classes.blueprint import Blueprint
from achar._objects.functions import bytecode, namespaces, wrapping, writes
from achar._objects.functions.marshalling import facts_of

_FIXED = type | ModuleType | enum.Enum | logging.Logger
_REFLECTION = {"eval", "exec", "globals", "setattr", "delattr", "type"}
_BACK_DOORS = {"__class__", "__globals__"}
_CHECKS = ("isinstance", "issubclass")
_READS = ("LOAD_ATTR", "LOAD_METHOD", "PUSH_NULL")


class Effects:
    """What the functions that a task brings may assign."""

    def __init__(self, functions: Sequence[FunctionType]) -> None:
        self.attributes = declarations.changed_in(functions)
        self.mentioned: set[str] = set()
        self.variables: set[str] = set()
        self.loose: set[int] = set()
        """The ids of the values that the code hands on, to whatever may then change them."""
        self.is_unknown = False
        for function in functions:
            code, facts = function.__code__, facts_of(function.__code__)
            aliases = writes.written_by(code)[1]
            self.mentioned |= facts.attributes
            self.variables |= writes.changed_by(code)
            named = _named_by(function)
            self.loose |= {id(named[name]) for name in _handed_on(code) & named.keys()}
            reflects = _REFLECTION.intersection(facts.names) or _BACK_DOORS & facts.attributes
            self.is_unknown |= bool(reflects or aliases - {"self"})

    def spare(self, classes: Sequence[type], functions: Sequence[FunctionType]) -> bool:
        """Whether this code, which is all that some class leads to, stays as it is."""
        checks = *map(self._spare_class, classes), *map(self._spare_function, functions)
        return not self.is_unknown and all(checks)

    def _spare_class(self, cls: type) -> bool:
        attributes = Blueprint(cls).attributes
        is_written = cls.__name__ in self.variables or self.attributes & attributes.keys()
        if is_written or id(cls) in self.loose:
            return False
        return all(_is_fixed(attributes[name]) for name in self.mentioned & attributes.keys())

    def _spare_function(self, function: FunctionType) -> bool:
        if self.variables.intersection(facts_of(function.__code__).names):
            return False
        defaults = *(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()
        return all(map(_is_fixed, (*_named_by(function).values(), *defaults)))


def _named_by(function: FunctionType) -> dict[str, Any]:
    return namespaces.used_globals(function) | wrapping.closure_of(function)


@lru_cache(maxsize=2048)
def _handed_on(code: CodeType) -> set[str]:
    """Return the variables that `code` does more with than call, look into or test against."""
    names = set()
    for part in bytecode.nested(code):
        steps = [step for step in dis.get_instructions(part) if step.opname != "PRECALL"]
        checks = {writes.start_of(step) for step in steps if step.argval in _CHECKS}
        for step, after in pairwise(steps):
            if step.opname in ("LOAD_GLOBAL", "LOAD_DEREF") and step.argval != "__class__":
                is_called = step.opname == "LOAD_GLOBAL" and (step.arg or 0) & 1
                is_tested = after.opname == "CALL" and writes.start_of(after) in checks
                if not (is_called or is_tested or after.opname in _READS):
                    names.add(step.argval)
    return names


def _is_fixed(value: Any) -> bool:
    kind = type(value)
    is_code = hasattr(kind, "__get__") or kind is type(len)
    return is_code or issubclass(kind, _FIXED) or bytecode.is_literal(value)
