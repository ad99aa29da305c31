"""Adds the changes in the script's state to a checkpoint's pickled object."""

import logging
import pickle
import signal
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from functools import partial
from itertools import pairwise
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any

from xxhash import xxh3_128_hexdigest

from achar._arrays import sharing
from achar._arrays.view import View
from achar._checkpoints.script import refusals, settings
from achar._checkpoints.script.captures import held_by, is_users_function
from achar._checkpoints.script.reach import Reach
from achar._checkpoints.script.start import Start
from achar._checkpoints.script.variables import Globals, Program, is_users_class
from achar._native.walk import Named, Recipe
from achar._objects import Reducer
from achar._objects.functions import authorship, reducers, script, wrapping
from achar._objects.functions.importability import SCRIPT_NAMES
from achar._objects.stdlib import logs
from achar._save.collect import Pickled
from achar._state.baseline import ROOT, UNKNOWN, Baseline, Node, linked
from achar._state.changes import Changes, Row
from achar._state.classify import kind_of_class
from achar._state.flow import flow_of
from achar._state.kinds import Key, Kind
from achar._state.session import StateSession
from achar._state.shards import showing_shards

ROWS, VALUES, LOGGING = "script.rows", "script.values", "script.logging"
"""The names of the attachments."""


def with_script_state(
    obj: object,
    pickled: Pickled,
    start: Start | settings.Glimpse | None,
    external: Collection[object],
    pickle_again: Callable[..., Pickled],
) -> Pickled:
    """Return `pickled` with the attachments, unless its code reaches nothing that may change."""
    definitions = pickled.definitions
    if not any(is_users_function(x) or is_users_class(x) or held_by(x) for x in definitions):
        return pickled
    program = Program()
    with showing_shards():
        if not isinstance(start, Start):
            start = Start.guessed(program, definitions, start)
        elif late := program.modules({id(node.obj) for node in start.baseline}):
            settings.add_settings(start.baseline, late, program, None)
        reach = Reach(start.baseline, program.script, set(map(id, external)), start.bound_next)
        reach.follow(definitions, _taken_back(obj) - program.receivers())
        functions = (each for each in definitions if type(each) is FunctionType)
        reached = reach.baseline()
        refusals.check_closures(
            (each for each in functions if not reached.node_of(each)), program.frames
        )
        refusals.check_caches(reached)
        refusals.check_generators(reach.lacking, program, start)
        changes = _ScriptChanges(reached)
        if changes.matter() or reach.lacking:
            pickled = changes.added_to(pickled, obj, pickle_again, reach)
    _release_dropped(start.baseline)
    return pickled


def digest_of_stream(stream: bytes) -> str:
    return xxh3_128_hexdigest(stream)


class _ScriptChanges(Changes):
    def __init__(self, baseline: Baseline) -> None:
        self._flags = _set_by_signals()
        super().__init__(baseline)

    def matter(self) -> bool:
        """Whether anything has changed, or the saved object may share something that will."""
        return bool(self._changes) or any(map(_is_data, self._baseline))

    def added_to(
        self, pickled: Pickled, obj: object, pickle_again: Callable[..., Pickled], reach: Reach
    ) -> Pickled:
        values = [Named(change.name, change.value) for change in self._changes]
        live = _LiveObjects(self._baseline, tuple(self._references()))
        values += Named(None, self._copied()), Named(None, obj)
        again = pickle_again(values, live=live)
        views, names = list(pickled.views), list(pickled.names)
        entries = _entries_of(again, views, names)
        written = {id(change.value) for change in self._changes}
        rows = self._rows(self._baseline.nodes, {})
        changed = {change.node.index for change in self._changes}
        table = {
            "rows": {at: _without_values(row, rows) for at, row in rows.items()},
            "is_optional": not reach.lacking and changed.isdisjoint(reach.named),
            "entries": entries,
            "in_place": [at for at, view in enumerate(again.views) if id(view) in written],
            "pickle": digest_of_stream(pickled.stream),
            "logging": again.manifest.get(logs.KEY),
        }
        attachments = {**pickled.attachments, ROWS: pickle.dumps(table, 5), VALUES: again.stream}
        if logs.KEY in again.attachments:
            attachments[LOGGING] = again.attachments[logs.KEY]
        manifest = {authorship.MANIFEST_KEY: authorship.describe(), **pickled.manifest}
        manifest["variables"] = self._variables()
        manifest |= sharing.describe(views)
        return pickled._replace(
            views=views, names=names, attachments=attachments, manifest=manifest
        )

    def _is_left_alone(self, node: Node, key: Key, value: Any) -> bool:
        # A request to stop was made of this process, and would stop the next one at once.
        is_flag = isinstance(value, int) and key in self._flags
        return is_flag or super()._is_left_alone(node, key, value)

    def _role_of(self, node: Node) -> str:
        is_code = node.kind.holds_variables and type(node.kind) is not Globals
        return "code" if is_code else super()._role_of(node)

    def _references(self) -> Iterator[tuple[object, Any]]:
        for obj, reference in self._list_references():
            node = self._baseline.node_of(obj)
            if node is None or not _is_copied(node):
                yield obj, reference

    def _copied(self) -> list[object]:
        """List what is pickled for what its loading does: `code=` compares a definition."""
        copied: list[object] = []
        for node in self._baseline:
            obj = node.obj
            if type(obj) is FunctionType and obj.__globals__.get("__name__") in SCRIPT_NAMES:
                copied.append(obj if _is_copied(node) else reducers.clone(obj))
            elif _is_of_script(obj) or isinstance(obj, logging.Logger):
                copied.append(obj)
        return copied


class _LiveObjects:
    """Makes a save refer to the baseline's objects, and to the memory of its arrays."""

    def __init__(self, baseline: Baseline, references: tuple[tuple[object, Any], ...]) -> None:
        self.references = references
        self._session = _ArraySession(baseline, (), lambda function, session: NotImplemented)

    def reducer_for(self, cls: type) -> Reducer | None:
        kind = None if issubclass(cls, type) else kind_of_class(cls)
        return partial(self._reduce, kind) if kind and type(kind).view is not Kind.view else None

    def _reduce(self, kind: Kind, array: Any, session: object) -> Recipe:
        return kind.reduce(array, self._session)


class _ArraySession(StateSession):
    def is_named(self, memory: object, nbytes: int) -> bool:
        return True


def _taken_back(obj: object) -> set[int]:
    """Return the ids of the objects that a script replaces with those that `resume` returns."""
    items: Any = obj.values() if type(obj) is dict else obj if type(obj) in (list, tuple) else ()
    return {id(obj), *(id(x) for x in items if is_users_class(type(x)) and not callable(x))}


def _set_by_signals() -> set[Key]:
    """Return the variables, attributes and items that the user's signal handlers assign."""
    handlers = filter(callable, map(signal.getsignal, signal.valid_signals()))
    functions = (each for handler in handlers for each in wrapping.functions_in(handler))
    keys: set[Key] = set()
    for function in filter(is_users_function, functions):
        for before, step in pairwise(flow_of(function.__code__).steps):
            if step.opname in ("STORE_GLOBAL", "STORE_ATTR"):
                keys.add(step.argval)
            elif (before.opname, step.opname) == ("LOAD_CONST", "STORE_SUBSCR"):
                keys.add((before.argval,))
    return keys


def _is_of_script(obj: Any) -> bool:
    return is_users_class(obj) and obj.__module__ in SCRIPT_NAMES


def _is_data(node: Node) -> bool:
    return node.kind.holds_state and not node.kind.holds_variables


def _is_copied(node: Node) -> bool:
    """Whether a load finds this object by its name, so that `code=` and `rename=` apply to it."""
    obj = node.obj
    if type(obj) is FunctionType:
        return "<" not in obj.__code__.co_qualname or script.is_top_level(obj)
    if type(obj) is BuiltinFunctionType:
        return type(obj.__self__) in (ModuleType, type(None))
    if issubclass(type(obj), type):
        return "<" not in obj.__qualname__
    return issubclass(type(obj), ModuleType | logging.Logger)


def _without_values(row: tuple[Any, ...], rows: Collection[int]) -> tuple[Any, ...]:
    """Keep only the links to other rows. A resume compares no setting, and one may be a secret."""
    tokens = Row(*row).tokens.items()
    links = {key: token if linked(token) in rows else UNKNOWN for key, token in tokens}
    return tuple(Row(*row)._replace(tokens=links))


def _entries_of(
    again: Pickled, views: list[View], names: list[tuple[tuple[str, ...], int]]
) -> list[int]:
    """Find each array of the second pickle among `views`, and add it there if it is missing."""

    def key(view: View) -> tuple[Any, ...]:
        return view[1:-2]

    known: defaultdict[tuple[Any, ...], list[int]] = defaultdict(list)
    for at in reversed(range(len(views))):
        known[key(views[at])].append(at)
    entries = []
    for view, (own, rank) in zip(again.views, again.names, strict=True):
        if not (found := known[key(view)]):
            found.append(len(views))
            views.append(view)
            names.append((tuple(f"<script>.{name}" for name in own or ("",)), rank))
        entries.append(found.pop())
    return entries


def _release_dropped(baseline: Baseline) -> None:
    """Let go of the objects that the script no longer has."""
    held = [baseline.nodes[linked(token) or ROOT] for token in baseline.nodes[ROOT].tokens.values()]
    seen = set(held)
    for node in held:
        for value in baseline.parts_of(node).values():
            if (child := baseline.node_of(value)) and child not in seen:
                seen.add(child)
                held.append(child)
    baseline.release(node for node in baseline if node not in seen)
