"""Loads a checkpoint's object into the script that saved it, and restores that script's state."""

import sys
from collections.abc import Iterable, Mapping
from importlib import import_module
from typing import Any

from achar._checkpoints.script.devices import own_device
from achar._checkpoints.script.saving import LOGGING, ROWS, VALUES, digest_of_stream
from achar._checkpoints.script.start import Start
from achar._checkpoints.script.variables import SCRIPT, Program
from achar._errors import CorruptError, LoadError, listing
from achar._io.progress import quiet_report
from achar._load.api import Load
from achar._load.inert_tree import Stored
from achar._load.recovery import FileHost
from achar._native.archive import Reader
from achar._objects import load_context
from achar._objects.functions import authorship, edits
from achar._objects.stdlib import logs
from achar._state.baseline import ROOT, Baseline, Node, linked
from achar._state.changes import Row
from achar._state.restore import Restore
from achar._state.shards import showing_shards
from achar._trust.gate import Gate


class Resumer:
    """Loads from the chosen file, as `resuming.Use`. `start` is then how the new run began."""

    def __init__(self, load_options: Mapping[str, Any]) -> None:
        self._options = load_options
        self.start: Start | None = None
        self._paired: set[Node] = set()

    @load_context.resuming()
    def __call__(self, reader: Reader) -> Any:
        load = Load(reader, **self._options)
        if load.context.device is None:
            load.context.device = own_device(reader)
        if self._options.get("mmap"):
            reader.verify(quiet_report())
        try:
            restore = self._restore(load)
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            raise CorruptError(f"{reader.label} describes its state wrongly ({error!r})") from error
        if restore is None:
            obj = load.run()
            self.start = None if load.trusted == frozenset() else Start.now()
            return obj
        with showing_shards():
            restore.writes.prepare()
            restore.writes.apply()
        self._paired = restore.paired
        return restore.obj

    def release_weights(self) -> None:
        """Let go of the models that no saved code reaches, which the script is about to replace."""
        if self.start:
            baseline = self.start.baseline
            baseline.release(n for n in baseline if n.is_in_state_dict and n not in self._paired)

    @showing_shards()
    def _restore(self, load: Load) -> "_ScriptRestore | None":
        """Prepare the restore, or return `None` if the object's own pickle is to be loaded."""
        reader, context = load.reader, load.context
        if load.trusted == frozenset() or not (stream := reader.attachment(ROWS)):
            return None
        table = FileHost(reader.label, Gate(reader.label)).run(stream)
        if table["pickle"] != digest_of_stream(reader.pickle() or b""):
            return None  # `achar convert` has edited the object.
        rows = {index: Row(*row) for index, row in table["rows"].items()}
        scopes = {str(key): rows[linked(token)] for key, token in rows[ROOT].tokens.items()}
        if context.code == "saved" and any(key.startswith(SCRIPT) for key in scopes):
            return None
        if load.trusted is None:
            _import(name for name, row in scopes.items() if row.name == name)
        variables = [str(name) for name in scopes[SCRIPT].tokens] if SCRIPT in scopes else []
        with context.activated():
            moved = {name: new for name in variables if (new := edits.renamed(SCRIPT, name))}
        program = Program()
        baseline = program.baseline({*scopes, *variables}, moved)
        absent = [name for name in variables if name not in program.script and name not in moved]
        absent += scopes.keys() - baseline.nodes[ROOT].tokens.keys()
        if not authorship.is_same_script(context.manifest):
            if absent or not _has_its_code(scopes, rows):
                return None
        elif absent and table.get("is_optional") and not any(map(_was_renamed, absent)):
            return None  # This call comes before the set-up, as in a branch that only evaluates.
        # Log handlers are pickled after an object, with its memo, so each pickle has its own.
        context.manifest = {**context.manifest, logs.KEY: table["logging"]}
        context.attachment = lambda name: reader.attachment(LOGGING if name == logs.KEY else name)
        self.start = Start(baseline, program.bound_next())
        return _ScriptRestore(load, baseline, rows, table)


class _ScriptRestore(Restore):
    _is_verified = False

    def __init__(
        self, load: Load, baseline: Baseline, rows: dict[int, Row], table: dict[str, Any]
    ) -> None:
        self._load, self._table = load, (rows, table["in_place"])
        self._entries = table["entries"]
        super().__init__(load.reader, baseline, "current", load.trusted, {})
        self.paired = set(self._live.values())

    def _read_table(self) -> tuple[dict[int, Row], list[int]]:
        return self._table

    def _raise_mismatches(self) -> None:
        # Edited code may have no use for a variable any more, but weights are never dropped.
        harmless: tuple[str, ...] = ("code", "unused")
        if self._load.context.code == "current":
            harmless += ("data", "setting")
        gone = [
            row.name or "the script"
            for index, row in self._rows.items()
            if index not in self._live and row.changed and row.role not in harmless
        ]
        if gone:
            self._faults.append(f"the run has changed {listing(gone)}, which is not set up here")
        if self._faults:
            raise LoadError(
                "\n  ".join([f"the script does not fit {self._reader.label}:", *self._faults[:20]])
                + '\nUndo the edit, or pass code="saved" to go on with the saved code and values.'
            )

    def _values(self, in_place: set[int]) -> list[Any]:
        entries = self._entries
        wanted = [entry for at, entry in enumerate(entries) if at not in in_place]
        stream, policy = self._reader.attachment(VALUES) or b"", self._policy()

        def tensors() -> list[Any]:
            made = dict(zip(wanted, self._load.tensors(wanted), strict=True))
            return [Stored(entry) if entry not in made else made[entry] for entry in entries]

        *values, _, self.obj = self._load.run_attached(stream, policy, tensors)
        self._load.checked([self.obj, *(one for one in values if type(one) is not Stored)])
        return values


def _has_its_code(scopes: dict[str, Row], rows: dict[int, Row]) -> bool:
    """Whether the saved code is defined at the top of a script or module, and not only inside."""
    links = (linked(token) for scope in scopes.values() for token in scope.tokens.values())
    return any(index is not None and rows[index].role == "code" for index in links)


def _was_renamed(path: str) -> bool:
    """Whether the script no longer has a word of this path to one of its variables."""
    module, *words = path.split(".") if "." in path else (SCRIPT, path)
    return module == SCRIPT and not all(map(authorship.mentions, filter(str.isidentifier, words)))


def _import(modules: Iterable[str]) -> None:
    for name in modules:
        if name not in sys.modules:
            try:
                import_module(name)
            except ImportError:  # The load reports it, with what to do about it.
                continue
