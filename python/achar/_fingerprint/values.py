"""Hashes immutable objects by value alone, so that sharing an equal one changes no digest."""

import enum
from typing import TYPE_CHECKING, Any

from achar._native.walk import Global, Named, Recipe

if TYPE_CHECKING:
    from achar._fingerprint.session import FingerprintSession

MARK = "value"
"""A value is a tuple that starts with a module-less global, named this or the value's `repr`."""

# By top-level package and name. A simple type has a readable `repr` that shows all of its value.
_SIMPLE = frozenset(
    (
        *("builtins.complex", "builtins.range", "decimal.Decimal", "fractions.Fraction"),
        *(f"datetime.{name}" for name in ("date", "time", "timedelta", "timezone")),
        *("numpy.dtype", "numpy.generic", "pathlib.PurePath", "re.Pattern", "uuid.UUID"),
        *("torch.Size", "torch.device", "zoneinfo.ZoneInfo"),
    )
)
_COMPOUND = frozenset(
    (
        *(f"builtins.{name}" for name in ("bytes", "float", "frozenset", "int", "str", "tuple")),
        *(f"builtins.{name}" for name in ("builtin_function_or_method", "code", "method", "slice")),
        *("builtins.method-wrapper", "builtins.method_descriptor", "builtins.wrapper_descriptor"),
        *("types.GenericAlias", "types.UnionType", "typing.Union", "typing._BaseGenericAlias"),
    )
)
_VALUE = Global("", MARK)
_COMPLEX = Global("", "complex")


def is_immutable(cls: type) -> bool:
    names = _ancestry(cls)
    return not (names.isdisjoint(_SIMPLE | _COMPOUND) or issubclass(cls, enum.Enum))


def revise(obj: Any, answer: Any, session: "FingerprintSession") -> Any:
    """Turn a recipe into a tuple, which has no identity. An object with state keeps its recipe."""
    cls = type(obj)
    if cls is complex:  # Avoid naming `builtins`, which would hash Python's version.
        answer = _COMPLEX, (obj.real, obj.imag)
    elif answer is NotImplemented:
        answer = _own_answer(obj)
    if type(answer) is tuple:
        answer = Recipe(*answer)
    if type(answer) is not Recipe or answer.items or answer.pairs:
        return answer
    state = answer.state
    if state is not None and cls.__module__ != "uuid":
        return answer
    is_shown = session.shows_values and _is_simple(cls, session)
    head = Global("", repr(obj)) if is_shown else _VALUE
    return Named(None, (head, answer.make, *answer.args, *(state or {}).items()))


def value_of(cls: type, *parts: Any) -> Named:
    """Return what to hash for an immutable object of a library that consists of these parts."""
    return Named(None, (_VALUE, cls, *parts))


def _own_answer(obj: object) -> Any:
    try:
        return obj.__reduce_ex__(5)
    except Exception:  # The walk calls it again, and reports the error.
        return NotImplemented


def _is_simple(cls: type, session: "FingerprintSession") -> bool:
    return not (_ancestry(cls).isdisjoint(_SIMPLE) or session.copies(cls.__module__))


def _ancestry(cls: type) -> set[str]:
    return {f"{str(base.__module__).partition('.')[0]}.{base.__name__}" for base in cls.__mro__}
