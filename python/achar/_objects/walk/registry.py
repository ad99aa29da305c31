"""Which reducers apply to a class.

Each module here holds the rules for one kind of object or one library, and offers
`reducer_for(cls) -> Reducer | None`. A reducer answers with a `Recipe`, a `Global`, a `View`,
whatever `__reduce__` may return, or `NotImplemented` to pass. When all pass, the object's own
`__reduce_ex__` decides. A class without reducers costs no Python call per instance.
"""

import sys
from collections.abc import Callable, Mapping
from functools import cache
from importlib import import_module
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from achar._session import Session

Reducer = Callable[[Any, "Session"], Any]

ADVICE = (
    'Pass it as external={"name": it} to both save and load, leave it out in its owner\'s '
    "__getstate__, or teach achar its type with achar.register."
)

# The rules for a library, by the top-level package of any class that an object inherits from.
_LIBRARIES = {
    "_wrappers": "wrapt",
    "jax": "jax",
    "jaxlib": "jax",
    "numpy": "numpy",
    "pandas": "pandas",
    "pydantic": "pydantic",
    "pydantic_core": "pydantic",
    "scipy": "scipy",
    "sklearn": "sklearn",
    "torch": "torch",
    "wrapt": "wrapt",
}

# The rules that any class may meet, most specific first.
_GENERAL = ("functions", "classes", "modules", "wrappers", "stdlib", "instances", "dropped")

# Nearly every small pickle meets these, and their rules are worth keeping between walks.
_STEADY = {BuiltinFunctionType, FunctionType, ModuleType, type}

_registered: dict[type, Callable[[Any], Any]] = {}


def register(cls: type, reducer: Callable[[Any], Any]) -> None:
    """Teach every entry point to save instances of exactly `cls`.

    `reducer(obj)` returns what `obj.__reduce__()` would.
    """
    if not isinstance(cls, type):
        raise TypeError(f"register needs a class, not {cls!r}")
    if cls in (
        type(None),
        bool,
        int,
        float,
        str,
        bytes,
        bytearray,
        tuple,
        list,
        dict,
        set,
        frozenset,
    ):
        raise TypeError(f"{cls.__name__} has opcodes of its own and takes no reducer")
    if not callable(reducer):
        raise TypeError(f"the reducer must be callable, not {reducer!r}")
    _registered[cls] = reducer


def reducers_for(
    cls: type, dispatch_table: Mapping[type, Callable[[Any], Any]]
) -> tuple[Reducer, ...]:
    """The user's reducer for `cls` if there is one, then a library's, then the general ones."""
    if type(cls) is type and cls in _STEADY:
        found = _steady_reducers(cls, "torch._dynamo" in sys.modules)
    else:
        found = _built_in_reducers(cls)
    # A metaclass that defines only __eq__ makes its classes unhashable.
    if type(cls).__hash__ is not None and (own := _registered.get(cls) or dispatch_table.get(cls)):
        return (lambda obj, session: own(obj), *found)
    return found


def rescue(obj: object, error: Exception, session: "Session") -> Any:
    """Another answer for an object whose own `__reduce__` failed, or `error` again."""
    return import_module(f"{__name__}.wrappers").rescue(obj, error, session)


def _built_in_reducers(cls: type) -> tuple[Reducer, ...]:
    found = (_rules(name)(cls) for name in (*_libraries_of(cls), *_GENERAL))
    return tuple(reducer for reducer in found if reducer)


@cache
def _steady_reducers(cls: type, dynamo_is_loaded: bool) -> tuple[Reducer, ...]:
    return _built_in_reducers(cls)


def _libraries_of(cls: type) -> list[str]:
    if cls is FunctionType:
        # What torch.compile returns for a function is a plain function.
        return ["torch"] if "torch._dynamo" in sys.modules else []
    packages = (str(getattr(base, "__module__", "")).partition(".")[0] for base in cls.__mro__)
    return list(dict.fromkeys(_LIBRARIES[name] for name in packages if name in _LIBRARIES))


@cache
def _rules(name: str) -> Callable[[type], Reducer | None]:
    return import_module(f"{__name__}.{name}").reducer_for
