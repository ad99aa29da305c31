"""NumPy's global generator, as JSON data."""

from typing import Any

import numpy as np

from achar._errors import LoadError


def capture() -> Any:
    return _with_lists(np.random.get_state(legacy=False))


def _with_lists(state: Any) -> Any:
    if isinstance(state, dict):
        return {key: _with_lists(value) for key, value in state.items()}
    return state.tolist() if hasattr(state, "tolist") else state


def restore(state: dict[str, Any]) -> None:
    name = state["bit_generator"]
    if name != type(np.random.get_bit_generator()).__name__:
        kind = vars(np.random).get(name)
        if not (isinstance(kind, type) and issubclass(kind, np.random.BitGenerator)):
            raise LoadError(f"pass a {name} to numpy.random.set_bit_generator before restoring")
        np.random.set_bit_generator(kind())
    # NumPy takes the state without checking the position, and later reads from there.
    if name == "MT19937" and not 0 <= state["state"]["pos"] <= len(state["state"]["key"]) <= 624:
        raise LoadError("the saved state of NumPy's generator points outside its own words")
    if name == "Philox" and state["buffer_pos"] < 0:
        raise LoadError("the saved state of NumPy's generator points outside its own words")
    np.random.set_state(state)
