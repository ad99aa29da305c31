"""Finds the variables that a `Run` covers: the user's globals and the running functions' locals."""

import dis
import sys
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from fnmatch import fnmatchcase
from importlib import import_module
from types import CodeType, FrameType, FunctionType
from typing import Any

from achar import _libraries
from achar._errors import LoadError, listing
from achar._objects.functions import bytecode
from achar._objects.functions.importability import SCRIPT_NAMES
from achar._state import kinds, monitors
from achar._state.baseline import Baseline, Node, Root
from achar._state.flow import flow_of
from achar._state.frames import assign_locals, is_notebook, locals_of, module_name, users_frames
from achar._state.kinds import Key, Parts


class Scope(kinds.Variables):
    """The kind of a module's globals. Its object is their dict."""

    def __init__(
        self, label: str, frame: FrameType | None, include: Collection[str] | None
    ) -> None:
        self.label, self.frame, self._include = label, frame, include
        self.reached: set[str] | None = None
        """In a notebook, the globals used by the functions that the loop can reach."""

    def namespace(self, obj: Any) -> Mapping[str, Any]:
        namespace: dict[str, Any] = obj
        if self.reached is None or self.frame is None:
            return namespace
        names = self.reached.union(bytecode.global_names(self.frame.f_code))
        return {name: value for name, value in namespace.items() if name in names}

    def parts(self, obj: Any) -> Parts:
        parts, include = super().parts(obj), self._include
        if include is None:
            return parts
        return {key: value for key, value in parts.items() if self.matches(str(key), include)}

    def assign(self, obj: Any, keys: list[Key], changed: Parts) -> None:
        obj.update(changed)

    def matches(self, name: str, patterns: Iterable[str]) -> bool:
        names = name, f"{self.label}.{name}"
        return any(fnmatchcase(text, pattern) for pattern in patterns for text in names)

    def may_read(self, name: str) -> bool:
        """Return whether the script can still read this variable's current value."""
        if self.frame is None or name in (self.reached or ()) or self._is_shared(name):
            return True
        flow = flow_of(self.frame.f_code)
        return flow.may_read(name, flow.place_of(self.frame))

    def _is_shared(self, name: str) -> bool:
        constants = self.frame.f_code.co_consts if self.frame else ()
        functions = (code for code in constants if type(code) is CodeType)
        return any(name in bytecode.global_names(code) for code in functions)


class Locals(Scope):
    """The kind of a running function's locals. Its object is the frame."""

    def namespace(self, obj: Any) -> Mapping[str, Any]:
        return locals_of(obj)

    def assign(self, obj: Any, keys: list[Key], changed: Parts) -> None:
        assign_locals(obj, changed)

    def _is_shared(self, name: str) -> bool:
        code = self.frame and self.frame.f_code
        return code is None or name in (*code.co_cellvars, *code.co_freevars)


class Coverage:
    """Selects the variables to save, according to a `Run`'s `include` and `exclude`."""

    def __init__(self, include: Collection[str] | None, exclude: Collection[str]) -> None:
        self.include, self._exclude = include, exclude
        self.omitted: set[str] = set()
        """The names of parts that could not be saved and are not needed (see `may_omit`)."""

    def baseline(
        self,
        frame: FrameType,
        further: Iterable[Root],
        outer: Baseline | None,
        rewritten: Collection[str],
    ) -> Baseline:
        roots = list(self._running(frame))
        notebooks = [(obj, scope) for _, obj, scope, _ in roots if scope.reached is not None]
        known = {id(obj) for _, obj, _, _ in roots}
        others = [*further, *self.modules(known, frame), *library_roots()]
        while True:
            baseline = Baseline(self.is_excluded, outer)
            baseline.add(roots)
            baseline.add(others)
            if not any(_add_reached_globals(baseline, *notebook) for notebook in notebooks):
                baseline.seal(rewritten=rewritten)
                return baseline

    def _running(self, frame: FrameType) -> Iterator[tuple[str, Any, Scope, str]]:
        """Yield the scopes on the stack, outermost first. Their variables get no name prefix."""
        calls: Counter[str] = Counter()
        for each in reversed(users_frames(frame)):
            code, namespace = each.f_code, each.f_globals
            module, is_top = module_name(namespace), code.co_name == "<module>"
            if is_top or module in SCRIPT_NAMES:
                scope = Scope(module, each if is_top else None, self.include)
                if is_top and is_notebook(namespace):
                    scope.reached = set()
                yield module, namespace, scope, ""
            if not is_top:
                calls[key := f"{module}.{code.co_qualname}"] += 1
                yield f"{key}#{calls[key]}", each, Locals(code.co_name, each, self.include), ""

    def modules(self, known: Collection[int], frame: FrameType) -> list[Root]:
        """Return roots for the user's modules, except those whose namespace's id is in `known`."""
        return [
            (name, namespace, Scope(name, None, self.include), name.removeprefix("__main__"))
            for name, namespace in monitors.modules_with_state(known, frame).items()
        ]

    def add_late_modules(self, baseline: Baseline, frame: FrameType) -> list[str]:
        """Add the modules that the loop has imported. All their state counts as changed by it."""
        roots = self.modules({id(node.obj) for node in baseline}, frame)
        if roots:
            baseline.add(roots)
            baseline.seal(is_late=True)
        return [name for name, *_ in roots]

    def import_again(self, names: list[str], baseline: Baseline, is_trusted: bool) -> None:
        """Import what the loop had imported. Without trust, the script's code must name it."""
        if not (missing := [name for name in names if name not in sys.modules]):
            return
        codes = (code for outer, _ in code_of(baseline) for code in bytecode.nested(outer))
        texts = (text for code in codes for text in (*code.co_names, *code.co_consts))
        words = {word for text in texts if type(text) is str for word in text.split(".")}
        for name in missing:
            if is_trusted or name.rpartition(".")[2] in words:
                import_module(name)
        if missing := [name for name in missing if name not in sys.modules]:
            raise LoadError(
                f"the loop had imported {listing(missing)}. Import that above the loop."
            )

    def is_excluded(self, node: Node, key: Key) -> bool:
        if not (self._exclude or self.omitted) or key == kinds.CONTENTS:
            return False
        name = node.name_of(key)
        if isinstance(node.kind, Scope) and node.kind.matches(str(key), self._exclude):
            return True
        is_named = any(fnmatchcase(name, pattern) for pattern in self._exclude)
        return is_named or (name in self.omitted and may_omit(node, key))

    def check_include(self, baseline: Baseline) -> None:
        """Raise if an `include` pattern matches nothing: a typo would silently leave state out."""
        scopes = [(node, node.kind) for node in baseline if isinstance(node.kind, Scope)]
        for pattern in self.include or ():
            if not any(
                scope.matches(name, [pattern])
                for node, scope in scopes
                for name in (*scope.namespace(node.obj), *_bound_in(scope.frame))
            ):
                raise ValueError(f"include has {pattern!r}, which matches no variable")


def code_of(baseline: Baseline) -> Iterator[tuple[CodeType, dict[str, Any]]]:
    """Yield the code of the running frames and the user's functions, each with its globals."""
    for node in baseline:
        if isinstance(node.kind, Scope) and (frame := node.kind.frame):
            yield frame.f_code, frame.f_globals
        elif type(node.obj) is FunctionType and node.kind.holds_variables:
            yield node.obj.__code__, node.obj.__globals__


def _bound_in(frame: FrameType | None) -> Iterator[str]:
    for code in bytecode.nested(frame.f_code) if frame else ():
        stores = (step for step in dis.get_instructions(code) if step.opname.startswith("STORE"))
        yield from (step.argval for step in stores if type(step.argval) is str)


def may_omit(node: Node, key: Key) -> bool:
    """Return whether an unsavable part is never read, or is covered by its owner's `state_dict`."""
    if isinstance(node.kind, Scope):
        return not node.kind.may_read(str(key))
    return node.kind.has_state_dict and node.kind.is_always_saved and type(key) is str


def _add_reached_globals(baseline: Baseline, namespace: dict[str, Any], scope: Scope) -> bool:
    reached = scope.reached or set()
    scope.reached = reached.union(
        *(
            bytecode.global_names(node.obj.__code__)
            for node in baseline
            if type(node.obj) is FunctionType and node.obj.__globals__ is namespace
        )
    )
    return scope.reached != reached


def library_roots() -> Iterator[Root]:
    for library, hook in _libraries.imported("state").items():
        for name, (obj, kind) in getattr(hook, "ROOTS", {}).items():
            yield f"<{library}.{name}>", obj, kind, f"<{library}.{name}>"
