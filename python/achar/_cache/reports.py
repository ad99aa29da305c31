"""Implements a cached function's `entries` and `explain`."""

import html
import time
from collections.abc import Iterator
from contextlib import suppress
from datetime import timedelta
from os.path import split
from typing import NamedTuple

from achar._cache import entry, folder, outline
from achar._cache.brief import in_brief
from achar._cache.call import ABSENT, Call
from achar._errors import LoadError

_MOST_COMPARED = 16
_SIDES = "the entry", "this call"
_HEADINGS = "arguments", "size", "age", "time saved"


class Entry(NamedTuple):
    """One stored result."""

    arguments: str
    size: int
    """In bytes."""
    age: float
    """The seconds since it was stored."""
    time_saved: float
    """The seconds that the call took, which each hit saves."""
    file: str


class Entries(list[Entry]):
    """A function's entries, newest first. It shows as a table."""

    def __repr__(self) -> str:
        rows = list(self._cells())
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)

    def _repr_html_(self) -> str:
        rows = (
            "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in row)
            for row, tag in zip(self._cells(), ["th", *["td"] * len(self)], strict=True)
        )
        return f"<table>{''.join(f'<tr>{row}</tr>' for row in rows)}</table>"

    def _cells(self) -> Iterator[tuple[str, ...]]:
        yield _HEADINGS
        for one in self:
            age = timedelta(seconds=round(one.age))
            yield one.arguments, f"{one.size:,} bytes", str(age), f"{one.time_saved:.3f} s"


def entries_of(stem: str) -> Entries:
    found, now = [], time.time()
    for path, status in folder.own_files(*split(stem), ".npz").items():
        # What is damaged, or was written by an older version, will never be used.
        with suppress(OSError, LoadError, TypeError, ValueError), folder.reading(path) as reader:
            record = entry.record_of(reader)
            age = max(now - record.time, 0)
            found.append(Entry(record.arguments, status.st_size, age, record.seconds, path))
    return Entries(sorted(found, key=lambda one: one.age))


def explain(call: Call) -> list[str]:
    """Return the reasons why the call would run, or nothing if it would not."""
    if call.look_up() is not ABSENT:
        return []
    lines = [f"{reading} has changed" for reading in call.changed] or _against_nearest(call)
    with suppress(OSError), open(call.stem + folder.NOTE, "rb", opener=folder.open_private) as note:
        lines.insert(0, f"an earlier call was not stored, since it {note.read().decode()}")
    return lines


def _against_nearest(call: Call) -> list[str]:
    shown, own = set(in_brief(call.arguments).split(", ")), outline.outline_of(call.graph)
    alike = sorted(entries_of(call.stem), key=lambda one: len(shown - {*one.arguments.split(", ")}))
    reports = []
    for other in alike[:_MOST_COMPARED]:
        with suppress(OSError, LoadError), folder.reading(other.file) as reader:
            lines = outline.differences(reader.attachment("outline") or b"", own, _SIDES)
            if not lines and entry.record_of(reader).key == call.key:
                return [f"the entry {other.file} cannot be loaded"]
            reports.append(lines or ["the call differs from the entry deeper than was recorded"])
    return min(reports, key=len, default=["this function has no entries"])
