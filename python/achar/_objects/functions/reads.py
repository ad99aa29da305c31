"""Finds from bytecode which attributes and items a function reads of each variable it captures."""

import dis
from types import CodeType
from typing import Any

from achar._objects.functions import bytecode

Step = tuple[str, Any]
"""A kind and a name or key. The kinds are `attribute`, `optional attribute`, `item` and `get`."""
Path = tuple[Step, ...]
"""The steps that the code takes from a variable before it uses the value in any other way."""

_LOADS = (
    *("LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS"),
    *("LOAD_DEREF", "LOAD_CLASSDEREF", "LOAD_FROM_DICT_OR_DEREF"),
)
_REFLECTION = {"eval", "exec", "globals", "locals", "vars"}


def paths_of(code: CodeType) -> dict[str, set[Path]]:
    """Map each global and free variable to its paths. `cfg.model["size"] + 1` has one, of 2 steps.

    The result is empty if the code may reach its variables without naming them.
    """
    paths: dict[str, set[Path]] = {"__class__": {()}}  # `super()` reads this one.
    for part in bytecode.nested(code):
        steps = [
            s for s in dis.get_instructions(part) if s.opname not in ("EXTENDED_ARG", "PRECALL")
        ]
        for at, step in enumerate(steps):
            if step.opname in _LOADS:
                found = paths.setdefault(step.argval, set())
                # A stand-in is not `None` either.
                if not steps[at + 1].opname.endswith("_NONE"):
                    found.add(_optional_attribute(steps, at) or _path_from(steps, at + 1))
    return paths if _REFLECTION.isdisjoint(paths) else {}


def _path_from(steps: list[dis.Instruction], at: int) -> Path:
    first, *rest = steps[at : at + 4]
    if first.opname in ("LOAD_ATTR", "LOAD_METHOD"):
        if first.argval == "get" and (count := _count_of_key_arguments(rest)):
            return (("get", rest[0].argval), *_path_from(steps, at + count + 2))
        return (("attribute", first.argval), *_path_from(steps, at + 1))
    if _is_key(first) and (rest[0].opname == "BINARY_SUBSCR" or rest[0].argrepr == "[]"):
        return (("item", first.argval), *_path_from(steps, at + 2))
    return ()


def _optional_attribute(steps: list[dis.Instruction], at: int) -> Path:
    """Return the path of `hasattr(x, "name")` or `getattr(x, "name", 0)`, where `at` loads `x`."""
    before, rest = steps[at - 1], steps[at + 1 : at + 4]
    is_call = before.opname == "LOAD_GLOBAL" and before.argval in ("getattr", "hasattr")
    is_certain = is_call and not steps[at].is_jump_target and _count_of_key_arguments(rest, 1)
    return (("optional attribute", rest[0].argval),) if is_certain else ()


def _is_key(step: dis.Instruction) -> bool:
    return step.opname == "LOAD_CONST" and type(step.argval) is str


def _count_of_key_arguments(steps: list[dis.Instruction], earlier: int = 0) -> int:
    """Return 1 for the steps that end `.get("key")`, 2 for `.get("key", 0)`, and otherwise 0."""
    count = 2 if steps[1:] and bytecode.loads_literal(steps[1]) else 1
    call = [(step.opname, step.arg) for step in steps[count : count + 1]]
    return count if call == [("CALL", earlier + count)] and _is_key(steps[0]) else 0
