"""Finds the globals and class attributes that a worker's initializer set, which tasks leave alone.

achar's executor compares them before and after. Other pools have run the initializer before achar
hears of it, so there its code says what it assigns and what it may have changed in place.
"""

import os
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from achar._libraries.multiprocessing.survey import Survey, members_of, outline_of
from achar._objects.scopes import Kept

_WORKER_LOOPS = (
    ("multiprocessing.pool", "worker"),
    ("concurrent.futures.process", "_process_worker"),
    ("joblib.externals.loky.process_executor", "_process_worker"),
)

_kept: Kept | None = None


def run(initializer: Callable[[], object]) -> None:
    """Call this worker's initializer, and keep what it sets."""
    global _kept
    survey = Survey([initializer])
    before = {key: dict(members_of(owner)) for key, owner in survey.owners.items()}
    tests = [
        (owner, name, _test_of_sameness(members_of(owner)[name])) for owner, name in survey.exposed
    ]
    initializer()
    places = list(survey.assigned)
    places += [
        (owner, name) for owner, name, is_same in tests if not is_same(members_of(owner).get(name))
    ]
    for key, owner in survey.owners.items():
        old, new = before[key], members_of(owner)
        places += [(owner, name) for name in new if name not in old or old[name] is not new[name]]
    _kept = survey.kept(places)


def of_this_worker() -> Kept | None:
    """Return what the initializer set, or `None` if no pool's worker is the caller."""
    global _kept
    frame: Any = sys._getframe()
    while frame and (frame.f_globals.get("__name__"), frame.f_code.co_name) not in _WORKER_LOOPS:
        frame = frame.f_back
    if frame is None:
        return None
    if _kept is None:
        arguments = frame.f_locals.get("initargs") or ()
        survey = Survey([frame.f_locals.get("initializer"), *arguments])
        suspected = [*survey.suspected(), *survey.named_in(arguments)]
        _kept = survey.kept([*survey.assigned, *suspected])
        certain = {(id(owner), name) for owner, name in survey.assigned}
        for owner, name in suspected:
            if (id(owner), name) not in certain:
                _kept.doubts[id(owner), name] = partial(_are_same, members_of(owner)[name])
    return _kept


def _test_of_sameness(value: object) -> Callable[[object], bool]:
    """Return a test for the present contents of `value`. What cannot be hashed never passes."""
    digest = _digest(value)
    return lambda other: digest is not None and _digest(other) == digest


def _are_same(first: object, second: object) -> bool:
    return _test_of_sameness(first)(second)


def _digest(value: object) -> object:
    from achar._fingerprint import fingerprint

    with suppress(Exception):
        # A fingerprint leaves out what is set up in a worker: a connection, a thread's own values.
        return fingerprint(value), outline_of(value)
    return None


def _forget() -> None:
    global _kept
    _kept = None


os.register_at_fork(after_in_child=_forget)
