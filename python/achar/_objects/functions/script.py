"""Implements `code=` for functions: chooses between a saved one and the loading script's.

An archive stores a "claim" for each of a script's functions: a role, a name and a digest.

- `named`: the top-level name was bound to this object, so the loading script's may replace it.
- `wrapped`: the name was bound to a wrapper around it, so the function inside may replace it.
- `copy`: one of possibly many functions, such as closures, made from the definition of this name.
- `unnamed`: a lambda, or a definition whose name had been rebound.

The lambdas and closures of the user's modules have claims too, which are compared with that module.

A function that the script has no replacement for still gets its globals, if the script's source has
that very definition.
"""

import ast
import builtins
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from types import CellType, CodeType, FunctionType
from typing import TYPE_CHECKING, Any

from achar._errors import LoadError
from achar._native.walk import Global, Recipe
from achar._objects import load_context, scopes
from achar._objects.attributes import instance_dict
from achar._objects.functions import (
    authorship,
    bytecode,
    edits,
    finding,
    importability,
    namespaces,
    wrapping,
)
from achar._objects.functions.importability import SCRIPT_NAMES
from achar._objects.functions.marshalling import facts_of

if TYPE_CHECKING:
    from achar._objects.walk.session import Session

_CHOOSE = Global("achar._rebuild", "function_choose")
_FROM_HEADER = ("__defaults__", "__kwdefaults__", "__annotations__", "__doc__")

_Candidate = tuple[CodeType, FunctionType | None]
"""The code of a definition, with its function unless it is nested."""


def with_claims(
    obj: object, session: "Session", make: Any, args: tuple[Any, ...], state: Any, setter: Any
) -> Recipe:
    """Return the recipe for `obj`, wrapped in a call of `function_choose` for each claim."""
    for claim in _claims(obj, session):
        make, args = _CHOOSE, (Recipe(make, args), *claim)
    return Recipe(make, args, state, setter=setter)


def is_top_level(obj: object) -> bool:
    """Whether the script binds this function or wrapper to the name that it was defined under."""
    return bool(_named_claim(obj))


def choose(saved: Any, role: str, name: str, digest: str, twins: int) -> Any:
    """Return `saved`, or its replacement. The saving file had `twins` definitions with its text."""
    context = load_context.current()
    if context.code == "saved":
        return saved
    if twins > 1 and 0 < _times_written(saved, digest) < twins:
        raise _cannot_replace(saved, "cannot be told from another that had the same text")
    if role == "unnamed":
        if _was_edited(saved, digest):
            raise _cannot_replace(saved, "has no name by which to find the new one")
        return _unreplaced(saved)
    if role == "copy":
        return _choose_code(saved, name, digest)
    chosen = edits.renamed("__main__", name) if role == "named" else None
    if chosen is None:
        outer = edits.script_object(name)
        current = _definition(outer, name)
        if current is None:
            return _unreplaced(saved)
        if context.code == "auto" and not edits.same_code(digest, edits.function_digest(current)):
            raise edits.edited_error("function", name)
        if _is_in_a_task() and edits.same_code(digest, edits.function_digest(current)):
            return saved
        chosen = outer if role == "named" else current
    context.chosen[id(chosen)] = chosen, None
    return chosen


def state_for(obj: object, state: dict[str, Any]) -> dict[str, Any] | None:
    """Return the state to set on a result of `choose`, or `None` for the script's own function."""
    context = load_context.active.get(None)
    if context is None or context.code == "saved":
        return state
    if type(obj) is FunctionType:
        if obj.__globals__.get("__name__") in SCRIPT_NAMES:
            script, saved = authorship.script_globals(), state.get("<globals>", {})
            context.shadowed += ((name, value, script.get(name)) for name, value in saved.items())
        note_shadowed(obj, wrapping.closure_of(obj), state.get("<closure>", {}))
    note_shadowed(obj, instance_dict(obj), state.get("__dict__", {}))
    if id(obj) not in context.chosen:
        return state
    if (header := context.chosen[id(obj)][1]) is None:
        return None
    if getattr(obj, "__globals__", None) is authorship.script_globals():
        state = {key: value for key, value in state.items() if key != "<globals>"}
    return state | header


def note_shadowed(owner: Any, live: Mapping[str, Any], saved: Mapping[str, Any]) -> None:
    """Record the saved attributes of a definition, if the script's own has taken its place."""
    context = load_context.active.get(None)
    if context and id(owner) in context.chosen and context.chosen[id(owner)][1] is None:
        prefix = getattr(owner, "__qualname__", "")
        context.shadowed += ((f"{prefix}.{key}", one, live.get(key)) for key, one in saved.items())


def _unreplaced(saved: Any) -> Any:
    """Bind a saved function to the script's globals, or note that the script has lost it."""
    if type(saved) is not FunctionType:
        return saved
    context, code = load_context.current(), saved.__code__
    if _module_of(saved) and _file_of(saved) and not _times_written(saved, edits.code_digest(code)):
        raise _cannot_replace(saved, "is not found there any more")
    if saved.__globals__.get("__name__") not in SCRIPT_NAMES:
        return saved
    is_written = context.scratch.for_object(_unreplaced, code, lambda: _is_in_script(code))
    if is_written is False:
        context.outdated[id(saved)] = saved
    if not is_written or (namespace := _globals_for(saved, code)) is saved.__globals__:
        return saved
    bound = FunctionType(code, namespace, closure=saved.__closure__)
    context.chosen[id(bound)] = bound, {}
    return bound


def _is_in_script(code: CodeType) -> bool | None:
    """Whether the script's source has this code; `None` if the code came from another file."""
    facts, manifest = facts_of(code), load_context.current().manifest
    names = [os.path.basename(authorship.script_file())]
    if authorship.is_same_script(manifest):
        names.append(manifest[authorship.MANIFEST_KEY].get("name"))
    if facts.source is None or os.path.basename(facts.file) not in names:
        return None
    return edits.times_written(edits.code_digest(code), authorship.script_file(), code.co_name) > 0


def _globals_for(saved: FunctionType, code: CodeType) -> dict[str, Any]:
    """Return the script's globals if they have all that `code` names, or else the saved ones."""
    script = authorship.script_globals()
    is_complete = all(name in script or name in vars(builtins) for name in facts_of(code).names)
    binds = is_complete and load_context.current().binds_globals and not _is_in_a_task()
    return script if binds else saved.__globals__


def _is_in_a_task() -> bool:
    return load_context.current().scratch.get(_is_in_a_task, scopes.is_in_a_task)


def _claims(obj: object, session: "Session") -> Sequence[tuple[Any, ...]]:
    """List the claims for a function or an `lru_cache` wrapper, in the order of their checks."""
    if not session.is_archive:
        return []
    named = _named_claim(obj)
    if type(obj) is not FunctionType:
        return named
    code = obj.__code__
    if obj.__globals__.get("__name__") not in SCRIPT_NAMES:
        if named or "<" not in code.co_qualname or not _module_of(obj):
            return named
    elif named and code.co_qualname in (named[0][1], "<lambda>"):
        return named
    own = _own_claim(obj)
    if "<" not in code.co_qualname:
        return [own, *named]
    twins = session.scratch.get((_claims, _file_of(obj), own), lambda: _times_written(obj, own[2]))
    return [(*own, twins) if twins > 1 else own, *named]


def _named_claim(obj: object) -> list[tuple[str, str, str]]:
    for function in wrapping.functions_in(obj):
        if not _is_of_script(function):
            continue
        name = function.__code__.co_qualname
        if name == "<lambda>" and function is obj:
            name = next((key for key, one in function.__globals__.items() if one is obj), name)
        if function.__globals__.get(name) is obj:
            return [("named", name, edits.function_digest(function))]
    return []


def _own_claim(function: FunctionType) -> tuple[str, str, str]:
    code = function.__code__
    name = code.co_qualname
    if code.co_name != "<lambda>":
        if function is _definition(edits.script_object(name), name):
            role = "copy" if namespaces.calls_copies(function) else "wrapped"
            return role, name, edits.function_digest(function)
        # A function from an earlier load keeps its name, though this script need not define it.
        is_loaded = not _is_of_script(function) or facts_of(code).saved_source is not None
        if is_loaded or any(one is code for one, _ in _definitions(name, function)):
            is_nested = "<locals>" in name
            return (
                "copy",
                name,
                edits.code_digest(code) if is_nested else edits.function_digest(function),
            )
    return "unnamed", name, edits.code_digest(code)


def _is_of_script(function: FunctionType) -> bool:
    namespace = function.__globals__
    name = namespace.get("__name__")
    # A spawned worker's script module holds only a copy of the globals that its functions have.
    return name == "__mp_main__" or (name == "__main__" and namespaces.is_live(namespace))


def _module_of(function: FunctionType) -> dict[str, Any] | None:
    """Return the function's globals if they are those of a module that the user imports."""
    namespace = function.__globals__
    name = str(namespace.get("__name__"))
    is_imported = name not in SCRIPT_NAMES and namespaces.is_live(namespace)
    return namespace if is_imported and importability.is_users(name) else None


def _file_of(function: FunctionType) -> str:
    """Return the file that would define this function now, or "" if it came from another."""
    facts = facts_of(function.__code__)
    module = _module_of(function)
    file = str(module.get("__file__")) if module else authorship.script_file()
    return file if facts.source and os.path.basename(facts.file) == os.path.basename(file) else ""


def _times_written(function: FunctionType, digest: str) -> int:
    return edits.times_written(digest, _file_of(function), function.__code__.co_name)


def _definition(obj: object, name: str) -> FunctionType | None:
    """Find the script's function that was defined as `name` and is `obj`, or is wrapped by it."""
    for function in filter(_is_of_script, wrapping.functions_in(obj)):
        qualname = function.__code__.co_qualname
        if qualname == name or (qualname == "<lambda>" and function is obj):
            return function
    return None


def _definitions(qualname: str, like: FunctionType) -> Iterator[_Candidate]:
    """Yield the code of that name in the module of `like`, or else in the script."""
    outermost, is_nested, _ = qualname.partition(".<locals>.")
    first, *rest = outermost.split(".")
    module = _module_of(like)
    holders = [module.get(first) if module else edits.script_object(first)]
    for part in rest:
        holders = [
            member
            for holder in holders
            if issubclass(type(holder), type)
            for key, member in vars(holder).items()
            if key == part or (part.startswith("__") and key.endswith(part))
        ]
    for holder in holders:
        for function in wrapping.functions_in(holder):
            is_own = function.__globals__ is module if module else _is_of_script(function)
            for code in bytecode.nested(function.__code__) if is_own else ():
                if code.co_qualname == qualname:
                    yield code, None if is_nested else function


def _choose_code(saved: FunctionType, name: str, digest: str) -> FunctionType:
    context = load_context.current()
    # Cached, because a list of closures repeats the same claim.
    key = choose, id(_module_of(saved)), name, digest
    edited = context.scratch.get(key, lambda: _edited_definitions(saved, name, digest))
    if not edited:
        return _unreplaced(saved)
    if context.code == "auto":
        raise edits.edited_error("function", name, place=_place_of(saved))
    code, function = edited[0]
    cells = {**(wrapping.cells_of(function) if function else {}), **wrapping.cells_of(saved)}
    if len(edited) > 1:
        raise _cannot_replace(saved, "shares its name with another")
    if not cells.keys() >= set(code.co_freevars):
        raise _cannot_replace(saved, "now uses variables that were not saved")
    if function is None and _header(code) != _header(saved.__code__):
        raise _cannot_replace(
            saved, "has new parameters or decorators, which need its enclosing code"
        )
    return _with_code(saved, code, cells, function)


def _edited_definitions(saved: FunctionType, name: str, digest: str) -> list[_Candidate]:
    """List the current definitions of `name`, or none if one of them matches `digest`."""
    definitions = list(dict.fromkeys(_definitions(name, saved)))
    for code, function in definitions:
        current = edits.function_digest(function) if function else edits.code_digest(code)
        if edits.same_code(digest, current):
            return []
    # A later definition may shadow the saved one, as with several handlers called `_`.
    file, word = authorship.script_file(), name.rpartition(".")[2]
    is_shadowed = len(finding.written(file, word)) > 1 and edits.times_written(digest, file, word)
    return [] if is_shadowed else definitions


def _with_code(
    saved: FunctionType, code: CodeType, cells: dict[str, CellType], template: FunctionType | None
) -> FunctionType:
    """Make a function from the script's code and the saved closure."""
    module = _module_of(saved)
    namespace = module or _globals_for(saved, code)
    for name in () if module else facts_of(code).names:
        if name in (script := instance_dict(sys.modules["__main__"])):
            namespace.setdefault(name, script[name])
    function = FunctionType(
        code, namespace, closure=tuple(cells[name] for name in code.co_freevars) or None
    )
    header = {name: getattr(template, name) for name in _FROM_HEADER} if template else {}
    load_context.current().chosen[id(function)] = function, header
    return function


def _header(code: CodeType) -> object:
    if (written := facts_of(code).source) is None:
        return code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    node = written.parse()
    parts: list[ast.AST] = [node.args, *getattr(node, "decorator_list", ())]
    return list(map(edits.syntax_digest, parts))


def _was_edited(saved: FunctionType, digest: str) -> bool:
    """Guess whether an unnamed function was edited: its file has only others of its signature."""

    def has_only_near_matches() -> bool:
        arguments = list(code.co_varnames[code.co_posonlyargcount : code.co_argcount])
        nodes = finding.written(file, code.co_name)
        is_alike = any([a.arg for a in node.args.args] == arguments for node in nodes)
        return is_alike and not _times_written(saved, digest)

    code, file = saved.__code__, _file_of(saved)
    return load_context.current().scratch.get((_was_edited, file, digest), has_only_near_matches)


def _place_of(function: FunctionType) -> str:
    return f"the module {module['__name__']}" if (module := _module_of(function)) else "this script"


def _cannot_replace(saved: FunctionType, obstacle: str) -> LoadError:
    code = saved.__code__
    return LoadError(
        f"the function {code.co_qualname}, saved from line {code.co_firstlineno}, was edited in "
        f'{_place_of(saved)} but {obstacle}. Pass code="saved" to load it as it was, and then '
        "replace it."
    )
