"""Configures the pickler for changed values: objects of the set-up are written as references."""

import enum
import functools
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from itertools import accumulate
from types import FunctionType
from typing import Any

from achar import _libraries
from achar._arrays.view import View, extent_of
from achar._native.walk import Global, Recipe
from achar._objects import Reducer
from achar._objects.walk.session import ArchiveSession
from achar._save.credentials import VariableScreen
from achar._state.baseline import Baseline, Node, layout_of
from achar._state.classify import kind_of_class
from achar._state.inlining import Extent, Inlining
from achar._state.sets import contents_of

LIVE = "achar.live"
"""The pseudo-module in a pickled reference to a node. The node's index is the qualified name."""
REBUILD = "achar.state"
"""The pickled module name of `_state/rebuild.py`. A library's rebuilders add a suffix to it."""


class StateSession(ArchiveSession):
    reduces_sets = True

    def __init__(
        self,
        baseline: Baseline,
        references: Iterable[tuple[object, Any]],
        reduce_function: Callable[[FunctionType, "StateSession"], Any],
        shared: Iterable[Extent] = (),
    ) -> None:
        super().__init__(grads=True, substitutes=tuple(references))
        self.screen = VariableScreen(Global(REBUILD, "std_from_environment"))
        self._baseline, self._reduce_function = baseline, reduce_function
        self.inlining = Inlining(lambda: [*shared, *_extents_in_memory(baseline)])
        self._makers: dict[str, Global] = {}
        self._extents: dict[str, tuple[list[int], list[tuple[int, int]]]] | None = None

    def reducers_for(self, cls: type) -> tuple[Reducer, ...]:
        if issubclass(cls, enum.Enum):
            return (_reduce_member,)
        if cls in (set, frozenset):
            return (_reduce_set,)
        if cls in (FunctionType, functools._lru_cache_wrapper):
            return (_reduce_by_kind, *super().reducers_for(cls))
        kind = None if issubclass(cls, type) else kind_of_class(cls)
        own: tuple[Any, ...] = (kind.reduce,) if kind and _overrides_reduce(type(kind)) else ()
        hooks = _libraries.of_class(cls, "state")
        inliners = (hook.INLINERS[cls] for hook in hooks if cls in getattr(hook, "INLINERS", ()))
        return (*inliners, *own, *super().reducers_for(cls))

    def recipe(self, name: str, *args: Any) -> Recipe:
        """Return a call of a rebuilding function, such as `cell` or a library's `torch.view`."""
        if name not in self._makers:
            module, _, word = f"{REBUILD}.{name}".rpartition(".")
            self._makers[name] = Global(module, word)
        return Recipe(self._makers[name], args)

    def reduce_function(self, function: FunctionType) -> Any:
        return self._reduce_function(function, self)

    def is_named(self, memory: int, nbytes: int) -> bool:
        """Decide whether the arrays over the memory at this address go in the tensor table."""
        return self.inlining.is_named(memory, nbytes)

    def base_of(self, view: View) -> tuple[Any, tuple[int, ...], int] | None:
        """Find the set-up's array that contains `view`. Return it, its strides and the offset."""
        if self._extents is None:
            self._extents = _index_extents(self._baseline)
        if not view.nbytes or view.device not in self._extents:
            return None
        (low, high), (starts, farthest) = extent_of(view), self._extents[view.device]
        if (at := bisect_right(starts, low) - 1) < 0 or farthest[at][0] < high:
            return None
        node = self._baseline.nodes[farthest[at][1]]
        _, address, _, _, strides = node.layout or ()
        return node.obj, strides, view.address - address


def _overrides_reduce(kind: type) -> bool:
    return any("reduce" in vars(base) for base in kind.__mro__[:-2])


def _reduce_by_kind(obj: Any, session: Any) -> Any:
    return session._baseline.kind_of(obj).reduce(obj, session)


def _reduce_set(members: Any, session: Any) -> Any:
    if type(members) is frozenset:
        return session.recipe("frozen_set", contents_of(members))
    # Create the set before its items, which may refer back to it.
    empty, fill = session.recipe("empty_set"), session.recipe("fill_set")
    return Recipe(empty.make, state=contents_of(members), setter=fill.make)


def _reduce_member(member: Any, session: Any) -> Recipe:
    cls = type(member)
    home = cls if session._baseline.node_of(cls) else (cls.__module__, cls.__qualname__)
    is_named = cls.__members__.get(member._name_) is member
    return session.recipe("member", home, member._name_ if is_named else (member._value_,))


def _index_extents(baseline: Baseline) -> dict[str, tuple[list[int], list[tuple[int, int]]]]:
    """For each device, list the arrays' sorted starts and the running maximum of their ends."""
    extents: dict[str, list[tuple[int, int, int]]] = {}
    for node in baseline:
        view = node.kind.view(node.obj)
        if view and view.nbytes and layout_of(view) == node.layout:
            extents.setdefault(view.device, []).append((*extent_of(view), node.index))
    return {
        device: (
            [low for low, _, _ in sorted(found)],
            list(accumulate(((high, index) for _, high, index in sorted(found)), max)),
        )
        for device, found in extents.items()
    }


def _extents_in_memory(baseline: Baseline) -> Iterator[Extent]:
    starts, farthest = _index_extents(baseline).get("cpu", ((), ()))
    return zip(starts, (high for high, _ in farthest), strict=True)


def reference_to(node: Node) -> Global:
    return Global(LIVE, str(node.index))
