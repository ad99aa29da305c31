"""Sends a task to a pool's worker as it is at this moment, and brings back its result or error."""

import os
import pickle
import sys
from collections.abc import Callable, Collection
from contextlib import nullcontext
from functools import partial
from multiprocessing import current_process, parent_process
from types import CodeType
from typing import Any, SupportsIndex

from achar._errors import LoadError
from achar._libraries.multiprocessing import initializers, pipes, shared_arrays
from achar._native.walk import Recipe, Walker
from achar._objects import scopes
from achar._objects.functions import bytecode
from achar.pickle import Pickler, _StreamSession

_latest = scopes.Scope()
"""The scope of the task that this worker received last."""


class TaskSession(_StreamSession):
    is_task = True


class TaskPickler(Pickler):
    _session_class = TaskSession


class _SharingSession(TaskSession):
    """Leaves to the worker a global that `multiprocessing` shares only as a process starts."""

    assigned: Collection[str] = ()
    """The globals that the initializer assigns, whose values here the worker has no use for."""
    has_failed = False
    """Whether a first attempt failed. Only then are the globals tried one by one."""

    def captured(self, values: dict[str, Any], code: CodeType) -> dict[str, Any]:
        values = {name: shared_arrays.reduce_global(name, value) for name, value in values.items()}
        if not self.has_failed:
            return values
        sent = {}
        for name, value in values.items():
            is_doubtful = name not in code.co_freevars and not bytecode.is_literal(value)
            refusal = self.refusal_of(value) if is_doubtful else None
            if refusal and "through inheritance" in f"{refusal} {refusal.__cause__}":
                sent[name] = Recipe(_inherited_global, (name,))
            elif not (refusal and name in self.assigned):
                sent[name] = value
        return sent


class _Chunks(list[bytes]):
    """The pieces of a stream. Those that the previous stream had too are held only once."""

    def __init__(self, previous: list[bytes]) -> None:
        self.previous = previous

    def write(self, data: Any) -> None:
        chunk, twins = bytes(data), self.previous[len(self) : len(self) + 1]
        self.append(twins[0] if twins == [chunk] else chunk)


class Sealed:
    """A call that is pickled now, and is loaded only when the worker makes it.

    So it is not affected by what the program does while it waits, and if it cannot be loaded it
    fails alone, where the pool would hang or break.
    """

    chunks: list[bytes]

    def __init__(
        self,
        call: Callable[[], Any],
        previous: "Sealed | None" = None,
        assigned: Collection[str] = (),
    ) -> None:
        earlier: list[bytes] = previous.chunks if previous else []
        try:
            self.chunks = _dump(call, earlier)
        except Exception:
            self.chunks = _dump(call, earlier, has_failed=True, assigned=assigned)

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]:
        return partial, (_run, b"".join(self.chunks), os.getpid())


class Unsent:
    """Raises as it is pickled, which is where a pool expects a task to be refused."""

    def __init__(self, error: Exception) -> None:
        self.error = error

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]:
        raise self.error


class _Result:
    def __init__(self, value: object) -> None:
        self.value = value

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]:
        return pickle.loads, (pipes.dumps(self.value),)


def _dump(call: object, earlier: list[bytes], **options: Any) -> list[bytes]:
    chunks, session = _Chunks(earlier), _SharingSession(dispatch_table=pipes.dispatch_table())
    vars(session).update(options)
    Walker(session, 5, chunks.write).dump(call)
    return list(chunks)


def dumps(task: object) -> bytes:
    """Pickle `task` for `load`."""
    return b"".join(_dump(task, []))


def is_starting() -> bool:
    """Whether this is a new process that is loading what its parent has given it to run."""
    return getattr(current_process(), "_inheriting", False)


def begin(sender: int) -> scopes.Scope | None:
    """Open the scope of a task from the process `sender`, unless it is not that one's worker."""
    global _latest
    parent = parent_process()
    is_child = is_starting() or (parent is not None and parent.pid == sender)
    kept = initializers.of_this_worker()
    if kept is None and not is_child:
        return None
    _latest.close()
    _latest = scopes.Scope(kept, after=None if kept is None else _latest, adopts=is_child)
    return _latest


def load(stream: bytes, sender: int) -> Any:
    scope = begin(sender)
    with scope.at("task") if scope else nullcontext():
        return pickle.loads(stream)


def _run(stream: bytes, sender: int) -> _Result:
    try:
        return _Result(load(stream, sender)())
    except BaseException as error:
        # The pool formats this very exception's traceback, so it cannot be wrapped.
        vars(error)["__reduce_ex__"] = partial(_reduce_error, error)
        raise
    finally:
        _latest.close()


def _reduce_error(error: BaseException, protocol: int) -> tuple[Any, ...]:
    del vars(error)["__reduce_ex__"]
    return pickle.loads, (pipes.dumps(error),)


def _inherited_global(name: str) -> Any:
    """Return the worker's own value of a global, from its initializer or from a fork."""
    now, script = scopes.active.get(), vars(sys.modules["__main__"])
    for namespace in now.scope.namespaces.values() if now else ():
        if now and (id(namespace), name) in now.scope.kept.places and name in namespace:
            return namespace[name]
    if script["__name__"] == "__main__" and name in script:
        return script[name]
    raise LoadError(
        f"the task uses the global {name}, which multiprocessing can share only with a process as "
        f"it starts. Pass it in the pool's initargs, and have the initializer assign it to {name}."
    )
