"""The gate's rules for the names in `achar._rebuild`."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from achar import _libraries
from achar._objects.attributes import instance_dict
from achar._rebuild import FORMER_NAMES, ROWS
from achar._trust.rule import NONE, Rule, expect, unchecked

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


def follows_a_path(name: str) -> bool:
    module, _, word = name.rpartition(".")
    if module == MODULE and word in ROWS:
        return ROWS[word].trust == "path"
    return name == "datasets.table.MemoryMappedTable"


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


def _share_dicts(gate: "Gate", function: Any, groups: Any) -> None:
    expect(type(groups) is tuple)
    gate.budget.spend(len(groups))
    for group in groups:
        expect(type(group) is tuple and len(group) == 3 and type(group[0]) is tuple and group[0])
        objects, held, _ = group
        expect(held is None or type(held) is dict)
        if id(held) in gate.foreign:  # It was external, or is shared already.
            continue
        dicts = [held or {}, *map(instance_dict, objects)]
        gate.budget.spend(len(objects) * sum(map(len, dicts)))
        merged = {name: value for each in dicts for name, value in each.items()}
        for obj in objects:
            gate.check_state(obj, merged)
        function((group,))
        # A later change to one of these would reach the others unchecked.
        for each in (*objects, instance_dict(objects[0])):
            gate.seal(each)


def _construct(gate: "Gate", function: Any, cls: Any, base: Any, *arguments: Any) -> Any:
    # Otherwise it would run the constructor of `numpy.ndarray`, which takes bytes for references.
    expect(gate.may_call(cls) and isinstance(base, type) and issubclass(cls, base))
    return gate.adopt(cls, function(cls, base, *arguments))


CONSTRUCT = Rule(_construct, weighed=NONE)
_SELF_CHECKING = Rule(unchecked)
_PARTICULAR = {
    "external_object": Rule(_external),
    "std_share_dicts": Rule(_share_dicts, weighed=NONE),
    "std_memoryview": Rule(unchecked, weighed=slice(1, None)),
}
