"""The Python side of the unpickler. The C machine calls a `Host`, which asks its `Policy`."""

import copyreg
import sys
from collections.abc import Iterable
from pickle import UnpicklingError
from types import BuiltinFunctionType, FunctionType, MethodType
from typing import Any

from achar._rebuild import FORMER_NAMES

Name = tuple[str, str]
"""A module, and a qualified name within it."""

NAMED = (type, FunctionType, BuiltinFunctionType, MethodType)


class Policy:
    """Decides what a stream may import, call and change. This base class allows everything."""

    steps = -1
    """The steps that hashing keys may take, or -1 for no limit."""

    def __init__(self) -> None:
        self.foreign: set[int] = set()
        """The ids of the objects that the load did not make."""
        self.plain: set[int] = set()
        """The ids of the classes whose instances the machine may make and fill by itself."""

    @property
    def is_trusting(self) -> bool:
        return self.steps < 0

    def begin(self, stream_size: int) -> None:
        """Called before each stream runs."""

    def end(self) -> None:
        """Called after each stream, however it ended."""

    def find(self, module: str, qualname: str) -> Any:
        return imported(module, qualname)

    def call(self, function: Any, args: tuple[Any, ...]) -> Any:
        return function(*args)

    def new(self, cls: Any, args: tuple[Any, ...], keywords: dict[str, Any] | None = None) -> Any:
        if not isinstance(cls, type):
            raise UnpicklingError("NEWOBJ needs a class")
        return cls.__new__(cls, *args, **(keywords or {}))

    def build(self, obj: Any, state: Any) -> Any:
        """Give `obj` its state, and return the object to use in its place from now on."""
        setter = getattr(obj, "__setstate__", None)
        if setter is None:
            set_plain_state(obj, state)
        else:
            setter(state)
        return obj

    def filling(self, target: Any, usual: type) -> Any:
        """Return the object to append to when the stream fills `target` as a list, dict or set."""
        return target


class Host:
    """Implements the machine's callbacks as the standard unpickler would."""

    policy = Policy()
    protocol = 0
    """Set by the machine."""
    culprit: Any = None
    """Set by the machine when it fails: what it was calling, or the class it was filling in."""

    def __init__(
        self,
        fix_imports: bool = True,
        encoding: str = "ASCII",
        errors: str = "strict",
        buffers: Iterable[Any] | None = None,
    ) -> None:
        self._fix_imports = fix_imports
        self._encoding, self._errors = encoding, errors
        self._buffers = None if buffers is None else iter(buffers)

    def find(self, module: str, qualname: str) -> Any:
        if self.protocol < 3 and self._fix_imports:
            module, qualname = python3_name(module, qualname)
        return imported(module, qualname)

    def extension(self, code: int) -> Any:
        if code <= 0:
            raise UnpicklingError(f"{code} is not an extension code")
        name = vars(copyreg)["_inverted_registry"].get(code)
        if name is None:
            raise ValueError(f"unregistered extension code {code}")
        return self.find(*name)

    def persistent(self, identifier: Any) -> Any:
        raise UnpicklingError("the pickle has a persistent id, and nothing to resolve it with")

    def buffer(self) -> Any:
        for buffer in self._buffers or ():
            return buffer
        raise UnpicklingError("the pickle needs more out-of-band buffers than were given")

    def decode(self, string: bytes) -> str | bytes:
        return string if self._encoding == "bytes" else string.decode(self._encoding, self._errors)

    def instantiate(self, cls: Any, args: tuple[Any, ...]) -> Any:
        if args or not isinstance(cls, type) or hasattr(cls, "__getinitargs__"):
            return self.call(cls, args)
        return self.new(cls, ())

    def call(self, function: Any, args: tuple[Any, ...]) -> Any:
        return self.policy.call(function, args)

    def new(self, cls: Any, args: tuple[Any, ...], keywords: dict[str, Any] | None = None) -> Any:
        return self.policy.new(cls, args, keywords)


def dotted(name: Name) -> str:
    return ".".join(name)


def name_of(obj: object) -> str:
    """Return the dotted name of a class or function, or of any other object's class."""
    # Each release of Cython has its own type for functions.
    is_named = isinstance(obj, NAMED) or type(obj).__name__ == "cython_function_or_method"
    named: Any = obj if is_named else type(obj)
    return f"{named.__module__ or 'builtins'}.{named.__qualname__}"


def set_plain_state(obj: Any, state: Any) -> None:
    """Set the state of an object that has no `__setstate__`."""
    slots = None
    if isinstance(state, tuple) and len(state) == 2:
        state, slots = state
    if not isinstance(state, dict | None) or not isinstance(slots, dict | None):
        raise UnpicklingError("state is not a dictionary")
    if state:
        attributes = obj.__dict__
        for key, value in dict.items(state):
            attributes[sys.intern(key) if type(key) is str else key] = value
    if slots:
        for key, value in dict.items(slots):
            setattr(obj, key, value)


def python3_name(module: str, qualname: str) -> tuple[str, str]:
    """Translate a Python 2 name. Python 3 also writes those names under protocols below 3."""
    from _compat_pickle import IMPORT_MAPPING, NAME_MAPPING

    return NAME_MAPPING.get((module, qualname)) or (IMPORT_MAPPING.get(module, module), qualname)


def imported(module: str, qualname: str) -> Any:
    sys.audit("pickle.find_class", module, qualname)
    module = FORMER_NAMES.get(f"{module}.{qualname}", module)
    __import__(module)
    found = sys.modules[module]
    for word in qualname.split("."):
        found = getattr(found, word)
    return found
