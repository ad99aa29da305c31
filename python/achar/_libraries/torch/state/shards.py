"""Defines the kind of a `DTensor`, whose state is this rank's shard."""

from typing import Any

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from achar._arrays.view import View
from achar._errors import LoadError, SaveError
from achar._libraries.torch.internals import shards as internals
from achar._libraries.torch.reducers.layouts import dense_view
from achar._libraries.torch.state import tensors
from achar._libraries.torch.state.objects import Refused
from achar._native.walk import Named
from achar._state.kinds import CONTENTS, MOVED, Key, Parts
from achar._state.session import StateSession
from achar._state.shards import Shard

_MESH, _SPLIT = ("device_mesh",), ("placements",)
_OPAQUE = SaveError("the shards of this DTensor are not plain dense tensors")

_wholes = WeakIdKeyDictionary()
"""Maps each plain tensor that was made to represent a shard to its `DTensor`."""


class _Shard(tensors.TensorKind):
    ignored = tensors.TensorKind.ignored | set(internals.FIELDS)

    def parts(self, obj: Any) -> Parts:
        parts = super().parts(obj)
        if type(obj) is Tensor:  # A restore writes a large shard piece by piece.
            return parts
        parts |= {_MESH: obj.device_mesh, _SPLIT: f"{tuple(obj.shape)} {obj.placements}"}
        return parts if obj.is_meta else {**parts, CONTENTS: self.view(obj) or Refused(_OPAQUE)}

    def view(self, obj: Any) -> View | None:
        local = internals.local_of(obj)
        if local is None or not (view := dense_view(local)):
            return None
        _wholes[local] = obj
        return view

    def alias(self, obj: Any) -> Any:
        return view.owner if (view := self.view(obj)) else Refused(_OPAQUE)

    def assign(self, obj: Any, keys: list[Key], changed: Parts) -> None:
        # Always copy in place: FSDP repeats its own moves, and tracks only its own memory.
        values = changed.get(MOVED, changed.get(CONTENTS))
        local = internals.local_of(obj)
        if values is not None:
            if local is None or (local.shape, local.dtype) != (values.shape, values.dtype):
                raise LoadError("a DTensor has changed its type or the shape of its shards")
            local.copy_(values)
        super().assign(obj, keys, {k: v for k, v in changed.items() if k not in (MOVED, CONTENTS)})

    def reduce(self, obj: Any, session: StateSession) -> Any:
        if obj.grad_fn is not None:
            return super().reduce(obj, session)
        if not (view := self.view(obj)):
            raise SaveError(*_OPAQUE.args)
        form = view.dtype, view.shape, view.strides
        found = session.base_of(view)
        local = session.recipe("torch.view", *found, *form) if found else Named(None, view)
        whole = internals.placements_of(obj), tuple(obj.shape), obj.stride()
        traits = isinstance(obj, torch.nn.Parameter), obj.requires_grad, Named("grad", obj.grad)
        return session.recipe(
            "torch.shard", local, _known(obj.device_mesh, session), *whole, *traits
        )


SHARD = _Shard()


def _known(mesh: Any, session: StateSession) -> Any:
    """Return the set-up's mesh that equals this one, since process groups cannot be saved."""
    meshes = (obj for obj, _ in session.substitutes if type(obj) is type(mesh))
    for known in session.scratch.get(__name__, lambda: list(meshes)):
        if known == mesh:
            return known
    raise SaveError("the device mesh of this DTensor is in no variable. Make it above the loop")


def shard_of(view: View) -> Shard | None:
    """Describe the view as a shard, if it belongs to a `DTensor`."""
    if view.kind != "torch" or (whole := _wholes.get(view.owner)) is None:
        return None
    first_rank = int(whole.device_mesh.mesh.min())
    return Shard(list(whole.shape), internals.offsets_of(whole, view.shape), first_rank)


def rebuild(*arguments: Any) -> Tensor:
    *form, is_parameter, requires_grad, gradient = arguments
    made = internals.assemble(*form)
    made = torch.nn.Parameter(made, False) if is_parameter else made
    made.requires_grad, made.grad = requires_grad, gradient
    return made
