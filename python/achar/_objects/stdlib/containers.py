"""Reducers for views of containers, named tuples, `frozendict`, `Struct` and `itertools.count`."""

import itertools
import struct
from collections import OrderedDict
from operator import getitem
from typing import TYPE_CHECKING, Any

from achar._errors import SaveError
from achar._native.walk import Global, Named, Recipe
from achar._objects import Reducer
from achar._objects.classes import introspect
from achar._objects.stdlib.fresh import base_in, remade

if TYPE_CHECKING:
    from achar._objects.walk.session import Session

_MEMORY_VIEW = Global("achar._rebuild", "std_memoryview")


def _reduce_dict_view(view: object, session: "Session") -> Recipe:
    kind, _, method = type(view).__name__.partition("_")
    owner = OrderedDict if kind == "odict" else dict
    return Recipe(getattr(owner, method), (Named("mapping", introspect.dict_behind(view)),))


def _reduce_mapping_proxy(proxy: object, session: "Session") -> Recipe:
    mapping = introspect.dict_behind(proxy)
    # The proxy may show a class's own dict, and those all have this key.
    classes: list[type] = [object] if type(mapping) is dict and "__doc__" in mapping else []
    for cls in classes:
        if introspect.dict_behind(introspect.namespace_of(cls)) is mapping:
            return Recipe(vars, (cls,))
        children: list[type] = type.__subclasses__(cls)
        classes += (each for each in children if each.__base__ is cls)
    return Recipe(type(proxy), (Named(None, mapping),))


def _reduce_frozen_dict(mapping: Any, session: "Session") -> Recipe:
    base = base_in(mapping, "builtins")
    return remade(mapping, base, (Named(None, dict(base.items(mapping))),))


def _reduce_memory_view(view: memoryview, session: "Session") -> Recipe:
    """Save a view of a bytearray as a view of that bytearray, and any other with a copy."""
    try:
        memoryview(bytes(view.itemsize)).cast(view.format)  # type: ignore[call-overload]
    except ValueError:
        raise SaveError(
            f"Python cannot make a memoryview of format {view.format!r} again; save the object "
            "that it shows, or its tobytes()."
        ) from None
    buffer: Any = view.obj
    start = _offset_in(buffer, view) if type(buffer) is bytearray and view.c_contiguous else None
    if start is None:
        start, buffer = 0, view.tobytes() if view.readonly else bytearray(view.tobytes())
    layout = start, view.nbytes, view.format, view.shape, view.readonly
    return Recipe(_MEMORY_VIEW, (Named("obj", buffer), *layout))


def _offset_in(buffer: bytearray, view: memoryview) -> int | None:
    if view.nbytes == len(buffer):
        return 0
    if view.readonly or not view.nbytes:
        return None
    from ctypes import addressof, c_char

    return addressof(c_char.from_buffer(view)) - addressof(c_char.from_buffer(buffer))


def _reduce_count(count: object, session: "Session") -> Any:
    """Parse the position from the repr, since Python 3.14 no longer pickles a `count`."""
    import ast

    try:
        numbers = ast.literal_eval(f"[{itertools.count.__repr__(count).partition('(')[2][:-1]}]")
    except ValueError:
        return NotImplemented
    return remade(count, itertools.count, tuple(numbers))


def named_tuple_reducer(cls: Any) -> Reducer | None:
    """Save a named tuple as pickle would, but name its fields for paths and tensor names."""
    import copyreg

    from achar._objects.classes.records import is_field_constructor

    if getattr(cls.__getnewargs__, "__module__", None) != "collections":
        return None
    makers: Any = copyreg
    names, has_dict = cls._fields, bool(cls.__dictoffset__)
    takes_fields = is_field_constructor(introspect.inherited(cls, "__new__"))

    def reduce(record: Any, session: "Session") -> Any:
        if len(record) != len(names):
            return NotImplemented
        fields = map(Named, names, tuple.__iter__(record))
        state = object.__getstate__(record) if has_dict else None
        if takes_fields:
            return Recipe(makers.__newobj__, (cls, *fields), state)
        # A subclass's own __new__ may take other arguments, and must not convert the values again.
        return Recipe(makers._reconstructor, (cls, tuple, Named(None, tuple(fields))), state)

    return reduce


RULES: dict[str, Reducer] = {
    **{
        f"builtins.{kind}_{method}": _reduce_dict_view
        for kind in ("dict", "odict")
        for method in ("keys", "values", "items")
    },
    "_struct.Struct": lambda packer, session: remade(packer, struct.Struct, (packer.format,)),
    "builtins.frozendict": _reduce_frozen_dict,
    "builtins.lazy_import": lambda lazy, session: Recipe(getitem, ((lazy.resolve(),), 0)),
    "builtins.mappingproxy": _reduce_mapping_proxy,
    "builtins.memoryview": _reduce_memory_view,
    "itertools.count": _reduce_count,
}
