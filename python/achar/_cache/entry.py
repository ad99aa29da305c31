"""Defines an entry: an archive of `{"result": ...}`, with attachments about the call."""

import io
import json
import pickle
from typing import Any, NamedTuple

from achar._arrays.materialize import materialize
from achar._load.api import Load
from achar._native.archive import Reader
from achar._save.api import Prepared, prepare
from achar._save.collect import Pickled


class Record(NamedTuple):
    """The attachment `call`, as a JSON array."""

    key: str
    readings: list[tuple[str, str, list[str]]]
    """The kind, name and allowed states of what the result depends on, besides the key."""
    arguments: str
    seconds: float
    time: float
    is_plain: bool
    """Whether the result is only tensors in the builtin types."""
    returned: str | None
    """The name of the argument that is itself the result, if any."""


def prepared(pickled: Pickled, record: Record, outline: bytes) -> Prepared:
    attachments = {"call": json.dumps(record).encode(), "outline": outline}
    # Skip fsync: an entry that a power cut damages fails its checksums and is recomputed.
    return prepare(pickled, durable=False, attachments=attachments)


def record_of(reader: Reader) -> Record:
    return Record(*json.loads((reader.attachment("call") or b"").decode()))


def result_of(reader: Reader, record: Record) -> Any:
    if not record.is_plain:
        return Load(reader, trust=True).run()["result"]
    # Setting up a whole load would take half of the time of a hit.
    unpickler = _Unpickler(io.BytesIO(reader.pickle() or b""))
    unpickler.tensors = materialize(reader) if len(reader) else []
    return unpickler.load()["result"]


class _Unpickler(pickle.Unpickler):
    tensors: list[Any]

    def persistent_load(self, index: int) -> Any:
        return self.tensors[index]
