"""Saves attributes that a standard `__reduce__` drops, as on a subclass of `Path` or `Random`."""

from functools import partial
from operator import getitem
from typing import TYPE_CHECKING, Any

from achar._native.walk import Named, Recipe
from achar._objects import Reducer
from achar._objects.attributes import definer, instance_dict, slots_of
from achar._objects.stdlib.fresh import FILL

if TYPE_CHECKING:
    from achar._objects.walk.session import Session

# The classes that drop attributes, by top-level package and name, each with those that it keeps.
_DROPS_ATTRIBUTES = {
    **{f"datetime.{name}": () for name in ("date", "datetime", "time", "timedelta")},
    **dict.fromkeys(("collections.Counter", "decimal.Decimal", "fractions.Fraction"), ()),
    "pathlib.PurePath": (),
    "random.Random": ("gauss_next",),
}
_PICKLING = ("__reduce__", "__reduce_ex__", "__getstate__", "__setstate__")


def reducer_for(cls: type) -> Reducer | None:
    base = next((base for base in cls.__mro__ if _name_of(base) in _DROPS_ATTRIBUTES), None)
    if base is None or any(definer(cls, name) not in (None, *base.__mro__) for name in _PICKLING):
        return None
    # Slots of classes in the same package, such as `PosixPath`, are caches and are not saved.
    family = [one for one in cls.__mro__ if _package_of(one) == _package_of(base)]
    if cls in family and not cls.__dictoffset__:
        return None
    slots = (name for one in family for name in vars(one).get("__slots__", ()))
    return partial(_reduce, {*_DROPS_ATTRIBUTES[_name_of(base)], *slots})


def _name_of(cls: type) -> str:
    return f"{_package_of(cls)}.{cls.__name__}"


def _package_of(cls: type) -> str:
    return str(cls.__module__).partition(".")[0]


def _reduce(internal: set[str], obj: Any, session: "Session") -> Any:
    attributes = instance_dict(obj) | slots_of(obj)
    dropped = {name: value for name, value in attributes.items() if name not in internal}
    if not dropped:
        return NotImplemented
    # Its own recipe may already have a state, so nest that recipe and add a second state outside.
    bare = Named(None, Recipe(*obj.__reduce_ex__(5)))
    return Recipe(getitem, (Named(None, (bare,)), 0), (Named(None, dropped), None), setter=FILL)
