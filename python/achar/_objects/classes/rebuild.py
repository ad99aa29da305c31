"""Rebuilds a class in steps. It is created empty, so that its attributes may refer back to it.

If the process already has the class, `cls_begin` returns that one. The other steps then do nothing,
unless `lineage` says that a pickle is to fill it again, or a whole session is being loaded.
"""

import abc
import threading
import weakref
from collections.abc import Callable
from types import MethodType
from typing import Any

from achar import _libraries
from achar._errors import LoadError
from achar._objects import load_context, scopes
from achar._objects.classes import (
    abstract,
    dataclass,
    enums,
    identity,
    introspect,
    lineage,
    plain,
    records,
    registries,
)
from achar._objects.classes.blueprint import Blueprint
from achar._objects.functions import script
from achar._objects.load_context import forward
from achar._objects.placeholder import would_spoil

_KINDS: dict[str, Callable[..., type]] = {
    "enum": enums.begin,
    "namedtuple": records.begin_named_tuple,
    "plain": plain.begin,
    "typeddict": records.begin_typed_dict,
}

_GENERATORS: dict[str, Callable[..., None]] = {
    "abc": abstract.generate_abc,
    "annotations": introspect.annotate,
    "dataclass": dataclass.generate,
    "members": enums.generate_members,
    "protocol": abstract.generate_protocol,
    "typeddict": records.generate_typed_dict,
}

_unfinished: "weakref.WeakValueDictionary[int, type]" = weakref.WeakValueDictionary()
_refilling: dict[int, tuple[int, scopes.Active | None]] = {}
"""By id, the finished classes that a pickle is filling again, each with the load that does so."""


class _Postponed:
    """Queues calls of `__setstate__` until it is loaded: methods' globals may hold instances."""

    def __init__(self) -> None:
        self.calls: list[tuple[object, object]] = []

    def __get__(self, instance: object, owner: type) -> Callable[[object], None]:
        return lambda state: self.calls.append((instance, state))


def cls_begin(
    kind: str,
    metaclass: type | None,
    names: tuple[str, str, str],
    bases: tuple[type, ...],
    layout: tuple[Any, ...],
    has_setstate: bool,
    outline: dict[str, Any] | None,
    stamp: identity.Stamp,
) -> type:
    """Return the script's class, one loaded before, or a new empty one."""
    module, name, qualname = names
    if (current := _replacement_for(module, qualname, outline)) is not None:
        load_context.current().chosen[id(current)] = current, None
        return current

    def fits(cls: type) -> bool:
        blueprint = Blueprint(cls)
        return (blueprint.kind, blueprint.layout) == (kind, layout)

    with identity.lock:
        if lineage.is_stamp(stamp):
            known, is_to_fill = lineage.find(stamp, qualname, bases, fits)
            if known is not None:
                if is_to_fill and id(known) not in _unfinished:
                    _refilling[id(known)] = _this_load()
                return known
        else:
            context = load_context.current()
            known = context.own_class(qualname, outline)
            known = known or identity.look_up(stamp) or _sent_by_a_client(stamp)
            if known is not None and list(map(id, known.__bases__)) == list(map(id, bases)):
                if context.refills_classes and id(known) not in _unfinished:
                    _refilling[id(known)] = _this_load()
                return known
        cls = _look_up(_KINDS, kind)(metaclass, name, bases, module, *layout)
        vars(type)["__qualname__"].__set__(cls, qualname)
        if isinstance(cls, abc.ABCMeta):
            abstract.prepare_abc(cls)
        if has_setstate:
            introspect.assign(cls, "__setstate__", _Postponed())
        _unfinished[id(cls)] = cls
        (lineage.add if lineage.is_stamp(stamp) else identity.register)(cls, stamp)
    forward(cls)
    return cls


def cls_set(cls: type, attributes: dict[str, Any]) -> None:
    script.note_shadowed(cls, introspect.namespace_of(cls), attributes)
    now = scopes.active.get()
    with identity.lock:
        if not _is_filling(cls):
            return
        postponed = introspect.namespace_of(cls).get("__setstate__")
        for name, value in attributes.items():
            if now and now.scope.kept.refuses(cls, name, value):
                continue
            if id(cls) in _refilling and would_spoil(introspect.namespace_of(cls), name, value):
                continue
            introspect.assign(cls, name, value)
            if type(value) is property and hasattr(value, "__set_name__"):
                value.__set_name__(cls, name)  # For its error messages.
    if "__setstate__" in attributes and isinstance(postponed, _Postponed):
        for instance, state in postponed.calls:
            attributes["__setstate__"].__get__(instance, cls)(state)


def cls_generate(cls: type, generator: str, arguments: tuple[Any, ...]) -> None:
    with identity.lock:
        if not _is_filling(cls):
            return
        if generator in _libraries.offering("classes"):
            _libraries.hook(generator, "classes").generate(cls, *arguments)
        elif generator in ("entry", "hooks", *_libraries.offering("registries")):
            registries.restore(cls, generator, arguments, id(cls) not in _unfinished)
        else:
            _look_up(_GENERATORS, generator)(cls, *arguments)


def cls_finish(cls: type, state: tuple[Any, tuple[str, ...]]) -> None:
    """Restore the order of the attributes. `state` is the steps, already run, and the names."""
    with identity.lock:
        if _unfinished.pop(id(cls), None) is not None:
            introspect.reorder(cls, state[1])
            (lineage.finish if lineage.has(cls) else identity.record_code)(cls)
        elif _is_filling(cls):
            now = _refilling.pop(id(cls))[1]
            for name in Blueprint(cls).attributes.keys() - state[1]:
                if not (now and (id(cls), name) in now.scope.kept.places):
                    introspect.discard(cls, name)


def cls_method(owner: object, name: str, function: Any) -> Any:
    """Return `owner`'s bound method `name`, or bind `function` if its class is still loading."""
    classes = (*type(owner).__mro__, *(owner.__mro__ if isinstance(owner, type) else ()))
    if any(map(_is_filling, classes)):
        return MethodType(function, owner)
    return getattr(owner, name)


def _is_filling(cls: type) -> bool:
    return id(cls) in _unfinished or _refilling.get(id(cls)) == _this_load()


def _this_load() -> tuple[int, scopes.Active | None]:
    return threading.get_ident(), scopes.active.get()


def _sent_by_a_client(stamp: identity.Stamp) -> type | None:
    return None if stamp[1] == identity.SINGLE_USE else lineage.received(stamp[0][0])


def _replacement_for(module: str, qualname: str, summary: dict[str, Any] | None) -> type | None:
    """Return the class that `rename=` or `code=` puts in place of the saved one, or `None`."""
    choice = load_context.current().code
    if choice == "saved":
        return None
    from achar._objects.classes.edit_check import find_edit, script_class
    from achar._objects.functions.edits import edited_error, renamed

    if (moved := renamed(module, qualname)) is not None or summary is None:
        return moved
    current = script_class(qualname)
    if current is not None and choice == "auto" and (edit := find_edit(summary, current)):
        raise edited_error("class", qualname, edit)
    return None if current is None else lineage.in_this_task(current)


def _look_up(table: dict[str, Any], key: str) -> Any:
    if key not in table:
        raise LoadError(f"achar knows no {key!r} classes; a newer version may have written this")
    return table[key]
