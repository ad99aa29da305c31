"""Matches a saved tensor with a live one."""

from typing import Any

import torch
from torch.nn.parameter import is_lazy

from achar._libraries.torch.internals import tensors as internals
from achar._load.inert_tree import Stored
from achar._objects.attributes import attributes_of
from achar._state.in_place.arrays import Array, Memory
from achar._state.in_place.instances import visit_attributes
from achar._state.in_place.matching import Matching
from achar._state.in_place.pairs import Pair
from achar._state.in_place.terms import Kept, Rebuilt, maker_of, name_of
from achar._state.kinds import MOVED, Parts

_NOT_DENSE = ("tensor_mkldnn", "tensor_quantized", "tensor_sparse")


def match(matching: Matching, pair: Pair) -> None:
    saved, live = pair.saved, pair.live
    if isinstance(live, torch.nn.Parameter) and pair.role == "loose":
        pair = pair._replace(role="named")
    data, requires_grad = saved, False
    state: dict[str, Any] = {}
    if maker_of(saved) in ("tensor_leaf", "tensor_parameter", "tensor_wrapper"):
        is_wrapper = maker_of(saved) == "tensor_wrapper"
        data, requires_grad = (None, saved.args[5]) if is_wrapper else saved.args[:2]
        state = saved.state if name_of(saved.setter) == "tensor_attributes" else {}
    if not live.is_leaf and pair.role != "weight":
        return
    if is_lazy(live) and type(data) is Stored:
        parts = {MOVED: Rebuilt(data), "__class__": Kept(live.cls_to_become)}
    elif (view := pair.kind.view(live)) and type(data) is Stored:
        parts = _attributes(matching, pair, requires_grad, state)
        array = Array(saved, data, live, pair.kind, view, _memory_of(view), pair.name, parts)
        return matching.match_array(pair, array)
    elif _is_alike(saved, data, live):
        parts = {} if data is None else {MOVED: Rebuilt(data)}
    elif pair.role == "weight" and live.is_meta and type(data) is Stored:
        return matching.fault(pair.name, "is on the meta device; give it memory with to_empty")
    else:
        return matching.match_opaque(pair)
    matching.bind(pair)
    matching.add_step(pair, parts | _attributes(matching, pair, requires_grad, state))


def _is_alike(saved: Any, data: Any, live: Any) -> bool:
    """Return whether a sparse, quantized, MKLDNN or wrapper tensor has the saved type and shape."""
    if maker_of(saved) == "tensor_wrapper":
        return internals.is_wrapper(live) and saved.args[1] == tuple(live.shape)
    form = live.dtype if live.is_quantized else live.layout
    wanted = str(form).removeprefix("torch."), tuple(live.shape)
    return maker_of(data) in _NOT_DENSE and (live.is_mkldnn or data.args[:2] == wanted)


def _attributes(matching: Matching, pair: Pair, requires_grad: Any, state: Any) -> Parts:
    live = pair.live
    grad = live.grad if live.is_leaf else None
    held = {**attributes_of(live), "grad": grad}
    parts = visit_attributes(matching, pair, state, held, (MOVED, *internals.HOOK_TABLES))
    # Clear a live gradient, or the next backward pass would add to it.
    if grad is not None:
        parts.setdefault("grad", None)
    if live.is_leaf and live.requires_grad != (requires_grad is True):
        parts["requires_grad"] = not live.requires_grad
    return parts


def _memory_of(view: Any) -> Memory:
    if view.storage.nbytes() != view.nbytes:
        return "part"
    # Storage from `from_numpy` is not resizable, and may be a hidden slice of a dataset.
    return "own" if view.storage.resizable() else "lent"
