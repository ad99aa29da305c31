"""A drop-in replacement for cloudpickle: `import achar.pickle as cloudpickle`.

The streams are standard pickles. Like any pickle, they run code when they are loaded.
"""

import copyreg
import pickle as _pickle
import sys
from collections import ChainMap
from collections.abc import Callable, Iterable, Mapping
from pickle import load
from types import ModuleType
from typing import Any, ClassVar, Protocol

from achar._errors import SaveError
from achar._native.loader import run
from achar._native.walk import Walker
from achar._objects import Reducer
from achar._objects.functions.importability import registered
from achar._objects.scratch import Scratch
from achar._objects.walk.session import Session
from achar._trust.host import Host

__all__ = [
    "DEFAULT_PROTOCOL",
    "CloudPickler",
    "Pickler",
    "dump",
    "dumps",
    "list_registry_pickle_by_value",
    "load",
    "loads",
    "register_pickle_by_value",
    "unregister_pickle_by_value",
]

DEFAULT_PROTOCOL = 5

_BufferCallback = Callable[[_pickle.PickleBuffer], object]
_Table = Mapping[type, Callable[[Any], Any]]


class _Writable(Protocol):
    def write(self, data: bytes, /) -> object: ...


class _StreamSession(Session):
    is_archive, is_pickle = False, True
    lists_failures = True
    override: Callable[[Any], Any] | None = None

    def inline_views(self, items: list[Any], protocol: int) -> list[Any]:
        from achar._arrays.inline import inline_views

        return inline_views(items, protocol)

    def reducers_for(self, cls: type) -> tuple[Reducer, ...]:
        reducers = super().reducers_for(cls)
        if (override := self.override) is None:
            return reducers
        return (lambda obj, session: override(obj), *reducers)

    def explain(self, error: Exception, path: str, obj: object) -> Exception:
        # Programs catch their own exceptions around a dump, so convert only pickling errors.
        if isinstance(error, TypeError | _pickle.PicklingError | RecursionError):
            return super().explain(error, path, obj)
        error.add_note(f"while pickling {path}")
        return error


def _protocol(asked: int | None) -> int:
    return DEFAULT_PROTOCOL if asked is None or asked < 0 else asked


class Pickler(_pickle.Pickler):
    """Writes pickles to a file. Subclass it as you would `pickle.Pickler`."""

    dispatch: ClassVar[dict[type, Callable[[Any], Any]]] = {}
    """Reducers for every pickler, and for `dump` and `dumps`."""
    dispatch_table: _Table = ChainMap(dispatch, copyreg.dispatch_table)  # noqa: RUF012

    def __init__(
        self,
        file: _Writable,
        protocol: int | None = None,
        buffer_callback: _BufferCallback | None = None,
    ) -> None:
        if not hasattr(file, "write"):
            raise TypeError("file must have a 'write' attribute")
        self.proto = _protocol(protocol)
        self.__session = _StreamSession()
        self.__walker = Walker(self.__session, self.proto, file.write, buffer_callback)

    @property  # type: ignore[misc]
    def memo(self) -> Any:
        # The inherited attribute would be an empty table, and clearing it would do nothing.
        raise AttributeError("achar's Pickler does not expose its memo; call clear_memo()")

    def dump(self, obj: object) -> None:
        """Write `obj`. What an earlier `dump` wrote is referred to, not written again."""
        try:
            session = self.__session
        except AttributeError:
            raise SaveError(f"{type(self).__name__} did not call Pickler.__init__") from None
        session.dispatch_table = self.dispatch_table
        session.override = self.__overridden("reducer_override")
        session.root, session.failures = obj, None
        try:
            self.__walker.dump(obj, self.__overridden("persistent_id"))
        finally:
            session.override = session.root = None  # A bound method would keep this pickler alive.

    def clear_memo(self) -> None:
        """Forget what has been written, so that the next pickle stands alone."""
        self.__walker.clear_memo()
        self.__session.scratch = Scratch()

    def reducer_override(self, obj: Any) -> Any:
        """Override to reduce `obj` your own way; `NotImplemented` leaves it to achar."""
        return NotImplemented

    def persistent_id(self, obj: Any) -> Any:
        """Override to write a reference in place of `obj`; `None` writes the object."""
        return None

    def __overridden(self, name: str) -> Callable[[Any], Any] | None:
        hook = getattr(self, name)
        return None if getattr(hook, "__func__", None) is getattr(Pickler, name) else hook


CloudPickler = Pickler


def dump(
    obj: object,
    file: _Writable,
    protocol: int | None = None,
    buffer_callback: _BufferCallback | None = None,
) -> None:
    """Write `obj` to `file` as a pickle."""
    Pickler(file, protocol, buffer_callback).dump(obj)


def dumps(
    obj: object, protocol: int | None = None, buffer_callback: _BufferCallback | None = None
) -> bytes:
    """Return `obj` as a pickle."""
    session = _StreamSession(dispatch_table=Pickler.dispatch_table)
    session.root = obj
    return Walker(session, _protocol(protocol), None, buffer_callback).dump(obj)


def loads(
    data: Any,
    /,
    *,
    fix_imports: bool = True,
    encoding: str = "ASCII",
    errors: str = "strict",
    buffers: Iterable[Any] | None = (),
) -> Any:
    """Return the object in a pickle, as `pickle.loads` does."""
    return run(data, Host(fix_imports, encoding, errors, buffers))


def register_pickle_by_value(module: ModuleType) -> None:
    """Save the functions and classes of `module` by value, so that a load need not import it."""
    name = _name_of_module(module)
    if name not in sys.modules:
        raise ValueError(
            f"{module} was not imported correctly, have you used an `import` statement to "
            "access it?"
        )
    registered.add(name)


def unregister_pickle_by_value(module: ModuleType) -> None:
    """Undo `register_pickle_by_value`."""
    name = _name_of_module(module)
    if name not in registered:
        raise ValueError(f"{module} is not registered for pickle by value")
    registered.remove(name)


def list_registry_pickle_by_value() -> set[str]:
    """Return the names of the modules given to `register_pickle_by_value`."""
    return set(registered)


def _name_of_module(module: object) -> str:
    # These error messages must match cloudpickle's exactly.
    if not isinstance(module, ModuleType):
        raise ValueError(f"Input should be a module object, got {module} instead")
    return module.__name__
