"""The gate's rules for the standard library's containers and value types."""

import re
from typing import TYPE_CHECKING, Any

from achar._trust.rule import NONE, VALUE, Rule, blank, expect, raw, shaped, taking

if TYPE_CHECKING:
    from achar._trust.gate import Gate

_FRACTION = re.compile(r"-?\d+(/\d+)?")


def _attributes(gate: "Gate", obj: Any, state: Any) -> Any:
    gate.check_attributes(obj, state)
    vars(obj).update(state)
    return obj


def _text_state(gate: "Gate", obj: Any, state: Any) -> Any:
    # A UserString hashes its `data`, so that must be a string.
    expect(type(state) is dict and type(state.get("data")) is str)
    return _attributes(gate, obj, state)


def _sequence(gate: "Gate", cls: Any, items: Any = ()) -> Any:
    expect(type(items) in (list, tuple))
    gate.budget.spend(len(items))
    return cls(items)


def _set(gate: "Gate", cls: Any, items: Any = ()) -> Any:
    expect(type(items) in (list, tuple))
    gate.budget.admit_keys(items)
    return cls(items)


def _mapping(gate: "Gate", cls: Any, items: Any = None) -> Any:
    if items is None:
        return cls()
    if type(items) is dict:
        gate.budget.admit_keys(items)
        return cls(items)
    expect(type(items) in (list, tuple))
    expect(all(type(pair) in (list, tuple) and len(pair) == 2 for pair in items))
    gate.budget.admit_keys(key for key, _ in items)
    mapping = cls()
    for key, value in items:
        mapping[key] = value
    return mapping


def _frozen_dict(gate: "Gate", cls: Any, items: Any) -> Any:
    # The values are weighed too, since they count in its hash.
    expect(type(items) is dict)
    return cls(items)


def _default_dict(gate: "Gate", cls: Any, factory: Any = None) -> Any:
    return gate.watch(cls(factory))


def _deque(gate: "Gate", cls: Any, items: Any = (), longest: Any = None) -> Any:
    expect(type(longest) in (int, type(None)))
    return gate.watch(cls(_sequence(gate, list, items), longest))


def _slice(gate: "Gate", cls: Any, *bounds: Any) -> Any:
    # Python hashes and frees a slice by recursion.
    expect(not any(isinstance(bound, slice | tuple | frozenset) for bound in bounds))
    return cls(*bounds)


def _type_of(gate: "Gate", cls: Any, value: Any, *rest: Any) -> Any:
    expect(not rest and (value is None or value is Ellipsis or value is NotImplemented))
    return gate.seal(type(value))


def _from_latin1(gate: "Gate", function: Any, text: Any, encoding: Any) -> Any:
    expect(type(text) is str and encoding in ("latin1", "latin-1"))
    return text.encode("latin-1")


def _bytearray(gate: "Gate", cls: Any, *args: Any) -> Any:
    if len(args) == 2:
        return cls(_from_latin1(gate, cls, *args))
    expect(shaped(args, bytes) or not args)
    return cls(*args)


def _array(gate: "Gate", cls: Any, code: Any, items: Any) -> Any:
    expect(type(code) is str and type(items) in (list, bytes, str))
    return cls(code, items)


def _array_from_bytes(gate: "Gate", function: Any, cls: Any, *args: Any) -> Any:
    expect(shaped(args, str, int, bytes))
    return function(cls, *args)


def _date_or_time(gate: "Gate", cls: Any, fields: Any, *zone: Any) -> Any:
    expect(type(raw(fields)) is bytes)
    # The constructor barely checks fields that are given as bytes, but replace() does.
    return cls(raw(fields), *zone).replace()


def _time_zone(gate: "Gate", cls: Any, offset: Any, *name: Any) -> Any:
    return gate.seal(cls(offset, *name))


def _fraction(gate: "Gate", cls: Any, *args: Any) -> Any:
    # Text with an exponent could ask for an integer of any size.
    expect(shaped(args, int, int) or (shaped(args, str) and _FRACTION.fullmatch(args[0])))
    return cls(*args)


def _path(gate: "Gate", cls: Any, *parts: Any) -> Any:
    expect(all(type(part) is str for part in parts))
    return cls(*parts)


def _uuid_state(gate: "Gate", uuid: Any, state: Any) -> Any:
    expect(type(state) is dict and type(state.get("int")) is int and state["int"] >> 128 == 0)
    expect(not hasattr(uuid, "int") and type(state.get("is_safe")) in (int, type(None)))
    uuid.__setstate__(state)
    return uuid


def _new_object(gate: "Gate", function: Any, cls: Any, *args: Any) -> Any:
    return gate.new(cls, args)


def _reconstruct(gate: "Gate", function: Any, cls: Any, base: Any, state: Any) -> Any:
    if base is object and not gate.trusts(cls):
        return gate.new(cls, ())
    expect(isinstance(base, type) and issubclass(cls, base))
    if base is dict and not gate.trusts(cls):  # SciPy's DOK format is such a class.
        return gate.new(cls, (state,))
    expect(gate.trusts(cls) and (base.__module__ == "builtins" or gate.may_call(cls)))
    return function(cls, base, state)


_ATOM = Rule(taking((), (bool,), (float,), (int,), (str,)))
NAMESPACE = Rule(taking(()), blank, _attributes)
_PATH = Rule(_path)
_SET = Rule(_set, weighed=NONE)

RULES: dict[str, dict[str, Rule]] = {
    "builtins": {
        **dict.fromkeys(("bool", "float", "int", "str"), _ATOM),
        **dict.fromkeys(("list", "tuple"), Rule(_sequence, weighed=NONE)),
        **dict.fromkeys(("Ellipsis", "NotImplemented"), VALUE),
        "bytearray": Rule(_bytearray),
        "bytes": Rule(taking((), (bytes,))),
        "complex": Rule(taking((float, float)), taking((float, float))),
        "dict": Rule(_mapping, weighed=NONE),
        "frozendict": Rule(_frozen_dict, _frozen_dict),
        "frozenset": _SET,
        "object": Rule(taking(()), blank),
        "range": Rule(taking((int, int, int))),
        "set": _SET,
        "slice": Rule(_slice, weighed=NONE),
        "type": Rule(_type_of),
    },
    "_codecs": {"encode": Rule(_from_latin1)},
    "argparse": {"Namespace": NAMESPACE},
    "array": {"array": Rule(_array), "_array_reconstructor": Rule(_array_from_bytes)},
    "collections": {
        "ChainMap": NAMESPACE,
        "Counter": Rule(_mapping, weighed=NONE),
        "OrderedDict": Rule(_mapping, build=_attributes, filled_as=dict, weighed=NONE),
        "UserDict": NAMESPACE,
        "UserList": NAMESPACE,
        "UserString": Rule(new=blank, build=_text_state),
        "defaultdict": Rule(_default_dict, filled_as=dict, weighed=NONE),
        "deque": Rule(_deque, filled_as=list, weighed=NONE),
    },
    "copyreg": {
        "__newobj__": Rule(_new_object, weighed=NONE),
        "_reconstructor": Rule(_reconstruct, weighed=NONE),
    },
    "datetime": {
        **dict.fromkeys(("date", "datetime", "time"), Rule(_date_or_time, weighed=slice(1))),
        "timedelta": Rule(taking((int, int, int))),
        "timezone": Rule(_time_zone),
    },
    "decimal": {"Decimal": Rule(taking((str,)))},
    "fractions": {"Fraction": Rule(_fraction)},
    "pathlib": dict.fromkeys(("PosixPath", "PurePosixPath", "PureWindowsPath"), _PATH),
    "random": {"_inst": VALUE},
    "types": {
        "MappingProxyType": Rule(taking((dict,)), weighed=NONE),
        "SimpleNamespace": NAMESPACE,
    },
    "uuid": {"UUID": Rule(new=blank, build=_uuid_state)},
}
