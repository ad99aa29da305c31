"""Makes recipes that rebuild an object, or an instance of a subclass, by a public constructor."""

import copyreg
import functools
import sys
from collections.abc import Collection
from typing import Any

from achar._native.walk import Global, Named, Recipe
from achar._objects.attributes import definer, instance_dict, slots_of

CONSTRUCT = Global("achar._rebuild", "std_construct")
FILL = Global("achar._rebuild", "std_fill")


def remade(
    obj: object,
    base: type,
    arguments: tuple[Any, ...] = (),
    keywords: dict[str, Any] | None = None,
    *,
    attributes: dict[str, Any] | None = None,
    internal: Collection[str] = (),
    contents: Any = None,
    pairs: Any = None,
) -> Recipe:
    """Return a recipe for `base(*arguments, **keywords)` with the class and attributes of `obj`.

    `attributes` replaces those of `obj`. `internal` names those that the constructor makes, which
    are not saved. `contents` is passed to `std_fill`.
    """
    state = {
        **(attributes or instance_dict(obj)),
        **(slots_of(obj) if type(obj) is not base else {}),
    }
    extras = {name: value for name, value in state.items() if name not in internal}
    make: Any = _public_name(base)
    if type(obj) is not base or keywords:
        arguments = type(obj), make, Named(None, arguments), Named(None, keywords or {})
        make = CONSTRUCT
    if not extras and contents is None:
        return Recipe(make, arguments, pairs=pairs)
    filling = Named(None, extras), Named(None, contents)
    return Recipe(make, arguments, filling, pairs=pairs, setter=FILL)


def call_with(function: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Recipe:
    """Return a recipe for a partial of `function`, since a recipe cannot pass keywords itself."""
    state = function, Named("args", arguments), Named("keywords", keywords), None
    return Recipe(functools.partial, (function,), state)


def _public_name(cls: type) -> Any:
    """Return the public name of a class, such as `queue.SimpleQueue` for `_queue.SimpleQueue`."""
    home = {"_weakrefset": "weakref", "_thread": "threading"}.get(cls.__module__, cls.__module__)
    home = home.lstrip("_").partition(".")[0]
    is_there = getattr(sys.modules.get(home), cls.__name__, None) is cls
    return Global(home, cls.__name__) if is_there else cls


def base_in(obj: object, *packages: str) -> Any:
    """Return the first class in the MRO of `obj` that one of these packages defines."""
    classes = type(obj).__mro__
    return next(cls for cls in classes if str(cls.__module__).partition(".")[0] in packages)


def plainly(obj: object) -> Recipe:
    """Return what pickle would write for `obj` if its class had no `__getstate__`."""
    blank = copyreg.__newobj__  # type: ignore[attr-defined]
    return Recipe(blank, (type(obj),), object.__getstate__(obj))


def pickles_like(cls: type, *bases: str) -> bool:
    """Whether all of the pickling methods of `cls` come from `object` or from one of these."""
    methods = "__reduce__", "__reduce_ex__", "__getstate__", "__setstate__"
    owners = {owner.__name__ for name in methods if (owner := definer(cls, name))} - {"object"}
    return owners.issubset(bases) and bool(owners) == bool(bases)
