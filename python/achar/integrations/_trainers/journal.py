"""Builds the record that achar adds to a trainer's checkpoint: snapshots of the covered state.

A restart must create loaders and start their passes on the state that they saw the first time. So
besides the current snapshot, a record has the latest one from each such earlier *stage*.
"""

import io
import json
import os
import sys
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, NamedTuple

import numpy
import torch

from achar import _positions
from achar._errors import Error, LoadError, SaveError, listing, warn
from achar._io import files, ranks
from achar._io.redaction import redacted
from achar._load.api import load
from achar._run import trial
from achar._run.functions import Functions
from achar._run.scopes import may_omit
from achar._save.api import prepare, save
from achar._state import random_state
from achar._state.capture import Capture, Rules
from achar._state.digests import digest_of
from achar._state.kinds import CONTENTS, Kind, Parts
from achar._state.restore import OnChange, Restore
from achar._state.settings import changes_since, numeric_settings
from achar._trust.trust import trusted_names
from achar.integrations._trainers.coverage import Coverage, Subject

Notes = dict[str, Any]
"""An integration's description of where the trainer's loop stands."""

_GENERATORS = "generators"
# A small record is mostly names, which deflate well. A large one is mostly numbers.
_MOST_DEFLATED_BYTES = 16 << 20


class Options(NamedTuple):
    caller: str
    """The function or class that took these options, for error messages."""
    exclude: list[str]
    trust: frozenset[str] | None
    on_change: OnChange
    strict: bool

    @classmethod
    def checked(
        cls, caller: str, exclude: Any, trust: Any, on_change: Any, strict: bool
    ) -> "Options":
        # There is no "saved": the trainer acts on its settings before achar could restore them.
        if on_change not in ("error", "current"):
            raise ValueError(f"on_change must be 'error' or 'current', not {on_change!r}")
        names = [exclude] if isinstance(exclude, str) else list(exclude)
        return cls(
            caller, names, None if trust is True else trusted_names(trust), on_change, strict
        )

    def refuse(self, path: object, reason: str) -> None:
        """Raise, or warn if not `strict`, that a checkpoint cannot be resumed exactly."""
        text = f"a resume from {redacted(str(path))} cannot be exact, since {reason}."
        if self.strict:
            raise LoadError(
                f"{text} Name another checkpoint, or pass strict=False to {self.caller} to resume "
                "as the trainer alone would."
            )
        warn(text)


class Record(NamedTuple):
    """One rank's part of a checkpoint. Each snapshot is the bytes of an archive."""

    fault: str
    """The reason why an exact resume is impossible, or an empty string."""
    ranks: int = 0
    stages: Mapping[str, Any] = {}
    snapshot: Any = None
    halt: Any = None
    """The snapshot from where an epoch was cut short, from which a longer run continues."""
    digests: Mapping[str, str] = {}
    settings: Mapping[str, str] = {}
    summary: Mapping[str, Any] = {}
    """What the integration needs to know before it can restore a snapshot."""

    def encode(self) -> bytes:
        snapshots = (*self.stages.values(), self.snapshot, self.halt)
        size = sum(each.nbytes for each in snapshots if each is not None)
        fields = {k: dict(v) if isinstance(v, Mapping) else v for k, v in self._asdict().items()}
        file = io.BytesIO()
        save(fields, file, compress=size < _MOST_DEFLATED_BYTES)
        return file.getvalue()

    @classmethod
    def decode(cls, data: bytes | None) -> "Record":
        """Parse a record. `data` is `None` for a checkpoint that has none."""
        if data is None:
            return cls("it was written without achar, or on fewer ranks")
        record, size = cls(**load(io.BytesIO(data))), ranks.rank_and_size()[1]
        if not record.fault and record.ranks != size:
            return cls(f"it was written on {record.ranks} ranks, and there are {size}")
        return record


class _Notes(Kind):
    """Carries notes through a snapshot, so that they may refer to covered objects."""

    holds_state = is_always_saved = True

    def __init__(self) -> None:
        self.held: Notes = {}
        self.arrive: Callable[[Notes], object] = id

    def parts(self, obj: Any) -> Parts:
        return {CONTENTS: self.held}

    def prepare(self, obj: Any, changed: Parts) -> None:
        self.held = changed[CONTENTS]
        self.arrive(self.held)


class Journal:
    """Takes and restores snapshots for one training call. Create it before a checkpoint loads."""

    def __init__(self, subject: Subject, options: Options) -> None:
        if trial.VARIABLE in os.environ:
            raise Error(
                "`python -m achar check` tests only a Run, and this trainer would write to its "
                "real folder. Kill and resume it, and compare the result with `achar diff`."
            )
        _positions.watch()
        self._subject, self._options = subject, options
        self.coverage = Coverage(subject, options.exclude)
        self._notes = _Notes()
        self.stages: dict[str, Any] = {}
        self.cursors: Callable[[], Iterable[_positions.Cursor]] = tuple
        self._halt: tuple[Any, dict[str, str]] | None = None

    def start(self, made: Mapping[str, Any]) -> None:
        """Call this after the start-up hooks, with the loaders and the model's wrapper."""
        self.coverage.start(made)
        self.coverage.baseline.add([("<trainer>", self._notes, self._notes, "<trainer>")])
        self.coverage.baseline.seal()
        self._from_start_up = {
            node.name_of(key) for node in self.coverage.baseline for key in node.inherited
        }

    def generators(self) -> list[Any]:
        return [node.obj for node in self.coverage.baseline if node.kind.is_generator]

    def snapshot(self, notes: Notes, with_gradients: bool = False) -> Any:
        """Return the covered state as an archive's bytes. Raises if it could not be restored."""
        coverage, baseline = self.coverage, self.coverage.baseline
        coverage.weight.keeps_gradient = with_gradients
        owned = {id(iterator) for cursor in self.cursors() for iterator in cursor.iterators}
        reduce = Functions(baseline).reduce
        rules = Rules(self._options.trust, reduce, may_omit, owned, coverage.omitted)
        generators = json.dumps(random_state.capture()).encode()
        self._notes.held, file = notes, io.BytesIO()
        try:
            pickled = Capture(baseline, rules).pickled()
        except SaveError as error:
            raise SaveError(self._reworded(error)) from None
        finally:
            self._notes.held, coverage.weight.keeps_gradient = {}, False
        prepare(pickled, attachments={_GENERATORS: generators}).write(file)
        return numpy.frombuffer(file.getbuffer(), numpy.uint8)

    def enter_stage(self, name: str, notes: Notes) -> None:
        self.stages.pop(name, None)
        self.stages[name], self._halt = self.snapshot(notes), None

    def drop_stage(self, name: str) -> None:
        """Forget a stage whose objects are about to be replaced, so that a restart skips it."""
        self.stages.pop(name, None)
        self.coverage.renew(name, {})

    def halt(self, snapshot: Any) -> None:
        """Keep a snapshot from a stop in mid-epoch, before the end-of-epoch hooks run early."""
        self._halt = snapshot, self._digests()

    def record(self, snapshot: Any, summary: Mapping[str, Any]) -> Record:
        digests, size = self._digests(), ranks.rank_and_size()[1]
        halt = self._halt[0] if self._halt and self._halt[1] == digests else None
        return Record("", size, self.stages, snapshot, halt, digests, numeric_settings(), summary)

    def replay(self, record: Record, redo: Callable[[str, Notes], object]) -> None:
        """Restore each stage's snapshot in turn, and call `redo` to repeat that stage."""
        for name, snapshot in record.stages.items():
            # Loaders that a later stage replaces may differ, so only the last restore is strict.
            redo(name, self._restore(snapshot, "current", id)[0])
        self.stages = dict(record.stages)

    def restore(self, record: Record, snapshot: Any, seek: Callable[[Notes], object]) -> Notes:
        """Restore a snapshot. `seek` runs before any write, and generators are restored last."""
        notes, differences = self._restore(snapshot, self._options.on_change, seek)
        digests = self._digests()
        differing = [name for name, was in record.digests.items() if digests.get(name) != was]
        if differing and self._options.on_change != "current":
            raise LoadError(
                f"the trainer has not put these back as they were saved: {listing(differing)}. A "
                "hook may change them when training starts, or the checkpoint is damaged. Pass "
                f"on_change='current' to {self._options.caller} to go on with them as they are."
            )
        differences += [*differing, *changes_since(dict(record.settings))]
        if differences and not ranks.rank_and_size()[0]:
            print(f"achar: new in this start: {listing(differences)}", file=sys.stderr)
        return notes

    def _restore(
        self, snapshot: Any, on_change: OnChange, seek: Callable[[Notes], object]
    ) -> tuple[Notes, list[str]]:
        baseline, self._notes.arrive = self.coverage.baseline, seek
        trust, rebuilders = self._options.trust, Functions(baseline).rebuilders()
        with files.reading(io.BytesIO(snapshot)) as reader:
            try:
                restore = Restore(
                    reader, baseline, on_change, trust, rebuilders, self._from_start_up
                )
            except LoadError as error:
                text = self._reworded(error).replace(reader.label, "the checkpoint")
                raise type(error)(text) from None
            restore.writes.prepare()
            restore.writes.apply()
            random_state.restore(json.loads(reader.attachment(_GENERATORS) or b""))
        notes, self._notes.held = self._notes.held, {}
        return notes, restore.new_settings

    def _reworded(self, error: Exception) -> str:
        """Adapt an error message, which names the options of `Run`, to this integration."""
        caller = self._options.caller
        text = str(error).replace(" to Run", f" to {caller}").replace(" with resume='never'", "")
        text = text.replace(", and 'saved' with the checkpoint's", "")
        return text if caller in text else f"{text} That option goes to {caller}."

    def _digests(self) -> dict[str, str]:
        """Hash what the trainer restores itself, since it may round, rename or skip some of it."""
        digests = {name: digest_of(each.detach()) for name, each in self._subject.weights().items()}
        for at, optimizer in enumerate(self._subject.optimizers()):
            digests[f"the state of optimizer {at}"] = digest_of(_numbers_of(optimizer))
        return digests


def _numbers_of(optimizer: Any) -> Collection[Any]:
    def tensors(state: Mapping[str, Any]) -> list[Any]:
        # A step count may come back as another type, or on another device.
        found = (state[key] for key in sorted(state, key=str))
        return [each.detach() for each in found if isinstance(each, torch.Tensor) and each.ndim]

    return [
        [repr(group.get("lr")), *(tensors(optimizer.state.get(p, {})) for p in group["params"])]
        for group in optimizer.param_groups
    ]
