"""Decides when a checkpoint is due, and handles SIGTERM."""

import math
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

from achar._checkpoints.signals import Watcher
from achar._run.peers import Peers

_FEW_SECONDS = 5.0


class Schedule:
    def __init__(self, every_steps: int | None, every_seconds: float | None) -> None:
        self._steps, self._seconds = (
            every_steps or math.inf,
            math.inf if every_seconds is None else every_seconds,
        )
        self.watcher = Watcher(forwards=False)
        self.next_step = self.next_time = math.inf
        """Nothing is due before this step or this time, unless a signal arrives."""
        self._due_step = math.inf
        self.peers = Peers()
        self.agree = self.peers.agree

    @contextmanager
    def running(self) -> Iterator[None]:
        """Connect the ranks and watch for SIGTERM while an outermost loop runs."""
        self.peers.connect()
        is_main = threading.current_thread() is threading.main_thread()
        if is_main and signal.getsignal(signal.SIGTERM) is not signal.SIG_IGN:
            self.watcher.start([signal.SIGTERM])
        try:
            yield
        finally:
            self.watcher.stop()
            if self.watcher.received:
                self.end_process()

    def reset(self, step: int) -> None:
        """Start the next interval, after a save or a restore."""
        self._due_step = (step // self._steps + 1) * self._steps
        # With several ranks, pause at every step to ask whether a save is due on any of them.
        self.next_step = 0 if self.peers.exist else self._due_step
        self.next_time = time.monotonic() + self._seconds

    def is_due(self, step: int) -> bool:
        return step >= self._due_step or time.monotonic() >= self.next_time

    def is_long(self, since: tuple[int, float], step: int) -> bool:
        """Return whether the time or the steps since `since` justify a checkpoint of their own."""
        seconds = time.monotonic() - since[1]
        return step - since[0] >= self._steps or seconds >= min(self._seconds, _FEW_SECONDS)

    def end_process(self) -> NoReturn:
        """Call the script's own SIGTERM handler, then let the signal end the process."""
        self.watcher.stop()
        if callable(handler := signal.getsignal(signal.SIGTERM)):
            handler(signal.SIGTERM, None)
        sys.stdout.flush()
        sys.stderr.flush()
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.raise_signal(signal.SIGTERM)
        os._exit(128 + signal.SIGTERM)  # PID 1 in a container ignores its own SIGTERM.
