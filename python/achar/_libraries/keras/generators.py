"""Captures and restores the generator behind `keras.random`'s unseeded calls, as JSON data."""

import sys
from typing import Any

_NAME = "global_seed_generator"


def _globals() -> Any:
    return sys.modules.get("keras.src.backend.common.global_state")


def capture() -> list[int] | None:
    """Return `None` until the first call, which seeds the generator from Python's."""
    generator = _globals() and _globals().get_global_attribute(_NAME)
    return generator.state.numpy().tolist() if generator else None


def restore(state: list[int] | None) -> None:
    generator = None
    if state is not None:
        import keras

        generator = keras.random.SeedGenerator(0, name=_NAME)
        generator.state.assign(keras.ops.convert_to_tensor(state, generator.state.dtype))
    if _globals():
        _globals().set_global_attribute(_NAME, generator)


def reseed(seed: int, like: list[int] | None) -> None:
    """Start a new stream, or continue that of another rank."""
    restore(like or [seed >> 1, 0])
