"""Quickly digests a class and what its methods read, to tell whether it changed between saves.

The digest may differ between processes. A false change costs only a second copy of the class.
"""

import gc
import io
import sys
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from hashlib import blake2b
from itertools import islice
from types import FunctionType, ModuleType
from typing import TYPE_CHECKING, Any
from zlib import crc32

from achar import _libraries
from achar._objects.attributes import instance_dict
from achar._objects.classes import declarations, identity, introspect
from achar._objects.classes.blueprint import Blueprint
from achar._objects.functions import wrapping
from achar._objects.functions.importability import global_for
from achar._objects.functions.marshalling import facts_of

if TYPE_CHECKING:
    from achar._objects.walk.session import Session

_MOST_OBJECTS = 20_000
_MOST_BYTES = 1 << 24
_SCALARS = (type(None), bool, float, complex)
_NOT_STATE = {"__wrapped__", "__isabstractmethod__", "_synchronized_lock"}


def digest_of(cls: type, session: "Session") -> bytes:
    digest = blake2b(digest_size=12)

    def note(fact: object) -> None:
        digest.update(ascii(fact).encode())

    left_out = {id(value) for value, _ in session.substitutes}
    seen: dict[int, object] = {}
    pending: deque[Any] = deque([cls])
    budget = _MOST_OBJECTS
    while pending:
        value = pending.popleft()
        kind = type(value)
        if kind in _SCALARS:
            note(value)
        elif kind is int:
            note(hex(value))
        elif kind is str:
            note(crc32(value.encode(errors="surrogatepass")) if len(value) > 64 else value)
        elif id(value) not in seen and id(value) not in left_out:
            # Each load copies such a proxy, and a class from an earlier load would keep calling the
            # earlier copy: for sacred, with an earlier run's config.
            if _is_stateful_decorator(value):
                return identity.SINGLE_USE
            seen[id(value)] = value
            parts = list(islice(_parts_of(value, session, note), budget))
            note((kind.__name__, len(parts)))
            budget -= len(parts)
            pending += parts
    return digest.digest()


def _is_stateful_decorator(value: Any) -> bool:
    return wrapping.is_proxy_class(type(value)) and any(
        vars(function).keys() - _NOT_STATE for function in wrapping.functions_in(value)[:1]
    )


def _parts_of(value: Any, session: "Session", note: Callable[[object], None]) -> Iterable[Any]:
    kind = type(value)
    if kind in (tuple, list, set, frozenset):
        return value
    if kind is dict:
        return (part for item in value.items() for part in item)
    if kind is FunctionType or issubclass(kind, type):
        note(value.__qualname__)
        if global_for(value, session) or not (
            kind is FunctionType or introspect.is_heap_type(value)
        ):
            return ()
        return _parts_of_function(value) if kind is FunctionType else _parts_of_class(value)
    logger = getattr(sys.modules.get("logging"), "Logger", ModuleType)
    if issubclass(kind, (ModuleType, io.IOBase, logger)):
        note(id(value))
        return ()
    return _parts_of_instance(value, note)


def _parts_of_function(function: FunctionType) -> list[Any]:
    facts = facts_of(function.__code__)
    cells = [gc.get_referents(cell) for cell in function.__closure__ or ()]
    read = [function.__globals__.get(name) for name in facts.names]
    defaults = function.__defaults__, function.__kwdefaults__
    return [facts.canonical, *defaults, vars(function), *cells, *read]


def _parts_of_class(cls: type) -> list[Any]:
    blueprint = Blueprint(cls)
    family = (base for base in (*cls.__mro__, type(cls)) if introspect.is_heap_type(base))
    own = (base for base in family if base.__module__ == cls.__module__)
    counters = declarations.counted_in(f for base in own for f in declarations.methods_of(base))
    blueprint.drop(*[name for name in counters if type(blueprint.attributes.get(name)) is int])
    return [type(cls), *cls.__bases__, *vars(blueprint).values()]


def _parts_of_instance(value: Any, note: Callable[[object], None]) -> list[Any]:
    kind = type(value)
    with suppress(Exception), memoryview(value) as buffer:
        is_cheap = buffer.nbytes <= _MOST_BYTES
        note((buffer.shape, crc32(buffer.tobytes()) if is_cheap else id(value)))
        return [kind]
    if (changes := _libraries.ask("arrays", "changes_to", value)) is not None:
        note((changes, id(value)))
        return []
    attributes = instance_dict(value)
    if "__wrapped__" in attributes or (
        attributes and introspect.native(kind, "__new__") is object.__new__
    ):
        return [kind, attributes]
    held = [part for part in gc.get_referents(value) if part is not kind]
    if not held:
        is_value = kind.__module__ in ("datetime", "decimal") or kind in (range, slice)
        note(repr(value) if is_value else id(value))
    return [kind, *held]
