"""Reduces a result of `torch.compile` to the original and the arguments to compile it with."""

import math
from types import FunctionType, ModuleType
from typing import TYPE_CHECKING, Any

from torch.nn import Module

from achar._libraries.torch.internals import compiled as internals
from achar._libraries.torch.reducers import module_data
from achar._libraries.torch.reducers.modules import labelled
from achar._native.walk import Global, Named, Recipe, Walker
from achar._objects.attributes import instance_dict
from achar._objects.functions import importability
from achar._objects.functions.marshalling import facts_of
from achar._objects.functions.namespaces import used_globals
from achar._objects.functions.reducers import reduce_function
from achar._objects.functions.wrapping import closure_of
from achar._objects.walk.session import ArchiveSession, Session

if TYPE_CHECKING:
    from achar._objects import Reducer

_ALLOW = Global("torch.compiler", "allow_in_graph")
_NONSTRICT = Global("torch._dynamo", "nonstrict_trace")
_BLANK = Global("achar._rebuild", "compiled_blank")
_CALLABLE = Global("achar._rebuild", "compiled_callable")
_FILL = Global("achar._rebuild", "compiled_fill")


def reducer_for(cls: type) -> "Reducer":
    return _reduce_function if cls is FunctionType else _reduce_module


def _reduce_module(wrapper: Module, session: Session) -> Recipe:
    arguments = internals.arguments_of(wrapper)
    _add_to_manifest(wrapper, arguments, session)
    module_data.note(wrapper, session)
    attributes = labelled(wrapper, internals.own_attributes(wrapper), session)
    state = (Named(None, attributes), Named("<compile arguments>", arguments))
    return Recipe(_BLANK, (), state, setter=_FILL)


def _reduce_function(function: Any, session: Session) -> Any:
    if not internals.is_compiled(function):
        return _with_marks(function, session)
    if importability.global_for(function, session):
        return NotImplemented
    target, arguments = internals.target_of(function), internals.arguments_of(function)
    owner = internals.compiled_in_place(target)
    _add_to_manifest(function if owner is None else owner, arguments, session)
    copied = getattr(target, "__dict__", {})
    attributes = {
        name: value
        for name, value in internals.own_attributes(function).items()
        if name not in copied or copied[name] is not value
    }
    # Set again, since a function that leads back to its wrapper is wrapped before it is filled.
    attributes.update(__name__=function.__name__, __doc__=function.__doc__)
    parts = (Named(None, target), Named("<compile arguments>", arguments))
    return Recipe(_CALLABLE, parts, (None, attributes))


def _with_marks(function: Any, session: Session) -> Any:
    """Save a function with the `allow_in_graph` marks that it, and whatever it names, have."""
    allowed = internals.allowed_in_graph()
    if not allowed or session.is_fingerprint or importability.global_for(function, session):
        return NotImplemented
    if id(function) in allowed and internals.is_traced_loosely(function):
        return Recipe(_NONSTRICT, (Named(None, function.__wrapped__),))
    named = [function, *used_globals(function).values(), *closure_of(function).values()]
    attributes = sorted(facts_of(function.__code__).attributes)
    for value in named:
        if issubclass(type(value), ModuleType):
            members = (instance_dict(value).get(name) for name in attributes)
            named += [one for one in members if not any(one is known for known in named)]
    marked = [one for one in named if id(one) in allowed and not internals.is_traced_loosely(one)]
    if not marked:
        return NotImplemented
    recipe = reduce_function(function, session)
    if isinstance(getattr(recipe, "state", None), dict):
        recipe.state["<marks>"] = [Recipe(_ALLOW, (one,)) for one in marked]
    return recipe


def _add_to_manifest(compiled: Any, arguments: dict[str, Any], session: Session) -> None:
    """Lists a compiled module or function in the manifest."""
    if not isinstance(session, ArchiveSession) or "disabled" in arguments:
        return
    # A cycle through a function's target brings the walk here twice.
    announced: dict[int, object] = session.scratch.get(__name__, dict)
    if id(compiled) in announced:
        return
    announced[id(compiled)] = compiled

    def add(walker: Walker) -> None:
        name = walker.name_of(compiled) if isinstance(compiled, Module) else compiled.__qualname__
        entry = {
            "name": type(compiled).__name__ if name is None else name,
            "arguments": _as_json(arguments),
        }
        session.manifest.setdefault("compiled", []).append(entry)

    session.after_walk.append(add)


def _as_json(value: Any) -> Any:
    if value is None or type(value) in (bool, int, str):
        return value
    if type(value) is float:
        return value if math.isfinite(value) else repr(value)
    if isinstance(value, dict):
        return {str(key): _as_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_as_json(item) for item in value]
    return getattr(value, "__qualname__", type(value).__qualname__)
