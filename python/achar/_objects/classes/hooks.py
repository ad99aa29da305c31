"""Runs again the hooks of an importable base or metaclass that only take note of a new class.

They may do so where no entry can be copied from, as in a closure, a counter or a compiled library.
"""

import dis
import inspect
from contextlib import suppress
from functools import lru_cache
from itertools import pairwise
from types import CodeType, FunctionType
from typing import TYPE_CHECKING

from achar._objects.classes import introspect
from achar._objects.functions import importability

if TYPE_CHECKING:
    from achar._objects.walk.session import Session


def hooks_of(cls: type) -> list[tuple[type, str, FunctionType]]:
    """List the owner, name and function of each hook that ran for `cls`, except Python's own."""
    metaclass: type = type(cls)
    names = [(base, "__init_subclass__") for base in cls.__mro__[1:]]
    names += [(base, name) for base in metaclass.__mro__ for name in ("__new__", "__init__")]
    return [
        (owner, name, function)
        for owner, name in names
        for function in introspect.functions_in(introspect.namespace_of(owner).get(name))
        if not function.__code__.co_filename.startswith("<frozen")
        and not importability.is_standard(
            introspect.module_of(owner).partition(".")[0], function.__code__.co_filename
        )
    ]


def can_run_again(cls: type, session: "Session") -> bool:
    hooks = hooks_of(cls)
    return bool(hooks) and all(
        name != "__new__"
        and _only_takes_note(function.__code__, 4 if name == "__init__" else 1)
        and importability.global_for(owner, session)
        for owner, name, function in hooks
    )


@lru_cache(maxsize=256)
def _only_takes_note(code: CodeType, usual_arguments: int) -> bool:
    """Whether a hook uses no keyword of the class statement, assigns nothing, and does not warn."""
    positional, _, keywords = inspect.getargs(code)
    if not 0 < len(positional) <= usual_arguments or code.co_kwonlyargcount:
        return False
    for step, following in pairwise(dis.get_instructions(code)):
        if step.opname.startswith(("LOAD_FAST", "LOAD_DEREF")):
            names = step.argval if type(step.argval) is tuple else (step.argval,)
            if keywords in names and following.opname != "DICT_MERGE":
                return False
            if names[-1] == positional[0] and following.opname == "STORE_ATTR":
                return False
    return not any("warn" in name for name in code.co_names)


def run_again(cls: type) -> None:
    """Run the hooks on the finished class, and undo what they change in it."""
    body = dict(introspect.namespace_of(cls))
    # A hook may refuse the class, as a second one of its name. Its saved entries then remain.
    with suppress(Exception):
        super(cls, cls).__init_subclass__()  # type: ignore[arg-type]
        type(cls).__init__(cls, cls.__name__, cls.__bases__, dict(body))
    for name in introspect.namespace_of(cls).keys() - body.keys():
        introspect.discard(cls, name)
    for name, value in body.items():
        if introspect.namespace_of(cls).get(name, body) is not value:
            introspect.assign(cls, name, value)
