"""Reduces JAX's arrays, random keys and jitted functions. Pytrees are ordinary containers."""

import re
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from achar._native.walk import Global, Named, Recipe

if TYPE_CHECKING:
    from achar._objects import Reducer
    from achar._objects.walk.session import Session

_ARRAY = Global("achar._rebuild", "jax_array")
_KEY = Global("achar._rebuild", "jax_key")
_JAX_ARRAY = Global("jax.numpy", "array")


def reducer_for(cls: type) -> "Reducer | None":
    # Match by name: tracers are jax.Arrays too, and the concrete classes are private.
    reducers = {"ArrayImpl": _reduce_array, "PRNGKeyArray": _reduce_key, "PjitInfo": _reduce_jit}
    return reducers.get(cls.__name__)


def _reduce_jit(options: Any, session: "Session") -> Any:
    """Drop the folders from a jitted function's `f at /home/me/train.py:2`, or all of the place."""
    if session.is_pickle or not isinstance(getattr(options, "fun_sourceinfo", None), str):
        return NotImplemented
    place = re.sub(r"/.*/" if session.is_archive else " at .*", "", options.fun_sourceinfo)
    return options._replace(fun_sourceinfo=place).__reduce_ex__(5)


def _reduce_array(array: Any, session: "Session") -> Any:
    values = Named(None, np.asarray(array), "part")
    # JAX's own function needs no achar, but drops weak types and may narrow 64 bits to 32.
    if session.is_pickle and not array.weak_type and array.itemsize < 8:
        return Recipe(_JAX_ARRAY, (values,))
    return Recipe(_ARRAY, (values, array.weak_type))


def _reduce_key(key: Any, session: "Session") -> Any:
    generator = jax.random.key_impl(key)
    if session.is_pickle or not isinstance(generator, str):
        return NotImplemented
    return Recipe(_KEY, (Named(None, np.asarray(jax.random.key_data(key)), "part"), generator))
