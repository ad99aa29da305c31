"""Pickles what has changed since a baseline, ready to be written as an archive.

The main pickle is a plain dict of tensors and numbers, which any reader can load. The attachment
`changes` pickles the changed values, and `baseline` says where each of them belongs.
"""

import sys
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from types import FunctionType
from typing import Any, NamedTuple

from achar import _libraries
from achar._arrays.view import View
from achar._errors import SaveError, UntrustedError
from achar._native.walk import Global, Named, Recipe, Walker
from achar._objects import ADVICE
from achar._objects.attributes import instance_dict
from achar._save.collect import Pickled
from achar._state import session as sessions
from achar._state import shards
from achar._state.baseline import ROOT, UNKNOWN, Baseline, Node, layout_of, linked, outermost_models
from achar._state.classify import is_users
from achar._state.kinds import CONTENTS, MOVED, SIMPLE, Key, Parts, Unrestorable, is_bulk
from achar._state.session import StateSession
from achar._trust import rebuilders, trust

CHANGES, BASELINE = "changes", "baseline"

# The total size of unchanged data that is stored anyway, for `on_change="saved"`.
_MOST_FALLBACK_BYTES = 1 << 20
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


@dataclass
class Rules:
    """The caller's options and callbacks for a capture."""

    trusted: frozenset[str] | None
    """The names that a restore will trust; `None` for all."""
    reduce_function: Callable[[FunctionType, StateSession], Any]
    may_omit: Callable[[Node, Key], bool]
    """Whether a part that cannot be saved may be left out, since nothing will read it."""
    owned: Collection[int] = ()
    """The ids of the iterators whose positions the caller restores itself."""
    omitted: set[str] = field(default_factory=set)
    """The names of the parts that have been left out so far. A capture adds to them."""


class _Change(NamedTuple):
    node: Node
    key: Key
    value: Any


def needs_no_trust(obj: object) -> bool:
    """Return whether a restore may instantiate this class of the set-up without `trust`."""
    return isinstance(obj, type) and (is_users(obj.__module__) or hasattr(obj, "state_dict"))


def is_ordinary(module: str, qualname: str) -> bool:
    """Return whether this names an imported layer, optimizer or the like, which needs no trust."""
    hooks = _libraries.imported("state").values()
    is_listed = any(module.startswith(getattr(hook, "ORDINARY", ())) for hook in hooks)
    found = instance_dict(sys.modules.get(module)).get(qualname) if is_listed else None
    return needs_no_trust(found) and found.__module__ == module


class Capture:
    """Compares the live objects with their baseline. Raises if a change could not be restored."""

    def __init__(self, baseline: Baseline, rules: Rules) -> None:
        self._baseline, self._rules = baseline, rules
        self._parts = {node: baseline.parts_of(node) for node in baseline}
        self._tokens = {node: baseline.tokens_of(node, now) for node, now in self._parts.items()}
        self._replaced: set[int] = set()
        self._find_replaced()
        self._changes = [change for node in self._parts for change in self._changes_of(node)]
        self._fallbacks = dict(self._small_data())
        self._references = list(self._list_references())

    def pickled(self) -> Pickled:
        rules = self._rules
        self._omit(c for c in self._changes if _name_of(c) in rules.omitted)
        try:
            walker, stream = self._dump(self._values())
        except SaveError:
            self._omit_or_raise()
            walker, stream = self._dump(self._values())
        views = walker.views()
        names, manifest = shards.marked(views, walker.names())
        table = self._table(walker)
        shown = {name: view for view, (own, _) in zip(views, names, strict=True) for name in own}
        for change in self._changes:
            if change.node.kind.holds_variables and type(change.value) in SIMPLE:
                shown.setdefault(_name_of(change), change.value)
        streams = []
        for value in (table, shown):
            walker.clear_memo()
            streams.append(walker.dump(value))
        attachments = {CHANGES: stream, BASELINE: streams[0]}
        manifest |= {"needs": [], "variables": self._variables()}
        return Pickled(streams[1], views, names, None, attachments, manifest)

    def values(self) -> dict[str, Any]:
        """Return the parts that have changed, by name."""
        return {_name_of(change): change.value for change in self._changes}

    def _variables(self) -> list[str]:
        """List the variables that lead to a change. Names in angle brackets are achar's own."""
        names = (
            _name_of(change) if change.node.kind.holds_variables else change.node.name.split(".")[0]
            for change in self._changes
        )
        return sorted({name for name in names if not name.startswith("<")})

    def _differing(self, node: Node) -> list[Key]:
        if id(node.obj) in self._rules.owned:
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

    def _changes_of(self, node: Node) -> Iterator[_Change]:
        parts = self._parts[node]
        if not node.kind.holds_state or node.index in self._replaced:
            return
        differing = self._differing(node)
        if any(type(key) is int for key in differing):
            differing.append(CONTENTS)
        node.changed.update(key for key in differing if type(key) is not int)
        if layout_of(node.kind.view(node.obj)) != node.layout:
            yield _Change(node, MOVED, node.kind.alias(node.obj))
            parts = {key: value for key, value in parts.items() if key != CONTENTS}
        for key, value in parts.items():
            is_wanted = key in node.changed or key in node.inherited
            if is_wanted and not self._is_left_alone(node, key, value):
                yield _Change(node, key, value)

    def _is_left_alone(self, node: Node, key: Key, value: Any) -> bool:
        """Return whether to skip a part because it holds no state, as a new progress bar does."""
        if key == CONTENTS:
            return False
        if held := self._baseline.node_of(value):
            # An earlier iteration of an outer loop may have created it, and a restart skips that.
            return key not in node.changed and not held.kind.holds_state
        kind = self._baseline.kind_of(value)
        is_service = kind is not None and not kind.holds_state and not callable(value)
        return is_service or id(value) in self._rules.owned

    def _small_data(self) -> Iterator[tuple[Node, Any]]:
        room = _MOST_FALLBACK_BYTES
        stored = {change.node for change in self._changes if change.key in (CONTENTS, MOVED)}
        for node, parts in self._parts.items():
            contents = parts.get(CONTENTS)
            if type(contents) is View and not contents.read_only:
                size = contents.nbytes + 1024
            elif type(contents) is list and {bool, int, float}.issuperset(map(type, contents)):
                size = 4 * len(contents)
            else:
                continue
            if size <= room and node.kind.is_writable and node not in stored:
                room -= size
                yield node, contents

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

    def _values(self) -> list[Any]:
        """List the values to pickle: changes, then fallbacks, then the aliases of the weights."""
        views = {id(c.node.obj): c.value for c in self._changes if type(c.value) is View}
        weights = [
            (f"{node.name}.{name}", weight)
            for node in outermost_models(self._parts)
            for name, weight in node.kind.weights(node.obj).items()
        ]
        known = {id(weight): name for name, weight in reversed(weights)}

        def label(node: Node, key: Key) -> str:
            name = known.get(id(node.obj), node.name)
            return name if key in (CONTENTS, MOVED) else name + node.name_of(key)[len(node.name) :]

        return [
            *(Named(label(c.node, c.key), c.value) for c in self._changes),
            *(Named(node.name, contents) for node, contents in self._fallbacks.items()),
            *(Named(name, views[id(weight)]) for name, weight in weights if id(weight) in views),
        ]

    def _dump(self, values: list[Any]) -> tuple[Walker, bytes]:
        session = StateSession(self._baseline, self._references, self._rules.reduce_function)
        walker = Walker(session)
        stream = walker.dump(values)
        if self._rules.trusted is not None:
            ours = (sessions.LIVE, sessions.REBUILD)
            names = [(n.module, n.qualname) for n in walker.globals()]
            names = [name for name in names if not (name[0].startswith(ours) or is_ordinary(*name))]
            try:
                trust.check("it", names, self._rules.trusted)
            except UntrustedError:
                raise _Untrusted(*names) from None
        return walker, stream

    def _omit(self, candidates: Iterator[_Change]) -> None:
        omitted = {id(c): c for c in candidates if self._rules.may_omit(c.node, c.key)}
        self._rules.omitted.update(map(_name_of, omitted.values()))
        self._changes = [change for change in self._changes if id(change) not in omitted]

    def _omit_or_raise(self) -> None:
        """Pickle each value alone. Omit those that fail and are unused, and report the others."""
        failures: dict[int, tuple[_Change, SaveError]] = {}
        for change in self._changes:
            if type(change.value) not in (*SIMPLE, View):
                try:
                    self._dump([Named(_name_of(change), change.value)])
                except SaveError as error:
                    failures[id(change)] = change, error
        self._omit(change for change, _ in failures.values())
        if left := [failures[id(change)] for change in self._changes if id(change) in failures]:
            raise _refusal(left, self._rules.trusted or frozenset()) from None

    def _table(self, walker: Walker) -> tuple[dict[int, tuple[Any, ...]], list[int]]:
        """Return a row for each node, and the tensor entries to be read into live arrays."""
        stored: dict[Node, dict[Key, int]] = {}
        for at, change in enumerate(self._changes):
            stored.setdefault(change.node, {})[change.key] = at
        fallback = {node: at for at, node in enumerate(self._fallbacks, len(self._changes))}
        named = (int(name.qualname) for name in walker.globals() if name.module == sessions.LIVE)
        in_use = self._reachable([ROOT, *named])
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
        self._baseline.release(node for node in self._parts if node.index not in in_use)
        in_place = {
            id(value) for value in (*(c.value for c in self._changes), *self._fallbacks.values())
        }
        return rows, [at for at, view in enumerate(walker.views()) if id(view) in in_place]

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


class _Untrusted(SaveError):
    """Signals that a value needs trust. Its arguments are the names that the value uses."""


def _is_unrestorable(parts: Parts) -> bool:
    return type(parts.get(CONTENTS)) is Unrestorable


def _name_of(change: _Change) -> str:
    return change.node.name_of(change.key)


def _refusal(failures: list[tuple[_Change, SaveError]], trusted: frozenset[str]) -> SaveError:
    lines, needed = [], set()
    for change, error in failures:
        if isinstance(error, _Untrusted):
            names = [name for name in error.args if trust.rule_for(*name) is None]
            needed.update(names)
            lines.append(f"{_name_of(change)}: it has to be built anew, which needs trust")
        else:
            reason = str(error.args[0]).replace(ADVICE, "").strip(" .")
            lines.append(f"{error.path.removeprefix('obj.')}: {reason}")
    if needed:
        listed = sorted({*trusted, *map(".".join, needed)})
        is_code = any(rebuilders.makes_code(".".join(name)) for name in needed)
        lines.append(f"If you trust the folder, pass trust={is_code or listed!r} to Run.")
    first = _name_of(failures[0][0])
    lines.append(f"If no result depends on it, leave it out: exclude=[{first!r}].")
    return SaveError("\n  ".join(["a resume could not restore this state:", *lines]))
