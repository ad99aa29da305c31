"""Reads and sets the state of NumPy's generators."""

import ctypes
from typing import Any

import numpy as np
from numpy.random import MT19937, BitGenerator, Generator, RandomState

from achar._libraries.numpy import generators
from achar._positions.generators import Handle, fields_of

_WORDS_AND_PLACE = 625


def global_handles() -> dict[str, Handle]:
    return {"numpy": _handle_of_legacy(np.random.mtrand._rand)}


def handle_of(obj: Any) -> Handle | None:
    if isinstance(obj, RandomState):
        return _handle_of_legacy(obj)
    bits = obj.bit_generator if isinstance(obj, Generator) else obj
    if not isinstance(bits, BitGenerator):
        return None
    return Handle(lambda: _read(bits), lambda state: setattr(bits, "state", _unpacked(state)))


def _handle_of_legacy(legacy: Any) -> Handle:
    def read_gaussian() -> Any:
        state = legacy.get_state(legacy=False)
        return {key: state[key] for key in ("has_gauss", "gauss")}

    def write(state: Any) -> None:
        legacy.set_state(_unpacked(state[0]) | state[1])

    gaussian = Handle(read_gaussian, write, lambda: fields_of(legacy))
    return Handle(lambda: (_read(legacy._bit_generator), gaussian.read()), write)


def _read(bits: Any) -> Any:
    """Read a bit generator's state. For MT19937, `.state` is 100 times slower than its memory."""
    if type(bits) is MT19937:
        return ctypes.string_at(bits.ctypes.state_address, _WORDS_AND_PLACE * 4)
    return generators.as_data(bits.state)


def _unpacked(state: Any) -> dict[str, Any]:
    if type(state) is bytes:
        words = np.frombuffer(state, np.uint32)
        state = {"bit_generator": "MT19937", "state": {"key": words[:-1], "pos": int(words[-1])}}
    return generators.checked(state)
