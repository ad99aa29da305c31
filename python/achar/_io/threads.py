"""Runs calls that release the GIL on several threads."""

import threading
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, TypeVar

T = TypeVar("T")
R = TypeVar("R")


def in_parallel(function: Callable[[T], R], tasks: Sequence[T], threads: int) -> list[R]:
    """Map `function` over `tasks`. Unlike an executor, it works while the interpreter exits."""
    results: list[Any] = [None] * len(tasks)
    waiting = deque(range(len(tasks)))
    errors: list[BaseException] = []

    def work() -> None:
        while not errors:
            try:
                at = waiting.popleft()
            except IndexError:
                return
            try:
                results[at] = function(tasks[at])
            except BaseException as error:
                errors.append(error)

    helpers = []
    try:
        with suppress(RuntimeError):  # No thread can start, so this one does all the work.
            for _ in range(min(threads, len(tasks)) - 1):
                (helper := threading.Thread(target=work, daemon=True)).start()
                helpers.append(helper)
        work()
    finally:
        waiting.clear()
        for helper in helpers:
            helper.join()
    if errors:
        raise errors[0]
    return results
