"""Writes saved values into live objects: the last step of every restore, after all checks."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from achar._arrays.filling import fill, pieces_of
from achar._io.progress import quiet_report
from achar._load.inert_tree import Stored
from achar._native.archive import Reader
from achar._state.kinds import CONTENTS, Key, Kind, Parts


class Write(NamedTuple):
    """Holds the arguments of `Kind.assign`. An array's contents may be `Stored`, still on disk."""

    obj: Any
    kind: Kind
    name: str
    keys: list[Key]
    changed: Parts


class Writes:
    """Applies a list of writes. Pass `is_verified` if the tensors' checksums were checked."""

    def __init__(self, reader: Reader, writes: Iterable[Write], is_verified: bool = False) -> None:
        self._reader, self._writes, self._is_verified = reader, list(writes), is_verified
        self._stored = [
            (write, stored.index)
            for write in self._writes
            if type(stored := write.changed.get(CONTENTS)) is Stored
        ]

    def check(self) -> None:
        """Raise if a tensor to be written is damaged or absent. Nothing is changed."""
        if not self._is_verified:
            self._reader.check(tuple(index for _, index in self._stored), quiet_report())
            self._is_verified = True

    def prepare(self) -> None:
        """Run the steps that call user code, such as replaying a stream. Call it before `apply`."""
        self.check()
        for write in self._writes:
            write.kind.prepare(write.obj, write.changed)

    def apply(self) -> None:
        self.check()
        targets = [(index, write.kind.view(write.obj)) for write, index in self._stored]
        for at in fill(self._reader, targets):
            self._copy_in_pieces(*self._stored[at])
        for obj, kind, _, keys, changed in self._writes:
            kind.assign(obj, keys, {k: v for k, v in changed.items() if type(v) is not Stored})
        for write in self._writes:
            write.kind.finish(write.obj, write.changed)

    def _copy_in_pieces(self, write: Write, index: int) -> None:
        view = write.kind.view(write.obj)
        is_divisible = view is not None and view.shape == self._reader.entry(index).shape
        for place, values in pieces_of(self._reader, index, is_divisible, view and view.kind):
            target = view.owner[place] if view and place else write.obj
            write.kind.assign(target, list(write.kind.parts(target)), {CONTENTS: values})
