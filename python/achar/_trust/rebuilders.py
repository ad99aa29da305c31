"""The gate's rules for the names in `achar._rebuild`."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from achar import _libraries
from achar._rebuild import FORMER_NAMES, ROWS
from achar._trust.rule import Rule, expect, unchecked

if TYPE_CHECKING:
    from achar._trust.gate import Gate

MODULE = "achar._rebuild"


def is_setter(name: str) -> bool:
    return name in ROWS and ROWS[name].trust == "setter"


def makes_code(name: str) -> bool:
    """Whether a dotted name is private to achar and is not one that `trust=` may list."""
    module, _, word = name.rpartition(".")
    if module == MODULE and word in ROWS:
        return ROWS[word].trust == "code"
    return name.startswith("achar._") and name not in FORMER_NAMES


def rule_for(name: str) -> Rule | None:
    if name not in ROWS or ROWS[name].trust != "data":
        return None
    # A missing library is reported here, before anything runs.
    import_module(home := ROWS[name].home)
    for library in _libraries.offering("trust"):
        if home.startswith(f"{_libraries.__name__}.{library}."):
            return _libraries.hook(library, "trust").REBUILDERS.get(name, _SELF_CHECKING)
    return _PARTICULAR.get(name, _SELF_CHECKING)


def _external(gate: "Gate", function: Any, name: Any) -> Any:
    expect(type(name) is str)
    given = gate.seal(function(name))
    gate.budget.externals.add(id(given))
    return given


_SELF_CHECKING = Rule(unchecked)
_PARTICULAR = {
    "external_object": Rule(_external),
    "std_memoryview": Rule(unchecked, weighed=slice(1, None)),
}
