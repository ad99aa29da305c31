"""The last step of every restore: writing into live objects, once all has been checked."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from achar._arrays import backends
from achar._io.progress import quiet_report
from achar._load.inert_tree import Stored
from achar._native.archive import Reader
from achar._state.kinds import CONTENTS, Key, Kind, Parts


class Write(NamedTuple):
    """The arguments of `Kind.assign`. An array's contents may be `Stored`, still in the file."""

    obj: Any
    kind: Kind
    name: str
    keys: list[Key]
    changed: Parts


class Writes:
    def __init__(self, reader: Reader, writes: Iterable[Write]) -> None:
        self._reader, self._writes = reader, list(writes)

    def prepare(self) -> None:
        """Does what runs the user's code, such as replaying a stream. It precedes `apply`."""
        for write in self._writes:
            write.kind.prepare(write.obj, write.changed)

    def apply(self) -> None:
        for write in self._writes:
            changed = write.changed
            if type(stored := changed.get(CONTENTS)) is Stored:
                entry = self._reader.entry(stored.index)
                block = self._reader.values(stored.index, None, quiet_report())
                values = backends.dense_over(block, entry, entry.shape, entry.kind)
                changed = {**changed, CONTENTS: values}
            write.kind.assign(write.obj, write.keys, changed)
        for write in self._writes:
            write.kind.finish(write.obj, write.changed)
