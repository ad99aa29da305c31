"""Finds the variables that saved code may reach, and takes their baseline."""

import sys
from collections.abc import Collection, Iterable, Iterator, Mapping
from types import CodeType, FrameType, FunctionType
from typing import Any

from achar._checkpoints.script import captures
from achar._objects.classes import declarations, introspect
from achar._objects.functions import authorship
from achar._objects.functions.marshalling import facts_of
from achar._state import kinds, monitors
from achar._state.baseline import Baseline, Root
from achar._state.classify import is_users
from achar._state.flow import flow_of
from achar._state.frames import locals_of, module_name, users_frames
from achar._state.kinds import Key, Parts

SCRIPT = "__main__"


class Globals(kinds.Variables):
    """The kind of a module's globals, or of those in `names`. Its object is their dict."""

    def __init__(self, names: Collection[Key] | None, moved: Mapping[str, Any] = {}) -> None:
        self._names, self._moved = names, moved

    def namespace(self, obj: Any) -> Mapping[str, Any]:
        names = obj if self._names is None else self._names
        return {**{name: obj[name] for name in list(obj) if name in names}, **self._moved}

    def assign(self, obj: Any, keys: list[Key], changed: Parts) -> None:
        obj.update(changed)


class Program:
    """The user's running code, as seen from the caller."""

    def __init__(self) -> None:
        self.frames = users_frames(sys._getframe())
        own = (each.f_globals for each in self.frames if module_name(each.f_globals) == SCRIPT)
        self.script = next(own, authorship.script_globals())
        self.top_levels = [each for each in self.frames if each.f_code.co_name == "<module>"]

    def modules(self, known: Collection[int] = ()) -> list[Root]:
        """Return a root for each of the user's imported modules whose globals are not `known`."""
        found = monitors.modules_with_state({id(self.script), *known}, sys._getframe())
        return [(name, each, Globals(None), name) for name, each in found.items() if name != SCRIPT]

    def functions(self, namespaces: Iterable[dict[str, Any]]) -> Iterator[CodeType]:
        """Yield the code of the functions that these modules have defined, or are yet to."""
        for namespace in namespaces:
            constants = (
                constant
                for frame in self.top_levels
                if frame.f_globals is namespace
                for constant in frame.f_code.co_consts
            )
            yield from (code for code in constants if type(code) is CodeType)
            for value in list(namespace.values()):
                found = _functions_of(value)
                yield from (each.__code__ for each in found if each.__globals__ is namespace)

    def roots(self, wanted: Collection[str] = (), moved: Mapping[str, Any] = {}) -> list[Root]:
        """Return the modules, and the script's variables that are `wanted` or that code names."""
        names = {name for code in self.functions([self.script]) for name in facts_of(code).names}
        names |= {name for name, value in self.script.items() if _is_definition(value)}
        return [*self.modules(), (SCRIPT, self.script, Globals({*names, *wanted}, moved), "")]

    def baseline(self, wanted: Collection[str] = (), moved: Mapping[str, Any] = {}) -> Baseline:
        """Take the baseline of all that saved code may come to name or to hold."""
        baseline = Baseline(lambda node, key: False)
        baseline.add(self.roots(wanted, moved))
        variables = []
        for frame in self.frames:
            code = frame.f_code
            scope = f"{module_name(frame.f_globals)}.{code.co_qualname}.<locals>"
            shown = frame.f_globals if frame in self.top_levels else locals_of(frame)
            for name, value in list(shown.items()):
                kind = baseline.kind_of(value) if name in code.co_cellvars else None
                if kind and kind.holds_state:
                    baseline.add([(f"{scope}.{name}", value, kind, name)])
                if not name.startswith("__"):
                    variables.append((f"{scope}.{name}", value))
        captures.add_shared(baseline, variables, wanted)
        baseline.seal()
        return baseline

    def receivers(self) -> set[int]:
        """Return the ids of the running functions' first arguments, such as `self`."""
        frames = (each for each in self.frames if each.f_code.co_argcount)
        return {id(locals_of(each).get(each.f_code.co_varnames[0])) for each in frames}

    def is_in_a_loop(self) -> bool:
        flows = ((flow_of(frame.f_code), frame) for frame in self.frames)
        return any(flow.loops_around(flow.place_of(frame)) for flow, frame in flows)

    def bound_next(self) -> set[str]:
        """Return the script's variables that its top level is certain to bind after this call."""
        return {name for frame in self.top_levels[:1] for name in _bound_next(frame)}


def is_users_class(value: object) -> bool:
    return issubclass(type(value), type) and is_users(introspect.module_of(value))  # type: ignore[arg-type]


def _functions_of(value: Any) -> Iterable[FunctionType]:
    if issubclass(type(value), type):
        return declarations.methods_of(value) if is_users_class(value) else ()
    return introspect.functions_in(value)


def _is_definition(value: Any) -> bool:
    return type(value) is FunctionType or is_users_class(value)


def _bound_next(frame: FrameType) -> Iterator[str]:
    flow = flow_of(frame.f_code)
    for place in flow.certain_after(flow.place_of(frame)):
        step = flow.steps[place]
        if step.opname in ("STORE_NAME", "STORE_GLOBAL") and not flow.loops_around(place):
            yield step.argval
