"""Makes what an `lru_cache` function once read count for each call that reuses its result."""

import inspect
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from achar._cache.readings import state_of
from achar._cache.recording import Recording

recordings: dict[int, Recording] = {}
"""By the `id` of such a function's code, what it has read while some cached call ran."""


@contextmanager
def inheriting(recording: Recording, wrappers: list[Any]) -> Iterator[None]:
    before = []
    for wrapper in wrappers:
        if code := getattr(inspect.unwrap(wrapper), "__code__", None):
            info = wrapper.cache_info()
            if id(code) not in recordings:
                weakref.finalize(code, recordings.pop, id(code), None).atexit = False
            if id(code) not in recordings or not info.currsize:
                recordings[id(code)] = Recording(state_of)
            before.append((wrapper, info.hits, recordings[id(code)]))
    yield
    for wrapper, hits, earlier in before:
        if wrapper.cache_info().hits != hits:
            recording.inherit(earlier)
