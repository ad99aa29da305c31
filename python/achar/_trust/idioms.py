"""Two names that amount to full trust, but that pickles of plain data use in one harmless way.

Unless `trust=` lists such a name, a stream gets a stand-in that can do nothing else.
"""

from typing import TYPE_CHECKING, Any, NamedTuple

from achar._errors import UntrustedError
from achar._trust import zones
from achar._trust.host import Name, dotted, name_of
from achar._trust.rule import Rule, unchecked

if TYPE_CHECKING:
    from achar._trust.gate import Gate

_MAKE_BLOCK = ("pandas._libs.internals", "_unpickle_block")


class Idiom(NamedTuple):
    argument: Name
    """The first argument of every harmless call."""
    stand_in: Any
    rule: Rule


class _Partial:
    """pandas 1.3 wraps the function that makes a block, to pass a keyword that is not needed."""

    def __init__(self, function: Any) -> None:
        if name_of(function) != dotted(_MAKE_BLOCK):
            raise UntrustedError("the file calls functools.partial; only trust=True allows that")
        self.function = function


def _unwrap(gate: "Gate", partial: _Partial, state: Any) -> Any:
    return partial.function


IDIOMS = {
    ("builtins", "getattr"): Idiom(
        ("zoneinfo", "ZoneInfo"), zones.zone_getattr, zones.GETATTR_RULE
    ),
    ("functools", "partial"): Idiom(_MAKE_BLOCK, _Partial, Rule(unchecked, build=_unwrap)),
}


def among(names: set[Name]) -> set[Name]:
    """Return those of a stream's names that it may use in the harmless way."""
    return {name for name, idiom in IDIOMS.items() if {name, idiom.argument} <= names}
