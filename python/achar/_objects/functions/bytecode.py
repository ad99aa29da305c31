"""What a code object does, apart from where it was written."""

import dis
from collections.abc import Iterator
from types import CodeType
from typing import Any

# CO_NESTED and CO_METHOD tell where the definition stood.
_PLACE_FLAGS = 0x10 | 0x8000000
_GLOBAL_OPERATIONS = frozenset(
    ("LOAD_GLOBAL", "STORE_GLOBAL", "DELETE_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS")
)
_SCALARS = (type(None), type(...), bool, int, float, complex, str, bytes)


def nested(code: CodeType) -> Iterator[CodeType]:
    """`code` and all code within it."""
    yield code
    for constant in code.co_consts:
        if type(constant) is CodeType:
            yield from nested(constant)


def global_names(code: CodeType) -> tuple[str, ...]:
    """The globals that `code` and the code within it use, sorted."""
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


def is_literal(value: object) -> bool:
    """Whether `value` is of a kind that the compiler makes constants of."""
    if type(value) is tuple or type(value) is frozenset:
        return all(map(is_literal, value))
    if type(value) is slice:
        return is_literal((value.start, value.stop, value.step))
    return type(value) in _SCALARS


def describe(value: Any) -> Any:
    """Code or a constant as nested tuples that leave out files, lines and the order of sets."""
    if type(value) is CodeType:
        return _describe_code(value)
    if type(value) is tuple:
        return tuple(map(describe, value))
    if type(value) is frozenset:
        return ("frozenset", *sorted(ascii(describe(member)) for member in value))
    if type(value) is int:
        return hex(value)  # Decimal has a limit on its length.
    return ascii(value) if is_literal(value) else f"<{type(value).__qualname__}>"


def _describe_code(code: CodeType) -> tuple[Any, ...]:
    signature = code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount
    variables = code.co_names, code.co_varnames, code.co_cellvars, code.co_freevars
    flags = code.co_flags & ~_PLACE_FLAGS
    body = _describe_class_body(code) if "__firstlineno__" in code.co_names else None
    body = body or (code.co_code, describe(code.co_consts))
    return code.co_name, signature, variables, flags, body, code.co_exceptiontable


def _describe_class_body(code: CodeType) -> tuple[Any, ...]:
    """From Python 3.13 a class body holds its own line number, as a constant or an operand."""
    steps: list[Any] = []
    for step in dis.get_instructions(code):
        if step.opname == "STORE_NAME" and step.argval == "__firstlineno__":
            steps.pop()
        elif step.opname != "EXTENDED_ARG":
            operand = describe(step.argval) if step.opcode in dis.hasconst else step.arg
            steps.append((step.opname, operand))
    return tuple(steps)
