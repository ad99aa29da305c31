"""Rebuilds a class in steps. It is created empty, so that its attributes may refer back to it.

If the process already has the class, `cls_begin` returns that one and the other steps do nothing.
"""

import abc
import weakref
from collections.abc import Callable
from types import MethodType
from typing import Any

from achar import _libraries
from achar._errors import LoadError
from achar._objects import load_context
from achar._objects.classes import (
    abstract,
    dataclass,
    enums,
    hooks,
    identity,
    introspect,
    plain,
    records,
    registries,
)
from achar._objects.functions import script
from achar._objects.load_context import forward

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
    "entry": registries.enter,
    "hooks": hooks.run_again,
    "members": enums.generate_members,
    "protocol": abstract.generate_protocol,
    "typeddict": records.generate_typed_dict,
}

_unfinished: "weakref.WeakValueDictionary[int, type]" = weakref.WeakValueDictionary()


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
    with identity.lock:
        known = identity.look_up(stamp)
        if known is not None and list(map(id, known.__bases__)) == list(map(id, bases)):
            return known
        cls = _look_up(_KINDS, kind)(metaclass, name, bases, module, *layout)
        vars(type)["__qualname__"].__set__(cls, qualname)
        if isinstance(cls, abc.ABCMeta):
            abstract.prepare_abc(cls)
        if has_setstate:
            introspect.assign(cls, "__setstate__", _Postponed())
        _unfinished[id(cls)] = cls
        identity.register(cls, stamp)
    forward(cls)
    return cls


def cls_set(cls: type, attributes: dict[str, Any]) -> None:
    script.note_shadowed(cls, introspect.namespace_of(cls), attributes)
    with identity.lock:
        if id(cls) not in _unfinished:
            return
        postponed = introspect.namespace_of(cls).get("__setstate__")
        for name, value in attributes.items():
            introspect.assign(cls, name, value)
            if type(value) is property and hasattr(value, "__set_name__"):
                value.__set_name__(cls, name)  # For its error messages.
    if "__setstate__" in attributes and isinstance(postponed, _Postponed):
        for instance, state in postponed.calls:
            attributes["__setstate__"].__get__(instance, cls)(state)


def cls_generate(cls: type, generator: str, arguments: tuple[Any, ...]) -> None:
    with identity.lock:
        if id(cls) not in _unfinished:
            return
        if generator in _libraries.offering("classes"):
            _libraries.hook(generator, "classes").generate(cls, *arguments)
        elif generator in _libraries.offering("registries"):
            _libraries.hook(generator, "registries").enter(cls, *arguments)
        else:
            _look_up(_GENERATORS, generator)(cls, *arguments)


def cls_finish(cls: type, state: tuple[Any, tuple[str, ...]]) -> None:
    """Restore the order of the attributes. `state` is the steps, already run, and the names."""
    with identity.lock:
        if _unfinished.pop(id(cls), None) is not None:
            introspect.reorder(cls, state[1])
            identity.record_code(cls)


def cls_method(owner: object, name: str, function: Any) -> Any:
    """Return `owner`'s bound method `name`, or bind `function` if its class is still loading."""
    classes = (*type(owner).__mro__, *(owner.__mro__ if isinstance(owner, type) else ()))
    if any(id(cls) in _unfinished for cls in classes):
        return MethodType(function, owner)
    return getattr(owner, name)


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
    return current


def _look_up(table: dict[str, Any], key: str) -> Any:
    if key not in table:
        raise LoadError(f"achar knows no {key!r} classes; a newer version may have written this")
    return table[key]
