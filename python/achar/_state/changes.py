"""Finds what has changed since a baseline, and describes it in the rows that a restore reads."""

import sys
from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

from achar._native.walk import Global, Recipe
from achar._state import session as sessions
from achar._state.baseline import UNKNOWN, Baseline, Node, layout_of, linked
from achar._state.classify import is_users
from achar._state.kinds import CONTENTS, MOVED, SIMPLE, Key, Parts, Unrestorable, is_bulk

FEWEST_DATA_ITEMS = 8
"""A container with fewer items counts as settings, not data."""


class Row(NamedTuple):
    """Describes one node in a checkpoint. It is stored as a plain tuple."""

    name: str
    type_name: str
    form: str
    tokens: dict[Key, str]
    role: str
    """`weight`, `data`, `setting`, or `unused` for an object that the script had dropped."""
    keys: list[Key] | None
    """The object's keys at the checkpoint, or `None` if they are those of `tokens`."""
    changed: list[Key]
    stored: dict[Key, int]
    """For each part to restore, its index in the list of values."""
    fallback: int | None
    """The index in the list of values of its unchanged contents, if they were small."""


class Change(NamedTuple):
    node: Node
    key: Key
    value: Any

    @property
    def name(self) -> str:
        return self.node.name_of(self.key)


def needs_no_trust(obj: object) -> bool:
    """Return whether a restore may instantiate this class of the set-up without `trust`."""
    return isinstance(obj, type) and (is_users(obj.__module__) or hasattr(obj, "state_dict"))


class Changes:
    """Compares the live objects with their baseline, but for the iterators whose ids are `owned`.

    A subclass pickles the changes.
    """

    def __init__(self, baseline: Baseline, owned: Collection[int] = ()) -> None:
        self._baseline, self._owned = baseline, owned
        self._parts = {node: baseline.parts_of(node) for node in baseline}
        self._tokens = {node: baseline.tokens_of(node, now) for node, now in self._parts.items()}
        self._replaced: set[int] = set()
        self._find_replaced()
        self._changes = [change for node in self._parts for change in self._changes_of(node)]

    def _variables(self) -> list[str]:
        """List the variables that lead to a change. Names in angle brackets are achar's own."""
        names = (
            change.name if change.node.kind.holds_variables else change.node.name.split(".")[0]
            for change in self._changes
        )
        return sorted({name for name in names if not name.startswith("<")})

    def _differing(self, node: Node) -> list[Key]:
        if id(node.obj) in self._owned:
            return []
        return [
            key
            for key, token in self._tokens[node].items()
            if token == UNKNOWN or token != node.tokens.get(key) or linked(token) in self._replaced
        ]

    def _find_replaced(self) -> None:
        """Find changed nodes that cannot be written in place, and the tuples that hold them."""
        pending = [node for node in self._parts if not node.kind.is_writable]
        pending += [n for n, parts in self._parts.items() if _is_unrestorable(parts)]
        while found := {node.index for node in pending if self._differing(node)}:
            self._replaced |= found
            pending = [node for node in pending if node.index not in found]

    def _changes_of(self, node: Node) -> Iterator[Change]:
        parts = self._parts[node]
        if not node.kind.holds_state or node.index in self._replaced:
            return
        differing = self._differing(node)
        if any(type(key) is int for key in differing):
            differing.append(CONTENTS)
        node.changed.update(key for key in differing if type(key) is not int)
        if layout_of(node.kind.view(node.obj)) != node.layout:
            yield Change(node, MOVED, node.kind.alias(node.obj))
            parts = {key: value for key, value in parts.items() if key != CONTENTS}
        for key, value in parts.items():
            is_wanted = key in node.changed or key in node.inherited
            if is_wanted and not self._is_left_alone(node, key, value):
                yield Change(node, key, value)

    def _is_left_alone(self, node: Node, key: Key, value: Any) -> bool:
        """Return whether to skip a part because it holds no state, as a new progress bar does."""
        if key == CONTENTS:
            return False
        if held := self._baseline.node_of(value):
            # An earlier iteration of an outer loop may have created it, and a restart skips that.
            return key not in node.changed and not held.kind.holds_state
        kind = self._baseline.kind_of(value)
        is_service = kind is not None and not kind.holds_state and not callable(value)
        return is_service or id(value) in self._owned

    def _list_references(self) -> Iterator[tuple[object, Any]]:
        stored = {change.node for change in self._changes if change.key == CONTENTS}
        for node, parts in self._parts.items():
            # A library's class is pickled by name, since the gate checks it by name.
            is_named = isinstance(node.obj, type) and not needs_no_trust(node.obj)
            if node.index not in self._replaced and not is_named:
                yield node.obj, sessions.reference_to(node)
            if type(parts.get(CONTENTS)) in (list, dict) and node not in stored:
                yield from self._shared_items(node, parts[CONTENTS])

    def _shared_items(self, node: Node, contents: Any) -> Iterator[tuple[object, Recipe]]:
        """Yield references to the items of a long, unchanged container that are held elsewhere."""
        items = contents.values() if type(contents) is dict else contents
        if not is_bulk(items) or node.index in self._replaced:
            return
        counts = list(map(sys.getrefcount, items))
        maker = Global(sessions.REBUILD, "item")
        # Three references are expected: the container's, its copy's and getrefcount's.
        for at, item in ((at, item) for at, item in enumerate(items) if counts[at] > 3):
            if type(item) not in (*SIMPLE, tuple) and not self._baseline.node_of(item):
                yield item, Recipe(maker, (sessions.reference_to(node), at))

    def _rows(
        self, in_use: Collection[int], fallback: Mapping[Node, int]
    ) -> dict[int, tuple[Any, ...]]:
        """Return a row for each node, given that the changes start the list of values."""
        stored: dict[Node, dict[Key, int]] = {}
        for at, change in enumerate(self._changes):
            stored.setdefault(change.node, {})[change.key] = at
        rows = {}
        for node in self._baseline.nodes.values():
            keys = list(self._tokens.get(node, node.tokens))
            is_used = node.index in in_use and node.index not in self._replaced
            is_listed = keys != list(node.tokens) and node.kind.holds_state and is_used
            rows[node.index] = tuple(
                Row(
                    node.name,
                    node.type_name,
                    node.form,
                    node.tokens,
                    self._role_of(node) if is_used else "unused",
                    keys if is_listed else None,
                    [key for key in stored.get(node, ()) if key not in node.inherited],
                    stored.get(node, {}),
                    fallback.get(node),
                )
            )
        return rows

    def _role_of(self, node: Node) -> str:
        parts = self._parts.get(node, {})
        contents = parts.get(CONTENTS, ())
        is_short = type(contents) in (list, dict, set, tuple) and len(contents) < FEWEST_DATA_ITEMS
        return "weight" if node.is_weight else "setting" if is_short else "data"

    def _reachable(self, pending: list[int]) -> set[int]:
        nodes, found = self._baseline.nodes, set()
        while pending:
            if (index := pending.pop()) not in found:
                found.add(index)
                tokens = self._tokens.get(nodes[index], nodes[index].tokens).values()
                pending += (child for token in tokens if (child := linked(token)) is not None)
        return found


def _is_unrestorable(parts: Parts) -> bool:
    return type(parts.get(CONTENTS)) is Unrestorable
