"""Finds out from bytecode how a class's attributes are first defined, and which change later.

The source file is not used, since it may have been edited since the script started.
"""

import dis
import sys
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import pairwise
from types import CodeType, FrameType, FunctionType
from typing import Any

from achar._objects.attributes import instance_dict
from achar._objects.classes import introspect
from achar._objects.functions import bytecode

_LOOKUPS = ("LOAD_NAME", "LOAD_GLOBAL")
_ATTRIBUTE_LOADS = ("LOAD_ATTR", "LOAD_METHOD")
_OPERATORS = ("BINARY_OP", "UNARY_NEGATIVE", "UNARY_NOT", "UNARY_INVERT")
_MUTATORS = ("add", "append", "clear", "extend", "insert", "pop", "remove", "setdefault", "update")
_STATEMENT_ENDS = ("STORE_NAME", "STORE_SUBSCR", "STORE_DEREF", "POP_TOP")


def statements_of(cls: type) -> dict[str, list[Any]] | None:
    """Map each name that the class body binds to the constants, names and operators it used.

    Return `None` if the body's code was freed, as it is once the module or notebook cell has ended.
    """
    scope = instance_dict(sys.modules.get(cls.__module__))
    body = _body_of(cls, scope)
    if body is None:
        return None
    statements: dict[str, list[Any]] = {}
    operands: list[Any] = []
    for step in dis.get_instructions(body):
        if step.opname == "STORE_NAME":
            statements.setdefault(step.argval, []).extend(operands)
        if step.opname in _STATEMENT_ENDS:
            operands = []
        else:
            operands += _operands_of(step, body, scope)
    return statements


def _operands_of(step: dis.Instruction, body: CodeType, scope: dict[str, Any]) -> list[Any]:
    if step.opcode in dis.hasconst and step.arg is not None:
        return list(_flatten(body.co_consts[step.arg]))
    if bytecode.loads_literal(step):
        return [bytecode.describe(step.argval)]
    if step.opname in _LOOKUPS and bytecode.is_literal(value := scope.get(step.argval)):
        return [step.argval, bytecode.describe(value)]
    if step.opname in _LOOKUPS or step.opname in _ATTRIBUTE_LOADS:
        return [step.argval]
    if step.opname in _OPERATORS and step.argrepr != "[]":
        return [step.argrepr or step.opname]
    return []


def _flatten(constant: object) -> Iterator[Any]:
    """Yield a constant's items, since Python versions differ in what they fold into tuples."""
    if type(constant) is tuple:
        for item in constant:
            yield from _flatten(item)
    elif type(constant) is not CodeType:
        yield bytecode.describe(constant)


def _body_of(cls: type, scope: dict[str, Any]) -> CodeType | None:
    bodies = [
        code
        for script in _running(scope)
        for code in bytecode.nested(script)
        if code.co_qualname == cls.__qualname__ and "__qualname__" in code.co_names
    ]
    prefix = f"{cls.__qualname__}."
    methods = [f.__code__ for f in methods_of(cls) if f.__code__.co_qualname.startswith(prefix)]
    if methods:
        bodies = [body for body in bodies if any(code in body.co_consts for code in methods)]
    return bodies[0] if len(bodies) == 1 else None


def _running(scope: dict[str, Any]) -> Iterator[CodeType]:
    frame: FrameType | None
    for frame in sys._current_frames().values():
        while frame is not None:
            if frame.f_globals is scope and frame.f_code.co_name == "<module>":
                yield frame.f_code
            frame = frame.f_back


def methods_of(cls: type) -> list[FunctionType]:
    attributes = list(introspect.namespace_of(cls).values())
    return [function for value in attributes for function in introspect.functions_in(value)]


def changed_in(functions: Iterable[FunctionType]) -> set[str]:
    """Return the attributes that these functions assign, other than on `self`, or seem to fill."""
    return {name for function in functions for name in _effects(function.__code__)}


def counted_in(functions: Iterable[FunctionType]) -> set[str]:
    """Return the attributes that these functions change with `+=`."""
    effects = (_effects(function.__code__) for function in functions)
    return {name for effect in effects for name, is_count in effect.items() if is_count}


@lru_cache(maxsize=2048)
def _effects(code: CodeType) -> dict[str, bool]:
    """Map each attribute that the code changes to whether it does so with `+=`."""
    effects: dict[str, bool] = {}
    for part in bytecode.nested(code):
        steps = list(dis.get_instructions(part))
        for position, (before, step) in enumerate(pairwise(steps)):
            if step.opname == "STORE_ATTR" and not loads_self(before):
                effects[step.argval] = (
                    before.opname == "SWAP" and steps[position - 1].argrepr == "+="
                )
            elif before.opname == "LOAD_ATTR" and mutates(steps[position + 1 : position + 5]):
                effects.setdefault(before.argval, False)
    return effects


def loads_self(step: dis.Instruction) -> bool:
    loaded = step.argval[-1] if type(step.argval) is tuple and step.argval else step.argval
    return bool(loaded == "self")


def mutates(steps: Sequence[dis.Instruction]) -> bool:
    calls_mutator = steps[0].opname in _ATTRIBUTE_LOADS and steps[0].argval in _MUTATORS
    return calls_mutator or any(step.opname == "STORE_SUBSCR" for step in steps)
