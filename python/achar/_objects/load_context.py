"""The options of the load in progress, for the rebuilding functions that it calls."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Literal

from achar import _libraries
from achar._errors import LoadError
from achar._objects.scratch import Scratch


class LoadContext:
    """The options and state of one load. The defaults apply under any other unpickler."""

    code: Literal["auto", "current", "saved"] = "saved"
    trusts_code = True
    device: Any = None
    """As passed to `load`."""

    def __init__(self) -> None:
        self.external: Mapping[str, Any] = {}
        self.manifest: Mapping[str, Any] = {}
        self.attachment: Callable[[str], bytes | None] = lambda name: None
        """Reads an extra member of the archive by its name under `__achar__/`."""
        self.moved: Callable[[str], str] = str
        """Applies `rename=` to a dotted name."""
        self.scratch = Scratch()
        self.chosen: dict[int, tuple[object, dict[str, Any] | None]] = {}
        """Maps the id of a function taken from the script to the function and the attributes
        that override its saved state. `None` for those means that no saved state is applied.
        """

    @contextmanager
    def activated(self) -> Iterator[None]:
        token = active.set(self)
        try:
            yield
        finally:
            active.reset(token)


active: ContextVar[LoadContext] = ContextVar("achar.load_context")


def current() -> LoadContext:
    """Return the load in progress. Under another unpickler, each call gives a new context."""
    return active.get(None) or LoadContext()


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
