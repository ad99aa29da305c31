"""Matches NumPy's arrays and generators in an ordinary checkpoint with the live ones."""

from typing import Any

import numpy as np

from achar._libraries.numpy import generators
from achar._libraries.numpy.state import REBUILDERS
from achar._load.inert_tree import Stored
from achar._state.in_place.arrays import Array, Memory
from achar._state.in_place.matching import Matching
from achar._state.in_place.pairs import Pair
from achar._state.in_place.terms import Term, maker_of


def match(matching: Matching, pair: Pair) -> bool:
    saved, live = pair.saved, pair.live
    if isinstance(live, np.random.Generator) and _is_generator(saved):
        matching.bind(pair)
        matching.visit(_bits_of(saved), live.bit_generator, pair.name, "weight")
        return True
    if not isinstance(live, np.ndarray):
        return False
    view, stored = pair.kind.view(live), saved
    if maker_of(saved) == "array_view" and saved.state is None and type(live) is np.ndarray:
        stored = saved.args[0]
    if view and type(stored) is Stored and not np.ma.isMaskedArray(live):
        array = Array(saved, stored, live, pair.kind, view, _memory_of(live), pair.name, {})
        matching.match_array(pair, array)
    else:
        matching.match_opaque(pair)
    return True


def match_indirectly(matching: Matching, pair: Pair) -> bool:
    return False


def _memory_of(array: Any) -> Memory:
    owner = array
    while isinstance(owner.base, np.ndarray):
        owner = owner.base
    size = owner.nbytes
    if hasattr(owner.base, "untyped_storage"):
        size = owner.base.untyped_storage().nbytes()
    elif owner.base is not None:
        try:
            size = memoryview(owner.base).nbytes
        except TypeError:
            return "part"
    is_gapless = array.flags.forc or array is owner
    return "own" if is_gapless and array.nbytes == size else "part"


def _is_generator(saved: Any) -> bool:
    return maker_of(saved) == "numpy.random._pickle.__generator_ctor"


def _bits_of(generator: Term) -> Any:
    """Return the bit generator's term. NumPy 1 saves its state on the `Generator` instead."""
    return generator.args[0] if generator.state is None else Term(_bits, (generator.state,))


def _bits(state: Any) -> Any:
    return REBUILDERS["bits"](generators.as_data(state))
