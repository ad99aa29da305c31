"""Reads the settings of JAX that bear on a cached call."""

from typing import Any

import jax

_DEFAULTS = {
    "jax_default_device": None,
    "jax_default_matmul_precision": None,
    "jax_default_prng_impl": "threefry2x32",
    "jax_enable_x64": False,
    "jax_numpy_dtype_promotion": "standard",
    "jax_numpy_rank_promotion": "allow",
    "jax_threefry_partitionable": True,
}


def modes() -> dict[str, Any]:
    now = {name: getattr(jax.config, name, usual) for name, usual in _DEFAULTS.items()}
    return {name: str(value) for name, value in now.items() if value != _DEFAULTS[name]}
