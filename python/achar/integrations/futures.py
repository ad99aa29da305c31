"""`concurrent.futures.ProcessPoolExecutor`, with achar as its pickler."""

import concurrent.futures
import pickle
import sys
from collections.abc import Callable
from functools import partial
from multiprocessing.context import BaseContext
from types import FunctionType
from typing import Any, ParamSpec, SupportsIndex, TypeVar

from achar._libraries.multiprocessing.pipes import dumps

__all__ = ["ProcessPoolExecutor"]

_P = ParamSpec("_P")
_T = TypeVar("_T")

_initialized: dict[str, Any] = {}
"""In a worker, the script's globals as the initializer left them."""


class ProcessPoolExecutor(concurrent.futures.ProcessPoolExecutor):
    """Takes the standard executor's arguments, and tasks and results that it would refuse."""

    def __init__(
        self,
        max_workers: int | None = None,
        mp_context: BaseContext | None = None,
        initializer: Callable[..., object] | None = None,
        initargs: tuple[Any, ...] = (),
        **options: Any,
    ) -> None:
        if initializer is not None and not callable(initializer):
            raise TypeError("initializer must be a callable")
        start = None if initializer is None else _Call(_initialize, partial(initializer, *initargs))
        super().__init__(max_workers, mp_context, start, **options)

    def submit(
        self, fn: Callable[_P, _T], /, *args: _P.args, **kwargs: _P.kwargs
    ) -> concurrent.futures.Future[_T]:
        return super().submit(_Call(_run, partial(fn, *args, **kwargs)))


class _Call:
    """Calls `runner(task, the script's globals)`, and is pickled by achar when it is sent."""

    def __init__(self, runner: Callable[..., Any], task: Callable[[], Any]) -> None:
        self.runner, self.task = runner, task
        # A script's functions share one copy of its globals once loaded. The probe exposes it.
        self.probe = FunctionType((lambda: None).__code__, vars(sys.modules["__main__"]))

    def __call__(self) -> Any:
        return self.runner(self.task, self.probe.__globals__)

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]:
        return partial, (_load_and_call, self.runner, dumps((self.task, self.probe)))


class _Result:
    def __init__(self, value: object) -> None:
        self.value = value

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]:
        return pickle.loads, (dumps(self.value),)


def _load_and_call(runner: Callable[..., Any], stream: bytes) -> Any:
    """Unpickle here and not in the queue, so that a failure ends the task but not the pool."""
    task, probe = pickle.loads(stream)
    return runner(task, probe.__globals__)


def _initialize(initializer: Callable[[], Any], script: dict[str, Any]) -> None:
    initializer()
    _initialized.update(script)


def _run(task: Callable[[], Any], script: dict[str, Any]) -> _Result:
    script.update(_initialized)
    try:
        return _Result(task())
    except BaseException as error:
        # The executor formats this very exception's traceback, so it cannot be wrapped.
        vars(error)["__reduce_ex__"] = partial(_reduce_error, error)
        raise


def _reduce_error(error: BaseException, protocol: int) -> tuple[Any, ...]:
    del vars(error)["__reduce_ex__"]
    return pickle.loads, (dumps(error),)
