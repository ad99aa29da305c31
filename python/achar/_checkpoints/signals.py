"""Records a signal, so that the training loop can save later, when its state is consistent."""

import os
import signal
from collections.abc import Iterable
from typing import Any


class Watcher:
    def __init__(self, forwards: bool = True) -> None:
        """If `forwards`, each signal also goes at once to the handler that was replaced."""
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
            # A forked worker has no training loop, and its parent expects the signal to end it.
            self.stop()
            signal.raise_signal(number)
            return
        if self.received != signal.SIGTERM:
            self.received = signal.Signals(number)
        earlier = self._earlier.get(number)
        if self._forwards and callable(earlier) and earlier is not signal.default_int_handler:
            earlier(number, frame)
