"""Defines `Run`, which checkpoints an ordinary training script and resumes it after a restart."""

import os
import sys
from collections.abc import Iterable, Iterator, Mapping, Sized
from types import EllipsisType
from typing import Any, Generic, Literal, Protocol, SupportsFloat, TypeVar, overload

from achar import _positions
from achar._checkpoints import Checkpoints
from achar._io import redaction
from achar._run.loops import Loops
from achar._run.options import Options
from achar._run.streams import Stream
from achar._run.trial import loops_for
from achar._state import classify
from achar._state.restore import OnChange

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)


class SizedIterable(Protocol[T_co]):
    def __iter__(self) -> Iterator[T_co]: ...

    def __len__(self) -> int: ...


class Run:
    """Saves a script's state between the items of its loops, and puts it back after a restart.

    Args:
        folder: A path or an fsspec URL. One job at a time holds a local folder.
        every_steps, every_seconds: A checkpoint is due when either has passed. `None` is never.
        keep: How many of the newest checkpoints stay; `None` keeps all. By default it is what the
            folder's last save had, or else 3.
        resume: `"never"` sets the folder's run aside, and `"must"` raises if it has none.
        on_change: What to do if data, or a setting inside a restored object, now differs: raise,
            take the `"current"` value, or take the `"saved"` one.
        include, exclude: Globs over the names of the variables to cover.
        rewind_files: Files to put back as they were, besides those that are held open.
        trust: As for `load`, for other libraries' objects that have to be built anew.
        background: Whether the loop goes on while a checkpoint is written.
        incremental: Whether a tensor that has not changed is stored once in the folder.
        save_options: `durable`, `compress`, `metadata` and `progress`, as for `save`.
    """

    __module__ = "achar"

    def __init__(
        self,
        folder: str | os.PathLike[str],
        *,
        every_steps: int | None = None,
        every_seconds: float | None = 600,
        keep: int | EllipsisType | None = ...,
        resume: Literal["auto", "never", "must"] = "auto",
        on_change: OnChange = "error",
        include: Iterable[str] | None = None,
        exclude: Iterable[str] = (),
        rewind_files: Iterable[str | os.PathLike[str]] = (),
        trust: bool | Iterable[Any] = False,
        background: bool = True,
        incremental: bool = False,
        save_options: Mapping[str, Any] | None = None,
    ) -> None:
        # Nothing here touches the folder, since a spawned worker runs the script's top again.
        self._options = Options.checked(
            folder,
            every_steps=every_steps,
            every_seconds=every_seconds,
            keep=keep,
            resume=resume,
            on_change=on_change,
            include=include,
            exclude=exclude,
            rewind_files=rewind_files,
            trust=trust,
            background=background,
            incremental=incremental,
            save_options=save_options,
        )
        self._loops = loops_for(self._options)
        _positions.watch()

    @overload
    def loop(self, iterable: SizedIterable[T]) -> "SizedLoop[T]": ...

    @overload
    def loop(self, iterable: Iterable[T]) -> "Loop[T]": ...

    def loop(self, iterable: Iterable[T]) -> "Loop[T]":
        """Wrap the iterable of a `for` statement, so that the loop resumes after a restart."""
        classify.adopt(sys._getframe(1).f_globals.get("__name__"))
        return (SizedLoop if isinstance(iterable, Sized) else Loop)(self._loops, iterable)

    def stream(self, iterable: Iterable[T]) -> Iterator[T]:
        """Return an iterator like `iter(iterable)` whose position is saved in each checkpoint."""
        _positions.watch()
        return self._loops.store.adopt(Stream(iterable))

    def report(self, metric: SupportsFloat) -> None:
        """Attach a metric to the next checkpoint. The checkpoint with the lowest is kept."""
        self._loops.store.metric = float(metric.item() if hasattr(metric, "item") else metric)

    @property
    def step(self) -> int:
        """The number of iterations so far, counting only innermost loops."""
        return self._loops.step

    @property
    def checkpoints(self) -> Checkpoints:
        return self._loops.store.checkpoints

    def __getstate__(self) -> Options:
        """Return only the options, so that an object that holds its `Run` can be pickled."""
        return self._options._replace(folder=redaction.for_pickle(self._options.folder))

    def __setstate__(self, options: Options) -> None:
        self._options = options._replace(folder=redaction.from_pickle(options.folder))
        self._loops = loops_for(self._options)

    def __repr__(self) -> str:
        return f"<achar.Run in {redaction.redacted(self._options.folder)!r} at step {self.step}>"


class Loop(Generic[T]):
    def __init__(self, loops: Loops, iterable: Any) -> None:
        self._loops, self._iterable = loops, iterable

    def __iter__(self) -> Iterator[T]:
        return self._loops.iterate(self._iterable)


class SizedLoop(Loop[T]):
    def __len__(self) -> int:
        return len(self._iterable)
