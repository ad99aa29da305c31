"""Narrows a namespace or configuration that code captures to the parts that the code reads.

If a function only ever evaluates `args.hidden`, it cannot tell `args` from a namespace with that
one attribute, and `args.password` stays out of the file.
"""

import gc
import inspect
from collections.abc import Mapping
from operator import getitem
from types import FunctionType, MemberDescriptorType, ModuleType, SimpleNamespace
from typing import Any

from achar._native.walk import Global, Recipe, Walker
from achar._objects.attributes import instance_dict
from achar._objects.classes.introspect import is_heap_type
from achar._objects.functions import importability
from achar._objects.functions.narrowed import ABSENT
from achar._objects.functions.reads import Path, Step
from achar._objects.walk import registry
from achar._objects.walk.session import Session

_NARROWED = Global("achar._rebuild", "Narrowed")
_READERS: dict[str, Any] = {
    "attribute": getattr,
    "item": getitem,
    "get": lambda obj, key: obj.get(key),
}
_PLAIN_LOOKUPS = tuple(base.__getattribute__ for base in (object, dict, tuple))
_PICKLING = ("__reduce__", "__reduce_ex__", "__getstate__")
_RECORD_MARKS = ("__dataclass_fields__", "__attrs_attrs__", "__pydantic_fields__", "_fields")
_DEFINITIONS = (type, FunctionType, ModuleType)
_DEEPEST_STORAGE = 5  # OmegaConf's values lie in a node's dict, in a table in its own dict.
_UNKNOWN = object()


class Narrowing:
    """The narrowed objects of one save. All functions that read one object share its stand-in."""

    def __init__(self) -> None:
        self._entire: dict[int, object] = {}
        self._stand_ins: dict[int, tuple[object, Recipe, list[object]]] = {}

    def narrow(self, obj: object, paths: set[Path], session: Session) -> Any:
        """Return what to save for `obj`, of which the code uses only what `paths` lead to."""
        if not paths or () in paths or id(obj) in self._entire or _has_own_rules(obj, session):
            return obj
        steps = sorted({path[0] for path in paths})
        found = {step: _read(obj, step, session) for step in steps}
        if any(value is _UNKNOWN for value in found.values()):
            return obj
        attributes: dict[str, Any] = {}
        items: dict[str, Any] = {}
        for (kind, key), value in found.items():
            rest = {path[1:] for path in paths if path[0][1] == key}
            if kind in ("item", "get"):
                items[key] = self.narrow(value, rest, session)
            elif value is ABSENT:
                items[f".{key}"] = ABSENT
            else:
                attributes[key] = self.narrow(value, rest, session)
        _, blank, sources = self._stand_ins.setdefault(id(obj), (obj, Recipe(_NARROWED), [obj]))
        # Other saved code may assign to an inherited attribute through its class.
        bases = obj.__mro__ if type(obj) is type else type(obj).__mro__
        inherited = attributes.keys() - instance_dict(obj).keys()
        sources += [
            b
            for b in bases
            for key in inherited
            if key in vars(b) and not _is_descriptor(vars(b)[key])
        ]
        return Recipe(getitem, ((blank,), 0), attributes or None, pairs=iter(items.items()))

    def must_repeat(self, walker: Walker) -> bool:
        """Whether the walk also met a narrowed object itself. The next walk keeps that one entire.

        Otherwise the load would give two objects where the program has one.
        """
        met = {
            key: obj
            for key, (obj, _, sources) in self._stand_ins.items()
            if any(map(walker.has_met, sources))
        }
        self._entire |= met
        self._stand_ins.clear()
        return bool(met)


def _has_own_rules(obj: object, session: Session) -> bool:
    own = registry.users_reducer(type(obj), session.dispatch_table)
    return own is not None or session.is_substituted(obj)


def _read(obj: Any, step: Step, session: Session) -> Any:
    """Return what the step gives, or `_UNKNOWN` unless `obj` plainly stores it."""
    (kind, key), cls = step, type(obj)
    if kind == "optional attribute":
        is_plain = _is_namespace(cls) and not hasattr(cls, "__getattr__")
        is_absent = is_plain and inspect.getattr_static(obj, key, ABSENT) is ABSENT
        return ABSENT if is_absent else _read(obj, ("attribute", key), session)
    is_dict = all(getattr(cls, name, None) is vars(dict)[name] for name in ("__getitem__", "get"))
    if is_dict and kind != "attribute":
        return obj.get(key, _UNKNOWN if hasattr(cls, "__missing__") else ABSENT)
    if _is_configuration(cls) and (kind != "attribute" or not hasattr(cls, key)):
        try:
            value = _READERS[kind](obj, key) if key in obj else _UNKNOWN
        except Exception:  # The code will meet this error too, if it gets that far.
            return _UNKNOWN
        return value if _holds(obj, value) else _UNKNOWN
    is_class = cls is type and importability.global_for(obj, session) is None
    if kind != "attribute" or not (is_class or _is_namespace(cls)):
        return _UNKNOWN
    value = inspect.getattr_static(obj, key, _UNKNOWN)
    is_field = type(value) is MemberDescriptorType or key in getattr(cls, "_fields", ())
    if is_field and not is_class:
        return getattr(obj, key, _UNKNOWN)
    # A property is computed anew at each read, and a method needs all of the object.
    is_inherited = is_class or inspect.getattr_static(cls, key, None) is value
    return _UNKNOWN if is_inherited and _is_descriptor(value) else value


def _holds(configuration: object, value: object) -> bool:
    """Whether it stores this very value, rather than computing it as for `${oc.env:NAME}`."""
    level = [configuration]
    for _ in range(_DEEPEST_STORAGE):
        level = [part for part in gc.get_referents(*level) if not isinstance(part, _DEFINITIONS)]
        if any(part is value for part in level):
            return True
        level = list({id(part): part for part in level}.values())
    return False


def _is_descriptor(value: object) -> bool:
    return hasattr(type(value), "__get__")


def _is_configuration(cls: type) -> bool:
    """Whether its keys are also attributes, as in OmegaConf, ml_collections and `wandb.config`."""
    is_keyed = issubclass(cls, Mapping) or "Config" in cls.__name__
    return is_keyed and all(hasattr(cls, name) for name in ("__getattr__", "__contains__", "keys"))


def _is_namespace(cls: Any) -> bool:
    """Whether an instance is no more than its attributes, so that a load would only copy them."""
    if cls is SimpleNamespace or cls.__getattribute__ not in _PLAIN_LOOKUPS:
        return cls is SimpleNamespace
    is_record = any(hasattr(cls, mark) for mark in _RECORD_MARKS)
    hooks = _PICKLING[:2] if is_record else _PICKLING
    is_default = all(getattr(cls, hook) is getattr(object, hook) for hook in hooks)
    return is_default and is_heap_type(cls) and not issubclass(cls, ModuleType | type)
