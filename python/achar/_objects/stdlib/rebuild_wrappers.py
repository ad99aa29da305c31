"""What decorators return, when it is not a plain function."""

import functools
from typing import Any

from achar._code import edits, script
from achar._code.forwarding import forward
from achar._code.naming import attributes_of

__all__ = [
    "wrapper_cached",
    "wrapper_fill",
    "wrapper_proxy",
    "wrapper_proxy_fill",
    "wrapper_singleton",
]
UNTRUSTED: list[str] = []


def wrapper_cached(function: Any, maxsize: int | None, typed: bool) -> Any:
    return functools.lru_cache(maxsize, typed)(function)


def wrapper_fill(wrapper: Any, saved: dict[str, Any]) -> None:
    state = script.state_for(wrapper, saved)
    if state is None:
        return
    attributes_of(wrapper).update(state.get("__dict__", ()))
    for name, value in state.get("__slots__", {}).items():
        object.__setattr__(wrapper, name, value)
    for cls, handler in state.get("<handlers>", ()):
        wrapper.register(cls, handler)
    forward(wrapper)


def wrapper_singleton(name: str, copy: object) -> object:
    """The script's own object of that name if it is of the same class, or else the saved copy."""
    own = edits.script_object(name)
    return own if type(own) is type(copy) else copy


def wrapper_proxy(cls: type, base: str, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    """An instance of `cls`, set up as by the class of wrapt named `base`, and by no subclass."""
    import wrapt

    public = getattr(wrapt, base, wrapt.ObjectProxy)
    proxy = public.__new__(cls, *args, **keywords)
    public.__init__(proxy, *args, **keywords)
    return proxy


def wrapper_proxy_fill(proxy: Any, attributes: dict[str, Any]) -> None:
    """Sets attributes on the proxy itself, where `setattr` might pass them to what it wraps."""
    assign = getattr(type(proxy), "__self_setattr__", setattr)
    for name, value in attributes.items():
        assign(proxy, name, value)
    forward(proxy)
