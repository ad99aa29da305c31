"""`concurrent.futures.ProcessPoolExecutor`, with achar as its pickler."""

import concurrent.futures
import os
from collections.abc import Callable
from functools import partial
from multiprocessing.context import BaseContext
from typing import Any, ParamSpec, SupportsIndex, TypeVar

from achar._libraries.multiprocessing import initializers, tasks
from achar._libraries.multiprocessing.survey import Survey

__all__ = ["ProcessPoolExecutor"]

_P = ParamSpec("_P")
_T = TypeVar("_T")


class ProcessPoolExecutor(concurrent.futures.ProcessPoolExecutor):
    """Takes the standard executor's arguments, and tasks and results that it would refuse."""

    def __init__(
        self,
        max_workers: int | None = None,
        mp_context: BaseContext | None = None,
        initializer: Callable[..., object] | None = None,
        initargs: tuple[Any, ...] = (),
        *,
        max_tasks_per_child: int | None = None,
    ) -> None:
        if initializer is not None and not callable(initializer):
            raise TypeError("initializer must be a callable")
        start = None if initializer is None else _Start(partial(initializer, *initargs))
        super().__init__(max_workers, mp_context, start, max_tasks_per_child=max_tasks_per_child)
        self.__assigned = {name for _, name in Survey([initializer, *initargs]).assigned}
        self.__previous: tasks.Sealed | None = None

    def submit(
        self, fn: Callable[_P, _T], /, *args: _P.args, **kwargs: _P.kwargs
    ) -> concurrent.futures.Future[_T]:
        try:
            task: Any = tasks.Sealed(partial(fn, *args, **kwargs), self.__previous, self.__assigned)
            self.__previous = task
        except Exception as error:
            task = tasks.Unsent(error)
        return super().submit(task)


class _Start:
    """Calls the initializer. It is pickled only as a worker starts, when locks can be shared."""

    def __init__(self, initializer: Callable[[], object]) -> None:
        self.initializer = initializer

    def __call__(self) -> None:
        initializers.run(self.initializer)

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]:
        return partial, (_load_and_start, tasks.dumps(self.initializer), os.getpid())


def _load_and_start(stream: bytes, sender: int) -> None:
    initializers.run(tasks.load(stream, sender))
