"""Finds the running notebook or script, and tells its variables from those of IPython."""

import sys
from collections.abc import Iterable
from fnmatch import fnmatchcase
from types import FrameType
from typing import Any

from achar._objects.functions.authorship import script_globals
from achar._state.frames import module_name
from achar._state.kinds import SIMPLE

# IPython sets these without always listing them as its own.
_OF_THE_SHELL = ("_", "_exit_code", "get_ipython")


def is_variable(name: object) -> bool:
    """Whether a global is the user's, and not one such as `__builtins__` that Python manages."""
    return type(name) is str and not (name.startswith("__") and name.endswith("__"))


def may_change(value: object) -> bool:
    """Whether it matters that two names have this very object, and not equal ones."""
    cls = type(value)
    return cls is not tuple and not any(cls is simple for simple in SIMPLE)


def namespace_of(caller: FrameType | None) -> dict[str, Any]:
    """Return the caller's globals if it is a script, as under `runpy`, or else `__main__`'s."""
    is_script = caller is not None and module_name(caller.f_globals) == "__main__"
    return caller.f_globals if caller and is_script else script_globals()


def running_shell() -> Any:
    ipython = sys.modules.get("IPython")
    return ipython and ipython.get_ipython()


def variables_in(namespace: dict[str, Any], exclude: list[str]) -> dict[str, Any]:
    if paths := [pattern for pattern in exclude if "." in pattern]:
        raise ValueError(
            f"exclude has {paths[0]!r}, but it takes only whole variables. To leave a part out, "
            'pass external={"name": it}.'
        )
    variables = {name: value for name, value in dict(namespace).items() if is_variable(name)}
    if shell := running_shell():
        for name, value in shell.user_ns_hidden.items():
            if name in variables and variables[name] is value:
                del variables[name]
        exclude = [*exclude, *_OF_THE_SHELL]
    return {
        name: value
        for name, value in variables.items()
        if not any(fnmatchcase(name, pattern) for pattern in exclude)
    }


def listed(option: str, names: Iterable[str]) -> list[str]:
    """Check an option that lists variables. A single string is one name."""
    found = list(names) if isinstance(names, Iterable) and not isinstance(names, str) else [names]
    if wrong := [type(name).__name__ for name in found if not isinstance(name, str)]:
        raise TypeError(f"{option} lists the names of variables as strings, not a {wrong[0]}")
    return list(map(str, found))
