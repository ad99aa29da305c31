"""Takes the fingerprint of a call: its function, its arguments and the modes that it runs under."""

import marshal
import pathlib
import sys
import threading
from collections.abc import Iterable
from contextlib import suppress
from contextvars import ContextVar
from functools import cache, partial
from types import FunctionType
from typing import Any

from xxhash import xxh3_128_hexdigest

from achar import _libraries
from achar._cache import guards
from achar._errors import SaveError
from achar._fingerprint.object_graph import ObjectGraph
from achar._fingerprint.session import FingerprintSession
from achar._native.walk import Global, Named, Recipe
from achar._objects import Reducer

_CALL = Global("", "call")
_SCALARS = frozenset((type(None), bool, float, int, str))
_MEMOIZER = type(cache(len))
_PATHS = (pathlib.PosixPath, pathlib.PurePosixPath)


class CallSession(FingerprintSession):
    """Also hashes what a call may read and a copy would not have: gradients and local values."""

    def __init__(self, shows_values: bool = False, functions: Iterable[FunctionType] = ()) -> None:
        super().__init__(shows_values, grads=True)
        self.functions += functions
        self.tensors: list[Any] = []
        """The tensors that the walk has met, of libraries with autograd."""
        self.sources: list[Any] = []
        """For each lazy frame, a function that lists its files."""
        self.memoizers: list[Any] = []
        """The `lru_cache` functions."""

    def reducers_for(self, cls: type) -> tuple[Reducer, ...]:
        if cls in _PATHS:
            return (_reduce_path,)
        if cls is ContextVar:
            return (_reduce_context_variable,)
        reducers: Any = super().reducers_for(cls)
        if issubclass(cls, threading.local) and not hasattr(cls, "__achar_fingerprint__"):
            return (_reduce_local,)
        if cls is _MEMOIZER:
            return _note_memoizer, *reducers
        if cls.__name__.endswith("Semaphore") and cls.__module__ in ("asyncio.locks", "threading"):
            return (_reduce_semaphore,)
        if cls.__module__ == "builtins":
            return reducers
        for hook in _libraries.of_class(cls, "surroundings"):
            if issubclass(cls, getattr(hook, "TENSOR", ())):
                reducers = _note_tensor, *reducers
        for hook in _libraries.of_class(cls, "sources"):
            if issubclass(cls, hook.TYPE):
                reducers = partial(_note_source, hook), *reducers
        return reducers


def key_of(function: Any, arguments: dict[str, Any]) -> tuple[str, ObjectGraph | None]:
    """Return the call's key, and its whole graph if that was needed."""
    if simple := guards.guarded(function):
        variables, modes = simple.variables(), _modes()
        if not (variables or modes) and _SCALARS.issuperset(map(type, arguments.values())):
            # Later versions of marshal vary with reference counts.
            return xxh3_128_hexdigest(marshal.dumps((simple.digest, arguments), 2)), None
        # What counts of an argument depends on what the code names.
        session = partial(CallSession, functions=[function, *simple.helpers])
        with suppress(SaveError):  # The whole graph names the path better.
            parts = simple.digest, variables, arguments, modes
            return ObjectGraph(parts, make_session=session).digest(), None
    graph = graph_of(function, arguments)
    return graph.digest(), graph


def graph_of(function: object, arguments: object) -> ObjectGraph:
    parts = {"function": function, "arguments": arguments, "modes": _modes()}
    return ObjectGraph(Recipe(_CALL, (), parts), make_session=CallSession)


def _modes() -> dict[str, Any]:
    """Return the settings that are not at their defaults, so that an import changes no key."""
    found = {
        f"{library}.{name}": value
        for library, hook in _libraries.imported("surroundings").items()
        if hasattr(hook, "modes")
        for name, value in hook.modes().items()
    }
    if decimal := sys.modules.get("decimal"):
        context = decimal.getcontext()
        if (context.prec, context.rounding) != (28, decimal.ROUND_HALF_EVEN):
            found["decimal"] = context.prec, context.rounding
    return found


def _reduce_path(path: pathlib.PurePath, session: Any) -> Named:
    """Keep a path in one piece, so that its file is found, and not each folder above that."""
    return Named(None, (Global("", type(path).__name__), str(path)))


def _reduce_context_variable(variable: ContextVar[Any], session: Any) -> Recipe:
    try:
        state = {"value": variable.get()}
    except LookupError:
        state = {}
    return Recipe(Global("", "context_variable"), (variable.name,), state)


def _reduce_local(local: threading.local, session: Any) -> Recipe:
    return Recipe(type(local), (), dict(vars(local)))


def _reduce_semaphore(semaphore: object, session: Any) -> Recipe:
    """Leave out its count, which the calls that run beside this one change."""
    return Recipe(type(semaphore))


def _note_memoizer(wrapper: object, session: Any) -> Any:
    session.memoizers.append(wrapper)
    return NotImplemented


def _note_tensor(tensor: object, session: Any) -> Any:
    session.tensors.append(tensor)
    return NotImplemented


def _note_source(hook: Any, frame: object, session: Any) -> Any:
    session.sources.append(partial(hook.paths_of, frame))
    return NotImplemented
