"""Saves exceptions without calling their constructor, which may not accept their `args`."""

import copyreg
from collections.abc import Callable
from types import MemberDescriptorType, MethodDescriptorType
from typing import TYPE_CHECKING, Any

from achar._native.walk import Named, Recipe
from achar._objects import Reducer
from achar._objects.attributes import slots_of
from achar._objects.classes import introspect
from achar._objects.stdlib.fresh import FILL

if TYPE_CHECKING:
    from achar._objects.walk.session import Session

# Like the traceback and the cause, these describe the raising and are not saved.
_UNSAVED = ("__suppress_context__", "obj")
_CHAIN = ("__traceback__", "__context__", "__cause__", "__suppress_context__")
_PICKLING_HOOKS = ("__reduce__", "__reduce_ex__", "__getstate__", "__setstate__")


def reducer_for(cls: type) -> Reducer | None:
    constructors = (introspect.inherited(cls, name) for name in ("__new__", "__init__"))
    has_slots = any(map(introspect.declared_slots, cls.__mro__))
    return _reduce if has_slots or not all(map(introspect.is_native, constructors)) else None


def in_place_of(registered: Callable[[Any], Any], cls: type) -> Reducer | None:
    """Return a reducer to use instead of tblib's, which loses the fields of built-in exceptions.

    tblib registers it for every exception, to send tracebacks and causes. Pickles keep those.
    """
    if not issubclass(cls, BaseException):
        return None
    if not str(getattr(registered, "__module__", "")).startswith("tblib."):
        return None
    hooks = (introspect.inherited(cls, name) for name in _PICKLING_HOOKS)
    is_standard = all(type(hook) is MethodDescriptorType for hook in hooks)

    def reduce(error: BaseException, session: "Session") -> Any:
        if not session.is_pickle:
            return NotImplemented
        return _reduce(error, session, _CHAIN) if is_standard else registered(error)

    return reduce


def _reduce(error: BaseException, session: "Session", chain: tuple[str, ...] = ()) -> Recipe:
    cls = type(error)
    state = {"args": vars(BaseException)["args"].__get__(error)}
    state |= _builtin_fields(error) | slots_of(error) | vars(error)
    state |= {name: getattr(error, name) for name in chain}
    arguments: tuple[Any, ...] = (cls,)
    if isinstance(error, BaseExceptionGroup):
        arguments += state.pop("message"), Named("exceptions", state.pop("exceptions"))
    new = introspect.native(cls, "__new__")
    make = copyreg.__newobj__ if introspect.inherited(cls, "__new__") is new else new  # type: ignore[attr-defined]
    # BaseException.__setstate__ assigns each attribute, which a subclass may intercept.
    intercepts = not introspect.is_native(introspect.inherited(cls, "__setattr__")) or any(
        isinstance(introspect.inherited(cls, name), property) for name in state
    )
    if intercepts:
        return Recipe(make, arguments, (Named(None, state), None), setter=FILL)
    return Recipe(make, arguments, state)


def _builtin_fields(error: BaseException) -> dict[str, Any]:
    """Return `errno`, `filename`, `lineno` and the like, where they are set."""
    fields = {
        name: slot.__get__(error)
        for base in type(error).__mro__
        if base.__module__ == "builtins"
        for name, slot in vars(base).items()
        if type(slot) is MemberDescriptorType and name not in _UNSAVED
    }
    return {name: value for name, value in fields.items() if value is not None}
