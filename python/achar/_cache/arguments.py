"""Names a call's arguments, so that `f(1)` and `f(x=1)` have the same key."""

import inspect
from functools import lru_cache
from types import CodeType, FunctionType
from typing import Any

_VARIADIC = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS


def by_name(
    function: Any, args: tuple[Any, ...], keywords: dict[str, Any], ignore: tuple[str, ...]
) -> dict[str, Any]:
    """Return the arguments and defaults, without those in `ignore`."""
    try:
        arguments, rest = _bound(function, args, keywords)
    except (TypeError, ValueError):  # There is no signature, or the call is about to fail.
        arguments, rest = {"*": args, "**": keywords}, "**"
    if rest:
        arguments[rest] = {name: one for name, one in arguments[rest].items() if name not in ignore}
    return {name: one for name, one in arguments.items() if name not in ignore}


def check_names(function: Any, ignore: tuple[str, ...]) -> None:
    try:
        parameters = inspect.signature(function).parameters
    except (TypeError, ValueError):
        return
    takes_any = any(one.kind is one.VAR_KEYWORD for one in parameters.values())
    for name in ignore:
        if name not in parameters and not takes_any:
            raise ValueError(f"ignore names {name!r}, which is no parameter of {function!r}")


def _bound(
    function: Any, args: tuple[Any, ...], keywords: dict[str, Any]
) -> tuple[dict[str, Any], str | None]:
    """Return the arguments, and the name of the one that collects other keywords."""
    if type(function) is FunctionType:  # Python binds several times as fast as `inspect`.
        code = _binder(function.__code__)
        binder = FunctionType(code, {}, None, function.__defaults__)
        binder.__kwdefaults__ = function.__kwdefaults__
        rest = code.co_varnames[-1] if code.co_flags & inspect.CO_VARKEYWORDS else None
        return dict(binder(*args, **keywords)), rest
    # A wrapper may pass on other arguments than it was given.
    signature = inspect.signature(function, follow_wrapped=False)
    bound = signature.bind(*args, **keywords)
    bound.apply_defaults()
    parameters = signature.parameters.values()
    return bound.arguments, next((p.name for p in parameters if p.kind is p.VAR_KEYWORD), None)


@lru_cache(maxsize=1024)
def _binder(code: CodeType) -> CodeType:
    """Return code with the same parameters, which returns them."""
    count = code.co_argcount + code.co_kwonlyargcount + (code.co_flags & _VARIADIC).bit_count()
    return _own_locals.__code__.replace(
        co_argcount=code.co_argcount,
        co_posonlyargcount=code.co_posonlyargcount,
        co_kwonlyargcount=code.co_kwonlyargcount,
        co_flags=_own_locals.__code__.co_flags | code.co_flags & _VARIADIC,
        co_nlocals=count,
        co_varnames=code.co_varnames[:count],
    )


def _own_locals() -> dict[str, Any]:
    return locals()
