"""Reduces the functions that NumPy makes of Python's."""

import gc
from typing import TYPE_CHECKING, Any

import numpy as np

from achar._native.walk import Global, Named, Recipe
from achar._objects.stdlib.fresh import call_with

if TYPE_CHECKING:
    from achar._objects.walk.session import Session

_FROM_FUNCTION = Global("numpy", "frompyfunc")


def reduce_vectorized(function: Any, session: "Session") -> Any:
    """Leave out the ufuncs that calls have cached."""
    make, arguments, state, *rest = function.__reduce_ex__(5)
    if type(state) is not dict or not state.get("_ufunc"):
        return NotImplemented
    return make, arguments, {**state, "_ufunc": {}}, *rest


def reduce_ufunc(ufunc: np.ufunc) -> Recipe | None:
    """Save a result of `frompyfunc` as that call. Return `None` for any other ufunc."""
    if not ufunc.__name__.endswith(" (vectorized)"):
        return None
    # NumPy shows the function, and whether an identity was given, only to the collector.
    held = gc.get_referents(ufunc)
    function, *identity = (one for one in held if one is not getattr(ufunc, "__dict__", held))
    arguments = Named("function", function), ufunc.nin, ufunc.nout
    if identity:
        return Recipe(call_with(_FROM_FUNCTION, arguments, {"identity": identity[0]}))
    return Recipe(_FROM_FUNCTION, arguments)
