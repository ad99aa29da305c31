"""Captures and restores the streams from which captured functions get `_seed` and `_rnd`."""

from typing import Any

from achar import _libraries
from achar._libraries.sacred import running


def _streams() -> dict[str, Any]:
    functions = running.captured_functions().items()
    return {name: each for name, each in functions if each.uses_randomness and each.rnd is not None}


def capture() -> dict[str, Any]:
    as_data = _libraries.hook("numpy", "generators").as_data
    return {name: as_data(_state_of(function.rnd)) for name, function in _streams().items()}


def _state_of(rnd: Any) -> Any:
    return rnd.bit_generator.state if hasattr(rnd, "bit_generator") else rnd.get_state(legacy=False)


def restore(states: dict[str, Any]) -> None:
    checked = _libraries.hook("numpy", "generators").checked
    for name, function in _streams().items():
        if name in states and hasattr(function.rnd, "bit_generator"):
            function.rnd.bit_generator.state = checked(states[name])
        elif name in states:
            function.rnd.set_state(checked(states[name]))


def reseed(seed: int, like: dict[str, Any] | None) -> None:
    """Start new streams, or continue those of another rank."""
    from sacred.randomness import create_rnd

    for at, function in enumerate(_streams().values()):
        function.rnd = create_rnd((seed + at) % 2**32)
    restore(like or {})
