"""Saves an attrs class as its fields and options. attrs generates the methods again at load.

Before version 25.4 attrs did not record the options, so such a class is saved with its methods.
"""

import inspect
from typing import TYPE_CHECKING, Any

from achar._objects.classes import introspect

if TYPE_CHECKING:
    from achar._objects.classes.blueprint import Blueprint

_TABLES = ("__attrs_attrs__", "__attrs_props__")
_FIELD_OPTIONS = ("default", "validator", "repr", "hash", "init", "converter", "kw_only", "alias")
_HOOKS = ("__attrs_pre_init__", "__attrs_post_init__")


def describe(cls: Any, blueprint: "Blueprint") -> None:
    methods = sorted(k for k, v in blueprint.attributes.items() if _is_generated(k, v))
    blueprint.drop(*methods, *_TABLES)
    made = cls.__attrs_props__
    caches_hash = made.hashability.name == "HASHABLE_CACHED"
    inherits_slots = any(introspect.declared_slots(base) for base in cls.__mro__)
    options = {
        "auto_exc": made.is_exception,
        "slots": made.is_slotted or (inherits_slots and not caches_hash),
        "frozen": made.is_frozen,
        "init": made.added_init,
        "repr": made.added_repr,
        "str": made.added_str,
        "eq": made.added_eq,
        "order": made.added_ordering,
        "unsafe_hash": made.is_hashable,
        "cache_hash": caches_hash,
        "getstate_setstate": made.added_pickling,
        "on_setattr": made.on_setattr_hook,
    }
    fields = {field.name: _describe_field(field) for field in cls.__attrs_attrs__}
    # attrs looks only at whether each hook exists and takes arguments.
    hooks = {
        name: len(inspect.signature(getattr(cls, name)).parameters) > 1
        for name in _HOOKS
        if getattr(cls, name, None)
    }
    wanted = tuple(name for name in methods if name != "__replace__")
    blueprint.generated["attrs"] = (options, fields, wanted, hooks)
    blueprint.fields["attrs options"] = options
    for name, (_, _, settings) in fields.items():
        blueprint.fields[name] = settings


def _is_generated(name: str, value: object) -> bool:
    if name == "__getattr__" or not inspect.isfunction(value):  # It holds cached properties.
        return False
    generated = value.__code__.co_filename.startswith("<attrs generated")
    return generated or value.__globals__.get("__name__") == "attr._make"


def _describe_field(field: Any) -> tuple[bool, Any, dict[str, Any]]:
    settings = {name: getattr(field, name) for name in _FIELD_OPTIONS} | {
        "eq": field.eq_key or field.eq,
        "order": field.order_key or field.order,
        "on_setattr": field.on_setattr,
        "metadata": dict(field.metadata),
    }
    return field.inherited, field.type, settings


def generate(
    cls: type,
    options: dict[str, Any],
    fields: dict[str, tuple[bool, Any, dict[str, Any]]],
    methods: tuple[str, ...],
    hooks: dict[str, bool],
) -> None:
    """Generate the methods of `cls`. `fields` includes inherited ones: a base may be incomplete."""
    import attr

    namespace = {
        name: (lambda self, *args, **keywords: None) if takes_arguments else (lambda self: None)
        for name, takes_arguments in hooks.items()
    }
    bare = introspect.stand_in_for(cls, namespace, Exception if options["auto_exc"] else object)
    these = {name: attr.ib(type=hint, **settings) for name, (_, hint, settings) in fields.items()}
    stand_in: Any = attr.s(bare, these=these, **options)
    made = stand_in.__attrs_attrs__
    stand_in.__attrs_attrs__ = type(made)(
        field.evolve(inherited=fields[field.name][0]) for field in made
    )
    introspect.adopt(cls, stand_in, (*_TABLES, *methods, "__replace__"))
