"""Copies the files that a script writes, such as logs, and rewinds them on a resume.

The copies are stored beside the checkpoints, in pieces named by their digests. A growing log is
thus stored once, and a published checkpoint contains none of it.
"""

import io
import json
import logging
import os
import stat
import sys
from collections.abc import Container, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, cast

from xxhash import xxh3_128_hexdigest

from achar._checkpoints.folders import SET_ASIDE, folder_at
from achar._checkpoints.rewinding import new_subfolder
from achar._errors import CorruptError
from achar._io import files, remote
from achar._native.archive import replace_file
from achar._objects.attributes import attributes_of
from achar._state.baseline import Node
from achar._state.classify import FILE, Classifier, is_users

_PIECE_BYTES = 4 << 20
_START = "start.json"

Record = dict[str, Any]
"""Maps each file's name to its `pieces` and its handle's `place`, or to `None` if it was absent."""


class Log(NamedTuple):
    name: str
    """The variable that holds it open, or its path as `rewind_files` gives it."""
    path: Path
    handle: Any


def logs_of(nodes: Iterable[Node], paths: dict[str, Path], saved: Container[str] = ()) -> list[Log]:
    """Flush and list the files to rewind. A delayed logging handler named in `saved` is opened."""
    logs = [Log(name, path, None) for name, path in paths.items()]
    held = ((node.name, node.obj) for node in nodes if node.kind is FILE)
    seen = set()
    for name, handle in (*held, *_printed_to(), *_logged_to(saved)):
        if id(handle) in seen or Classifier().kind_of(handle) is not FILE:
            continue
        seen.add(id(handle))
        with suppress(io.UnsupportedOperation, ValueError):  # No descriptor, or detached.
            if not handle.closed and handle.writable() and (number := handle.fileno()) > 2:
                handle.flush()
                if stat.S_ISREG(os.fstat(number).st_mode):
                    logs.append(Log(name, Path(f"/dev/fd/{number}"), handle))
    return logs


def _printed_to() -> Iterator[tuple[str, Any]]:
    """Yield stdout and stderr, and the attributes of a user's tee that replaces either."""
    for name in ("stdout", "stderr"):
        yield f"<{name}>", (stream := getattr(sys, name))
        if is_users(type(stream).__module__):
            yield from ((f"<{name}>.{key}", held) for key, held in attributes_of(stream).items())


def _logged_to(saved: Container[str]) -> Iterator[tuple[str, Any]]:
    """Yield `logging`'s files, except rotating ones, whose lines may have moved to another file."""
    for logger in (logging.root, *logging.root.manager.loggerDict.values()):
        handlers = getattr(logger, "handlers", ())
        for at, handler in enumerate(h for h in handlers if isinstance(h, logging.FileHandler)):
            name = f"<logger {cast(logging.Logger, logger).name}>.{at}"
            if not hasattr(handler, "doRollover"):
                if handler.stream is None and name in saved:
                    handler.stream = handler._open()
                yield name, handler.stream


class LogCopies:
    """Stores one rank's copies of its logs, and restores the logs from them."""

    def __init__(self, location: str, rank: int) -> None:
        self._root, self._prefix = folder_at(location), f"rank-{rank}-"
        self._folder = folder_at(f"{self._root.location}/files")
        self._kept: set[tuple[int, int]] = set()

    def take(self, logs: list[Log]) -> Record:
        present = set(self._folder.versions()) if logs else set()
        record: Record = {}
        for log in logs:
            record[log.name] = None
            if log.path.exists():
                pieces = []
                for piece in _pieces_of(log.path):
                    pieces.append(digest := xxh3_128_hexdigest(piece))
                    if self._prefix + digest not in present:
                        self._write(digest, piece)
                record[log.name] = {"pieces": pieces, "place": log.handle and log.handle.tell()}
        return record

    def put_back(self, logs: list[Log], record: Record) -> None:
        for log in (log for log in logs if log.name in record):
            saved = record[log.name] or {"pieces": [], "place": None}
            now = _pieces_of(log.path) if log.path.exists() else iter(())
            pairs = zip(map(xxh3_128_hexdigest, now), saved["pieces"], strict=False)
            same = next((at for at, (a, b) in enumerate([*pairs, (0, 1)]) if a != b))
            same = min(same, max(len(saved["pieces"]) - 1, 0))
            tail = b"".join(map(self._piece, saved["pieces"][same:]))
            self._replace(log, same * _PIECE_BYTES, tail, exists=record[log.name] is not None)
            if log.handle and saved["place"] is not None:
                log.handle.seek(saved["place"])

    def start(self, logs: list[Log]) -> None:
        """Record the files' initial state, or undo the writes of a run that died before saving."""
        if not logs:
            return
        if self._prefix + _START not in self._folder.versions():
            self._write(_START, json.dumps({log.name: _summary(log.path) for log in logs}).encode())
            return
        noted = json.loads(self._read(_START))
        for log in (log for log in logs if log.name in noted and log.path.exists()):
            size = noted[log.name][0] if noted[log.name] else 0
            # Leave a file alone if the script has reopened it with "w", or changed its beginning.
            is_new = log.handle and "w" in log.handle.mode
            if noted[log.name] and not is_new and _summary(log.path, size) == noted[log.name]:
                self._replace(log, size, b"", exists=True)
            elif not noted[log.name]:
                self._replace(log, 0, b"", exists=False)

    def prune(self, records: Iterable[Record], spare: int) -> None:
        """Remove the pieces that no record refers to, once there are more than `spare` in all."""
        present = [name for name in self._folder.versions() if name.startswith(self._prefix)]
        if len(present) <= spare:
            return
        saved = (file for record in records for file in record.values() if file)
        needed = {_START, *(digest for file in saved for digest in file["pieces"])}
        for name in present:
            if name.removeprefix(self._prefix) not in needed:
                self._folder.remove(name)

    def set_aside(self) -> None:
        subfolder = new_subfolder()
        for name in self._folder.versions():
            self._folder.set_aside(name, subfolder)

    def _replace(self, log: Log, offset: int, tail: bytes, exists: bool) -> None:
        """Replace the file's bytes from `offset` on with `tail`, and set the old bytes aside."""
        if not exists and not log.path.exists():
            return
        log.path.parent.mkdir(parents=True, exist_ok=True)
        with open(os.open(log.path, os.O_RDWR | os.O_CREAT, 0o666), "r+b") as file:
            file.seek(offset)
            old, info = file.read(), os.fstat(file.fileno())
            same = min(len(old), len(tail))
            same = same if old[:same] == tail[:same] else 0
            # Set aside only once: a later restore cuts only what the lines above a loop rewrote.
            if old[same:] and (info.st_dev, info.st_ino) not in self._kept:
                aside = folder_at(f"{self._root.location}/{SET_ASIDE}/{new_subfolder()}")
                aside.prepare("")
                _write(aside.path(log.path.resolve().name), old[same:])
            self._kept.add((info.st_dev, info.st_ino))
            file.seek(offset + same)
            file.write(tail[same:])
            file.truncate()
        if not exists:
            log.path.unlink(missing_ok=True)

    def _piece(self, digest: str) -> bytes:
        with suppress(FileNotFoundError):
            if digest.isalnum() and xxh3_128_hexdigest(piece := self._read(digest)) == digest:
                return piece
        raise CorruptError(f"{self._folder} has lost a piece of a file that the script writes")

    def _read(self, name: str) -> bytes:
        return self._folder.head(self._prefix + name, _PIECE_BYTES)

    def _write(self, name: str, data: bytes) -> None:
        self._folder.prepare(self._prefix)
        _write(self._folder.path(self._prefix + name), data)


def _write(path: Path | str, data: bytes) -> None:
    if files.is_url(str(path)):
        with remote.replacing(str(path), len(data)) as upload:
            upload.write(data)
    else:
        replace_file(str(path), data)


def _pieces_of(path: Path) -> Iterator[bytes]:
    with open(path, "rb") as file:
        yield from iter(lambda: file.read(_PIECE_BYTES), b"")


def _summary(path: Path, size: int = -1) -> list[Any] | None:
    if not path.exists():
        return None
    with open(path, "rb") as file:
        data = file.read(size)
    return [len(data), xxh3_128_hexdigest(data)]
