"""Reduces the proxies of wrapt, which refuse pickling and imitate what they wrap."""

import inspect
from types import FunctionType
from typing import TYPE_CHECKING, Any

import wrapt

from achar import _libraries
from achar._native.walk import Global, Named, Recipe
from achar._objects.functions import importability, reducers, wrapping

if TYPE_CHECKING:
    from achar._objects import Reducer
    from achar._objects.walk.session import Session

_FILL = Global("achar._rebuild", "wrapper_proxy_fill")
_PROXY = Global("achar._rebuild", "wrapper_proxy")

# The public classes that initialize a proxy, subclasses first.
_BASES = (
    "FunctionWrapper",
    "PartialCallableObjectProxy",
    "LazyObjectProxy",
    "AutoObjectProxy",
    "BaseObjectProxy",
    "ObjectProxy",
)


def reducer_for(cls: type) -> "Reducer | None":
    if not wrapping.is_proxy_class(cls):
        return None
    own = cls.__mro__[: cls.__mro__.index(getattr(wrapt, _base_of(cls)))]
    if any("__reduce_ex__" in vars(base) for base in own):
        return None
    if any("__reduce__" in vars(base) for base in own):
        # The __reduce_ex__ of wrapt 1 refuses without asking __reduce__.
        return lambda proxy, session: proxy.__reduce__()
    return _reduce_bound if issubclass(cls, wrapt.BoundFunctionWrapper) else _reduce_proxy


def _base_of(cls: type) -> str:
    return next(name for name in _BASES if issubclass(cls, getattr(wrapt, name, ())))


def _reduce_proxy(proxy: Any, session: "Session") -> Any:
    cls, base = type(proxy), _base_of(type(proxy))
    state = wrapping.proxy_state(proxy)
    args: tuple[Any, ...] = ()
    keywords: dict[str, Any] = {}
    if wrapping.is_unresolved(proxy):
        special = dict.fromkeys(name for name in vars(cls) if callable(vars(cls)[name]))
        keywords["interface"] = Recipe(type, ("Interface", (), special))
    else:
        if not wrapping.carries_state(proxy) and (
            found := importability.global_for(proxy, session)
        ):
            return found
        args = (Named("__wrapped__", _wrapped(proxy, session)),)
        if base == "LazyObjectProxy":
            base, state = "AutoObjectProxy", {**state, "__wrapped_get_called__": True}
    if base == "FunctionWrapper":
        args += Named("_self_wrapper", proxy._self_wrapper), proxy._self_enabled
    elif base == "PartialCallableObjectProxy":
        positional, keywords = _partial_arguments(proxy)
        args += positional
    elif base in ("AutoObjectProxy", "LazyObjectProxy"):
        cls = cls.__bases__[0]  # Each instance has a class of its own.
    copy = Recipe(_PROXY, (cls, base, Named(None, args), keywords), state, setter=_FILL)
    return _libraries.ask("proxies", "reference_to", proxy, copy, session) or copy


def _wrapped(proxy: Any, session: "Session") -> Any:
    """Return the wrapped object. A function is copied if attributes were set through the proxy."""
    wrapped = proxy.__wrapped__
    if type(wrapped) is FunctionType and vars(wrapped).keys() - {"__wrapped__"}:
        return reducers.copy_of(wrapped, session)
    return wrapped


def _partial_arguments(proxy: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
    try:
        return proxy._self_args, proxy._self_kwargs or {}
    except AttributeError:  # In the C class of wrapt 1 only the garbage collector sees them.
        import gc

        held = gc.get_referents(proxy)
        after = held[[id(one) for one in held].index(id(proxy.__wrapped__)) + 1 :]
        return after[0], after[1] if len(after) > 1 else {}


def _reduce_bound(bound: Any, session: "Session") -> Recipe:
    parent, instance = bound._self_parent, bound._self_instance
    owner = getattr(bound, "_self_owner", None) or type(instance)
    name = getattr(bound, "__name__", "")
    if inspect.getattr_static(owner, name, None) is parent and importability.global_for(
        owner, session
    ):
        return Recipe(getattr, (Named("__self__", owner if instance is None else instance), name))
    return Recipe(Recipe(getattr, (parent, "__get__")), (Named("__self__", instance), owner))
