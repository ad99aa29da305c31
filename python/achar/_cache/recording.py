"""Collects what one running call reads and writes, and decides what its result depends on."""

import os
from collections.abc import Callable, Iterable

from achar._cache.readings import ABSENT, FOLDER, PATHS, Kind, Reading, draws
from achar._objects.functions.importability import STANDARD_LIBRARY, is_in_site


class Recording:
    """What the call reads has to be the same afterwards, unless the call wrote it beforehand."""

    def __init__(self, state_of: Callable[..., str]) -> None:
        self._state_of = state_of
        self.doubt: str | None = None
        """Something that the call did, for which it has to run every time."""
        self.has_moved = False
        """Whether it has changed the working directory."""
        self.scanners: set[str] = set()
        """The modules of libraries that have gone through the environment."""
        self._draws = draws()
        self._states: dict[Reading, str] = {}
        self._used: set[Reading] = set()
        self._read_back: set[str] = set()
        self._outputs: dict[str, bool] = {}
        """The paths that were written, and whether surely by this call and not another thread."""
        self._appended: set[str] = set()
        self._new_folders: tuple[str, ...] = ()
        self._set_by_libraries: set[str] = set()

    def note(self, reading: Reading, *, is_used: bool = False) -> None:
        """Note the state of something that may be read or, with `is_used`, certainly is."""
        if reading.kind in PATHS:
            path = os.path.abspath(reading.name)
            if _is_installed(path):
                return
            reading = reading._replace(name=path) if self.has_moved else reading
            if self._is_output(path):
                if is_used and path in self._appended:
                    self.doubt = f"read {reading.name!r} after adding to it"
                self._read_back.update([path] if is_used else [])
                return
        if is_used:
            self._used.add(reading)
        if reading not in self._states:
            self._states[reading] = self._state_of(reading, is_first=True)

    def note_write(self, path: str, *, is_own: bool, is_append: bool = False) -> None:
        path = os.path.abspath(path)
        if is_append and not self._is_output(path):
            self._appended.add(path)
        self._outputs[path] = is_own or self._outputs.get(path, False)

    def note_new_folder(self, path: str, *, is_own: bool) -> None:
        if is_own:
            self._new_folders += (os.path.join(os.path.abspath(path), ""),)
        self.note_write(path, is_own=is_own)

    def note_assignment(self, name: str, *, is_users: bool) -> None:
        """Note that an environment variable is about to be set. A library may, as it starts up."""
        if is_users:
            self.note(Reading(Kind.ENVIRONMENT, name))
        else:
            self._set_by_libraries.add(name)

    def check_draws(self) -> None:
        if draws() != self._draws:
            self.doubt = "drew from a global random generator"

    def accept_draws(self) -> None:
        self._draws = draws()

    def finish(self, result: bytes) -> dict[Reading, list[str]]:
        """Return the states in which the result, given as a pickle, holds. May set `doubt`."""
        first = dict(self._states)
        last = {reading: self._state_of(reading) for reading in first}
        for reading, state in first.items():
            if state == ABSENT and last[reading] != ABSENT and reading not in self._used:
                self.note_write(reading.name, is_own=True)  # Native code has written it.
        kept = {}
        for reading, state in first.items():
            if self._is_set_by_library(reading):
                kept[reading] = [state, last[reading]]
            elif not self._is_excused(reading, state, last[reading]):
                kept[reading] = [state]
                if state != last[reading]:
                    self.doubt = self.doubt or f"ran while {reading} changed"
        for path in self._lasting_outputs(first, result):
            reading = Reading(Kind.FILE, path)
            if (state := self._state_of(reading, is_first=True)) != ABSENT:
                kept[reading] = [state]
        return kept

    def _is_set_by_library(self, reading: Reading) -> bool:
        if reading.kind == Kind.ENVIRONMENT_SCAN:
            return any(reading.name in name for name in self._set_by_libraries)
        return reading.kind == Kind.ENVIRONMENT and reading.name in self._set_by_libraries

    def _is_output(self, path: str) -> bool:
        return path in self._outputs or path.startswith(self._new_folders)

    def _is_excused(self, reading: Reading, first: str, last: str) -> bool:
        """Whether it was looked at only as a place for output."""
        if reading.kind not in PATHS:
            return False
        path = os.path.abspath(reading.name)
        if reading.kind == Kind.TREE:
            return any(own and one.startswith(f"{path}/") for one, own in self._outputs.items())
        is_made_folder = (first, last) == (ABSENT, FOLDER)
        return self._is_output(path) and (is_made_folder or reading not in self._used)

    def _lasting_outputs(self, noted: Iterable[Reading], result: bytes) -> list[str]:
        """Return the outputs that were read back, that the result names, or that may be inputs."""
        named = {os.path.abspath(name) for kind, name in noted if kind == Kind.FILE}
        here = os.getcwd()

        def is_in_result(path: str) -> bool:
            places = (place for place in (path, os.path.dirname(path)) if place != here)
            is_whole = path not in self._appended and not _is_installed(path)
            return is_whole and any(os.fsencode(os.path.basename(one)) in result for one in places)

        outputs = self._outputs.items()
        of_others = (path for path, is_own in outputs if not is_own and path in named)
        return [*self._read_back, *filter(is_in_result, self._outputs), *of_others]


def _is_installed(path: str) -> bool:
    return path.startswith(("/proc/", "/sys/", STANDARD_LIBRARY)) or is_in_site(path)
