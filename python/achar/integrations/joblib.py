"""Makes joblib's worker processes pickle with achar."""

import os
from contextlib import ExitStack
from multiprocessing.process import BaseProcess
from typing import Any

from achar._libraries.multiprocessing import tasks
from achar._native.walk import Recipe
from achar.integrations._extras import require

__all__ = ["disable", "enable"]

_previous: str | None = None


class Pickler(tasks.TaskPickler):
    """What loky takes from the module that it is told to pickle with."""

    def dump(self, obj: object) -> None:
        if type(obj).__name__ == "_CallItem" or isinstance(obj, BaseProcess):
            obj = Recipe(_end_load, (Recipe(_begin_load, (os.getpid(),)), obj))
        super().dump(obj)


def enable() -> None:
    """Have `joblib.Parallel` send tasks and results with achar. Workers switch by themselves."""
    global _previous
    if (current := _loky().get_loky_pickler_name()) != __name__:
        _previous = current
        _loky().set_loky_pickler(__name__)


def disable() -> None:
    """Go back to the pickler that joblib had before `enable()`."""
    if _loky().get_loky_pickler_name() == __name__:
        _loky().set_loky_pickler(_previous)


def _begin_load(sender: int) -> ExitStack:
    """Enter the task's scope. If the load then fails, loky ends the worker."""
    loading = ExitStack()
    if scope := tasks.begin(sender):
        loading.enter_context(scope.at("task"))
    return loading


def _end_load(loading: ExitStack, task: object) -> object:
    loading.close()
    return task


def _loky() -> Any:
    return require("joblib.externals.loky.backend.reduction", "joblib")
