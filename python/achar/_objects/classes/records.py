"""Saves named tuples and typed dicts as calls of their factories."""

import collections
import sys
import types
import typing
from importlib import import_module
from typing import TYPE_CHECKING, Any

from achar._objects.classes import introspect

if TYPE_CHECKING:
    from achar._objects.classes.blueprint import Blueprint

_FACTORIES = ("collections", "typing", "typing_extensions")


def is_named_tuple(cls: type) -> bool:
    """Whether `namedtuple` made this class itself, rather than one of its bases."""
    own = introspect.namespace_of(cls)
    return tuple in cls.__bases__ and "_fields" in own and "_field_defaults" in own


def is_field_constructor(new: object) -> bool:
    """Whether this is a `__new__` that `namedtuple` wrote."""
    return any("_tuple_new" in function.__globals__ for function in introspect.functions_in(new))


def describe_named_tuple(cls: Any, blueprint: "Blueprint") -> None:
    defaults = tuple(cls._field_defaults.values())
    if is_field_constructor(blueprint.attributes["__new__"]):
        defaults = cls.__new__.__defaults__ or ()
        blueprint.drop("__new__")
    for name, value in list(blueprint.attributes.items()):
        function = next(introspect.functions_in(value), None)
        if function and function.__globals__.get("__name__") in _FACTORIES:
            blueprint.drop(name)
    blueprint.drop(*cls._fields, "_fields", "_field_defaults", "__match_args__", "__slots__")
    if typing.Generic in cls.__bases__:
        blueprint.drop("__class_getitem__")
    blueprint.kind, blueprint.layout = "namedtuple", (cls._fields, defaults)
    blueprint.fields["fields"] = blueprint.layout


def begin_named_tuple(
    metaclass: type,
    name: str,
    bases: tuple[type, ...],
    module: str,
    fields: tuple[str, ...],
    defaults: tuple[Any, ...],
) -> type:
    factory: Any = collections.namedtuple
    cls = factory("Unnamed", fields, rename=True, defaults=defaults or None, module=module)
    cls.__name__ = name
    if typing.Generic in bases:
        cls.__bases__ = bases
        stand_in = _empty_class(name, module, typing.NamedTuple, is_generic=True)
        introspect.adopt(cls, stand_in, ("__class_getitem__",))
    return cls


def is_typed_dict(cls: type) -> bool:
    return type(cls).__name__ == "_TypedDictMeta" and type(cls).__module__ in _FACTORIES


def describe_typed_dict(cls: Any, blueprint: "Blueprint") -> None:
    """Keep only the documented attributes, such as `__required_keys__`, which imply the rest."""
    blueprint.kind, blueprint.layout = "typeddict", (type(cls).__module__,)
    blueprint.drop("__mutable_keys__", "__readonly_keys__", "__closed__", "__extra_items__")
    if read_only := getattr(cls, "__readonly_keys__", None):
        blueprint.attributes["__readonly_keys__"] = read_only
    if getattr(cls, "__closed__", None):
        blueprint.attributes["__closed__"] = True
    extra = getattr(cls, "__extra_items__", None)
    if extra is not None and extra is not getattr(_home_of(cls), "NoExtraItems", None):
        blueprint.attributes["__extra_items__"] = extra
    blueprint.generated["typeddict"] = ()
    blueprint.fields["required keys"] = cls.__required_keys__


def _home_of(cls: type) -> object:
    return sys.modules[type(cls).__module__]


def begin_typed_dict(
    metaclass: None, name: str, bases: tuple[type, ...], module: str, home: str
) -> type:
    return _empty_class(name, module, import_module(home).TypedDict, typing.Generic in bases)


def generate_typed_dict(cls: Any) -> None:
    if hasattr(cls, "__mutable_keys__"):
        cls.__mutable_keys__ = (
            cls.__required_keys__ | cls.__optional_keys__
        ) - cls.__readonly_keys__


def _empty_class(name: str, module: str, factory: Any, is_generic: bool) -> type:
    generic: Any = typing.Generic
    # Any parameter will do: the saved `__parameters__` replace it.
    bases = (factory, generic[typing.AnyStr]) if is_generic else (factory,)
    return types.new_class(name, bases, exec_body=lambda body: body.update(__module__=module))
