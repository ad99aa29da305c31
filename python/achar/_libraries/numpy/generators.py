"""Captures and restores the state of NumPy's generators, including the global one, as JSON data."""

from typing import Any

import numpy as np

from achar._errors import LoadError


def capture() -> Any:
    return as_data(np.random.get_state(legacy=False))


def as_data(state: Any) -> Any:
    if isinstance(state, dict):
        return {key: as_data(value) for key, value in state.items()}
    return state.tolist() if hasattr(state, "tolist") else state


def restore(state: dict[str, Any]) -> None:
    if state["bit_generator"] != type(np.random.get_bit_generator()).__name__:
        np.random.set_bit_generator(class_of(state)())
    np.random.set_state(checked(state))


def reseed(seed: int, like: dict[str, Any] | None) -> None:
    """Start a new stream, or continue that of another rank."""
    if like:
        restore(like)
    else:
        np.random.seed(seed)


def class_of(state: dict[str, Any]) -> Any:
    cls = vars(np.random).get(name := state["bit_generator"])
    if not (isinstance(cls, type) and issubclass(cls, np.random.BitGenerator)):
        raise LoadError(f"pass a {name} to numpy.random.set_bit_generator before restoring")
    return cls


def checked(state: dict[str, Any]) -> dict[str, Any]:
    """Check the state's buffer position. NumPy does not, and would read out of bounds."""
    name = state["bit_generator"]
    if name == "MT19937" and not 0 <= state["state"]["pos"] <= len(state["state"]["key"]) <= 624:
        raise LoadError("the saved state of NumPy's generator points outside its own words")
    if name == "Philox" and state["buffer_pos"] < 0:
        raise LoadError("the saved state of NumPy's generator points outside its own words")
    return state
