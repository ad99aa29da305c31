"""A stand-in for cloudpickle: `import achar.pickle as cloudpickle`.

The streams are standard pickles. Like any pickle, they run code when they are loaded.
"""

import copyreg
import pickle as _pickle
import sys
import warnings
from collections import ChainMap
from collections.abc import Callable, Mapping
from pickle import load
from types import ModuleType
from typing import Any, ClassVar, Protocol

from achar._errors import SaveError
from achar._native.walk import Global, Walker
from achar._objects import Reducer
from achar._objects.functions.importability import registered
from achar._objects.walk.session import Session

__all__ = [
    "DEFAULT_PROTOCOL",
    "CloudPickler",
    "Pickler",
    "dump",
    "dumps",
    "is_tornado_coroutine",
    "list_registry_pickle_by_value",
    "load",
    "loads",
    "register_pickle_by_value",
    "unregister_pickle_by_value",
]

DEFAULT_PROTOCOL = 5

# Below this many bytes, the standard loader's quicker start counts for more than our speed.
_LONG_STREAM = 1 << 16

_EXTENSION_CODES: dict[tuple[str, str], int] = vars(copyreg)["_extension_registry"]

_BufferCallback = Callable[[_pickle.PickleBuffer], object]
_Table = Mapping[type, Callable[[Any], Any]]


class _Writable(Protocol):
    def write(self, data: bytes, /) -> object: ...


class _StreamSession(Session):
    purpose = "pickle"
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
        # Programs catch their own exceptions around a dump, so only a refusal becomes ours.
        if isinstance(error, TypeError | _pickle.PicklingError | RecursionError):
            return super().explain(error, path, obj)
        error.add_note(f"while pickling {path}")
        return error


def _protocol(asked: int | None) -> int:
    return DEFAULT_PROTOCOL if asked is None or asked < 0 else asked


def _respeller(protocol: int, fix_imports: bool) -> Callable[[Global], Global | int] | None:
    """Spells a global as the standard pickler does, where that is not simply by its name."""
    for_python2 = fix_imports and protocol == 2
    if not for_python2 and not _EXTENSION_CODES:
        return None

    def respell(name: Global) -> Global | int:
        key = name.module, name.qualname
        if key in _EXTENSION_CODES:
            return _EXTENSION_CODES[key]
        return Global(*_python2_name(*key)) if for_python2 else name

    return respell


def _python2_name(module: str, qualname: str) -> tuple[str, str]:
    from _compat_pickle import REVERSE_IMPORT_MAPPING, REVERSE_NAME_MAPPING

    moved = REVERSE_NAME_MAPPING.get((module, qualname))
    return moved or (REVERSE_IMPORT_MAPPING.get(module, module), qualname)


class _Memo:
    """A pickler's memo, which can be cleared or given to another pickler."""

    def __init__(self, session: Session, walker: Walker) -> None:
        self.session, self.walker = session, walker

    def clear(self) -> None:
        self.walker.clear_memo()
        self.session.scratch.clear()

    def follow(self, other: "_Memo") -> None:
        if other is not self:
            self.walker.copy_memo(other.walker)
            self.session.scratch = dict(other.session.scratch)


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
        *,
        fix_imports: bool = True,
    ) -> None:
        if not hasattr(file, "write"):
            raise TypeError("file must have a 'write' attribute")
        self.proto = _protocol(protocol)
        self.__fix_imports = fix_imports
        self.__session = _StreamSession()
        self.__walker = Walker(self.__session, self.proto, file.write, buffer_callback)
        self.__memo = _Memo(self.__session, self.__walker)

    @property
    def memo(self) -> Any:
        """What has been written. It can be cleared, or set to another pickler's or to `{}`."""
        return self.__memo

    @memo.setter
    def memo(self, memo: Any) -> None:
        if isinstance(memo, _Memo):
            self.__memo.follow(memo)
        elif memo == {}:
            self.__memo.clear()
        else:
            raise TypeError("memo must be that of another achar pickler, or an empty dict")

    def dump(self, obj: object) -> None:
        """Write `obj`. What an earlier `dump` wrote is referred to, not written again."""
        try:
            session = self.__session
        except AttributeError:
            raise SaveError(f"{type(self).__name__} did not call Pickler.__init__") from None
        session.dispatch_table = self.dispatch_table
        session.override = self.__overridden("reducer_override")
        session.root = obj
        respell = _respeller(self.proto, self.__fix_imports)
        try:
            self.__walker.dump(obj, self.__overridden("persistent_id"), respell)
        finally:
            session.override = session.root = None  # A bound method would keep this pickler alive.

    def clear_memo(self) -> None:
        """Forget what has been written, so that the next pickle stands alone."""
        self.__memo.clear()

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
    """`obj` as a pickle."""
    session = _StreamSession()
    if Pickler.dispatch or Pickler.dispatch_table is not _DEFAULT_TABLE:
        session.dispatch_table = Pickler.dispatch_table
    session.root, protocol = obj, _protocol(protocol)
    respell = _respeller(protocol, True) if protocol == 2 or _EXTENSION_CODES else None
    return Walker(session, protocol, None, buffer_callback).dump(obj, None, respell)


def loads(data: Any, /, **options: Any) -> Any:
    """The object of a pickle. The options are those of `pickle.loads`."""
    if memoryview(data).nbytes < _LONG_STREAM:
        return _pickle.loads(data, **options)
    from achar._trust import host

    return host.loads(data, **options)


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
    """The names of the modules given to `register_pickle_by_value`."""
    return set(registered)


def _name_of_module(module: object) -> str:
    # The registry's errors are part of cloudpickle's interface, down to their words.
    if not isinstance(module, ModuleType):
        raise ValueError(f"Input should be a module object, got {module} instead")
    return module.__name__


def is_tornado_coroutine(func: object) -> bool:
    """Deprecated, as in cloudpickle: use `tornado.gen.is_coroutine_function`."""
    warnings.warn(
        "is_tornado_coroutine is deprecated; use tornado.gen.is_coroutine_function",
        DeprecationWarning,
        stacklevel=2,
    )
    coroutines = sys.modules.get("tornado.gen")
    return coroutines is not None and bool(coroutines.is_coroutine_function(func))


# While it has not been replaced or added to, copyreg's own table is the same and is quicker.
_DEFAULT_TABLE = Pickler.dispatch_table
