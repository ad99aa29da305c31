"""Rebuilds JAX's arrays and random keys, on the default device."""

from typing import Any

import jax
import numpy as np

from achar._errors import LoadError


def jax_array(values: Any, weak_type: bool) -> Any:
    """Rebuild an array. 64-bit values stay 64-bit even if JAX is set to narrow them."""
    if type(values) is not np.ndarray:
        raise LoadError("the values of a JAX array are not an array")
    with jax.enable_x64(values.itemsize >= (16 if values.dtype.kind == "c" else 8)):
        array = jax.numpy.array(values)
    if weak_type:
        array.aval = array.aval.update(weak_type=True)  # JAX has no public way.
    return array


def jax_key(data: Any, generator: str) -> Any:
    return jax.random.wrap_key_data(jax_array(data, False), impl=generator)
