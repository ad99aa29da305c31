"""Splits a class into the parts from which another process or Python version can rebuild it."""

import abc
import enum
from types import GetSetDescriptorType, MemberDescriptorType
from typing import Any

from achar import _libraries
from achar._objects.classes import introspect

WITHHELD = "__achar_withheld__"
"""The registrations of a class that is only waiting to be sent on, and so was not registered."""

_INTERPRETER_STATE = frozenset(
    (
        WITHHELD,
        "__annotate__",
        "__annotate_func__",
        "__annotations_cache__",
        "__classdictcell__",
        "__firstlineno__",
        "__slotnames__",
        "__static_attributes__",
    )
)
# The attribute that shows that a library generated parts of a class.
_MARKS = {"__attrs_props__": "attrs", "__pydantic_decorators__": "pydantic"}


class Blueprint:
    """The parts of one class. Collecting them does not change the class."""

    def __init__(self, cls: type) -> None:
        self.kind = "plain"
        """Which kind of empty class `cls_begin` creates."""
        self.layout: tuple[Any, ...] = (introspect.declared_slots(cls),)
        """The arguments for creating that kind, such as its slots."""
        self.generated: dict[str, tuple[Any, ...]] = {}
        """The arguments for each generator, such as `dataclass`, that adds to the class."""
        self.attributes = {
            name: value
            for name, value in introspect.namespace_of(cls).items()
            if name not in _INTERPRETER_STATE and not _comes_with_layout(cls, value)
        }
        """The attributes that neither the layout nor a generator recreates."""
        self.fields: dict[str, Any] = {}
        """For the edit check: settings that cannot change at run time, such as dataclass fields."""
        self.annotations = introspect.annotations_of(cls)

        if type(self.attributes.get("__module__")) is str:
            self.drop("__module__")
        if type(self.attributes.get("__annotations__")) is dict:
            self.drop("__annotations__")
        for describe in _describers(cls):
            describe(cls, self)

    def drop(self, *names: str) -> None:
        for name in names:
            self.attributes.pop(name, None)


def _comes_with_layout(cls: type, value: Any) -> bool:
    if type(value) in (MemberDescriptorType, GetSetDescriptorType):
        # From Python 3.15 all classes share one `__dict__` and one `__weakref__`, of `object`.
        return value.__objclass__ is cls or value.__name__ in ("__dict__", "__weakref__")
    return type(value).__name__ == "CField" and "ctypes" in type(value).__module__


def _describers(cls: type) -> list[Any]:
    from achar._objects.classes import abstract, dataclass, enums, records

    own = introspect.namespace_of(cls)
    applies = {
        enums.describe: isinstance(cls, enum.EnumType),
        records.describe_named_tuple: records.is_named_tuple(cls),
        records.describe_typed_dict: records.is_typed_dict(cls),
        abstract.describe_abc: isinstance(cls, abc.ABCMeta),
        abstract.describe_protocol: "_is_protocol" in own and abstract.protocol_base(cls),
        dataclass.describe: "__dataclass_params__" in own,
    }
    libraries = (library for mark, library in _MARKS.items() if mark in own)
    return [
        *(describe for describe, wanted in applies.items() if wanted),
        *(_libraries.hook(library, "classes").describe for library in libraries),
    ]
