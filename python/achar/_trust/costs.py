"""Limits the time and the stack depth that an untrusted stream can use."""

import gc
import math
import sys
from collections import ChainMap, UserDict, UserList, defaultdict, deque
from collections.abc import Iterable
from types import MappingProxyType, SimpleNamespace
from typing import Any

from achar import _libraries
from achar._errors import UntrustedError
from achar._native.loader import admit_keys
from achar._objects.attributes import FROZEN_DICT

_BASE_STEPS = 1_000_000
_STEPS_PER_BYTE = 16
_DEEPEST_ARGUMENT = 100
_LONGEST_CHAIN = 1000
_MOST_ROUNDS = 6

_ATOMS = frozenset({type(None), bool, float, complex, type})
_CONTAINERS = (tuple, list, dict, FROZEN_DICT, set, frozenset, deque, slice)
_WRAPPERS = frozenset({MappingProxyType, SimpleNamespace, ChainMap, UserDict, UserList})


def steps_for(stream_size: int) -> int:
    return _BASE_STEPS + _STEPS_PER_BYTE * stream_size


def parts_of(value: Any) -> Iterable[Any]:
    """Return the objects within a container that needs no trust."""
    kind = type(value)
    if isinstance(value, _CONTAINERS) or _is_wrapper(kind):
        return gc.get_referents(value)
    if np := sys.modules.get("numpy"):
        if isinstance(value, np.ndarray):
            items = np.ndarray.tolist(np.asarray(value).ravel()) if value.dtype.hasobject else []
            return (*items, value.base, getattr(value, "__dict__", None))
        if isinstance(value, np.dtype):
            return (*(value.fields or {}).values(), *(value.subdtype or ()))
    return ()


def _is_wrapper(kind: type) -> bool:
    return kind in _WRAPPERS or kind.__module__ == "argparse"


def _steps_beyond_memory(value: Any) -> int:
    """Count the steps to visit the items that a range or a broadcast array does not store."""
    if type(value) is range:
        return max((value.stop - value.start) // value.step, 0)
    if type(value) in _CONTAINERS or not (extent := _libraries.ask("arrays", "extent_of", value)):
        return 0
    shape, held = extent
    # An empty array may still have any number of rows.
    dense_size: int = math.prod(max(size, 1) for size in shape) * max(value.itemsize, 1)
    return max(dense_size - held, 0) // 8


class Budget:
    """Limits work, since shared references let a few bytes describe a huge tree or many copies."""

    def __init__(self, steps: int) -> None:
        self._steps = steps
        self.externals: set[int] = set()
        """The ids of the `external=` objects, which a stream may refer to but not inspect."""

    def spend(self, steps: int) -> None:
        self._steps -= steps
        if self._steps < 0:
            raise _past_limit("building the file's objects would take too long for its size")

    def weigh(self, values: Iterable[Any], depth: int = 0) -> None:
        """Charge for printing, hashing or copying all of `values`."""
        steps = 0
        for value in values:
            kind = type(value)
            steps += 1
            if kind is str or kind is bytes or kind is bytearray:
                steps += len(value) >> 3
            elif kind is int:
                steps += (value.bit_length() >> 9) ** 2
            elif kind not in _ATOMS:
                if depth == _DEEPEST_ARGUMENT:
                    raise _past_limit(f"an argument is nested more than {depth} deep")
                # Inspecting these could run a call, or yield items without end.
                if kind is defaultdict or _is_wrapper(kind) or id(value) in self.externals:
                    raise _past_limit(f"a {kind.__name__} stands where plain data belongs")
                steps += _steps_beyond_memory(value)
                self.weigh(parts_of(value), depth + 1)
        self.spend(steps)

    def admit_keys(self, keys: Iterable[Any]) -> None:
        """Charge for putting `keys` into one dict or set."""
        self._steps = admit_keys(tuple(keys), self._steps)


def check_chains(fragile: list[Any]) -> None:
    """Refuse a long chain of the containers that Python frees by unguarded recursion.

    They are first emptied, while `fragile` keeps each alive, since freeing the chain would crash.
    """
    holders = fragile
    for _ in range(_MOST_ROUNDS):
        if len(holders) <= _LONGEST_CHAIN:
            return
        # Each round drops the outermost, so no chain exceeds the rounds plus the containers left.
        held = _reachable(holders)
        holders = [container for container in holders if id(container) in held]
    for container in fragile:
        if isinstance(container, deque | dict):
            container.clear()
        else:
            container.flags.writeable = True
            container[...] = sys.modules["numpy"].zeros((), container.dtype)
    raise _past_limit("deques, defaultdicts or object arrays are nested too deeply")


def _reachable(holders: list[Any]) -> dict[int, Any]:
    seen: dict[int, Any] = {}
    pending = list(holders)
    while pending:
        for part in parts_of(pending.pop()):
            if (
                type(part) not in _ATOMS
                and not isinstance(part, int | str)
                and id(part) not in seen
            ):
                seen[id(part)] = part
                pending.append(part)
    return seen


def _past_limit(fault: str) -> UntrustedError:
    return UntrustedError(f"{fault}; only trust=True lifts this limit")
