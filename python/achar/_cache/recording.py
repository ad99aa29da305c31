"""Collects what one running call reads and writes, and decides what its result depends on."""

import fnmatch
import os
import time
from collections.abc import Callable, Iterable
from itertools import islice

from achar._cache.readings import ABSENT, FOLDER, PATHS, Kind, Reading, draws, files_in, formats
from achar._fingerprint.expressions import HOLE
from achar._objects.functions.importability import STANDARD_LIBRARY, is_in_site

_MANY_FILES = 200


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
        self.used: set[Reading] = set()
        self._start = time.time()
        self.accept_globals()
        self._states: dict[Reading, str] = {}
        self._trees: set[Reading] = set()
        self._touched: set[str] = set()
        self._read_back: set[str] = set()
        self._outputs: dict[str, bool] = {}
        """The paths that were written, and whether surely by this call and not another thread."""
        self._appended: set[str] = set()
        self._new_folders: tuple[str, ...] = ()
        self._set_by_libraries: set[str] = set()

    def expect(self, reading: Reading) -> None:
        """Note something that is named, and so may be read unseen."""
        if reading.kind == Kind.TREE:  # It may be large, and is not looked at unless it counts.
            self._trees.add(reading)
        elif reading not in self._states and not _is_left_out(reading):
            self._states[reading] = self._state_of(reading, is_first=True)

    def note(self, reading: Reading, *, is_used: bool = False) -> None:
        """Note something that the call looks at or, with `is_used`, certainly depends on."""
        if reading.kind in PATHS:
            if _is_left_out(reading):
                return
            self._touched.add(path := os.path.abspath(reading.name))
            reading = reading._replace(name=path) if self.has_moved else reading
            if self._is_output(path):
                if is_used and path in self._appended:
                    self.doubt = f"read {reading.name!r} after adding to it"
                self._read_back.update([path] if is_used else [])
                return
        if is_used:
            self.used.add(reading)
        self.expect(reading)

    def inherit(self, earlier: "Recording") -> None:
        """Depend on what other code has read, in the state that it had then."""
        self._states |= {
            reading: state
            for reading, state in earlier._states.copy().items()
            if not earlier._is_place_for_output(reading)
        }
        self._trees |= earlier._trees
        self._touched |= earlier._touched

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

    def check_globals(self) -> None:
        """Look for changes to libraries' global state, which a hit would not make."""
        if draws() != self._draws:
            self.doubt = "drew from a global random generator"
        elif formats() != self._formats:
            self.doubt = "changed a library's print options"

    def accept_globals(self) -> None:
        self._draws, self._formats = draws(), formats()

    def finish(self, result: bytes) -> dict[Reading, list[str]]:
        """Return the states in which the result, given as a pickle, holds. May set `doubt`."""
        first = dict(self._states)
        last = {reading: self._state_of(reading) for reading in first}
        for reading, state in first.items():
            if state == ABSENT and last[reading] != ABSENT and reading not in self.used:
                self.note_write(reading.name, is_own=True)  # Native code has written it.
        kept = {}
        for reading, state in first.items():
            is_made_folder = (state, last[reading]) == (ABSENT, FOLDER)
            if self._is_set_by_library(reading):
                kept[reading] = [state, last[reading]]
            elif not self._is_place_for_output(reading, even_if_used=is_made_folder):
                kept[reading] = [state]
                if state != last[reading]:
                    self.doubt = self.doubt or f"ran while {reading} changed"
        for tree in filter(self._may_be_read_unseen, self._trees):
            kept[tree] = [self._state_of(tree, is_first=True)]
            for path, status in files_in(tree.name):
                if status.st_ctime > self._start:
                    self.doubt = self.doubt or f"ran while the file {path!r} changed"
        return kept | self._lasting_outputs(first, result)

    def _is_set_by_library(self, reading: Reading) -> bool:
        if reading.kind == Kind.ENVIRONMENT_SCAN:
            return any(reading.name in name for name in self._set_by_libraries)
        return reading.kind == Kind.ENVIRONMENT and reading.name in self._set_by_libraries

    def _is_output(self, path: str) -> bool:
        return path in self._outputs or path.startswith(self._new_folders)

    def _is_place_for_output(self, reading: Reading, *, even_if_used: bool = False) -> bool:
        is_output = reading.kind in PATHS and self._is_output(os.path.abspath(reading.name))
        return is_output and (even_if_used or reading not in self.used)

    def _may_be_read_unseen(self, tree: Reading) -> bool:
        path = os.path.abspath(tree.name)
        if _is_left_out(tree):
            return False
        if HOLE in path:  # If the path that this f-string gave was seen, only that one counts.
            return not fnmatch.filter((*self._touched, *self._outputs), f"*{tree.name.lstrip('.')}")
        if any(is_own and one.startswith(f"{path}/") for one, is_own in self._outputs.items()):
            return False
        # A call for each file of a dataset must not look at all of the others.
        opened = (os.path.abspath(name) for kind, name in self.used if kind == Kind.FILE)
        suffixes = {os.path.splitext(one)[1] for one in opened if one.startswith(f"{path}/")}
        sample = [one for one, _ in islice(files_in(path), _MANY_FILES if suffixes else 0)]
        return sum(os.path.splitext(one)[1] in suffixes for one in sample) < _MANY_FILES * 0.9

    def _lasting_outputs(self, noted: Iterable[Reading], result: bytes) -> dict[Reading, list[str]]:
        """Return the states of the outputs that are named, were read back, or may be inputs."""
        named = {os.path.abspath(name) for kind, name in noted if kind == Kind.FILE}
        here, kept = os.getcwd(), {}
        for path in self._outputs.keys() | self._read_back:
            places = (place for place in (path, os.path.dirname(path)) if place != here)
            is_in_result = any(os.fsencode(os.path.basename(one)) in result for one in places)
            is_log = path in self._appended and self._outputs[path]
            if is_log or _is_left_out(reading := Reading(Kind.FILE, path)):
                continue
            if is_in_result or path in named or path in self._read_back:
                state = self._state_of(reading, is_first=True)
                if state != ABSENT or path in named:
                    kept[reading] = [state]
        return kept


def _is_left_out(reading: Reading) -> bool:
    """Whether it is a file of the system or of an installed library."""
    path = os.path.abspath(reading.name) if reading.kind in PATHS else ""
    return path.startswith(("/proc/", "/sys/", STANDARD_LIBRARY)) or is_in_site(path)
