"""Holds the options of one save, pickle or fingerprint, and the callbacks that the walk uses."""

import copyreg
from collections.abc import Callable, Mapping
from pickle import PicklingError
from types import CodeType
from typing import Any

from achar._errors import SaveError
from achar._native.walk import Global, Recipe, Walker
from achar._objects import ADVICE, Reducer
from achar._objects.functions.by_name import checked_global
from achar._objects.scratch import Scratch
from achar._objects.stdlib import cycles, sharing
from achar._objects.walk import registry
from achar._objects.walk.failures import Failures


class Session:
    """The options of one walk. Every reducer receives it.

    Exactly one of `is_archive`, `is_pickle` and `is_fingerprint` is set.
    """

    is_archive = True
    """The result is stored, so a later version of the script may load it."""
    is_pickle = False
    """The result is a standard pickle, so a library's own `__reduce__` is preferred."""
    is_fingerprint = False
    """The result is only hashed, so what does not identify the object is left out."""
    is_checkpoint = False
    """The archive is one of `Checkpoints.save`, so the same program will go on from it."""
    is_notebook = False
    """The archive is one of `save_session`, whose load binds the script's variables."""
    is_task = False
    """The pickle is for a worker that loads it in a `Scope`."""
    reduces_sets = False
    """Whether sets go to the reducers, as they do under a protocol that has no opcode for them."""
    lists_failures = False
    """Whether the walk goes on past an object that it cannot save, to report the others too."""
    keeps_stand_ins = False
    """Whether what `go_on` returns belongs in the result, so that the walk has not failed."""
    failures: Failures | None = None
    """Those of the dump in progress."""
    root: object = None
    """The object being written to a pickle stream."""
    inline_views: Callable[[list[Any], int], list[Any]] | None = None
    """Turns views into recipes, for a stream that stands alone. `None` keeps a tensor table."""

    screen: Any = None
    """A `_save.credentials.Screen`, which replaces or refuses the strings that code captures."""

    def __init__(
        self,
        *,
        by_value: bool = True,
        grads: bool = False,
        compile_cache: bool = False,
        dispatch_table: Mapping[type, Callable[[Any], Any]] = copyreg.dispatch_table,
        substitutes: tuple[tuple[object, Recipe], ...] = (),
    ) -> None:
        self.by_value = by_value
        """When false, a reducer raises `SaveError` rather than store code."""
        self.grads, self.compile_cache, self.dispatch_table = grads, compile_cache, dispatch_table
        self.substitutes = substitutes
        """Pairs of an object and the recipe that is written in its place."""
        self.scratch = Scratch()

    def reducers_for(self, cls: type) -> tuple[Reducer, ...]:
        """Return the reducers to try in turn on instances of `cls`. Called once for each class."""
        return registry.reducers_for(cls, self.dispatch_table)

    def refer_to(self, path: str, size: int | None = None) -> Recipe:
        """Return a recipe for the path of a file that stays outside, which a load then checks."""
        from achar._io.references import Allowance, refer_to

        def make() -> Recipe:
            reference = refer_to(path, self.scratch.get(Allowance, Allowance), size)
            return Recipe(Global("achar._rebuild", "file_checked"), tuple(reference))

        return self.scratch.get((refer_to, path, size), make)

    def is_substituted(self, obj: object) -> bool:
        ids = self.scratch.get(Session, lambda: {id(each) for each, _ in self.substitutes})
        return id(obj) in ids

    def copies(self, module: str) -> bool:
        """Whether to save by value what this importable module defines."""
        return False

    def captured(self, values: dict[str, Any], code: CodeType) -> dict[str, Any]:
        """Return what to save for the globals or free variables that `code` names."""
        return values

    def substituted_globals(self, code: CodeType) -> dict[str, Any]:
        """Return what to save of the globals that `code` names, if their dict is left out."""
        return {}

    def refusal_of(self, value: object) -> Exception | None:
        """Return the error that pickling `value` would raise, for one that can be left out."""
        return None

    def by_name(self, obj: object, name: str | None) -> Any:
        """Save by name a class or function that no reducer took, or a name from `__reduce__`."""
        try:
            return checked_global(obj, name)
        except SaveError as error:
            return self.rescue(obj, error)

    def prime(self, key: object) -> Any:
        """Return a recipe that makes a half-built `key` in a cycle hashable.

        Return `None` if it needs no recipe, and `NotImplemented` if none would work.
        """
        return cycles.primer(key, self)

    def hashes_alone(self, key: object) -> bool:
        """Whether the hash of `key` is known not to depend on the objects that it refers to."""
        return cycles.hashes_alone(key, self)

    def rescue(self, obj: object, error: Exception) -> Any:
        """Reduce an object whose own `__reduce__` failed, or raise `error` again."""
        return registry.rescue(obj, error, self)

    def go_on(self, error: Exception, path: str, obj: object) -> Recipe | None:
        """Note that `obj` cannot be saved, and return a stand-in. `None` stops the walk."""
        if not self.lists_failures:
            return None
        if not isinstance(error, SaveError | TypeError | PicklingError) and self.is_pickle:
            return None
        if not isinstance(explained := self.explain(error, path, obj), SaveError):
            return None
        if self.failures:
            self.failures.add(explained, obj)
        else:
            self.failures = Failures(explained)
        return Recipe(object)

    def stop(self, error: Exception, path: str, obj: object) -> Exception:
        """Return the exception to raise for `error`, and for the failures before it."""
        explained = self.explain(error, path, obj)
        failures, self.failures = self.failures, None
        if failures is None or _is_from_a_signal(error):
            return explained
        if isinstance(explained, SaveError):
            failures.add(explained, obj)
        return failures.error(is_complete=False)

    def finish(
        self, shared: list[tuple[object, dict[str, Any], bool]], is_complete: bool
    ) -> Recipe | None:
        """Raise for the failures, or return a call to make after the object is loaded."""
        failures, self.failures = self.failures, None
        if failures:
            raise failures.error(is_complete)
        return sharing.rejoining(shared, self)

    def explain(self, error: Exception, path: str, obj: object) -> Exception:
        """Return the exception to raise for `error`, which stopped the walk at `obj`."""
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

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.manifest: dict[str, Any] = {}
        """Top-level keys for the manifest, as JSON data."""
        self.attachments: dict[str, bytes] = {}
        """Extra members of the archive, by their names under `__achar__/`."""
        self.module_data: dict[str, Any] = {}
        """By module name, what `load_into` needs beside the tensors. It is pickled separately."""
        self.after_walk: list[Callable[[Walker], None]] = []
        """Called once the tensors are named. They may still add to all of the above."""


def _is_from_a_signal(error: Exception) -> bool:
    """Whether a signal handler raised `error`, as for a timeout, rather than the object."""
    import _signal as signal  # type: ignore[import-not-found]  # Its wrapper is slow.
    from traceback import walk_tb

    handlers = (signal.getsignal(number) for number in signal.valid_signals())
    codes = [getattr(getattr(handler, "func", handler), "__code__", None) for handler in handlers]
    # The traceback starts at the walk, so a handler that is itself saving is not in it.
    return any(frame.f_code in codes for frame, _ in walk_tb(error.__traceback__))
