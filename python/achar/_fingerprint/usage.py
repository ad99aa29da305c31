"""Scans bytecode for the modules that it imports, the attributes that it reads and its strings."""

import dis
from collections import defaultdict
from collections.abc import Iterable
from itertools import takewhile
from types import CodeType, FunctionType
from typing import NamedTuple
from weakref import WeakKeyDictionary

from achar._fingerprint.strings import Strings, strings_in
from achar._objects.functions import bytecode
from achar._objects.functions.marshalling import Facts, facts_of

Chain = tuple[str, ...]
"""The attributes read in a row: `m.a.b` gives ("a", "b"). The last value may be used in any way."""

WHOLE: frozenset[Chain] = frozenset({()})
IMPORTERS = ("import_module", "__import__")

_VARIABLE_LOADS = ("LOAD_FAST", "LOAD_GLOBAL", "LOAD_NAME", "LOAD_DEREF", "LOAD_CLASSDEREF")
_LOCAL_STORES = ("STORE_FAST", "STORE_DEREF")
_FILLERS = ("EXTENDED_ARG", "NOP", "PUSH_NULL")


class Import(NamedTuple):
    """An import statement, or one name of it."""

    module: str
    """The module's name, with its leading dots."""
    names: tuple[str, ...]
    """The names after `from module import`."""
    is_top: bool
    """Whether the chains start from the top-level package, as after `import a.b`."""
    chains: frozenset[Chain]


class Usage(NamedTuple):
    """What a code object and its nested code use. Variables with the same name are merged."""

    chains: dict[str, frozenset[Chain]]
    imports: list[Import]
    strings: Strings
    quoted: tuple[str, ...]
    """The names in those that are not its own variables, and so may be globals."""


_known: WeakKeyDictionary[Facts, Usage] = WeakKeyDictionary()


def usage_of(code: CodeType) -> Usage:
    facts = facts_of(code)
    if facts not in _known:
        bodies = list(map(_steps_of, bytecode.nested(code)))
        chains = _chains_in(bodies)
        imports = [found for steps in bodies for found in _imports_in(steps, chains)]
        strings = strings_in([list(dis.get_instructions(part)) for part in bytecode.nested(code)])
        quoted = strings.names.difference(code.co_varnames, code.co_cellvars, code.co_freevars)
        _known[facts] = Usage(chains, imports, strings, tuple(sorted(quoted)))
    return _known[facts]


def attributes_of(functions: Iterable[FunctionType]) -> set[str]:
    """Return every name that these functions may look up as an attribute."""
    return {name for function in functions for name in facts_of(function.__code__).attributes}


def _steps_of(code: CodeType) -> list[dis.Instruction]:
    """Return the instructions, without no-ops and those that pass a cell to nested code."""
    cells = code.co_cellvars + code.co_freevars
    return [
        step
        for step in dis.get_instructions(code)
        if step.opname not in _FILLERS
        and not (step.opname.startswith("LOAD_FAST") and step.argval in cells)
    ]


def _chains_in(bodies: list[list[dis.Instruction]]) -> dict[str, frozenset[Chain]]:
    found: defaultdict[str, set[Chain]] = defaultdict(set)
    for steps in bodies:
        for at, step in enumerate(steps):
            if not any(load in step.opname for load in (*_VARIABLE_LOADS, "LOAD_FROM_DICT")):
                continue
            # From Python 3.13 one instruction may do the work of two.
            *others, name = step.argval if type(step.argval) is tuple else (step.argval,)
            if others and step.opname.startswith("LOAD"):
                found[others[0]].add(())
            following = (steps[later] for later in range(at + 1, len(steps)))
            taken = takewhile(lambda one: one.opname in ("LOAD_ATTR", "LOAD_METHOD"), following)
            found[name].add(tuple(one.argval for one in taken))
    return {name: frozenset(chains) for name, chains in found.items()}


def _imports_in(steps: list[dis.Instruction], chains: dict[str, frozenset[Chain]]) -> list[Import]:
    def chains_after(store: dis.Instruction) -> frozenset[Chain]:
        name = store.argval[0] if type(store.argval) is tuple else store.argval
        return chains.get(name, WHOLE) if store.opname.startswith(_LOCAL_STORES) else WHOLE

    found = []
    for at, step in enumerate(steps):
        if step.opname == "IMPORT_NAME":
            module = "." * steps[at - 2].argval + step.argval
            names = steps[at - 1].argval or ()
            stores = (one for one in steps[at + 1 :] if one.opname.startswith("STORE"))
            if names == ("*",):
                found.append(Import(module, names, False, WHOLE))
            elif names:
                for name, store in zip(names, stores, strict=False):
                    taken = frozenset((name, *chain) for chain in chains_after(store))
                    found.append(Import(module, (name,), False, taken))
            else:
                is_top = steps[at + 1].opname != "IMPORT_FROM"
                found.append(Import(module, (), is_top, chains_after(next(stores))))
        elif step.opname == "LOAD_CONST" and type(step.argval) is str:
            taker = steps[at - 1].argval
            is_listed = type(taker) is str and taker == "modules" and steps[at - 2].argval == "sys"
            if is_listed or (type(taker) is str and taker in IMPORTERS):
                found.append(Import(step.argval, (), taker == "__import__", WHOLE))
    return found
