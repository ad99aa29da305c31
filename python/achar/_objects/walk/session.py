"""What one save, pickle or fingerprint asks of the walk, and what its reducers share."""

import copyreg
from collections.abc import Callable, Mapping
from typing import Any, Literal

from achar._errors import SaveError
from achar._native.walk import Recipe, Walker
from achar._objects import ADVICE, Reducer
from achar._objects.functions.by_name import checked_global
from achar._objects.stdlib import cycles
from achar._objects.walk import registry

Purpose = Literal["archive", "pickle", "fingerprint"]


class Session:
    """The options and shared notes of one walk. Every reducer receives it."""

    purpose: Purpose = "archive"
    by_value = True
    """When false, a reducer raises `SaveError` rather than store code."""
    grads = False
    compile_cache = False
    reduces_sets = False
    """Whether sets go to the reducers, as they do under a protocol that has no opcode for them."""
    dispatch_table: Mapping[type, Callable[[Any], Any]] = copyreg.dispatch_table
    root: object = None
    """The object being written to a pickle stream."""
    substitutes: tuple[tuple[object, Recipe], ...] = ()
    """Objects that are written as the recipe beside them wherever they are met."""
    inline_views: Callable[[list[Any], int], list[Any]] | None = None
    """Turns views into recipes, for a stream that stands alone. `None` keeps a tensor table."""

    def __init__(self) -> None:
        self.scratch: dict[Any, Any] = {}
        """For reducers to remember things during the walk, each under a key of its own."""

    def reducers_for(self, cls: type) -> tuple[Reducer, ...]:
        """The reducers to try in turn on instances of `cls`. Asked once for each class."""
        return registry.reducers_for(cls, self.dispatch_table)

    def copies(self, module: str) -> bool:
        """Whether to take by value what an importable module defines."""
        return False

    def by_name(self, obj: object, name: str | None) -> Any:
        """The answer for a class or function that no reducer took, or for a `__reduce__` name."""
        try:
            return checked_global(obj, name)
        except SaveError as error:
            return self.rescue(obj, error)

    def prime(self, key: object) -> Any:
        """A recipe that lets an unfinished `key` be hashed; `None` if it needs none.

        `NotImplemented` means that there is no way.
        """
        return cycles.primer(key, self)

    def hashes_alone(self, key: object) -> bool:
        """Whether the hash of `key` is known to need no object that `key` leads to."""
        return cycles.hashes_alone(key, self)

    def rescue(self, obj: object, error: Exception) -> Any:
        """Another answer for an object whose own `__reduce__` failed with `error`."""
        return registry.rescue(obj, error, self)

    def explain(self, error: Exception, path: str, obj: object) -> Exception:
        """The exception to raise for `error`, which stopped the walk at `obj`."""
        if _is_from_a_signal(error):
            return error
        if not isinstance(error, SaveError):
            cause = error
            kind = "too deep recursion" if type(cause) is RecursionError else type(cause).__name__
            error = SaveError(
                f"cannot save this {type(obj).__qualname__} ({kind}: {cause}). {ADVICE}"
            )
            error.__cause__ = cause
        error.path = path
        return error


class ArchiveSession(Session):
    """A walk whose result is an archive, to which reducers may add."""

    def __init__(self) -> None:
        super().__init__()
        self.manifest: dict[str, Any] = {}
        """Top-level keys for the manifest, as JSON data."""
        self.attachments: dict[str, bytes] = {}
        """Further members, by their names under `__achar__/`."""
        self.module_data: dict[str, Any] = {}
        """By module name, what `load_into` needs beside the tensors. Pickled apart."""
        self.after_walk: list[Callable[[Walker], None]] = []
        """Called once the names are known, in time to add to all of the above."""


def _is_from_a_signal(error: Exception) -> bool:
    """What a handler raises, as for a timeout or a pre-emption, is no fault of the object's."""
    import signal
    from traceback import walk_tb

    handlers = (signal.getsignal(number) for number in signal.valid_signals())
    codes = [getattr(getattr(handler, "func", handler), "__code__", None) for handler in handlers]
    # The traceback starts at the walk, so a handler that is itself saving is not in it.
    return any(frame.f_code in codes for frame, _ in walk_tb(error.__traceback__))
