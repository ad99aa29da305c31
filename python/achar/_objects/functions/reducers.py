"""Reducers for functions, code objects and cells."""

import sys
from operator import getitem
from types import CellType, CodeType, FunctionType
from typing import TYPE_CHECKING, Any

from achar._native.walk import Global, Named, Recipe
from achar._objects.functions import generated, importability, namespaces, script, wrapping
from achar._objects.functions.importability import SCRIPT_NAMES
from achar._objects.functions.marshalling import facts_of, facts_of_function

if TYPE_CHECKING:
    from achar._objects import Reducer
    from achar._objects.walk.session import Session

_ANNOTATOR = Global("achar._rebuild", "function_annotator")
_CELL = Global("types", "CellType")
_CODE = Global("achar._rebuild", "function_code")
_FILL = Global("achar._rebuild", "function_fill")
_MAKE = Global("achar._rebuild", "function_make")


def reducer_for(cls: type) -> "Reducer | None":
    if cls is FunctionType:
        return reduce_function
    if cls is CodeType:
        return _reduce_code
    return _reduce_cell if cls is CellType else None


def copy_of(function: FunctionType, session: "Session") -> Any:
    """Return an object to save that stores `function` by value, even if it has a name."""
    if importability.global_for(function, session) is None:
        return function
    # A clone is reduced only when the walk reaches it, so copies may refer to each other.
    return session.scratch.for_object(copy_of, function, lambda: clone(function))


def clone(function: FunctionType) -> FunctionType:
    """Copy a function. Its name does not lead to the copy, which is therefore saved by value."""
    copy = FunctionType(
        function.__code__, function.__globals__, None, function.__defaults__, function.__closure__
    )
    for name in ("__name__", "__qualname__", "__module__", "__doc__", "__kwdefaults__", "__dict__"):
        setattr(copy, name, getattr(function, name))
    copy.__annotations__ = _annotations(function)
    return copy


def reduce_function(function: FunctionType, session: "Session") -> Any:
    found = importability.global_for(function, session)
    if found and not generated.has_handlers_of_script(function):
        return found
    if function.__code__.co_name == "__annotate__" and sys.version_info >= (3, 14):
        # The compiler writes these, and leaves no source for another Python to rebuild them from.
        return Recipe(_ANNOTATOR, (_evaluate(function),))
    if recipe := generated.recipe_for(function):
        make, args, state = recipe
        names = ("__name__", "__qualname__", "__module__", "__doc__")
        state |= {name: getattr(function, name) for name in names}
    else:
        make = _MAKE
        args, state = _parts(function, session)
    if state.get("__module__") in SCRIPT_NAMES:
        state["__module__"] = "__main__"
    return script.with_claims(function, session, make, args, state | _attributes(function), _FILL)


def _parts(function: FunctionType, session: "Session") -> tuple[tuple[Any, ...], dict[str, Any]]:
    """Return the arguments of `function_make`, and the state to set on its result."""
    code, facts = function.__code__, facts_of_function(function)
    importability.require_by_value(session, "function", function.__qualname__)
    namespace, values = namespaces.namespace_for(function, session, copy_of)
    closure = wrapping.closure_of(function)
    cells = {name: _blank_cell(cell, session) for name, cell in wrapping.cells_of(function).items()}
    state: dict[str, Any] = {}
    if values:
        state["<globals>"] = Named("<globals>", session.captured(values, code))
    if closure:
        state["<closure>"] = Named("<closure>", session.captured(closure, code))
    # A fingerprint must not depend on which submodules happen to be imported.
    if not session.is_fingerprint:
        defaults = *(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()
        reached = *values.values(), *closure.values(), *defaults
        if imports := namespaces.submodules(function, reached, session):
            state["<imports>"] = imports
    for name, default in (
        ("__name__", code.co_name),
        ("__qualname__", code.co_qualname),
        ("__module__", function.__globals__.get("__name__")),
        ("__doc__", facts.doc),
    ):
        value = getattr(function, name)
        if type(value) is not type(default) or value != default:
            state[name] = value
    for name in ("__defaults__", "__kwdefaults__"):
        if (value := getattr(function, name)) is not None:
            state[name] = value
    importability.record(
        session, "function", function.__qualname__, function.__module__, list(values)
    )
    return (_code_bytes(code, session) if facts.is_plain else code, namespace, cells), state


def _attributes(function: FunctionType) -> dict[str, Any]:
    state: dict[str, Any] = {}
    if annotations := _annotations(function):
        state["__annotations__"] = annotations
    if parameters := getattr(function, "__type_params__", None):
        state["__type_params__"] = parameters
    if attributes := generated.own_attributes(function):
        state["__dict__"] = Named(None, attributes)
    return state


def _annotations(function: FunctionType) -> dict[str, Any]:
    try:
        return function.__annotations__
    except Exception:
        # From Python 3.14 they are evaluated lazily, and may use undefined names.
        return _evaluate(function.__annotate__)  # type: ignore[attr-defined]


def _evaluate(annotate: Any) -> dict[str, Any]:
    """Evaluate lazy annotations, or return them as text if that fails."""
    import annotationlib  # type: ignore[import-not-found]

    try:
        return annotate(annotationlib.Format.VALUE)
    except Exception:
        return annotationlib.call_annotate_function(annotate, annotationlib.Format.STRING)


def _code_bytes(code: CodeType, session: "Session") -> bytes:
    facts = facts_of(code)
    if session.is_fingerprint:
        return facts.canonical
    return facts.publishable if session.is_archive else facts.serialized


def _reduce_code(code: CodeType, session: "Session") -> Recipe:
    importability.require_by_value(session, "code object", code.co_qualname)
    importability.record(session, "code", code.co_qualname, None, [])
    constants = None if facts_of(code).is_plain else code.co_consts
    return Recipe(_CODE, (_code_bytes(code, session), constants))


def _blank_cell(cell: CellType, session: "Session") -> Recipe:
    """Return one empty cell for all the functions that share `cell`. Each of them fills it."""
    return session.scratch.for_object(_blank_cell, cell, lambda: Recipe(_CELL))


def _reduce_cell(cell: CellType, session: "Session") -> Recipe:
    try:
        state = None, {"cell_contents": cell.cell_contents}
    except ValueError:
        state = None
    return Recipe(getitem, ((_blank_cell(cell, session),), 0), state)
