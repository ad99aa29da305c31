"""Finds the attributes that a class's `__init__` sets. A loaded instance lacks the new ones."""

import dis
from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise
from types import CodeType

from achar._objects.classes import introspect
from achar._objects.functions import importability

MANIFEST_KEY = "attributes"

_SETTERS = ("register_buffer", "register_parameter", "register_module", "add_module")


def is_users(cls: type) -> bool:
    return importability.is_users(introspect.module_of(cls))


def name_of(cls: type) -> str:
    return f"{introspect.module_of(cls)}.{cls.__qualname__}"


def attributes_set_by(cls: type) -> list[str]:
    """List what the user's constructors, and the methods that they call, assign to `self`."""
    methods = [introspect.namespace_of(base) for base in filter(is_users, cls.__mro__)]
    called, assigned = ["__init__", "__post_init__"], set()
    for name in called:
        functions = (f for each in methods for f in introspect.functions_in(each.get(name)))
        for attribute, is_assigned in (use for f in functions for use in _uses_of(f.__code__)):
            if is_assigned:
                assigned.add(attribute)
            elif attribute not in called:
                called.append(attribute)
    return sorted(assigned)


@lru_cache(maxsize=2048)
def _uses_of(code: CodeType) -> tuple[tuple[str, bool], ...]:
    """List the attributes of the first parameter that the code names, and whether it sets each."""
    return tuple(_uses(code)) if code.co_argcount else ()


def _uses(code: CodeType) -> Iterator[tuple[str, bool]]:
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    for at, (before, step) in enumerate(pairwise(steps), 1):
        loaded = before.argval[-1:] if type(before.argval) is tuple else (before.argval,)
        if "LOAD" not in before.opname or loaded != code.co_varnames[:1]:
            continue
        if step.opname in ("STORE_ATTR", "LOAD_ATTR", "LOAD_METHOD"):
            yield step.argval, step.opname == "STORE_ATTR"
            # As in `self.register_buffer("mean", ...)`.
            following = steps[at + 1]
            if step.argval in _SETTERS and following.opname == "LOAD_CONST":
                yield str(following.argval), True
