"""One running loop."""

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
    """The path of the enclosing iteration, and which of its loops this is."""
    frame: FrameType
    """The one that runs the `for` statement."""
    stack: Stack
    stream: Stream[Any]
    size: int | None
    entered: tuple[int, float]
    """The step and the time at which the loop began."""
    began: tuple[int, float]
    """The same for its current iteration."""
    baseline: Baseline | None = None
    """It is taken only once checkpoints may fall inside this loop."""
    since: int = 0
    """The count of items at which it was taken."""
    late_modules: list[str] = field(default_factory=list)
    is_open: bool = True
    """Whether the current iteration is expected to be long enough for checkpoints inside it."""
    inner: list[Stack] = field(default_factory=list)
    """The loops that the current iteration has entered."""
    inner_before: int | None = None
    """How many the previous iteration entered."""
    needs_pause: bool = True
    """Whether there is work before the next item even if no checkpoint is due."""
    ending: Ending = None
    """How the loop had ended, if it has just been restored to its end."""

    @property
    def count(self) -> int:
        return self.stream.cursor.count

    @property
    def path(self) -> Path:
        return *self.loop, self.count

    def enclosing(self) -> list["Level"]:
        """Innermost first."""
        return [self.parent, *self.parent.enclosing()] if self.parent else []
