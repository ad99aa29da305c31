"""Pickles what has changed since a baseline, ready to be written as an archive.

The main pickle is a plain dict of tensors and numbers, which any reader can load. The attachment
`changes` pickles the changed values, and `baseline` says where each of them belongs.
"""

import sys
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from types import FunctionType
from typing import Any

from achar import _libraries
from achar._arrays.view import View
from achar._errors import SaveError, UntrustedError
from achar._native.walk import Named, Walker
from achar._objects import ADVICE
from achar._objects.attributes import instance_dict
from achar._save.collect import Pickled
from achar._state import models, shards
from achar._state import session as sessions
from achar._state.baseline import ROOT, Baseline, Node, outermost_models
from achar._state.changes import Change, Changes, needs_no_trust
from achar._state.inlining import Extent
from achar._state.kinds import CONTENTS, MOVED, SIMPLE, Key
from achar._state.session import StateSession
from achar._trust import trust

CHANGES, BASELINE = "changes", "baseline"

# The total size of unchanged data that is stored anyway, for `on_change="saved"`.
_MOST_FALLBACK_BYTES = 1 << 20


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


def is_ordinary(module: str, qualname: str) -> bool:
    """Return whether this names an imported layer, optimizer or the like, which needs no trust."""
    hooks = _libraries.imported("state").values()
    is_listed = any(module.startswith(getattr(hook, "ORDINARY", ())) for hook in hooks)
    found = instance_dict(sys.modules.get(module)).get(qualname) if is_listed else None
    return needs_no_trust(found) and found.__module__ == module


class Capture(Changes):
    """Pickles the changes as a file of their own. Raises if one could not be restored."""

    def __init__(self, baseline: Baseline, rules: Rules) -> None:
        super().__init__(baseline, rules.owned)
        self._rules = rules
        self._fallbacks = dict(self._small_data())
        self._references = list(self._list_references())

    def pickled(self) -> Pickled:
        rules = self._rules
        self._omit(c for c in self._changes if c.name in rules.omitted)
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
                shown.setdefault(change.name, change.value)
        streams = []
        for value in (table, shown):
            walker.clear_memo()
            streams.append(walker.dump(value))
        attachments = {CHANGES: stream, BASELINE: streams[0]}
        attachments |= models.attachments(outermost_models(self._parts))
        manifest |= {"needs": [], "variables": self._variables()}
        return Pickled(streams[1], views, names, None, attachments, manifest)

    def values(self) -> dict[str, Any]:
        """Return the parts that have changed, by name."""
        return {change.name: change.value for change in self._changes}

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

    def _dump(self, values: list[Any], shared: Sequence[Extent] = ()) -> tuple[Walker, bytes]:
        reduce_function = self._rules.reduce_function
        session = StateSession(self._baseline, self._references, reduce_function, shared)
        walker = Walker(session)
        stream = walker.dump(values)
        if not shared and (shared := session.inlining.overlaps()):
            del session, walker, stream
            return self._dump(values, shared)
        if self._rules.trusted is not None:
            ours = (sessions.LIVE, sessions.REBUILD)
            names = [(n.module, n.qualname) for n in walker.globals()]
            names = [name for name in names if not (name[0].startswith(ours) or is_ordinary(*name))]
            try:
                trust.check("it", names, self._rules.trusted)
            except UntrustedError:
                raise _Untrusted(*names) from None
        return walker, stream

    def _omit(self, candidates: Iterator[Change]) -> None:
        omitted = {id(c): c for c in candidates if self._rules.may_omit(c.node, c.key)}
        self._rules.omitted.update(change.name for change in omitted.values())
        self._changes = [change for change in self._changes if id(change) not in omitted]

    def _omit_or_raise(self) -> None:
        """Pickle each value alone. Omit those that fail and are unused, and report the others."""
        failures: dict[int, tuple[Change, SaveError]] = {}
        for change in self._changes:
            if type(change.value) not in (*SIMPLE, View):
                try:
                    self._dump([Named(change.name, change.value)])
                except SaveError as error:
                    failures[id(change)] = change, error
        self._omit(change for change, _ in failures.values())
        if left := [failures[id(change)] for change in self._changes if id(change) in failures]:
            raise _refusal(left, self._rules.trusted or frozenset()) from None

    def _table(self, walker: Walker) -> tuple[dict[int, tuple[Any, ...]], list[int]]:
        """Return a row for each node, and the tensor entries to be read into live arrays."""
        fallback = {node: at for at, node in enumerate(self._fallbacks, len(self._changes))}
        named = (int(name.qualname) for name in walker.globals() if name.module == sessions.LIVE)
        in_use = self._reachable([ROOT, *named])
        rows = self._rows(in_use, fallback)
        self._baseline.release(node for node in self._parts if node.index not in in_use)
        in_place = {
            id(value) for value in (*(c.value for c in self._changes), *self._fallbacks.values())
        }
        return rows, [at for at, view in enumerate(walker.views()) if id(view) in in_place]


class _Untrusted(SaveError):
    """Signals that a value needs trust. Its arguments are the names that the value uses."""


def _refusal(failures: list[tuple[Change, SaveError]], trusted: frozenset[str]) -> SaveError:
    lines, needed = [], set()
    for change, error in failures:
        if isinstance(error, _Untrusted):
            needed.update(trust.needing_trust(error.args, trusted))
            lines.append(f"{change.name}: it has to be built anew, which needs trust")
        else:
            reason = str(error.args[0]).replace(ADVICE, "").strip(" .")
            lines.append(f"{error.path.removeprefix('obj.')}: {reason}")
    if needed:
        advice = trust.advice(needed, trusted)
        lines.append(f"If you trust the folder, pass trust={advice!r} to Run.")
    first = failures[0][0].name
    lines.append(f"If no result depends on it, leave it out: exclude=[{first!r}].")
    return SaveError("\n  ".join(["a resume could not restore this state:", *lines]))
