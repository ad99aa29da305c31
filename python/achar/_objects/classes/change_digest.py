"""Digests a class and what its methods read, to tell whether it changed between saves.

The digest may differ between processes. A false change costs only a second copy of the class.
"""

import gc
import io
import marshal
import sys
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from hashlib import blake2b
from types import FunctionType, ModuleType
from typing import TYPE_CHECKING, Any

from achar import _libraries
from achar._objects.attributes import instance_dict
from achar._objects.classes import declarations, identity, introspect
from achar._objects.classes.blueprint import Blueprint
from achar._objects.functions import wrapping
from achar._objects.functions.importability import global_for
from achar._objects.functions.marshalling import facts_of
from achar._objects.functions.namespaces import used_globals

if TYPE_CHECKING:
    from achar._objects.walk.session import Session

_FEW = 64
_CONTAINERS = (tuple, list, set, frozenset, dict)
_SCALARS = (type(None), bool, float, complex)
_NOT_STATE = {"__wrapped__", "__isabstractmethod__", "_synchronized_lock"}


def digest_of(cls: type, session: "Session") -> bytes:
    digest = blake2b(digest_size=12)

    def note(fact: object) -> None:
        digest.update(ascii(fact).encode())

    left_out = {id(value) for value, _ in session.substitutes}
    seen: dict[int, object] = {}
    pending: deque[Any] = deque([cls])
    while pending:
        value = pending.popleft()
        kind = type(value)
        if kind in _SCALARS:
            note(value)
        elif kind is int:
            note(hex(value))
        elif kind is str:
            note(_hash(value.encode(errors="surrogatepass")) if len(value) > _FEW else value)
        elif id(value) not in seen and id(value) not in left_out:
            if _is_stateful_decorator(value):
                return identity.SINGLE_USE
            seen[id(value)] = value
            contents = _digest_of_data(value, session)
            parts = [] if contents else list(_parts_of(value, session, note))
            note((kind.__name__, contents, len(parts)))
            pending += parts
    return digest.digest()


def is_single_use(cls: type, session: "Session") -> bool:
    """Whether the class's code leads to a decorator's proxy that has state.

    Each load copies such a proxy, and a class from another load would call that load's copy: for
    sacred, with another run's config.
    """
    reached: list[Any] = [cls] if "wrapt" in sys.modules else []
    seen = {id(cls)}
    for value in reached:
        if _is_stateful_decorator(value):
            return True
        if issubclass(type(value), type):
            is_own = introspect.is_heap_type(value) and not global_for(value, session)
            parts = [*value.__bases__, *introspect.namespace_of(value).values()] if is_own else []
        elif type(value) is FunctionType and not global_for(value, session):
            parts = [*used_globals(value).values(), *wrapping.closure_of(value).values()]
        else:
            parts = list(introspect.functions_in(value))
        reached += [part for part in parts if id(part) not in seen]
        seen.update(map(id, parts))
    return False


def _digest_of_data(value: Any, session: "Session") -> object:
    """Digest at once an array, or a large container of plain data. Return `None` for the rest."""

    def compute() -> object:
        with suppress(Exception):
            if is_container:
                return _hash(marshal.dumps(value, 2))
            with memoryview(value if exported is None else exported()) as buffer:
                data = buffer if buffer.c_contiguous else buffer.tobytes()
                form = getattr(value, "shape", None), getattr(value, "dtype", None)
                return str(form), _hash(data)
        return None

    is_container = type(value) in _CONTAINERS
    if (is_container and len(value) <= _FEW) or callable(value):
        return None
    exported = None if is_container else _libraries.ask("arrays", "exporter_of", value)
    return session.scratch.for_object(_digest_of_data, value, compute)


def _hash(data: Any) -> bytes:
    from xxhash import xxh3_128_digest

    return xxh3_128_digest(data)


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
