"""Looks up one call and, if it has to run, decides whether to keep its result."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, cast

from achar import _libraries
from achar._cache import entry, folder, key, limit, memos, named, outline, readings
from achar._cache.brief import in_brief
from achar._cache.readings import PATHS, Kind, Reading
from achar._cache.recording import Recording
from achar._cache.watching import Unwatched, pass_on, watching
from achar._errors import SaveError, warn
from achar._fingerprint import fingerprint
from achar._fingerprint.object_graph import ObjectGraph
from achar._fingerprint.usage import attributes_of
from achar._native.walk import Walker
from achar._objects.attributes import definer
from achar._save.collect import Pickled, pickle_for_archive

ABSENT = object()
_MOST_SCANNED = 100


class Call:
    """A function with its arguments. The names of its entries begin with `stem`."""

    def __init__(self, stem: str, function: object, arguments: dict[str, Any]) -> None:
        self.stem, self._function, self.arguments = stem, function, arguments
        with Unwatched():
            self.key, self._graph = key.key_of(function, arguments)
        self._first_key = self.key
        self.changed: list[Reading] = []
        """What keeps the entry under this call's own key from being used, after `look_up`."""
        self.result: Any = ABSENT
        self._readings: list[Reading] = []

    @property
    def graph(self) -> ObjectGraph:
        self._graph = self._graph or key.graph_of(self._function, self.arguments)
        return self._graph

    @property
    def _session(self) -> key.CallSession:
        return cast(key.CallSession, self.graph.session)

    def look_up(self) -> Any:
        """Return the stored result or `ABSENT`, and leave in `key` the place for a new one.

        Which variables a call reads is known only from its entry. If their values differ, the next
        key includes the present ones, so that a result is kept for each setting.
        """
        with Unwatched():
            result, used = self._search()
        pass_on(used)
        return result

    def _search(self) -> tuple[Any, list[Reading]]:
        while True:
            try:
                with folder.reading(path := self._path()) as reader:
                    if (record := entry.record_of(reader)).key != self.key:
                        break
                    then = {Reading(kind, name): states for kind, name, states in record.readings}
                    now = {reading: self._state_of(reading) for reading in then}
                    if not (changed := [one for one in then if now[one] not in then[one]]):
                        folder.mark_used(path)
                        if record.returned:
                            return self.arguments[record.returned], list(then)
                        return entry.result_of(reader, record), list(then)
            except Exception:  # Absent, damaged, or in need of code that has since changed.
                break
            self.changed = changed
            if all(reading.kind in PATHS for reading in self.changed):
                break
            settings = [(*one, now[one]) for one in self.changed if one.kind not in PATHS]
            self.key = fingerprint((self.key, settings))
        return ABSENT, []

    @contextmanager
    def running(self, max_bytes: int | None) -> Iterator[None]:
        """Watch the block, which sets `result`, and store that if a later call may use it."""
        with Unwatched():
            with suppress(OSError):  # Made first, since the call may list the folder above.
                os.makedirs(os.path.dirname(self.stem), exist_ok=True)
            recording, session = Recording(self._state_of), self._session
            self._readings = list(named.readings_of(self.graph))
            for reading in self._readings:
                recording.expect(reading)
        start = time.perf_counter()
        with memos.inheriting(recording, session.memoizers), watching(recording):
            yield
        seconds = time.perf_counter() - start
        with Unwatched():
            try:
                doubt = self._side_effect(recording) or self._store(recording, seconds, max_bytes)
            except Exception as error:  # The result may have taken hours.
                warn(f"this result was not cached: {error}", RuntimeWarning)
                doubt = "gave a result that could not be saved"
            self._leave_note(doubt)
        pass_on(self._readings)

    def _side_effect(self, recording: Recording) -> str | None:
        recording.check_globals()
        if recording.doubt or self._session.draws_unseen:
            return recording.doubt or "may draw from a compiler's global random generator"
        functions = self._session.functions
        if doubt := _libraries.ask("surroundings", "doubt", functions):
            return doubt
        if "__subclasses__" in attributes_of(functions):
            return "may have used subclasses, whose code no fingerprint leads to"
        if _has_keys_by_identity(self.result):
            return "returned keys that a copy would not equal"
        try:
            key_after, after = key.key_of(self._function, self.arguments)
        except SaveError as error:
            return f"changed {error.path.removeprefix('obj.')}"
        if key_after == self._first_key:
            return None
        if os.path.exists(self.stem + folder.NOTE):
            return "changed its arguments or globals"  # The note says which.
        after = after or key.graph_of(self._function, self.arguments)
        first, last = map(outline.outline_of, (self.graph, after))
        lines = outline.differences(first, last, ("before", "after"))
        return f"changed {lines[0].partition(': ')[0] if lines else 'its arguments or globals'}"

    def _store(self, recording: Recording, seconds: float, max_bytes: int | None) -> str | None:
        """Write the entry, or return the reason why there can be none."""
        pickled = pickle_for_archive({"result": self.result}, grads=True)
        self._expect_more(recording)
        states = recording.finish(pickled.stream)
        if doubt := recording.doubt or self._link_to_autograd(pickled):
            return doubt
        self._readings = list(states)
        record = entry.Record(
            key=self.key,
            readings=[(*reading, state) for reading, state in states.items()],
            arguments=in_brief(self.arguments),
            seconds=seconds,
            time=time.time(),
            is_plain=pickled.manifest == {"needs": []},
            returned=next(
                (name for name, one in self.arguments.items() if one is self.result), None
            ),
        )
        os.makedirs(os.path.dirname(self.stem), exist_ok=True)
        replaced = folder.size_of(path := self._path())
        folder.write(path, entry.prepared(pickled, record, outline.outline_of(self.graph)))
        limit.account(path, (size := folder.size_of(path)) - replaced, max_bytes)
        return None if max_bytes is None or size <= max_bytes else "gave more than max_bytes"

    def _expect_more(self, recording: Recording) -> None:
        """Add the readings that only the call's result, or the files that it has read, can show."""
        functions = self._session.functions
        names = attributes_of(functions)
        for library, hook in _libraries.imported("surroundings").items():
            is_formatted = type(self.result) is str or names & getattr(hook, "FORMATTERS", set())
            if is_formatted and hasattr(hook, "formats"):
                recording.expect(Reading(Kind.FORMATS, library))
        for path in [name for kind, name in recording.used if kind == Kind.FILE][:_MOST_SCANNED]:
            for reading in named.in_file(path, functions):
                recording.expect(reading)

    def _link_to_autograd(self, pickled: Pickled) -> str | None:
        walk = key.CallSession()
        if any(view.kind != "numpy" for view in pickled.views):
            Walker(walk).dump(self.result)
        return _libraries.ask(
            "surroundings", "link_to_autograd", self._session.tensors, walk.tensors
        )

    def _leave_note(self, doubt: str | None) -> None:
        """Keep for `explain` why the function's calls are not stored, until one is."""
        with suppress(OSError):
            if doubt is None:
                folder.remove(self.stem + folder.NOTE)
            else:
                with open(self.stem + folder.NOTE, "xb", opener=folder.open_private) as note:
                    note.write(doubt.encode(errors="replace"))

    def _path(self) -> str:
        path = f"{self.stem}{self.key}.npz"
        if folder.is_foreign(path):  # In a shared folder, each further user has their own entry.
            return f"{self.stem}{fingerprint((self.key, os.geteuid()))}.npz"
        return path

    def _state_of(self, reading: Reading, *, is_first: bool = False) -> str:
        if reading.kind != Kind.GLOBAL:
            return readings.state_of(reading, is_first=is_first)
        homes = {id(one.__globals__): one.__globals__ for one in self._session.functions}
        values = [home[reading.name] for home in homes.values() if reading.name in home]
        try:
            return fingerprint(values)
        except SaveError:
            return os.urandom(16).hex()


def _has_keys_by_identity(result: object) -> bool:
    """Whether it is or holds a dict or a set whose first key only equals itself."""
    parts = result[:_MOST_SCANNED] if type(result) is tuple or type(result) is list else [result]
    keys = (next(iter(part), None) for part in parts if isinstance(part, dict | set | frozenset))
    others = (one for one in keys if one is not None and not callable(one))
    return any(definer(type(one), "__hash__") is object for one in others)
