"""Reads and changes a class without running its metaclass or any other hook."""

import gc
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from types import BuiltinFunctionType, FunctionType, WrapperDescriptorType
from typing import Any

from achar._objects.functions import wrapping
from achar._objects.functions.importability import SCRIPT_NAMES

namespace_of = vars(type)["__dict__"].__get__
"""Return a class's own `__dict__`, even if its metaclass overrides that."""

_HEAP_TYPE = 1 << 9


def is_heap_type(cls: type) -> bool:
    return bool(cls.__flags__ & _HEAP_TYPE)


def module_of(cls: type) -> str:
    module = namespace_of(cls).get("__module__")
    return module if isinstance(module, str) and module not in SCRIPT_NAMES else "__main__"


def inherited(cls: type, name: str, default: Any = None) -> Any:
    """Look up `name` along the MRO, without calling a descriptor."""
    for base in cls.__mro__:
        if name in (namespace := namespace_of(base)):
            return namespace[name]
    return default


def is_native(method: object) -> bool:
    return type(method) in (BuiltinFunctionType, WrapperDescriptorType)


def native(cls: type, name: str) -> Any:
    """Return the first implementation of a special method in the MRO that is written in C."""
    methods = (namespace_of(base).get(name) for base in cls.__mro__)
    return next(filter(is_native, methods))


def declared_slots(cls: type) -> tuple[str, ...] | None:
    slots = namespace_of(cls).get("__slots__")
    if slots is None:
        return None
    if isinstance(slots, str):
        return (slots,)
    return tuple(sorted(slots) if isinstance(slots, set | frozenset) else slots)


def annotations_of(cls: type) -> dict[str, Any]:
    """Return the class's own annotations. Lazy ones are evaluated as far as they can be."""
    own = namespace_of(cls)
    for name in ("__annotations__", "__annotations_cache__"):
        if type(own.get(name)) is dict:
            return dict(own[name])
    if sys.version_info >= (3, 14):
        from annotationlib import Format, call_annotate_function

        if annotate := own.get("__annotate_func__") or own.get("__annotate__"):
            try:
                return call_annotate_function(annotate, Format.VALUE, owner=cls)
            except Exception:  # They may use names that are imported only for type checkers.
                return call_annotate_function(annotate, Format.FORWARDREF, owner=cls)
    return {}


def annotate(cls: type, annotations: dict[str, Any]) -> None:
    if sys.version_info >= (3, 14):
        from annotationlib import Format, annotations_to_string

        def answer(format: int, /) -> dict[str, Any]:
            as_text = format == Format.STRING
            return annotations_to_string(annotations) if as_text else dict(annotations)

        vars(type)["__annotate__"].__set__(cls, answer)
    else:
        assign(cls, "__annotations__", annotations)


def assign(cls: type, name: str, value: object) -> None:
    """Store an attribute as the class body would, bypassing the metaclass."""
    metaclass = type(cls)
    store = native(metaclass, "__setattr__")
    if hasattr(type(inherited(metaclass, name)), "__set__"):
        dict_behind(namespace_of(cls))[name] = value
        store(cls, "__achar__", None)  # Any assignment empties the attribute cache.
        discard(cls, "__achar__")
    else:
        store(cls, name, value)


def discard(cls: type, name: str) -> None:
    if name in namespace_of(cls):
        native(type(cls), "__delattr__")(cls, name)


def reorder(cls: type, names: tuple[str, ...]) -> None:
    """Move these attributes to the end of the class's dict, in this order."""
    namespace = dict_behind(namespace_of(cls))
    for name in names:
        if name in namespace:
            namespace[name] = namespace.pop(name)


def dict_behind(view: object) -> Any:
    """Return the mapping behind a mapping proxy or a dict view."""
    return gc.get_referents(view)[0]


def adopt(cls: type, stand_in: type, names: tuple[str, ...]) -> None:
    """Move attributes that a library generated on `stand_in` to `cls`, and fix their closures."""
    made = namespace_of(stand_in)
    for name in names:
        if name not in made:
            continue
        for function in functions_in(made[name]):
            for cell in function.__closure__ or ():
                with suppress(ValueError):
                    held = cell.cell_contents
                    if isinstance(held, type) and "__achar_stand_in__" in namespace_of(held):
                        cell.cell_contents = cls
        assign(cls, name, made[name])


def stand_in_for(cls: type, namespace: Mapping[str, Any], base: type = object) -> type:
    """Make a bare class of the same name, on which a decorator can run without calling hooks."""
    names = {"__module__": module_of(cls), "__qualname__": cls.__qualname__}
    return type(cls.__name__, (base,), {**names, **namespace, "__achar_stand_in__": True})


def functions_in(attribute: object) -> Iterator[FunctionType]:
    """Iterate over the functions behind a method, property or other descriptor, outermost first."""
    is_code = callable(attribute) or hasattr(type(attribute), "__get__")
    return iter(wrapping.functions_in(attribute) if is_code else ())
