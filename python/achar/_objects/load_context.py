"""The options of the load in progress, for the rebuilding functions that it calls."""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Literal

from achar import _libraries
from achar._errors import LoadError
from achar._objects.scratch import Scratch

_on_resume: ContextVar[list[Callable[[], object]] | None] = ContextVar("achar.on_resume")


class LoadContext:
    """The options and state of one load. The defaults apply under any other unpickler."""

    code: Literal["auto", "current", "saved"] = "saved"
    trusts_code = True
    binds_globals = True
    """Whether this script's lambdas and closures get its globals, and not the saved copies."""
    device: Any = None
    """As passed to `load`."""
    accelerators: Collection[str] = ()
    """The devices other than the CPU that the file's tensors were saved from."""
    refills_classes = False
    """Whether a class that the process has already is given the saved attributes."""

    def __init__(self) -> None:
        self.external: Mapping[str, Any] = {}
        self.manifest: Mapping[str, Any] = {}
        self.attachment: Callable[[str], bytes | None] = lambda name: None
        """Reads an extra member of the archive by its name under `__achar__/`."""
        self.moved: Callable[[str], str] = str
        """Applies `rename=` to a dotted name."""
        self.own_class: Callable[[str, Any], type | None] = lambda qualname, summary: None
        """Gives the class to use for a saved one that `code=` has not replaced, if any."""
        self.unshared: dict[int, Any] = {}
        """By id, large arrays whose memory no other entry has, so that they need not be copied."""
        self.start_again()

    def start_again(self) -> None:
        """Forget what the stream has done so far."""
        self.scratch = Scratch()
        self.on_resume = _on_resume.get(None)
        """In a resume, what to change in the process once the object is there. Otherwise `None`,
        since a plain load changes nothing outside its result.
        """
        self.chosen: dict[int, tuple[object, dict[str, Any] | None]] = {}
        """Maps the id of a definition that uses the script's globals to it and the attributes
        that override its saved state. `None` for those means that no saved state is applied.
        """
        self.shadowed: list[tuple[str, object, object]] = []
        """For each saved variable that the script's may replace: its name and both values."""
        self.outdated: dict[int, object] = {}
        """The saved functions of this script that its source no longer has, by id."""

    @contextmanager
    def activated(self) -> Iterator[None]:
        # A load that this one sets off, as in a `__setstate__`, is no resume.
        token, outer = active.set(self), _on_resume.set(None)
        try:
            yield
        finally:
            _on_resume.reset(outer)
            active.reset(token)


active: ContextVar[LoadContext] = ContextVar("achar.load_context")


def current() -> LoadContext:
    """Return the load in progress. Under another unpickler, each call gives a new context."""
    return active.get(None) or LoadContext()


@contextmanager
def resuming() -> Iterator[None]:
    """Make the load inside a resume, whose changes to the process are made if it succeeds."""
    changes: list[Callable[[], object]] = []
    token = _on_resume.set(changes)
    try:
        yield
    finally:
        _on_resume.reset(token)
    for change in changes:
        change()


def external_object(name: str) -> Any:
    given = current().external
    if name not in given:
        raise LoadError(
            f"{name!r} was left out of the file as external; pass external={{{name!r}: ...}}"
        )
    return given[name]


def forward(obj: object) -> None:
    """Make multiprocessing send `obj`, a rebuilt function, class, module or wrapper, by value."""
    _libraries.hook("multiprocessing", "forwarding").forward(obj)
