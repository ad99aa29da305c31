"""A drop-in replacement for cloudpickle: `import achar.pickle as cloudpickle`.

The streams are standard pickles. Like any pickle, they run code when they are loaded.
"""

import copyreg
import io
import pickle as _pickle
import sys
import warnings
from collections import ChainMap
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pickle import HIGHEST_PROTOCOL, Unpickler, load
from types import FunctionType, ModuleType
from typing import Any, ClassVar, Protocol

from achar import _libraries
from achar._errors import SaveError
from achar._native.loader import run
from achar._native.walk import Global, Walker
from achar._objects import Reducer
from achar._objects.functions.importability import registered
from achar._objects.scratch import Scratch
from achar._objects.walk.session import Session
from achar._trust.host import Host

__all__ = [
    "DEFAULT_PROTOCOL",
    "HIGHEST_PROTOCOL",
    "CloudPickler",
    "Pickler",
    "Unpickler",
    "dump",
    "dumps",
    "is_tornado_coroutine",
    "list_registry_pickle_by_value",
    "load",
    "loads",
    "register_pickle_by_value",
    "unregister_pickle_by_value",
]

__version__ = "3.1.2"
"""The release of cloudpickle whose interface this is. Programs compare it to choose features."""

DEFAULT_PROTOCOL = 5

_CLOUDPICKLES = ("cloudpickle", "joblib.externals.cloudpickle", "ray.cloudpickle")

_BufferCallback = Callable[[_pickle.PickleBuffer], object]
_Table = Mapping[type, Callable[[Any], Any]]


class _Writable(Protocol):
    def write(self, data: bytes, /) -> object: ...


class _StreamSession(Session):
    is_archive, is_pickle = False, True
    lists_failures = True
    override: Callable[[Any], Any] | None = None
    persistent_id: Callable[[Any], Any] | None = None

    def inline_views(self, items: list[Any], protocol: int) -> list[Any]:
        from achar._arrays.inline import inline_views

        return inline_views(items, protocol)

    def reducers_for(self, cls: type) -> tuple[Reducer, ...]:
        reducers = super().reducers_for(cls)
        if cls is io.TextIOWrapper and cls not in self.dispatch_table:
            reducers = _reduce_text_file, *reducers
        elif self.persistent_id and _libraries.ask(
            "inline", "is_stored_by", cls, self.persistent_id
        ):
            reducers = ()
        if (override := self.override) is None:
            return reducers
        return (lambda obj, session: override(obj), *reducers)

    def copies(self, module: str) -> bool:
        packages = self.scratch.get(_registered_with_cloudpickle, _registered_with_cloudpickle)
        return bool(packages) and f"{module}.".startswith(packages)

    def refusal_of(self, value: object) -> Exception | None:
        def attempt() -> Exception | None:
            trial = _Trial(dispatch_table=self.dispatch_table)
            trial.override = self.override
            try:
                Walker(trial, 5, lambda chunk: None).dump(value)
            except Exception as error:
                return error
            return None

        return self.scratch.for_object("refusal", value, attempt)

    def explain(self, error: Exception, path: str, obj: object) -> Exception:
        # Programs catch their own exceptions around a dump, so convert only pickling errors.
        if isinstance(error, TypeError | _pickle.PicklingError | RecursionError):
            return super().explain(error, path, obj)
        error.add_note(f"while pickling {path}")
        return error


class _Trial(_StreamSession):
    """A dry run over data. Code is left out, since its own globals are tried one by one."""

    lists_failures = False

    def reducers_for(self, cls: type) -> tuple[Reducer, ...]:
        if issubclass(cls, type | FunctionType):
            return (lambda obj, session: Global("builtins", "object"),)
        return super().reducers_for(cls)


def _registered_with_cloudpickle() -> tuple[str, ...]:
    """List the prefixes of the modules that the program has told a cloudpickle to copy."""
    modules = (vars(sys.modules[name]) for name in _CLOUDPICKLES if sys.modules.get(name))
    listers = (module.get("list_registry_pickle_by_value", tuple) for module in modules)
    return tuple(f"{name}." for lister in listers for name in lister())


def _reduce_text_file(file: Any, session: Session) -> Any:
    """Send the text of a file that is only read, as cloudpickle does. Writes would be lost."""
    if file is sys.stdin and file is session.root:
        raise SaveError("Cannot pickle standard input by itself: none of the input would arrive.")
    with suppress(OSError, ValueError):
        if file is not sys.stdin and file.seekable() and not file.writable():
            place = file.tell()
            try:
                rest = file.read()
                file.seek(0)
                text = file.read()
            finally:
                file.seek(place)
            return io.StringIO, (), (text, "\n", len(text) - len(rest), {"name": file.name})
    return NotImplemented


def _protocol(asked: int | None) -> int:
    return DEFAULT_PROTOCOL if asked is None or asked < 0 else asked


class Pickler(_pickle.Pickler):
    """Writes pickles to a file. Subclass it as you would `pickle.Pickler`."""

    dispatch: ClassVar[dict[type, Callable[[Any], Any]]] = {}
    """Reducers for every pickler, and for `dump` and `dumps`."""
    dispatch_table: _Table = ChainMap(dispatch, copyreg.dispatch_table)  # noqa: RUF012
    fast = False
    """If true, each `dump` stands alone. Shared and cyclic objects within one are still kept."""
    _session_class: ClassVar[type[_StreamSession]] = _StreamSession

    def __init__(
        self,
        file: _Writable,
        protocol: int | None = None,
        buffer_callback: _BufferCallback | None = None,
    ) -> None:
        if not hasattr(file, "write"):
            raise TypeError("file must have a 'write' attribute")
        self.proto = _protocol(protocol)
        self.__session = self._session_class()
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
        if self.fast:
            self.clear_memo()
        session.dispatch_table = self.dispatch_table
        session.override = self.__overridden("reducer_override")
        session.persistent_id = self.__overridden("persistent_id")
        session.root, session.failures = obj, None
        try:
            self.__walker.dump(obj, session.persistent_id)
        finally:
            # A bound method would keep this pickler alive.
            session.override = session.persistent_id = session.root = None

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


def is_tornado_coroutine(func: object) -> bool:
    """Deprecated, as in cloudpickle."""
    warnings.warn("use tornado.gen.is_coroutine_function", DeprecationWarning, stacklevel=2)
    return "tornado.gen" in sys.modules and sys.modules["tornado.gen"].is_coroutine_function(func)


def _name_of_module(module: object) -> str:
    # These error messages must match cloudpickle's exactly.
    if not isinstance(module, ModuleType):
        raise ValueError(f"Input should be a module object, got {module} instead")
    return module.__name__
