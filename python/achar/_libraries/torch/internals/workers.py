"""Runs in a DataLoader's worker process, and reports the worker's state on request.

torch's own worker loop runs unchanged, but reads its task queue through a filter. Requests arrive
in that queue, so each takes effect after the tasks that were sent before it.
"""

import inspect
import os
import signal
import threading
import time
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import torch
from torch.utils.data import _utils

from achar._positions.dataset_state import DatasetState
from achar._positions.tape import States, Tape

_NEEDED = {"base_seed", "collate_fn", "data_queue", "index_queue", "init_fn", "worker_id"}
_POLL_SECONDS = 0.2


class Request(NamedTuple):
    """Asks a worker to load these states, if there are any, and then to report."""

    states: States


class Report(NamedTuple):
    """A worker's reply. It is sent in place of a task's index, which torch passes on unread."""

    worker: int
    updates: States


def is_supported() -> bool:
    loop = getattr(_utils.worker, "_worker_loop", None)
    return loop is not None and inspect.signature(loop).parameters.keys() >= _NEEDED


class Context:
    """Wraps the `multiprocessing` context with which a loader creates its workers."""

    def __init__(
        self, context: Any, seed: int | None, states: list[States], forget: Callable[[], None]
    ) -> None:
        """`forget` stops torch from reporting the deaths of these workers."""
        self._context = context or torch.multiprocessing
        self._seed, self._states, self._forget = seed, states, forget

    def __getattr__(self, name: str) -> Any:
        return getattr(self._context, name)

    def Process(self, target: Any, args: tuple[Any, ...]) -> Any:
        arguments = dict(inspect.signature(target).bind(*args).arguments)
        if self._seed is not None:
            arguments["base_seed"] = self._seed
        states = self._states[arguments["worker_id"]] if self._states else {}
        is_child = self._context.get_start_method() != "forkserver"
        parent = os.getpid() if is_child else None
        process = self._context.Process(target=_work, args=(target, arguments, states, parent))
        return _Starter(process, is_child, self._forget)


class _Starter:
    """Wraps a worker's `Process`. The worker ignores SIGTERM, so `terminate` has to kill it."""

    def __init__(self, process: Any, is_child: bool, forget: Callable[[], None]) -> None:
        vars(self).update(_process=process, _is_child=is_child, _forget=forget)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._process, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._process, name, value)

    def start(self) -> None:
        Tape.forks += 1
        # The worker inherits the mask, which protects it until it has a handler. A fork server
        # would pass it on to processes that are not ours.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM] * self._is_child)
        try:
            self._process.start()
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        popen = self._process._popen
        popen.__class__, popen.forget = _killed_to_terminate(popen.__class__), self._forget


def _terminate(popen: Any) -> None:
    popen.forget()
    popen.kill()


@cache
def _killed_to_terminate(cls: type) -> type:
    """Subclass `Popen` to kill, since `multiprocessing` calls its `terminate` at exit."""
    return type(cls.__name__, (cls,), {"terminate": _terminate})


def _work(loop: Any, arguments: dict[str, Any], states: States, parent: int | None) -> None:
    threading.Thread(target=_exit_with, args=(parent or os.getppid(),), daemon=True).start()
    worker = _Worker(arguments, states)
    loop(**arguments | {"index_queue": worker, "init_fn": worker.start})


def _exit_with(parent: int) -> None:
    """Exit with the parent. torch checks only between batches, then hangs flushing a queue."""
    while os.getppid() == parent:
        time.sleep(_POLL_SECONDS)
    os._exit(0)


class _Worker:
    """Replaces the task queue in torch's worker loop, and handles the requests in it."""

    def __init__(self, arguments: dict[str, Any], states: States) -> None:
        self._tasks, self._results = arguments["index_queue"], arguments["data_queue"]
        self._init, self._collate = arguments["init_fn"], arguments["collate_fn"]
        self._id, self._states = arguments["worker_id"], states

    def start(self, worker_id: int) -> None:
        # A scheduler signals the whole group, and the main process needs batches until it has
        # saved. Unlike SIG_IGN, a handler is not inherited by programs that the dataset runs.
        signal.signal(signal.SIGTERM, lambda number, frame: None)
        signal.siginterrupt(signal.SIGTERM, False)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])
        try:
            if self._init is not None:
                self._init(worker_id)
        finally:
            dataset = torch.utils.data.get_worker_info().dataset
            self._dataset_state = DatasetState((dataset, self._collate))
            self._handle(Request(self._states))

    def get(self, *args: Any, **kwargs: Any) -> Any:
        while type(task := self._tasks.get(*args, **kwargs)) is Request:
            self._handle(task)
        return task

    def _handle(self, request: Request) -> None:
        updates = self._dataset_state.updates()
        if request.states:
            self._dataset_state.restore(request.states)
            updates |= self._dataset_state.updates()
        self._results.put((Report(self._id, updates), None))
