"""Reducers for the objects of `typing` that pickle can save only by name."""

from typing import TYPE_CHECKING, Any

from achar._native.walk import Global, Named, Recipe
from achar._objects import Reducer
from achar._objects.functions import importability

if TYPE_CHECKING:
    from achar._objects.walk.session import Session

_VARIABLE = Global("achar._rebuild", "hint_variable")
_ALIAS = Global("achar._rebuild", "hint_alias")
_ALIAS_FILL = Global("achar._rebuild", "hint_alias_fill")
_FORWARD = Global("achar._rebuild", "hint_forward")

_FLAGS = ("covariant", "contravariant", "infer_variance")


def _home_of(hint: object) -> str:
    module: Any = getattr(hint, "__module__", None)
    is_named = isinstance(module, str) and module not in importability.SCRIPT_NAMES
    return module if is_named else "__main__"


def _evaluated(hint: object, name: str, default: Any = None) -> Any:
    """Get an attribute that may use undefined names, as the lazy bound in `def f[T: X]` may."""
    try:
        return getattr(hint, name, default)
    except NameError:
        return default


def _reduce_variable(variable: Any, session: "Session") -> Any:
    from achar._objects.classes import identity

    if name := importability.global_for(variable, session):
        return name
    options = {flag: True for flag in _FLAGS if getattr(variable, f"__{flag}__", False)}
    if (bound := _evaluated(variable, "__bound__")) not in (None, type(None)):
        options["bound"] = bound
    if hasattr(variable, "has_default") and variable.has_default():
        options["default"] = _evaluated(variable, "__default__", Any)
    constraints = _evaluated(variable, "__constraints__", ())
    stamp = None if session.is_fingerprint else identity.stamp(variable)
    names = type(variable).__name__, _home_of(variable), variable.__name__
    return Recipe(_VARIABLE, (*names, constraints, Named(None, options), stamp))


def _reduce_parameter_part(part: Any, session: "Session") -> Recipe:
    name = "kwargs" if type(part).__name__.endswith("Kwargs") else "args"
    return Recipe(getattr, (part.__origin__, name))


def _reduce_new_type(new_type: Any, session: "Session") -> Any:
    if name := importability.global_for(new_type, session):
        return name
    state = {"__module__": _home_of(new_type), "__qualname__": new_type.__qualname__}
    return Recipe(Global("typing", "NewType"), (new_type.__name__, new_type.__supertype__), state)


def _reduce_alias(alias: Any, session: "Session") -> Any:
    if name := importability.global_for(alias, session):
        return name
    heading = _home_of(alias), alias.__name__, alias.__type_params__
    value = Named("__value__", _evaluated(alias, "__value__", Any))
    if not _is_recursive(alias):
        return Recipe(_ALIAS, (*heading, (value,)))
    later: list[Any] = []
    return Recipe(_ALIAS, (*heading, later), (later, value), setter=_ALIAS_FILL)


def _is_recursive(alias: object) -> bool:
    from typing import get_args, get_origin

    reached = [alias]
    for hint in reached:
        if type(hint) is type(alias):
            parts = [_evaluated(hint, "__value__")]
        else:
            parts = hint if type(hint) is list else [get_origin(hint), *get_args(hint)]
        if any(part is alias for part in parts):
            return True
        reached += (part for part in parts if not any(part is known for known in reached))
    return False


def _reduce_forward(reference: Any, session: "Session") -> Recipe:
    """Save only the text: the rest is compiled code and a cached value."""
    module = reference.__forward_module__
    module = "__main__" if module in importability.SCRIPT_NAMES else module
    return Recipe(_FORWARD, (reference.__forward_arg__, module, reference.__forward_is_class__))


RULES: dict[str, Reducer] = {
    "annotationlib.ForwardRef": _reduce_forward,
    "typing.ForwardRef": _reduce_forward,
    "typing.NewType": _reduce_new_type,
    "typing.ParamSpec": _reduce_variable,
    "typing.ParamSpecArgs": _reduce_parameter_part,
    "typing.ParamSpecKwargs": _reduce_parameter_part,
    "typing.TypeAliasType": _reduce_alias,
    "typing.TypeVar": _reduce_variable,
    "typing.TypeVarTuple": _reduce_variable,
    "typing_extensions.TypeAliasType": _reduce_alias,
}
