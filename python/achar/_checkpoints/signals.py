"""Noting a request to save, for the training loop to act on when its state is consistent."""

import os
import signal
from collections.abc import Iterable
from typing import Any


class Watcher:
    def __init__(self, forwards: bool = True) -> None:
        """It `forwards` each signal at once to the handler that it has replaced."""
        self._forwards = forwards
        self.received: signal.Signals | None = None
        self._earlier: dict[int, Any] = {}
        self._pid = os.getpid()

    def start(self, numbers: Iterable[int]) -> None:
        self._pid = os.getpid()
        for number in numbers:
            self._earlier.setdefault(number, signal.signal(number, self._handle))

    def stop(self) -> None:
        while self._earlier:
            number, handler = self._earlier.popitem()
            signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def _handle(self, number: int, frame: Any) -> None:
        if os.getpid() != self._pid:
            # A forked worker has no loop that would act, and its parent expects it to end.
            self.stop()
            signal.raise_signal(number)
            return
        if self.received != signal.SIGTERM:
            self.received = signal.Signals(number)
        earlier = self._earlier.get(number)
        if self._forwards and callable(earlier) and earlier is not signal.default_int_handler:
            earlier(number, frame)
