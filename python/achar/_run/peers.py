"""Keeps the ranks of a distributed job in lockstep, and tells them when one has failed."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

from achar import _libraries
from achar._errors import SaveError
from achar._io import ranks
from achar._run import sites
from achar._run.level import Level

ENDED = -1
"""Appended to a loop's path, it marks the point where that loop has ended."""
_ENTERED, _FETCHED = -2, -3

# Messages are padded to this length, so that they match even if the ranks have diverged.
_MOST_NUMBERS = 8
# How long a failed rank waits for the others. A later one finds the connection closed, and stops.
_NOTICE_SECONDS = 5.0
_RULE = (
    "Every rank has to enter each run.loop, and take the same number of items from it. "
    "Leave run.loop off a loop that only some ranks run, or whose length differs among them."
)


class Peers:
    """Runs collective operations over the ranks. In a single process they return at once."""

    def __init__(self) -> None:
        self._channel: Any = None
        self._fault = ""
        """Why the ranks diverged. It is kept because an error during a `break` is only printed."""

    @property
    def exist(self) -> bool:
        return self._channel is not None

    def connect(self) -> None:
        """Open the channel to the other ranks, at the start of an outermost loop."""
        if ranks.rank_and_size()[1] == 1:
            self._channel = None
        elif self._fault or not self._channel:
            self._channel, self._fault = _libraries.ask("ranks", "open_channel"), ""
            if not self._channel:
                raise SaveError("the ranks of a Run need a process group; start it before the loop")

    def agree(self, place: tuple[int, ...], *claims: bool) -> list[bool]:
        """Wait until all ranks reach `place`, and return the logical OR of each claim."""
        return list(map(bool, self.highest(place, *claims)))

    def synchronized(self, fetch: Callable[[], Any], level: Level) -> Callable[[], Any]:
        """Make all ranks run out of items together, or some would wait forever for gradients."""
        size = -1 if level.size is None else level.size
        most, fewest = self.highest((*level.loop, _ENTERED), size, -size)
        if most != -fewest and fewest <= 0:
            raise SaveError(
                f"the loop at {sites.line_at(level.stack)} has {-fewest} items on one rank and "
                f"{most} on another. {_RULE}"
            )
        if fewest <= 0 or not self.exist:
            return fetch

        def fetch_together() -> Any:
            try:
                item = fetch()
            except StopIteration:
                self.agree((*level.loop, _FETCHED, ENDED))
                raise
            self.agree((*level.loop, _FETCHED))
            return item

        return fetch_together

    @contextmanager
    def broadcasting_errors(self) -> Iterator[None]:
        """Make the other ranks raise too, since this one may survive and never join them again."""
        try:
            yield
        except Exception:
            if self._channel and not self._fault:
                self._fault = "this rank has failed earlier, so the others have stopped"
                notice = [1 + ranks.rank_and_size()[0], *[0] * (_MOST_NUMBERS - 1)]
                with suppress(RuntimeError):
                    self._channel.highest(notice, _NOTICE_SECONDS)
            raise

    def highest(self, place: tuple[int, ...], *numbers: int) -> list[int]:
        """Wait until all ranks reach `place`, and return the maximum of each number."""
        if not self._channel:
            return list(numbers)
        if self._fault:
            raise SaveError(self._fault)
        # Doubled because hash(-1) == hash(-2).
        mark = hash(tuple(2 * number for number in place)) >> 2
        message = [0, mark, -mark, *numbers]
        try:
            padded = message + [0] * (_MOST_NUMBERS - len(message))
            answer = self._channel.highest(padded, on_delay=_report_delay)
        except RuntimeError as error:
            self._fault = f"another rank has ended, or has not come to this place in time. {_RULE}"
            raise SaveError(self._fault) from error
        failed, highest, lowest, *agreed = answer[: len(message)]
        if failed:
            self._fault = f"rank {failed - 1} has failed, and its own error says why"
        elif highest != -lowest:
            self._fault = f"the ranks have come to different places in their loops. {_RULE}"
        else:
            return agreed
        raise SaveError(self._fault)


@cache
def _report_delay() -> None:
    """Warn of a long wait, but only once: the others may be just busy, or at a barrier."""
    rank = ranks.rank_and_size()[0]
    print(f"achar: rank {rank} is still waiting for the others. {_RULE}", file=sys.stderr)
