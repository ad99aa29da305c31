"""Saves functions created inside the loop by naming their code, which the script still has."""

import sys
from collections.abc import Callable, Iterator
from types import CodeType, FunctionType
from typing import Any

from achar import _libraries
from achar._errors import LoadError, SaveError
from achar._objects.functions import bytecode
from achar._run.scopes import Scope, code_of
from achar._state.baseline import Baseline
from achar._state.flow import flow_of, variables_of
from achar._state.frames import module_name
from achar._state.session import StateSession


class Functions:
    def __init__(self, baseline: Baseline) -> None:
        self._baseline = baseline
        self._known: dict[tuple[str, str], list[tuple[CodeType, dict[str, Any]]]] = {}

    def reduce(self, function: FunctionType, session: StateSession) -> Any:
        code = function.__code__
        name = module_name(function.__globals__), code.co_qualname
        namesakes = [each for each, _ in self._named(name)]
        if code not in namesakes:
            return NotImplemented
        self._check_cells(code)
        labels = function.__name__, function.__qualname__, vars(function)
        defaults = function.__defaults__, function.__kwdefaults__
        place = *name, namesakes.index(code), len(namesakes)
        return session.recipe("function", place, function.__closure__, defaults, labels)

    def rebuild(self, place: Any, cells: Any, defaults: Any, labels: Any) -> FunctionType:
        module, qualname, index, count = place
        namesakes = self._named((module, qualname))
        if len(namesakes) != count or len(namesakes[index][0].co_freevars) != len(cells or ()):
            raise LoadError(f"the checkpoint has a function {qualname}, which has been edited")
        code, namespace = namesakes[index]
        made = FunctionType(code, namespace, None, defaults[0], cells)
        made.__kwdefaults__ = defaults[1]
        made.__name__, made.__qualname__, attributes = labels
        vars(made).update(attributes)
        return made

    def rebuilders(self) -> dict[str, Callable[..., Any]]:
        return {"function": self.rebuild}

    def _named(self, name: tuple[str, str]) -> list[tuple[CodeType, dict[str, Any]]]:
        """Find the code objects with this name in the set-up or a library, in source order."""
        if name not in self._known:
            found = {
                code: namespace
                for outer, namespace in (*code_of(self._baseline), *_libraries_code())
                if module_name(namespace) == name[0]
                for code in bytecode.nested(outer)
                if code.co_qualname == name[1]
            }
            self._known[name] = sorted(found.items(), key=lambda pair: pair[0].co_firstlineno)
        return self._known[name]

    def _check_cells(self, code: CodeType) -> None:
        """Refuse a closure over a variable that a running frame rebinds: a resume unlinks them."""
        for node in self._baseline:
            frame = node.kind.frame if isinstance(node.kind, Scope) else None
            if not frame or code not in bytecode.nested(frame.f_code):
                continue
            flow = flow_of(frame.f_code)
            place = flow.place_of(frame)
            start = min((loop.start for loop in flow.loops_around(place)), default=place)
            inner = list(bytecode.nested(frame.f_code))[1:]
            steps = [*flow.steps[start:], *(s for each in inner for s in flow_of(each).steps)]
            stores = (step for step in steps if step.opname == "STORE_DEREF")
            bound = {name for step in stores for name in variables_of(step)}
            if shared := bound.intersection(code.co_freevars, frame.f_code.co_cellvars):
                raise SaveError(
                    f"this function was made inside the loop, and shares the variable "
                    f"{min(shared)} with {frame.f_code.co_name}. Define it above the loop"
                )


def _libraries_code() -> Iterator[tuple[CodeType, dict[str, Any]]]:
    """Yield the code of closures that libraries create during a step. It needs no trust."""
    for hook in _libraries.imported("state").values():
        for module, name in getattr(hook, "CLOSURE_MAKERS", ()):
            if maker := getattr(sys.modules.get(module), name, None):
                inner = (each for each in maker.__code__.co_consts if type(each) is CodeType)
                yield from ((code, maker.__globals__) for code in inner)
