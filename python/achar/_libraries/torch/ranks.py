"""Finds a distributed job's process group, and lets its ranks agree on numbers."""

import sys
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from typing import Any

_DELAY = timedelta(seconds=30)


def default_group() -> Any:
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return distributed.group.WORLD
    return None


def open_channel() -> "Channel | None":
    """Return a new channel, or `None` outside a job. This is a collective call."""
    return None if default_group() is None else Channel()


class Channel:
    """A separate gloo group, so that its messages never wait for an accelerator.

    It has the timeout of the job's own group, after which it raises `RuntimeError`.
    """

    def __init__(self) -> None:
        from achar._libraries.torch.internals.parallel import timeout_of

        self._torch = sys.modules["torch"]
        timeout = timeout_of(default_group())
        self._group = self._torch.distributed.new_group(backend="gloo", timeout=timeout)

    def highest(
        self,
        numbers: list[int],
        seconds: float | None = None,
        on_delay: Callable[[], None] | None = None,
    ) -> list[int]:
        """Return each number's maximum over all ranks. Call `on_delay` if the others are slow."""
        distributed = self._torch.distributed
        options = distributed.AllreduceOptions()
        options.reduceOp = distributed.ReduceOp.MAX
        if seconds is not None:
            options.timeout = timedelta(seconds=seconds)
        message = self._torch.tensor(numbers, device="cpu")
        work = self._group.allreduce([message], options)
        with suppress(RuntimeError):
            work.wait(_DELAY)
        if on_delay and not work.is_completed():
            on_delay()
        work.wait()
        agreed: list[int] = message.tolist()
        return agreed
