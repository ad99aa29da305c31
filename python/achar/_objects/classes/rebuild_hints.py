"""Rebuilds type variables, aliases and forward references with the loader's own `typing`."""

import sys
import typing
from collections.abc import Sequence
from typing import Any

from achar._errors import LoadError
from achar._objects.classes import identity
from achar._objects.load_context import forward

_INTRODUCED = {"infer_variance": (3, 12), "default": (3, 13)}
_STARS = {"TypeVar": "", "TypeVarTuple": "*", "ParamSpec": "**"}


def hint_variable(
    kind: str,
    module: str,
    name: str,
    constraints: tuple[Any, ...],
    options: dict[str, Any],
    stamp: identity.Stamp,
) -> Any:
    """Make a type variable. Options that this Python lacks are dropped: only checkers read them."""
    with identity.lock:
        if (variable := identity.look_up(stamp)) is not None:
            return variable
        known = {k: v for k, v in options.items() if sys.version_info >= _INTRODUCED.get(k, ())}
        variable = getattr(typing, kind)(name, *constraints, **known)
        variable.__module__ = module
        identity.register(variable, stamp)
    forward(variable)
    return variable


def hint_forward(text: str, module: str | None, is_class: bool) -> Any:
    return typing.ForwardRef(text, module=module, is_class=is_class)


def hint_alias(module: str, name: str, parameters: tuple[Any, ...], value: Sequence[Any]) -> Any:
    """Make a type alias for `value[0]`. If it is recursive, `hint_alias_fill` adds that later."""
    # An alias takes its module from the frame that makes it.
    scope: dict[str, Any] = {"__name__": module}
    if value:
        scope |= {"make": _alias_class(name), "arguments": (name, value[0]), "given": parameters}
        return eval("make(*arguments, type_params=given)", scope)
    if sys.version_info < (3, 12):
        raise LoadError(f"the recursive type alias {name} needs Python 3.12 or later")

    def evaluate(*own: Any) -> Any:
        renamed = dict(zip(parameters, own, strict=True))
        used = getattr(value[0], "__parameters__", ()) if own else ()
        return value[0][tuple(renamed.get(old, old) for old in used)] if used else value[0]

    # Only the `type` statement makes an alias whose value is evaluated lazily.
    declared = ", ".join(_STARS[type(p).__name__] + p.__name__ for p in parameters)
    passed = ", ".join(parameter.__name__ for parameter in parameters)
    scope["_evaluate"] = evaluate
    exec(f"type {name}{declared and f'[{declared}]'} = _evaluate({passed})", scope)
    return scope[name]


def hint_alias_fill(alias: Any, state: tuple[list[Any], Any]) -> None:
    holder, value = state
    holder.append(value)


def _alias_class(name: str) -> Any:
    if hasattr(typing, "TypeAliasType"):
        return typing.TypeAliasType
    try:
        from typing_extensions import TypeAliasType
    except ImportError:
        raise LoadError(
            f"the type alias {name} needs Python 3.12 or later, or typing_extensions"
        ) from None
    return TypeAliasType
