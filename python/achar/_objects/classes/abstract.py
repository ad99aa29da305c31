"""Saves and rebuilds abstract base classes and protocols."""

import abc
import sys
import types
from typing import TYPE_CHECKING, Any

from achar._objects.classes import introspect

if TYPE_CHECKING:
    from achar._objects.classes.blueprint import Blueprint

_TYPING = ("typing", "typing_extensions")
_PROTOCOL_FLAGS = (
    "_is_protocol",
    "_is_runtime_protocol",
    "__callable_proto_members_only__",
    "__non_callable_proto_members__",
    "__protocol_attrs__",
)
_PROTOCOL_HOOKS = ("__init__", "__subclasshook__")


def describe_abc(cls: type, blueprint: "Blueprint") -> None:
    abstract = blueprint.attributes.get("__abstractmethods__", ())
    blueprint.drop("_abc_impl", "__abstractmethods__")
    # No public function lists what was given to `register`.
    references = abc._get_dump(cls)[0]  # type: ignore[attr-defined]
    registered = [known for reference in references if (known := reference()) is not None]
    registered.sort(key=lambda known: (introspect.module_of(known), known.__qualname__))
    blueprint.generated["abc"] = (tuple(sorted(abstract)), tuple(registered))


def prepare_abc(cls: type) -> None:
    """Give a class its own ABC registry, as `ABCMeta.__new__` would have."""
    introspect.assign(cls, "_abc_impl", vars(abc.ABCMeta("Empty", (), {}))["_abc_impl"])


def generate_abc(cls: Any, abstract: tuple[str, ...], registered: tuple[type, ...]) -> None:
    vars(type)["__abstractmethods__"].__set__(cls, frozenset(abstract))
    for known in registered:
        abc.ABCMeta.register(cls, known)


def protocol_base(cls: type) -> Any:
    for base in cls.__mro__:
        if base.__name__ == "Protocol" and base.__module__ in _TYPING:
            return base
    return None


def describe_protocol(cls: type, blueprint: "Blueprint") -> None:
    own = introspect.namespace_of(cls)
    blueprint.drop(*_PROTOCOL_FLAGS)
    for name in _PROTOCOL_HOOKS:
        if any(hook.__module__ in _TYPING for hook in introspect.functions_in(own.get(name))):
            blueprint.drop(name)
    # Instantiating a subclass of a protocol copies the inherited __init__ into that subclass.
    bases = map(introspect.namespace_of, cls.__mro__[1:])
    if any(own.get("__init__") is base.get("__init__") for base in bases):
        blueprint.drop("__init__")
    checkable = bool(getattr(cls, "_is_runtime_protocol", False))
    blueprint.generated["protocol"] = (bool(own["_is_protocol"]), checkable)


def generate_protocol(cls: type, is_protocol: bool, checkable: bool) -> None:
    base = protocol_base(cls)
    own = introspect.namespace_of(cls)
    members: dict[str, Any] = {}
    if is_protocol:
        annotations: dict[str, Any] = {}
        for ancestor in reversed(cls.__mro__[: cls.__mro__.index(base)]):
            annotations |= introspect.annotations_of(ancestor)
            for name, value in introspect.namespace_of(ancestor).items():
                if _is_member(name):
                    members[name] = _dummy_for(value)
        members["__annotations__"] = annotations
    stand_in = types.new_class(cls.__name__, (base,), exec_body=lambda body: body.update(members))
    if checkable:
        sys.modules[base.__module__].runtime_checkable(stand_in)
    if not is_protocol:
        stand_in = types.new_class(cls.__name__, (stand_in,))
    missing = tuple(name for name in _PROTOCOL_HOOKS if name not in own)
    introspect.adopt(cls, stand_in, _PROTOCOL_FLAGS + missing)


def _is_member(name: str) -> bool:
    machinery = ("__dict__", "__weakref__", "__slots__", "__orig_bases__", "__parameters__")
    return not (
        name in (*_PROTOCOL_FLAGS, *_PROTOCOL_HOOKS, *machinery)
        or name.startswith(("_abc_", "__annotat", "__abstractmethods__"))
    )


def _dummy_for(value: object) -> object:
    """Swap a descriptor for an equally callable dummy, so `__set_name__` does not rebind it."""
    if not hasattr(type(value), "__set_name__"):
        return value
    return len if callable(value) else 0
