"""Looks up one call and, if it has to run, decides whether to keep its result."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from achar import _libraries
from achar._cache import entry, folder, key, limit, named, outline, readings
from achar._cache.readings import PATHS, Kind, Reading
from achar._cache.recording import Recording
from achar._cache.watching import Unwatched, pass_on, watching
from achar._errors import SaveError, warn
from achar._fingerprint import fingerprint
from achar._fingerprint.object_graph import ObjectGraph
from achar._native.walk import Walker
from achar._save.collect import Pickled, pickle_for_archive

ABSENT = object()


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

    @property
    def graph(self) -> ObjectGraph:
        self._graph = self._graph or key.graph_of(self._function, self.arguments)
        return self._graph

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
                    now = {
                        Reading(kind, name): self._state_of(Reading(kind, name))
                        for kind, name, _ in record.readings
                    }
                    changed = [
                        one
                        for one, (*_, then) in zip(now, record.readings, strict=True)
                        if now[one] not in then
                    ]
                    if not changed:
                        result = entry.result_of(reader, record)
                        folder.mark_used(path)
                        return result, list(now)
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
            recording = Recording(self._state_of)
            with suppress(OSError):  # Made first, since the call may list the folder above.
                os.makedirs(os.path.dirname(self.stem), exist_ok=True)
            mentioned = list(named.readings_of(self.graph))
            for reading in mentioned:
                recording.note(reading)
            shown = entry.in_brief(self.arguments)
        pass_on(mentioned)
        start = time.perf_counter()
        with watching(recording):
            yield
        seconds = time.perf_counter() - start
        with Unwatched():
            try:
                doubt = self._side_effect(recording) or self._store(
                    recording, shown, seconds, max_bytes
                )
            except (OSError, SaveError) as error:  # The result may have taken hours.
                warn(f"this result was not cached: {error}", RuntimeWarning)
                doubt = "gave a result that could not be saved"
            self._leave_note(doubt)

    def _side_effect(self, recording: Recording) -> str | None:
        recording.check_draws()
        if recording.doubt:
            return recording.doubt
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

    def _store(
        self, recording: Recording, shown: str, seconds: float, max_bytes: int | None
    ) -> str | None:
        """Write the entry, or return the reason why there can be none."""
        pickled = pickle_for_archive({"result": self.result}, grads=True)
        if isinstance(self.result, str):
            for library, hook in _libraries.imported("surroundings").items():
                if hasattr(hook, "formats"):
                    recording.note(Reading(Kind.FORMATS, library))
        states = recording.finish(pickled.stream)
        if doubt := recording.doubt or self._link_to_autograd(pickled):
            return doubt
        rows = [(*reading, state) for reading, state in states.items()]
        is_plain = pickled.manifest == {"needs": []}
        record = entry.Record(self.key, rows, shown, seconds, time.time(), is_plain)
        os.makedirs(os.path.dirname(self.stem), exist_ok=True)
        replaced = folder.size_of(path := self._path())
        folder.write(path, entry.prepared(pickled, record, outline.outline_of(self.graph)))
        limit.account(path, folder.size_of(path) - replaced, max_bytes)
        return None

    def _link_to_autograd(self, pickled: Pickled) -> str | None:
        session: Any = self.graph.session
        walk = key.CallSession()
        if any(view.kind != "numpy" for view in pickled.views):
            Walker(walk).dump(self.result)
        return _libraries.ask("surroundings", "link_to_autograd", session.tensors, walk.tensors)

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
        homes = {id(one.__globals__): one.__globals__ for one in self.graph.session.functions}
        values = [home[reading.name] for home in homes.values() if reading.name in home]
        try:
            return fingerprint(values)
        except SaveError:
            return os.urandom(16).hex()
