"""Defines the kinds of NumPy's arrays and generators, and the functions that rebuild them."""

from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.random import BitGenerator, Generator, RandomState, SeedSequence

from achar._arrays.view import View
from achar._errors import CorruptError, SaveError
from achar._libraries.numpy import generators, inlined
from achar._libraries.numpy.inlined import NUMBERS
from achar._libraries.numpy.reducers import plain_view
from achar._state import kinds
from achar._state.kinds import CONTENTS, Key, Kind, Parts
from achar._state.rebuild import check_within
from achar._state.session import StateSession


class _Array(kinds.Instance):
    ignored = ("_mmap", "_baseclass", "_basedict", "_optinfo")

    def parts(self, obj: Any) -> Parts:
        parts = {} if type(obj) is np.ndarray else super().parts(obj)
        return {**parts, CONTENTS: self.view(obj) or np.array(obj, subok=False)}

    def view(self, obj: Any) -> View | None:
        return None if obj.dtype.hasobject else plain_view(np.asarray(obj))

    def assign(self, obj: Any, keys: list[Key], changed: Parts) -> None:
        if type(obj) is not np.ndarray:
            super().assign(obj, keys, changed)
        # A read-only array changed through its base, and is restored through it too.
        if CONTENTS in changed and obj.flags.writeable:
            values = changed[CONTENTS]
            np.asarray(obj)[...] = values if obj.dtype.hasobject else values.view(obj.dtype)

    def reduce(self, obj: Any, session: StateSession) -> Any:
        """Reduce a view of the set-up's memory. `inlined.py` has already taken small arrays."""
        dtype = obj.dtype
        if type(obj) not in (np.ndarray, np.memmap) or dtype.kind not in NUMBERS:
            return NotImplemented
        if obj.base is not None and (found := session.base_of(plain_view(obj))):
            return session.recipe("numpy.view", *found, dtype.str, obj.shape, obj.strides)
        if getattr(obj, "mode", None) in ("r+", "w+"):
            raise SaveError(
                "this memmap was opened inside the loop, and writes to a restored copy would not "
                "reach its file. Open it before the loop, or with mode='r'"
            )
        owner = obj
        while isinstance(owner.base, np.ndarray):
            owner = owner.base
        if owner.size:
            session.is_named(owner.ctypes.data, owner.nbytes)
        return NotImplemented if owner is obj else inlined.reduce_view(obj, owner, session.inlining)

    def stands_in_for(self, obj: Any, type_name: str) -> bool:
        return type_name == np.memmap.__qualname__


class _Bits(Kind):
    """A bit generator, with the seed sequence from which it spawns others."""

    holds_state = is_always_saved = is_generator = True

    def parts(self, obj: Any) -> Parts:
        return {CONTENTS: (generators.as_data(obj.state), _seeds_of(obj._seed_seq))}

    def assign(self, obj: Any, keys: list[Key], changed: Parts) -> None:
        state, seeds = changed[CONTENTS]
        obj.state = generators.checked(state)
        if seeds and isinstance(obj._seed_seq, SeedSequence):
            obj._seed_seq.__init__(**seeds)

    def reduce(self, obj: Any, session: StateSession) -> Any:
        if vars(np.random).get(type(obj).__name__) is not type(obj):
            return NotImplemented
        return session.recipe("numpy.bits", *self.parts(obj)[CONTENTS])


def _seeds_of(sequence: Any) -> Any:
    return generators.as_data(sequence.state) if isinstance(sequence, SeedSequence) else None


class _Generator(Kind):
    holds_state = True

    def parts(self, obj: Any) -> Parts:
        return {"bit_generator": obj.bit_generator}

    def reduce(self, obj: Any, session: StateSession) -> Any:
        return session.recipe("numpy.generator", obj.bit_generator)


class _RandomState(Kind):
    holds_state = is_always_saved = is_generator = True

    def parts(self, obj: Any) -> Parts:
        return {CONTENTS: generators.as_data(obj.get_state(legacy=False))}

    def assign(self, obj: Any, keys: list[Key], changed: Parts) -> None:
        obj.set_state(generators.checked(changed[CONTENTS]))

    def reduce(self, obj: Any, session: StateSession) -> Any:
        return session.recipe("numpy.random_state", self.parts(obj)[CONTENTS])


_KINDS: dict[type, Kind] = {
    np.ndarray: _Array(),
    BitGenerator: _Bits(),
    Generator: _Generator(),
    RandomState: _RandomState(),
}


def kind_of_class(cls: type) -> Any:
    return next((_KINDS[base] for base in cls.__mro__ if base in _KINDS), NotImplemented)


DIGESTERS, INLINERS = inlined.DIGESTERS, inlined.INLINERS


def _numbers(name: str) -> Any:
    if type(name) is not str or (dtype := np.dtype(name)).kind not in NUMBERS:
        raise CorruptError("the checkpoint has an array whose type is no number")
    return dtype


def _array(dtype: str, shape: tuple[int, ...], data: bytes) -> Any:
    """Rebuild a small array as earlier releases stored it."""
    return np.frombuffer(data, _numbers(dtype)).reshape(shape).copy()


def view(
    base: Any, strides: Any, offset: int, dtype: str, shape: tuple[int, ...], steps: Any
) -> Any:
    """Rebuild an array over the memory of `base`, which may be a CPU tensor."""
    from achar._state.classify import kind_of_class

    whole = (kind_of_class(type(base)) or kinds.LEFT_ALONE).view(base)
    if whole is None or whole.device != "cpu":
        raise CorruptError("the checkpoint has a view of something that is no array")
    description = {"version": 3, "typestr": _numbers(dtype).str, "shape": shape, "strides": steps}
    description["data"] = whole.address + offset, whole.read_only
    # The array keeps the namespace, and thus the memory, alive. Nothing is read before the check.
    made = np.asarray(SimpleNamespace(__array_interface__=description, whole=whole))
    check_within(plain_view(made), whole, strides)
    return made


def _bits(state: dict[str, Any], seeds: Any = None) -> Any:
    made = generators.class_of(state)(SeedSequence(**seeds) if seeds else 0)
    made.state = generators.checked({key: state[key] for key in made.state})
    return made


def _random_state(state: dict[str, Any]) -> Any:
    made = RandomState(_bits(state))
    made.set_state(state)
    return made


REBUILDERS = {
    "array": _array,
    "array_maker": inlined.array_maker,
    "bits": _bits,
    "generator": Generator,
    "random_state": _random_state,
    "scalar_maker": inlined.scalar_maker,
    "view": view,
    "view_maker": inlined.view_maker,
}
