"""Defines an entry: an archive of `{"result": ...}`, with attachments about the call."""

import io
import json
import os
import pickle
import reprlib
from collections.abc import Mapping
from numbers import Number
from typing import Any, NamedTuple

from achar._arrays.materialize import materialize
from achar._load.api import Load
from achar._native.archive import Reader
from achar._save.api import Prepared, prepare
from achar._save.collect import Pickled
from achar._save.credentials import Screen

_LONGEST_ARGUMENTS = 300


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


def in_brief(arguments: Mapping[str, Any]) -> str:
    screen = Screen()
    shown = ", ".join(f"{name}={_Brief(screen, name).repr(one)}" for name, one in arguments.items())
    return shown if len(shown) <= _LONGEST_ARGUMENTS else f"{shown[: _LONGEST_ARGUMENTS - 3]}..."


class _Brief(reprlib.Repr):
    """Shows no credential, and calls no `repr` that could be slow or show one."""

    def __init__(self, screen: Screen, name: str) -> None:
        super().__init__()
        self._screen, self._name = screen, name
        self.maxlevel, self.maxstring, self.maxlist, self.maxtuple = 2, 60, 4, 4

    def repr1(self, value: Any, level: int) -> str:
        if type(value) is dict:
            items = zip(range(self.maxdict), value.items(), strict=False)
            shown = (self._item(key, one, level - 1) for _, (key, one) in items if level > 0)
            return (
                f"{{{', '.join([*shown, *['...'] * (len(value) > self.maxdict * (level > 0))])}}}"
            )
        if type(value) in (list, tuple, int) or (type(value) is set and len(value) <= self.maxset):
            return super().repr1(value, level) if not _is_huge(value) else "<int>"
        if isinstance(value, str | os.PathLike):
            text = os.fsdecode(value)
            return (
                "<secret>" if self._screen.finds(text, self._name) else self.repr_str(text, level)
            )
        if value is None or (isinstance(value, Number) and type(value).__module__ != "__main__"):
            return str(value)
        shape = getattr(value, "shape", None) if hasattr(type(value), "__array__") else None
        return f"<{type(value).__name__}{f' {tuple(shape)}' if isinstance(shape, tuple) else ''}>"

    def _item(self, key: object, value: object, level: int) -> str:
        inner = _Brief(self._screen, key if type(key) is str else self._name)
        return f"{self.repr1(key, level)}: {inner.repr1(value, level)}"


def _is_huge(value: object) -> bool:
    return type(value) is int and value.bit_length() > 1000
