"""Holds the state of one running `run.loop`."""

from dataclasses import dataclass, field
from types import FrameType
from typing import Any

from achar._run.routes import Ending, Path
from achar._run.sites import Stack
from achar._run.streams import Stream
from achar._state.baseline import Baseline


@dataclass(eq=False, slots=True)
class Level:
    parent: "Level | None"
    loop: Path
    """The path of the enclosing iteration, plus this loop's index among its inner loops."""
    frame: FrameType
    """The frame that runs the `for` statement."""
    stack: Stack
    stream: Stream[Any]
    size: int | None
    entered: tuple[int, float]
    """The step and the time at which the loop began."""
    began: tuple[int, float]
    """The step and the time at which the current iteration began."""
    baseline: Baseline | None = None
    """`None` until checkpoints are allowed inside this loop."""
    since: int = 0
    """The number of items consumed when the baseline was taken."""
    late_modules: list[str] = field(default_factory=list)
    is_open: bool = True
    """Whether the current iteration is expected to be long enough for checkpoints inside it."""
    inner: list[Stack] = field(default_factory=list)
    """The loops that the current iteration has entered."""
    inner_before: int | None = None
    """The number of loops that the previous iteration entered."""
    needs_pause: bool = True
    """Whether `Loops._pause` must run before the next item even if no checkpoint is due."""
    ending: Ending = None
    """How the loop had ended, if it has just been restored to its end."""

    @property
    def count(self) -> int:
        return self.stream.cursor.count

    @property
    def path(self) -> Path:
        return *self.loop, self.count

    def enclosing(self) -> list["Level"]:
        """Return the loops around this one, innermost first."""
        return [self.parent, *self.parent.enclosing()] if self.parent else []
