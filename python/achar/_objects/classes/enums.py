"""Saves an enum's names and values, from which the loader's `enum` makes the members."""

import enum
from typing import TYPE_CHECKING, Any

from achar._objects.attributes import instance_dict
from achar._objects.classes import introspect, plain

if TYPE_CHECKING:
    from achar._objects.classes.blueprint import Blueprint

_HOOKS = ("_generate_next_value_", "_missing_", "_numeric_repr_")
_FORMATTERS = ("__repr__", "__str__", "__format__")
_MEMBER_STATE = ("_value_", "_name_", "_sort_order_", "_inverted_", "__objclass__")


def describe(cls: Any, blueprint: "Blueprint") -> None:
    members = cls.__members__
    blueprint.drop(*members, "__new__")
    blueprint.drop(*[k for k, v in blueprint.attributes.items() if _is_generated(k, v)])
    values = {name: (member._value_, _arguments(member)) for name, member in members.items()}
    boundary = cls._boundary_.name if issubclass(cls, enum.Flag) else None
    blueprint.kind, blueprint.layout = "enum", (values, boundary)
    extras = {
        name: {key: value for key, value in vars(member).items() if key not in _MEMBER_STATE}
        for name, member in members.items()
    }
    if any(extras.values()):
        blueprint.generated["members"] = (extras,)
    blueprint.fields |= {name: value for name, (value, _) in values.items()}


def _is_generated(name: str, value: object) -> bool:
    """Whether `enum` put this in the class. It reserves names like `_this_` for its tables."""
    function = next(introspect.functions_in(value), None)
    if name[0] == name[-1] == "_" and name[1:2] != "_" and name not in _HOOKS:
        return not name.startswith("_repr_")
    if type(value) is enum.property or name in _FORMATTERS:
        return False
    return function is not None and function.__module__ == "enum"


def _arguments(member: Any) -> tuple[Any, ...]:
    """Return the arguments for `__new__` of the enum's mixed-in data type, to make this member."""
    data_type = type(member)._member_type_
    if data_type.__new__ is object.__new__:
        return ()
    if hasattr(data_type, "__getnewargs__"):
        return data_type.__getnewargs__(member)
    if data_type.__reduce__ is not object.__reduce__:
        return data_type.__reduce__(member)[1]
    return ()


class _NoSubclassHook:
    """A first base that keeps the `__init_subclass__` of the others from running."""

    def __init_subclass__(cls) -> None:
        pass


def begin(
    metaclass: Any,
    name: str,
    bases: tuple[type, ...],
    module: str,
    values: dict[str, tuple[Any, tuple[Any, ...]]],
    boundary: str | None,
) -> type:
    pending = iter(values.values())

    def make_member(cls: Any, *_: object) -> object:
        value, arguments = next(pending)
        member = cls._member_type_.__new__(cls, *arguments)
        if issubclass(cls, list | dict | set):
            introspect.native(cls, "__init__")(member, value)
        instance_dict(member)["_value_"] = value
        return member

    guarded = (_NoSubclassHook, *bases) if any(map(plain.has_subclass_hook, bases)) else bases
    body = enum.EnumType.__prepare__(name, guarded)
    body["__module__"] = module
    body["__new__"] = make_member
    body["__init__"] = lambda *_: None
    body["__setattr__"] = object.__setattr__  # The data type may be frozen.
    for position, key in enumerate(values):
        body[key] = position
    options: Any = {"boundary": enum.FlagBoundary[boundary]} if boundary else {}
    cls = enum.EnumType.__new__(metaclass, name, guarded, body, **options)
    for temporary in ("__new_member__", "__init__", "__setattr__"):
        introspect.discard(cls, temporary)
    if guarded is not bases:
        vars(type)["__bases__"].__set__(cls, bases)
    return cls


def generate_members(cls: Any, extras: dict[str, dict[str, Any]]) -> None:
    for name, attributes in extras.items():
        instance_dict(cls.__members__[name]).update(attributes)
