"""Runs a task in a Dask worker, whose threads may run tasks that were sent different classes.

The task gets the worker's classes, filled as they were sent with it. If another task is using one,
they share it if it is the same for both and neither can change it. Otherwise the later gets a copy,
to which its inputs are converted and from which its result is converted back.
"""

import io
import threading
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, nullcontext, suppress
from contextvars import ContextVar
from pickle import PickleBuffer, loads
from types import FunctionType
from typing import Any

from achar._libraries.multiprocessing.tasks import TaskSession
from achar._native.walk import Recipe, Walker
from achar._objects import Reducer, scopes
from achar._objects.classes import change_digest, identity, lineage
from achar._objects.classes.introspect import is_heap_type
from achar._objects.functions.importability import global_for
from achar._objects.scopes import Scope
from achar.integrations._dask_sharing import Effects
from achar.pickle import Pickler

_HANDLES = ("_thread", "distributed", "multiprocessing", "queue", "threading")

_starting = threading.Lock()
"""Tasks that may share a class load in turn, since it cannot be shared while it is filled."""
_passing: ContextVar[list[object]] = ContextVar("achar.passing")


class _Call:
    def __init__(self, task: Any, inputs: dict[Any, Any]) -> None:
        self.task, self.inputs = task, inputs
        self.result: Any = None


def call(task: Any, inputs: dict[Any, Any]) -> Any:
    with _scoped(_Call(task, inputs)) as it:
        it.result = it.task(it.inputs)
    return it.result


async def call_async(task: Any, inputs: dict[Any, Any]) -> Any:
    with _scoped(_Call(task, inputs)) as it:
        it.result = await it.task(it.inputs)
    return it.result


def gathered(value: Any) -> Any:
    """Convert what a running task has fetched with a client, as if it were an input."""
    now = scopes.active.get()
    if now is None or not now.scope.is_open:
        return value
    with now.scope.at("input"):
        return _into(now.scope, value)


@contextmanager
def _scoped(it: _Call) -> Iterator[_Call]:
    packed = _Packed(it.task, is_shallow=False)
    if not (packed.session.classes or packed.session.functions):
        yield it
        return
    # An actor's arguments are not converted, so it must have the worker's classes.
    is_actor = _makes_an_actor(it.task.key)
    scope = Scope(copies="never" if is_actor else "if busy", adopts=lineage.has_script())
    digests = _digests_of_fixed_classes(packed.session)
    with ExitStack() as cleanup:
        cleanup.callback(scope.close)
        turn = _starting if digests else nullcontext()
        with turn, lineage.sharing(scope, digests), scope.at("task"):
            it.task = packed.load()
        with scope.at("input"):
            it.inputs = {key: _into(scope, value) for key, value in it.inputs.items()}
        try:
            with scope.at("running"):
                yield it
        except Exception as error:
            if (converted := _out_of(scope, error)) is error:
                raise
            raise converted.with_traceback(error.__traceback__) from error.__cause__
        it.result = _out_of(scope, it.result)
        if is_actor and type(it.result).__weakrefoffset__:
            weakref.finalize(it.result, cleanup.pop_all().close)


def _digests_of_fixed_classes(task: "_LocalSession") -> list[tuple[type, bytes]]:
    effects, digests = Effects(task.functions if task.classes else ()), []
    for cls in task.classes:
        reached = _Packed(cls).session
        if reached.classes and effects.spare(reached.classes, reached.functions):
            digests.append((cls, change_digest.digest_of(cls, reached)))
    return [pair for pair in digests if pair[1] != identity.SINGLE_USE]


def _makes_an_actor(key: object) -> bool:
    from distributed import get_worker

    with suppress(ValueError):  # A worker's executor may be a pool of processes.
        return key in get_worker().state.actors
    return False


def _into(scope: Scope, value: object) -> object:
    """Give the scope the classes in an input, which is copied only if they are others there."""
    if not lineage.has_any():
        return value
    packed = _Packed(value)

    def strangers() -> list[type]:
        own = set(map(id, scope.classes.values()))
        return [cls for cls in packed.session.classes if id(cls) not in own]

    if strangers():
        _Packed(strangers()).load()
    return packed.load() if any(map(lineage.has, strangers())) else value


def _out_of(scope: Scope, value: Any) -> Any:
    if scope.copied:
        packed = _Packed(value)
        if any(id(cls) in scope.copied for cls in packed.session.classes):
            with closing(Scope()) as outside, outside.at("running"):
                return packed.load()
    return value


class _Packed:
    """An object pickled for this process. One that cannot be pickled counts as having no code."""

    def __init__(self, obj: object, is_shallow: bool = True) -> None:
        self._obj, self._stream = obj, b""
        self._buffers: list[PickleBuffer] = []
        self.session = _LocalSession(is_shallow)
        try:
            self._stream = Walker(self.session, 5, None, self._buffers.append).dump(obj)
        except Exception:
            self.session = _LocalSession(is_shallow)

    def load(self) -> Any:
        token = _passing.set(self.session.passed)
        try:
            buffers = (bytearray(buffer.raw()) for buffer in self._buffers)
            return loads(self._stream, buffers=buffers) if self._stream else self._obj
        finally:
            _passing.reset(token)


class _LocalSession(TaskSession):
    """Notes the code that it meets. Handles, and a shallow copy's arrays, pass on as they are."""

    lists_failures = False

    def __init__(self, is_shallow: bool) -> None:
        super().__init__(dispatch_table=Pickler.dispatch_table, grads=True)
        self.is_shallow = is_shallow
        self.functions: list[FunctionType] = []
        self.classes: list[type] = []
        self.passed: list[object] = []

    def reducers_for(self, cls: type) -> tuple[Reducer, ...]:
        is_handle = issubclass(cls, io.IOBase) or str(cls.__module__).partition(".")[0] in _HANDLES
        if is_handle and not lineage.has(cls):
            return (self._pass,)
        reducers = super().reducers_for(cls)
        if self.is_shallow and hasattr(cls, "__dlpack__") and not lineage.has(cls):
            return self._pass_numbers, *reducers
        return (self._note, *reducers) if issubclass(cls, type | FunctionType) else reducers

    def rescue(self, obj: object, error: Exception) -> Any:
        return self._pass(obj, self)

    def _pass(self, obj: object, session: object) -> Recipe:
        self.passed.append(obj)
        return Recipe(_passed, (len(self.passed) - 1,))

    def _pass_numbers(self, array: Any, session: object) -> Any:
        has_objects = getattr(getattr(array, "dtype", None), "hasobject", False)
        return NotImplemented if has_objects else self._pass(array, session)

    def _note(self, obj: Any, session: object) -> Any:
        if global_for(obj, self) is None:
            if type(obj) is FunctionType:
                self.functions.append(obj)
            elif is_heap_type(obj):
                self.classes.append(obj)
        return NotImplemented


def _passed(index: int) -> object:
    return _passing.get()[index]
