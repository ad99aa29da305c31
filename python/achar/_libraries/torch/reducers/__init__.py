"""Picks the reducer for a torch class. Each kind has a module, imported at first use."""

import copyreg
from importlib import import_module
from types import FunctionType
from typing import TYPE_CHECKING, Any

import torch
from torch.fx import Graph, GraphModule, Node

from achar._libraries.torch.internals import inherits, is_from
from achar._libraries.torch.internals.operators import is_custom, is_operator
from achar._objects.stdlib.instances import needs_arguments

if TYPE_CHECKING:
    from achar._objects import Reducer

_NEW = copyreg.__newobj__  # type: ignore[attr-defined]


def reducer_for(cls: type) -> "Reducer | None":
    kind = _kind_of(cls)
    return import_module(f"{__name__}.{kind}").reducer_for(cls) if kind else None


def blank(cls: type) -> tuple[Any, tuple[Any, ...]]:
    """Return the call that makes an instance of `cls` without running its constructor."""
    if needs_arguments(cls):
        return copyreg._reconstructor, (cls, object, None)  # type: ignore[attr-defined]
    return _NEW, (cls,)


def reduction_of(obj: object) -> Any:
    """Return the object's own reduction, with a call that a load can make."""
    reduced: Any = obj.__reduce_ex__(5)
    is_bare = reduced[0] is _NEW and len(reduced[1]) == 1
    return (*blank(reduced[1][0]), *reduced[2:]) if is_bare else reduced


def _kind_of(cls: type) -> str | None:
    if issubclass(cls, torch.Tensor) or cls in (torch.UntypedStorage, torch.memory_format):
        return "tensors"
    if cls is FunctionType or inherits(cls, "torch._dynamo", "OptimizedModule"):
        return "compiled"
    if issubclass(cls, torch.jit.ScriptModule | torch.jit.ScriptFunction):
        return "torchscript"
    if cls in (Graph, Node) or issubclass(cls, GraphModule | torch.export.ExportedProgram):
        return "graphs"
    if issubclass(cls, torch.nn.Module):
        return "modules"
    if cls is torch.ScriptObject:
        return "packed"
    if issubclass(cls, torch.optim.Optimizer):
        return "optimizers"
    if issubclass(cls, torch.Generator):
        return "generators"
    if issubclass(cls, torch.Stream | torch.Event):
        return "streams"
    if issubclass(cls, torch.utils.hooks.RemovableHandle):
        return "hooks"
    if any(is_from(base, "torch.utils.data") for base in cls.__mro__):
        return "data"
    return "operators" if is_operator(cls) or is_custom(cls) else None
