"""Applies a checkpoint's changes to the objects that a restarted script has set up."""

import ast
import datetime
import os
import time
from collections import deque
from collections.abc import Callable, Collection, Mapping
from typing import Any, Literal

from achar import _libraries
from achar._arrays import materialize
from achar._errors import CorruptError, LoadError
from achar._load.inert_tree import Stored
from achar._load.recovery import FileHost
from achar._native.archive import Reader
from achar._objects import load_context
from achar._state import rebuild, session, sets
from achar._state.baseline import DIGEST, ROOT, UNKNOWN, Baseline, Node, linked, name_of
from achar._state.capture import BASELINE, CHANGES, is_ordinary
from achar._state.changes import FEWEST_DATA_ITEMS, Row, needs_no_trust
from achar._state.classify import is_users
from achar._state.kinds import CONTENTS, MOVED, Key, Parts
from achar._state.writes import Write, Writes
from achar._trust.gate import Gate
from achar._trust.host import Policy
from achar._trust.rule import NONE, Rule, expect, unchecked

OnChange = Literal["error", "current", "saved"]
Rebuilders = Mapping[str, Callable[..., Any]]

_HASHING = sets.fill_set, sets.frozen_set


class Restore:
    """Matches a verified checkpoint with a baseline. Nothing changes until `writes` is applied."""

    _is_verified = True

    def __init__(
        self,
        reader: Reader,
        baseline: Baseline,
        on_change: OnChange,
        trusted: frozenset[str] | None,
        rebuilders: Rebuilders,
        overwritten: Collection[str] = (),
        modified: Collection[str] = (),
    ) -> None:
        """`overwritten` and `modified` name parts that are reverted if their set-up differs.

        A later restore will write the `overwritten` ones, so they may stay as they are if the
        checkpoint has only their digests. An interrupted loop has changed the `modified` ones.
        """
        self._overwritten, self._modified = overwritten, modified
        self._reader, self._baseline, self._on_change = reader, baseline, on_change
        self._trusted, self._rebuilders = trusted, {**rebuild.REBUILDERS, **rebuilders}
        self.new_settings: list[str] = []
        """The names of the settings that differ from the checkpoint's, and keep their new value."""
        self.has_new_numbers = False
        """Whether a new setting is a number, on which the end of a loop might depend."""
        self._faults: list[str] = []
        self._conflicts: list[str] = []
        try:
            self._rows, in_place = self._read_table()
            self._live = self._match()
            self._reverted = {index: self._compare(index) for index in self._rows}
            self._find_new_weights()
            self._raise_mismatches()
            self.writes = self._collect_writes(self._values(set(in_place)))
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            raise CorruptError(f"{reader.label} describes its state wrongly ({error!r})") from error

    def _read_table(self) -> tuple[dict[int, Row], list[int]]:
        """Return the rows, and the tensors that are to be read into live arrays."""
        return _table_of(self._reader)

    def _match(self) -> dict[int, Node]:
        """Pair each saved node with the live node that the same keys lead to from the root."""
        nodes = self._baseline.nodes
        live, taken, pending = {ROOT: nodes[ROOT]}, {ROOT}, deque([ROOT])
        while pending:
            index = pending.popleft()
            for key, token in self._rows[index].tokens.items():
                child, twin = linked(token), linked(live[index].tokens.get(key))
                if child is None or twin is None or child in live or twin in taken:
                    continue
                row, node = self._rows[child], nodes[twin]
                is_alike = row.role == "unused" or row.type_name == node.type_name
                if is_alike or node.kind.stands_in_for(node.obj, row.type_name):
                    live[child] = node
                    taken.add(twin)
                    pending.append(child)
        return live

    def _compare(self, index: int) -> list[Key]:
        """Record how a node's set-up differs, and return the keys to revert to the saved values."""
        row, node = self._rows[index], self._live.get(index)
        if row.role == "unused" or index == ROOT:
            return []
        if node is None:
            if row.changed:
                self._conflicts.append(f"{row.name} is in the checkpoint but not in the script")
            return []
        if not node.kind.holds_state or not node.kind.is_compared:
            return []
        if node.kind.holds_variables:
            gone = (key for key in row.changed if key in row.tokens and key not in node.tokens)
            self._conflicts += (f"{node.name_of(key)} is no longer set up" for key in gone)
        if CONTENTS in row.stored and row.form != node.form:
            self._faults.append(f"{row.name} is {row.form} in the checkpoint and {node.form} here")
        differing, reverted = [], []
        for key in self._differing(row, node):
            name = name_of(row.name, key)
            if name not in self._overwritten and name not in self._modified:
                differing.append(key)
            elif _can_revert(row, node, key):
                reverted.append(key)
            elif name not in self._overwritten:
                self._faults.append(f"{name} has changed since; run the set-up again")
        is_data = len(differing) >= FEWEST_DATA_ITEMS and not node.kind.holds_variables
        is_data &= isinstance(node.obj, dict)
        is_restored = node.is_in_state_dict or bool(row.changed and not node.kind.holds_variables)
        if is_data or (CONTENTS in differing and row.role == "data"):
            text = f"the data in {node.name} is different"
            return reverted + self._conflict(row, node, differing, text)
        parts = self._baseline.parts_of(node) if differing else {}
        for key in differing:
            was, now = row.tokens.get(key, UNKNOWN), node.tokens.get(key, UNKNOWN)
            name, is_shown = node.name_of(key), _is_literal(was) and _is_literal(now)
            value, is_private = parts.get(key), _is_library_private(node, key)
            number = value if is_private and type(value) is int else 0
            if number >> 32 not in (0, -1) or number == os.getpid():
                continue  # Probably an address, a hash or a process id.
            if _is_volatile(value) or (is_private and type(value) is str):
                self.new_settings.append(name)
            elif is_restored:
                text = f"{name} was {was} and is {now}" if is_shown else f"{name} is different"
                reverted += self._conflict(row, node, [key], text)
            else:
                self.new_settings.append(name)
                self.has_new_numbers |= is_shown
        return reverted

    def _differing(self, row: Row, node: Node) -> list[Key]:
        """List the parts that the loop did not change, but that the set-up now gives new values."""
        kept = row.tokens.keys() if row.keys is None else row.tokens.keys() & row.keys
        items = [key for key in node.tokens if type(key) is not str and key not in row.tokens]
        differing: dict[Key, None] = {}
        for key in (*(key for key in row.tokens if key in kept), *items):
            whole = CONTENTS if type(key) is int else key
            was, now = row.tokens.get(key), node.tokens.get(key)
            is_gone = now is None and (type(key) is str or node.kind.holds_variables)
            is_same = was == now != UNKNOWN if linked(was) is None else self._is_same(was, now)
            if not (is_same or is_gone or whole in row.stored or UNKNOWN in (was, now)):
                differing[whole] = None
        return [] if CONTENTS in row.stored and isinstance(node.obj, dict) else list(differing)

    def _is_same(self, was: str | None, now: str | None) -> bool:
        """Compare two tokens of which `was` is a link. Code and services are allowed to change."""
        twin, index = self._live.get(linked(was) or ROOT), linked(now)
        if index is None:
            return False
        node = self._baseline.nodes[index]
        return node is twin or not node.kind.holds_state or node.kind.holds_variables

    def _conflict(self, row: Row, node: Node, keys: list[Key], text: str) -> list[Key]:
        if self._on_change == "current":
            self.new_settings.append(node.name_of(keys[0]) if len(keys) == 1 else node.name)
        elif self._on_change == "error":
            self._conflicts.append(text)
        elif all(_can_revert(row, node, key) for key in keys):
            return keys
        else:
            self._faults.append(f"{text}, and the checkpoint has only its digest")
        return []

    def _find_new_weights(self) -> None:
        matched = set(self._live.values())
        new = (node for node in self._baseline if node.is_weight and node not in matched)
        self._conflicts += (
            f"{node.name} is in the script but not in the checkpoint" for node in new
        )

    def _raise_mismatches(self) -> None:
        conflicts = self._conflicts if self._on_change != "current" else []
        if lines := [*self._faults, *conflicts]:
            more = [f"and {len(lines) - 20} more"] if len(lines) > 20 else []
            advice = "Undo the edit, or start again with resume='never'."
            if not self._faults:
                advice += " on_change='current' goes on with the script's values"
                advice += ", and 'saved' with the checkpoint's." * (self._on_change == "error")
            heading = f"the script's set-up does not fit {self._reader.label}:"
            raise LoadError("\n  ".join([heading, *lines[:20], *more]) + f"\n{advice}")

    def _values(self, in_place: set[int]) -> list[Any]:
        """Unpickle the stored values. A tensor that goes into a live one stays in the file."""
        count = len(self._reader)
        wanted = [index for index in range(count) if index not in in_place]
        tensors = dict(zip(wanted, materialize.materialize(self._reader, wanted), strict=True))
        table = [tensors[index] if index in tensors else Stored(index) for index in range(count)]
        return _load(self._reader, CHANGES, self._policy(), table)

    def _policy(self) -> Policy:
        policy = _Trusting() if self._trusted is None else _Gate(self._reader.label, self._trusted)
        policy.resolve = self._resolve
        return policy

    def _resolve(self, module: str, name: str) -> Any:
        if module == session.LIVE:
            if int(name) not in self._live:
                raise LoadError(
                    f"the checkpoint refers to {self._rows[int(name)].name}, which the script no "
                    "longer sets up by this point"
                )
            return self._live[int(name)].obj
        library = module.removeprefix(session.REBUILD).removeprefix(".")
        if library and library not in _libraries.offering("state"):
            raise CorruptError(f"{self._reader.label} names the unknown library {library!r}")
        return (_libraries.hook(library, "state").REBUILDERS if library else self._rebuilders)[name]

    def _collect_writes(self, values: list[Any]) -> Writes:
        writes = []
        for index, node in self._live.items():
            row = self._rows[index]
            changed = {key: values[at] for key, at in row.stored.items()}
            for key in self._reverted[index]:
                is_whole = key == CONTENTS and row.fallback is not None
                changed[key] = values[row.fallback or 0] if is_whole else _literal(row.tokens[key])
            if row.role == "unused" or (not changed and row.keys is None):
                continue
            saved = list(row.tokens) if row.keys is None else row.keys
            kept = [key for key in saved if key in changed or key in node.tokens]
            new = [key for key in node.tokens if key not in row.tokens and key not in saved]
            writes.append(self._write(node, [*kept, *new], changed))
            node.changed.update(key for key in row.changed if key != MOVED)
            node.inherited.update(key for key in row.stored if key not in (MOVED, *row.changed))
        return Writes(self._reader, writes, self._is_verified)

    def _write(self, node: Node, keys: list[Key], changed: Parts) -> Write:
        """Build a node's write. Keep its excluded parts, which would otherwise look deleted."""
        baseline = self._baseline
        excluded = [key for key in node.kind.parts(node.obj) if baseline.is_excluded(node, key)]
        changed = {baseline.live_key(k): v for k, v in changed.items() if k not in excluded}
        keys = [*dict.fromkeys([*map(baseline.live_key, keys), *excluded])]
        return Write(node.obj, node.kind, node.name, keys, changed)


def stored_names(reader: Reader) -> set[str]:
    """Return the names of the parts that a restore of this checkpoint writes."""
    return {name_of(row.name, key) for row in _table_of(reader)[0].values() for key in row.stored}


def rewritten_names(reader: Reader) -> set[str]:
    """Return the names that belong only to objects whose changed contents this checkpoint has."""
    rows = _table_of(reader)[0].values()
    return {row.name for row in rows} - {row.name for row in rows if CONTENTS not in row.changed}


def _table_of(reader: Reader) -> tuple[dict[int, Row], list[int]]:
    rows, in_place = _load(reader, BASELINE, Gate(reader.label), [])
    return {index: Row(*row) for index, row in rows.items()}, in_place


def _load(reader: Reader, name: str, policy: Policy, tensors: list[Any]) -> Any:
    context = load_context.LoadContext()
    context.code, context.trusts_code = "auto", not isinstance(policy, Gate)
    with context.activated():
        stream = reader.attachment(name) or b""
        return FileHost(reader.label, policy).run(stream, tensors, spend=True)


def _can_revert(row: Row, node: Node, key: Key) -> bool:
    is_stored = row.fallback is not None if key == CONTENTS else _is_literal(row.tokens.get(key))
    return is_stored and row.form == node.form


def _is_ours(module: str) -> bool:
    return module == session.LIVE or f"{module}.".startswith(f"{session.REBUILD}.")


class _Trusting(Policy):
    resolve: Callable[[str, str], Any]

    def find(self, module: str, qualname: str) -> Any:
        return (self.resolve if _is_ours(module) else super().find)(module, qualname)


class _Gate(Gate):
    """Lets the pickle refer to the script's live objects, but call only its classes."""

    resolve: Callable[[str, str], Any]

    def find(self, module: str, qualname: str) -> Any:
        if is_ordinary(module, qualname):
            self._trusted_names |= {f"{module}.{qualname}"}
        if not _is_ours(module):
            return super().find(module, qualname)
        found = self.seal(self.resolve(module, qualname))
        if module != session.LIVE:
            check = _making if qualname.endswith("_maker") else unchecked
            self.allow(found, Rule(_hashing if found in _HASHING else check, weighed=NONE))
        elif needs_no_trust(found):
            self.allow(found)
        return found


def _making(gate: Gate, function: Any, *args: Any) -> Any:
    """Let the machine call a maker by itself. Like any rebuilder, it checks its own arguments."""
    maker = gate.seal(function(*args))
    gate.plain.add(id(maker))
    return maker


def _hashing(gate: Gate, function: Any, *args: Any) -> Any:
    expect(type(members := args[-1][0]) is tuple)
    gate.budget.admit_keys(members)
    return function(*args)


def _is_literal(token: str | None) -> bool:
    return bool(token) and linked(token) is None and str(token)[0] not in (DIGEST, UNKNOWN)


def _literal(token: str) -> Any:
    return float(token) if token.lstrip("-") in ("inf", "nan") else ast.literal_eval(token)


def _is_library_private(node: Node, key: Key) -> bool:
    """Return whether a part is a private attribute of a library's object, not a user's setting."""
    is_private = type(key) is str and key.startswith("_") and not node.kind.holds_variables
    return is_private and not is_users(type(node.obj).__module__)


def _is_volatile(value: Any) -> bool:
    """Return whether a value is a timestamp or a path, which may differ in every run."""
    if type(value) is float and not value.is_integer():
        readings = (time.time(), time.monotonic(), time.perf_counter())
        return any(max(now - 86400, now / 2) < value <= now for now in readings)
    is_path = isinstance(value, os.PathLike) or (type(value) is str and os.sep in value)
    return is_path or isinstance(value, datetime.datetime)
