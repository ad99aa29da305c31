"""Handles on NumPy's generators."""

from typing import Any

import numpy as np
from numpy.random import MT19937, BitGenerator, Generator, RandomState

from achar._libraries.numpy import generators
from achar._positions.generators import Handle, fields_of


def global_handles() -> dict[str, Handle]:
    return {"numpy": _handle_of_legacy(np.random.mtrand._rand)}


def handle_of(obj: Any) -> Handle | None:
    if isinstance(obj, RandomState):
        return _handle_of_legacy(obj)
    bits = obj.bit_generator if isinstance(obj, Generator) else obj
    if not isinstance(bits, BitGenerator):
        return None
    return Handle(
        lambda: _packed(bits.state),
        lambda state: setattr(bits, "state", _unpacked(state)),
        (lambda: fields_of(bits)) if type(bits) is MT19937 else None,
    )


def _handle_of_legacy(legacy: Any) -> Handle:
    def stamp() -> object:
        bits = legacy._bit_generator
        return fields_of(legacy), fields_of(bits) if type(bits) is MT19937 else _packed(bits.state)

    return Handle(
        lambda: _packed(legacy.get_state(legacy=False)),
        lambda state: legacy.set_state(_unpacked(state)),
        stamp,
    )


def _packed(state: dict[str, Any]) -> Any:
    if state["bit_generator"] != "MT19937":
        return generators.as_data(state)
    return {
        **state,
        "state": (state["state"]["key"].astype("<u4").tobytes(), state["state"]["pos"]),
    }


def _unpacked(state: dict[str, Any]) -> Any:
    if state["bit_generator"] == "MT19937":
        words, at = state["state"]
        state = {**state, "state": {"key": np.frombuffer(words, "<u4"), "pos": at}}
    return generators.checked(state)
