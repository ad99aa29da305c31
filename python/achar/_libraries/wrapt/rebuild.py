"""Rebuilds the proxies of wrapt."""

from typing import Any

import wrapt

from achar._objects.load_context import forward


def wrapper_proxy(cls: type, base: str, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    """Make a `cls`, running only the constructor of the wrapt class named `base`."""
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
