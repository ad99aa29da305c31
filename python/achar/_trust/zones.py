"""The gate's rules for named time zones, which are read from the system's database."""

import re
from typing import TYPE_CHECKING, Any

from achar._errors import UntrustedError
from achar._trust.rule import VALUE, Rule, expect, shaped

if TYPE_CHECKING:
    from achar._trust.gate import Gate

_KEY = re.compile(r"[\w+-]+(/[\w+-]+){0,3}", re.ASCII)


def zone_getattr(cls: Any, name: Any) -> Any:
    """Stands for `getattr`, since a zone is pickled as `getattr(ZoneInfo, "_unpickle")(key, 1)`."""
    from zoneinfo import ZoneInfo

    if cls is not ZoneInfo or type(name) is not str or name != "_unpickle":
        raise UntrustedError("the file calls builtins.getattr; only trust=True allows that")
    return _zone


def _zone(key: Any, is_cached: Any) -> Any:
    from zoneinfo import ZoneInfo

    expect(type(key) is str and _KEY.fullmatch(key), "a key that is not a time zone's")
    return ZoneInfo(key) if is_cached else ZoneInfo.no_cache(key)


def _attribute(gate: "Gate", function: Any, *args: Any) -> Any:
    gate.allow(maker := gate.seal(function(*args)), Rule(_shared))
    return maker


def _shared(gate: "Gate", function: Any, *args: Any) -> Any:
    return gate.seal(function(*args))


def _pytz(gate: "Gate", function: Any, *args: Any) -> Any:
    is_named = shaped(args, str) or shaped(args, str, int, int, str)
    expect(_KEY.fullmatch(args[0]) if is_named else not args or shaped(args, int))
    return gate.seal(function(*args))


GETATTR_RULE = Rule(_attribute)
RULES: dict[str, dict[str, Rule]] = {
    "pytz": dict.fromkeys(("FixedOffset", "_UTC", "_p"), Rule(_pytz)),
    "zoneinfo": {"ZoneInfo": VALUE},
}
