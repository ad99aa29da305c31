"""Captures and restores the global random number generators."""

import random
from importlib.util import find_spec
from typing import Any

from achar import _libraries
from achar._errors import LoadError
from achar._io import ranks


class RandomState:
    """A snapshot of the global generators of `random`, NumPy, torch and Keras."""

    __module__ = "achar"

    def __init__(self) -> None:
        self._data = capture()

    def restore(self) -> None:
        """Restore the generators. Raises on another rank, which would draw the same numbers."""
        restore(self._data)

    def __reduce__(self) -> tuple[Any, ...]:
        return random_state, (self._data,)

    def __eq__(self, other: object) -> bool:
        return self._data == other._data if isinstance(other, RandomState) else NotImplemented

    def __repr__(self) -> str:
        return "<achar.RandomState>"


def capture() -> dict[str, Any]:
    """Return the generators' states as JSON data, with no arrays for `device=` to move."""
    version, words, gaussian = random.getstate()
    # Always capture NumPy's, so that a script that imports it later still resumes exactly.
    hooks = {"numpy": _libraries.hook("numpy", "generators"), **_libraries.imported("generators")}
    return {
        "rank": ranks.rank_and_size()[0],
        "python": [version, list(words), gaussian],
        **{library: hook.capture() for library, hook in hooks.items()},
    }


def restore(data: dict[str, Any]) -> None:
    if data["rank"] != (rank := ranks.rank_and_size()[0]):
        raise LoadError(
            f"this RandomState is rank {data['rank']}'s, and would make rank {rank} draw "
            "the same numbers. Save one for each rank, as Checkpoints(per_rank=True) does."
        )
    # NumPy's comes last, since importing another library may draw from it.
    for library in reversed(_libraries.offering("generators")):
        if library == "numpy" or (library in data and find_spec(library)):
            _libraries.hook(library, "generators").restore(data[library])
    restore_python(data["python"])


def restore_python(state: list[Any]) -> None:
    version, words, gaussian = state
    random.setstate((version, tuple(words), gaussian))


def random_state(data: dict[str, Any]) -> RandomState:
    """Rebuild a `RandomState` from its data, without changing any generator."""
    state = RandomState.__new__(RandomState)
    state._data = data
    return state


# `RandomState.__reduce__` gives this function to any pickler, which must write its stable name.
random_state.__module__ = "achar._rebuild"
