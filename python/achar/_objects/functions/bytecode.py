"""Inspects and compares code objects, ignoring their files and line numbers."""

import dis
from collections.abc import Iterator
from types import CodeType
from typing import Any

# CO_NESTED and CO_METHOD depend on where the definition is, not on what it does.
_PLACE_FLAGS = 0x10 | 0x8000000
_GLOBAL_OPERATIONS = frozenset(
    ("LOAD_GLOBAL", "STORE_GLOBAL", "DELETE_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS")
)
_SCALARS = (type(None), type(...), bool, int, float, complex, str, bytes)


def nested(code: CodeType) -> Iterator[CodeType]:
    """Yield `code` and all the code objects nested in it."""
    yield code
    for constant in code.co_consts:
        if type(constant) is CodeType:
            yield from nested(constant)


def global_names(code: CodeType) -> tuple[str, ...]:
    """Return the sorted names of the globals that `code` and its nested code use."""
    names = set()
    for part in nested(code):
        stored = set()
        for step in dis.get_instructions(part):
            if step.opname == "STORE_NAME":
                stored.add(step.argval)
            elif step.opname in _GLOBAL_OPERATIONS:
                names.add(step.argval)
        if "__annotations__" not in stored:  # A class body makes its own.
            names.discard("__annotations__")
    return tuple(sorted(names - {"__name__", "__builtins__"}))


def loads_literal(step: dis.Instruction) -> bool:
    """Whether the instruction pushes its `argval`. Newer Pythons keep some out of `co_consts`."""
    if step.opname == "LOAD_COMMON_CONSTANT":
        return step.argrepr == repr(step.argval)
    return step.opname in ("LOAD_CONST", "LOAD_SMALL_INT")


def is_literal(value: object) -> bool:
    """Whether `value` has a type that the compiler stores as a constant."""
    if type(value) is tuple or type(value) is frozenset:
        return all(map(is_literal, value))
    if type(value) is slice:
        return is_literal((value.start, value.stop, value.step))
    return type(value) in _SCALARS


def describe(value: Any) -> Any:
    """Convert code or a constant to nested tuples, without files, lines or the order of sets."""
    if type(value) is CodeType:
        return _describe_code(value)
    if type(value) is tuple:
        return tuple(map(describe, value))
    if type(value) is frozenset:
        return ("frozenset", *sorted(ascii(describe(member)) for member in value))
    if type(value) is int:
        return hex(value)  # Python limits the length of an int in decimal.
    return ascii(value) if is_literal(value) else f"<{type(value).__qualname__}>"


def _describe_code(code: CodeType) -> tuple[Any, ...]:
    signature = code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount
    variables = code.co_names, code.co_varnames, code.co_cellvars, code.co_freevars
    flags = code.co_flags & ~_PLACE_FLAGS
    body = _describe_class_body(code) if "__firstlineno__" in code.co_names else None
    body = body or (code.co_code, describe(code.co_consts))
    return code.co_name, signature, variables, flags, body, code.co_exceptiontable


def _describe_class_body(code: CodeType) -> tuple[Any, ...]:
    """List a class body's instructions, less the line number that Python 3.13 stores in it."""
    steps: list[Any] = []
    for step in dis.get_instructions(code):
        if step.opname == "STORE_NAME" and step.argval == "__firstlineno__":
            steps.pop()
        elif step.opname != "EXTENDED_ARG":
            operand = describe(step.argval) if step.opcode in dis.hasconst else step.arg
            steps.append((step.opname, operand))
    return tuple(steps)
