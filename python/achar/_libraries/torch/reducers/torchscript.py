"""Reduces TorchScript. Code is saved in torch's format, and tensors like any other tensors."""

from typing import TYPE_CHECKING, Any

import torch
from torch.nn import Module

from achar._libraries.torch.internals import is_from, modules
from achar._libraries.torch.internals import torchscript as internals
from achar._libraries.torch.internals.torchscript_file import publishable
from achar._libraries.torch.reducers import module_data
from achar._native.walk import Global, Named, Recipe
from achar._objects.functions.importability import require_by_value

if TYPE_CHECKING:
    from achar._objects import Reducer
    from achar._objects.walk.session import Session

_FILL = Global("achar._rebuild", "torchscript_fill")
_FUNCTION = Global("achar._rebuild", "torchscript_function")
_MKLDNN = Global("achar._rebuild", "torchscript_mkldnn")
_MODULE = Global("achar._rebuild", "torchscript_module")


def reducer_for(cls: type) -> "Reducer":
    if cls is torch.jit.ScriptFunction:
        return _reduce_function
    return _reduce_mkldnn if is_from(cls, "torch.utils.mkldnn") else _reduce_module


def _reduce_module(module: Module, session: "Session") -> Recipe:
    # By id, each module seen so far, with the recipe that gets it from its parent.
    known: dict[int, tuple[Module, Recipe | None]] = session.scratch.get(__name__, dict)
    if way := known.setdefault(id(module), (module, None))[1]:
        return way
    require_by_value(session, "TorchScript module", module.original_name)
    earlier = {}
    for prefix, parent in modules.descend(module):
        for name, child in modules.children(parent):
            if id(child) in known:
                earlier[prefix + name] = child
            known.setdefault(id(child), (child, Recipe(getattr, (parent, name))))
    module_data.note(module, session)
    saved, tensors = internals.save_without_tensors(module)
    attributes = internals.python_attributes(module)
    state = (Named(None, tensors, "owned"), Named(None, attributes), Named(None, earlier, "owned"))
    return Recipe(_MODULE, (_code(saved, session),), state, setter=_FILL)


def _reduce_function(function: Any, session: "Session") -> Recipe:
    require_by_value(session, "TorchScript function", function.name)
    code = internals.standalone_source(function) or _code(function.save_to_buffer(), session)
    return Recipe(_FUNCTION, (function.name, code))


def _code(saved: bytes, session: "Session") -> Any:
    if session.is_fingerprint:
        return internals.canonical_form(saved)
    return publishable(saved) if session.is_archive else saved


def _reduce_mkldnn(module: Module, session: "Session") -> Recipe:
    module_data.note(module, session)
    dense = {name: tensor.to_dense() for name, tensor in module.named_buffers()}
    settings = internals.mkldnn_settings(module)
    # torch 2.14 defines these classes inside a function, and exports them lazily.
    cls = Global("torch.utils.mkldnn", type(module).__name__)
    return Recipe(_MKLDNN, (cls, Named(None, dense, "owned"), settings, module.training))
