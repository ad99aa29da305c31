"""Rebuilds functions and code objects. `docs/internals/rebuilding.md` describes the arguments."""

import builtins
from collections.abc import Callable
from types import CellType, CodeType, FunctionType
from typing import Any

from achar._objects import scopes
from achar._objects.functions import script
from achar._objects.functions.marshalling import code_for, deserialize, facts_of
from achar._objects.functions.namespaces import is_live
from achar._objects.functions.rebuild_modules import module_import
from achar._objects.functions.wrapping import cells_of
from achar._objects.load_context import forward

_ATTRIBUTES = (
    "__name__",
    "__qualname__",
    "__module__",
    "__doc__",
    "__defaults__",
    "__kwdefaults__",
    "__annotations__",
    "__type_params__",
)


def function_code(packed: bytes, constants: tuple[Any, ...] | None) -> CodeType:
    code = deserialize(packed)
    return code if constants is None else code.replace(co_consts=constants)


def function_make(
    code: bytes | CodeType, namespace: dict[str, Any], cells: dict[str, CellType]
) -> FunctionType:
    """Make a function for `function_fill`. A free variable not in `cells` gets a new cell."""
    if not is_live(namespace):
        namespace = scopes.namespace_for(namespace)
        namespace.setdefault("__builtins__", vars(builtins))
    if isinstance(code, bytes):
        code = code_for(deserialize(code), namespace)
    closure = tuple(cells[name] if name in cells else CellType() for name in code.co_freevars)
    return FunctionType(code, namespace, closure=closure or None)


def function_fill(function: Any, saved: dict[str, Any]) -> None:
    state = script.state_for(function, saved)
    if state is None:
        return
    for name in state.get("<imports>", ()):
        module_import(name)
    namespace, values = function.__globals__, state.get("<globals>", {})
    if now := scopes.sharing(namespace):
        now.scope.bind(namespace, values, facts_of(function.__code__).names, now.stage)
    elif values and not is_live(namespace):
        namespace.update(values)
    closure = state.get("<closure>", ())
    for name, cell in cells_of(function).items():
        if name in closure:
            cell.cell_contents = closure[name]
    for cls, handler in state.get("<handlers>", ()):
        function.register(cls, handler)
    for name in _ATTRIBUTES:
        if name in state:
            setattr(function, name, state[name])
    if "__dict__" in state:
        vars(function).update(state["__dict__"])
    forward(function)


def function_choose(saved: Any, role: str, name: str, digest: str, twins: int = 1) -> Any:
    """Return `saved`, or the loading script's function of that name, as `code=` decides."""
    return script.choose(saved, role, name, digest, twins)


def function_namespace(
    module: str, names: tuple[str, ...], spare: dict[str, Any]
) -> dict[str, Any]:
    """Return the globals of `module`, or the fallback `spare` if it or one of `names` is absent."""
    try:
        namespace = vars(module_import(module))
    except ModuleNotFoundError as error:
        if not f"{module}.".startswith(f"{error.name}."):
            raise
        return spare
    return namespace if all(name in namespace for name in names) else spare


def function_annotator(annotations: dict[str, Any]) -> Callable[[int], dict[str, Any]]:
    """Make an `__annotate__` function for annotations that were evaluated when they were saved."""

    def annotate(format: int) -> dict[str, Any]:
        if format != 1:  # annotationlib.Format.VALUE, from which it derives the other formats.
            raise NotImplementedError
        return dict(annotations)

    forward(annotate)
    return annotate
