"""Finds from bytecode which variables a function assigns, and which it changes in place."""

import dis
from collections.abc import Mapping
from functools import lru_cache
from itertools import pairwise
from types import CodeType

from achar._objects.functions import bytecode

READERS = ("copy", "count", "get", "index", "items", "keys", "values")
"""The methods that only read a container."""

_MUTATORS = {
    name
    for mutable, fixed in ((list, tuple), (set, frozenset), (dict, Mapping))
    for name in vars(mutable).keys() - {*dir(fixed), *READERS}
}
_STORES = ("STORE_GLOBAL", "DELETE_GLOBAL")
_WRITES = ("STORE_ATTR", "STORE_SUBSCR", "STORE_SLICE", "DELETE_ATTR", "DELETE_SUBSCR")
_LOOKUPS = ("LOAD_ATTR", "LOAD_METHOD")
_ALIASING = ("LOAD_", "BINARY_SUBSCR")
_VARIABLES = {*dis.haslocal, *dis.hasfree}


@lru_cache(maxsize=2048)
def assigned_by(code: CodeType) -> set[str]:
    steps = (step for part in bytecode.nested(code) for step in dis.get_instructions(part))
    return {step.argval for step in steps if step.opname in _STORES}


@lru_cache(maxsize=2048)
def written_by(code: CodeType) -> tuple[set[str], set[str]]:
    """Return the globals that `code` writes into, and the parameters and aliases that it does."""
    names: set[str] = set()
    variables: set[str] = set()
    aliases = set(code.co_freevars)
    rebound: set[str] = set()
    for part in bytecode.nested(code):
        aliases.update(part.co_varnames[: part.co_argcount + part.co_kwonlyargcount])
        steps = list(dis.get_instructions(part))
        # The expression `a.b[c]` starts where `a` does.
        targets = {start_of(step) for step in steps if _is_write(step)}
        for before, step in pairwise(steps):
            is_variable = step.opcode in _VARIABLES
            used = step.argval if type(step.argval) is tuple else (step.argval,)
            if is_variable and "STORE" in step.opname and before.opname.startswith(_ALIASING):
                aliases.update(used)
            if step.opname == "STORE_DEREF" and step.argval in code.co_freevars:
                rebound.add(step.argval)
            if "LOAD" in step.opname and start_of(step) in targets:
                (variables if is_variable else names).update(used)
            elif "LOAD" in step.opname and len(used) > 1 and is_variable:
                # Two loads in one instruction have only the first one's position.
                line = start_of(step)[0]
                variables.update(used[1:] if any(line == one[0] for one in targets) else ())
    return names, variables & aliases | rebound


def changed_by(code: CodeType) -> set[str]:
    """Return the globals that `code` assigns or writes into."""
    return assigned_by(code) | written_by(code)[0]


def _is_write(step: dis.Instruction) -> bool:
    return step.opname in _WRITES or (step.opname in _LOOKUPS and step.argval in _MUTATORS)


def start_of(step: dis.Instruction) -> tuple[int | None, int | None]:
    place = step.positions or dis.Positions()
    return place.lineno, place.col_offset
