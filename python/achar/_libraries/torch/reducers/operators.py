"""Reduces `torch.ops` and its operators by name, and non-importable custom operators by value."""

import sys
from typing import TYPE_CHECKING, Any

from achar._libraries.torch.internals import operators as internals
from achar._native.walk import Global, Named, Recipe
from achar._objects.functions import importability

if TYPE_CHECKING:
    from achar._objects import Reducer
    from achar._objects.walk.session import Session

_CUSTOM = Global("achar._rebuild", "operator_custom")
_REGISTER = Global("achar._rebuild", "operator_register")


def reducer_for(cls: type) -> "Reducer":
    return _reduce_custom if internals.is_custom(cls) else _reduce_operator


def _reduce_operator(operator: Any, session: "Session") -> Global:
    return Global("torch", internals.path_of(operator))


def _reduce_custom(custom: Any, session: "Session") -> Global | Recipe:
    function = internals.function_of(custom)
    module, qualname = function.__module__, function.__qualname__
    importable = importability.goes_by_name(module, session)
    if importable and importability.look_up(sys.modules[module], qualname) is custom:
        return Global(module, qualname)
    name, keywords = internals.definition_of(custom)
    arguments = (name, Named(None, function), keywords)
    return Recipe(_CUSTOM, arguments, internals.registrations_of(custom), setter=_REGISTER)
