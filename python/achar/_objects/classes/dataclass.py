"""Saves a dataclass's fields and options. The loader's `dataclass` writes the methods."""

import inspect
from typing import TYPE_CHECKING, Any, ClassVar

from achar._objects.classes import introspect

if TYPE_CHECKING:
    from achar._objects.classes.blueprint import Blueprint

_OPTIONS = ("init", "repr", "eq", "order", "unsafe_hash", "frozen")
_FIELD_OPTIONS = ("default", "default_factory", "init", "repr", "hash", "compare", "kw_only", "doc")
_TABLES = ("__dataclass_fields__", "__dataclass_params__")


def describe(cls: Any, blueprint: "Blueprint") -> None:
    methods = tuple(sorted(k for k, v in blueprint.attributes.items() if _is_generated(v)))
    blueprint.drop(*methods, *_TABLES)
    # The generated docstring is the signature, which may contain memory addresses. From 3.15 on,
    # a descriptor stands for it until it is first read.
    doc = blueprint.attributes.get("__doc__")
    is_signature = str(doc).startswith(f"{cls.__name__}(") and str(doc).endswith(")")
    if is_signature or type(doc).__module__ == "dataclasses":
        blueprint.drop("__doc__")
        methods += ("__doc__",)
    options = {name: getattr(cls.__dataclass_params__, name) for name in _OPTIONS}
    fields = {name: _describe_field(field) for name, field in cls.__dataclass_fields__.items()}
    blueprint.generated["dataclass"] = (
        options,
        fields,
        tuple(name for name in methods if name != "__replace__"),
        hasattr(cls, "__post_init__"),
    )
    blueprint.fields["dataclass options"] = options
    for name, (role, _, settings) in fields.items():
        blueprint.fields[name] = role, settings


def _is_generated(value: object) -> bool:
    if not inspect.isfunction(value):
        return False
    function = getattr(value, "__wrapped__", value)
    code = getattr(function, "__code__", value.__code__)
    return value.__module__ == "dataclasses" or code.co_qualname.startswith("__create_fn__.")


def _describe_field(field: Any) -> tuple[str, Any, dict[str, Any]]:
    role = {"_FIELD_CLASSVAR": "class", "_FIELD_INITVAR": "init"}.get(repr(field._field_type))
    return role or "field", field.type, {} if role == "class" else settings_of(field)


def settings_of(field: Any) -> dict[str, Any]:
    """Return the arguments of `dataclasses.field` that recreate `field`."""
    from dataclasses import MISSING

    settings = {name: getattr(field, name, None) for name in _FIELD_OPTIONS}
    if settings["doc"] is None:
        del settings["doc"]
    if field.metadata:
        settings["metadata"] = dict(field.metadata)
    # A class that has been through cloudpickle has copies of `MISSING`.
    return {name: value for name, value in settings.items() if type(value) is not type(MISSING)}


def generate(
    cls: type,
    options: dict[str, bool],
    fields: dict[str, tuple[str, Any, dict[str, Any]]],
    methods: tuple[str, ...],
    has_post_init: bool,
) -> None:
    """Apply `dataclass`. `fields` includes inherited ones, since a base may still be loading."""
    import dataclasses

    marks = {"class": ClassVar, "init": dataclasses.InitVar}
    annotations = {name: marks.get(role, hint) for name, (role, hint, _) in fields.items()}
    stand_in: Any = introspect.stand_in_for(cls, {"__annotations__": annotations})
    if has_post_init:
        stand_in.__post_init__ = None
    known = inspect.signature(dataclasses.field).parameters
    for name, (role, _, settings) in fields.items():
        if role != "class":
            field = dataclasses.field(**{k: v for k, v in settings.items() if k in known})
            setattr(stand_in, name, field)
    has_slots = "__slots__" in introspect.namespace_of(cls)
    stand_in = dataclasses.dataclass(stand_in, slots=has_slots, **options)
    for name, (_, hint, _) in fields.items():
        stand_in.__dataclass_fields__[name].type = hint
    introspect.adopt(cls, stand_in, (*_TABLES, *methods, "__replace__"))
