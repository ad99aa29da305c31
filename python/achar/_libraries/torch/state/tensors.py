"""Defines the kind of a tensor, and the functions that rebuild tensors created in the loop."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.parameter import is_lazy

from achar import _libraries
from achar._arrays.view import View
from achar._errors import CorruptError, LoadError
from achar._libraries.torch.arrays import copy_into
from achar._libraries.torch.internals import tensors as internals
from achar._libraries.torch.reducers.layouts import dense_view, name_of
from achar._native.walk import Global, Named, Recipe
from achar._state import kinds
from achar._state.classify import kind_of_class
from achar._state.inlining import SMALL_BYTES
from achar._state.kinds import CONTENTS, MOVED, Key, Parts
from achar._state.rebuild import check_within
from achar._state.session import StateSession

_DIGESTED = Global("", "tensor")
_PROPERTIES = ("requires_grad", "grad", *internals.HOOK_TABLES)


class TensorKind(kinds.Instance):
    ignored = internals.CACHES | internals.SET_BY_USE

    def parts(self, obj: Any) -> Parts:
        parts = super().parts(obj)
        if obj.is_leaf:
            parts |= {name: getattr(obj, name) for name in _PROPERTIES}
            # Unpickling leaves an empty hook table where a restore leaves `None`: treat them alike.
            parts[internals.BACKWARD_HOOKS] = parts[internals.BACKWARD_HOOKS] or None
        if internals.is_revoked(obj):
            parts[CONTENTS] = kinds.Unrestorable()
        # A wrapper subclass keeps its values in its attributes.
        elif not (is_lazy(obj) or obj.is_meta or internals.is_wrapper(obj)):
            parts[CONTENTS] = self.view(obj) or self.alias(obj)
        return parts

    def view(self, obj: Any) -> View | None:
        if type(obj) in (Tensor, torch.nn.Parameter):
            return None if internals.is_revoked(obj) else dense_view(obj)
        return None if is_lazy(obj) or internals.is_wrapper(obj) else dense_view(self.alias(obj))

    def alias(self, obj: Any) -> Any:
        return internals.plain_alias(obj)

    def assign(self, obj: Any, keys: list[Key], changed: Parts) -> None:
        if MOVED in changed:
            obj.data = changed[MOVED]
        elif CONTENTS in changed:
            with torch.inference_mode(obj.is_inference()):
                copy_into(self.alias(obj), changed[CONTENTS])
        others = {key: v for key, v in changed.items() if key not in (MOVED, *_PROPERTIES)}
        super().assign(obj, keys, others)
        for name in _PROPERTIES:
            if name in changed:
                setattr(obj, name, changed[name])

    def reduce(self, obj: Any, session: StateSession) -> Any:
        if internals.is_revoked(obj):  # No step can read its values, so any will do.
            return dense_view(torch.zeros((), dtype=obj.dtype, device=obj.device).expand(obj.shape))
        if obj.grad_fn is not None:
            return session.recipe("torch.cut", Named(None, obj.detach()))
        if type(obj) is not Tensor or obj.requires_grad or vars(obj):
            return NotImplemented
        view = dense_view(obj)
        if not view or not view.nbytes or view.conjugate or view.negative:
            return NotImplemented
        form = view.dtype, view.shape, view.strides
        if (found := session.base_of(view)) and _is_inside(view, found[0]):
            return session.recipe("torch.view", *found, *form)
        storage = view.storage
        key = storage.data_ptr()
        if not obj.is_cpu or session.is_named(key, storage.nbytes()):
            return _reduce_in_table(view, session)
        storages: dict[int, tuple[object, Any]] = session.scratch.get(__name__, dict)
        if key not in storages:
            storages[key] = storage, session.recipe("torch.bytes", _bytes_of(storage))
        return session.recipe("torch.view", storages[key][1], (1,), view.address - key, *form)


TENSOR = TensorKind()


def _reduce_in_table(view: View, session: StateSession) -> Any:
    """Reduce one of many small views of a storage that is in the tensor table."""
    start, size, step = view.storage.data_ptr(), view.storage.nbytes(), view.owner.itemsize

    def part(base: Any, offset: int, shape: tuple[int, ...], strides: tuple[int, ...]) -> Recipe:
        return session.recipe("torch.view", base, (step,), offset, view.dtype, shape, strides)

    def flat() -> Recipe:
        base = dense_view(view.owner.as_strided((size // step,), (1,), 0))
        return part(Named("base", base), 0, (size // step,), (step,))

    if view.nbytes == size:
        return NotImplemented
    whole = session.inlining.whole_for(
        view.nbytes, (view.device, start, size, view.dtype), size, flat
    )
    return part(whole, view.address - start, view.shape, view.strides) if whole else NotImplemented


def _is_inside(view: View, base: Any) -> bool:
    """Check a base that was found by its address, which on some devices is only a handle."""
    if view.device == "cpu":
        return True
    whole = (kind_of_class(type(base)) or TENSOR).view(base)
    return whole is not None and whole.storage.data_ptr() == view.storage.data_ptr()


def _bytes_of(storage: Any) -> bytes:
    return torch.empty(0, dtype=torch.uint8, device="cpu").set_(storage).numpy().tobytes()


def _digest_small(tensor: Tensor, session: object) -> Any:
    is_plain = tensor.is_cpu and tensor.layout is torch.strided and not tensor.requires_grad
    if not is_plain or tensor.dtype not in _NUMPY_TYPES or tensor.nbytes > SMALL_BYTES:
        return NotImplemented
    return Recipe(_DIGESTED, (name_of(tensor.dtype), *tensor.shape, tensor.numpy().tobytes()))


_NUMPY_TYPES = (torch.float32, torch.int64, torch.bool, torch.float64, torch.int32, torch.uint8)
DIGESTERS = {Tensor: (_digest_small,)}


class _Cut(torch.autograd.Function):  # type: ignore[misc]
    """Replaces a tensor's lost autograd graph, so `backward` raises instead of losing gradients."""

    @staticmethod
    def forward(context: Any, values: Tensor, handle: Tensor) -> Tensor:
        return values.detach()

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> None:
        raise LoadError(
            "this backward pass reaches a value from before the checkpoint, whose autograd graph "
            "could not be saved. Call backward in the iteration that computes the loss, or put "
            "run.loop around a loop in which each iteration does."
        )


def _cut(values: Tensor) -> Tensor:
    with torch.enable_grad():
        return _Cut.apply(values, torch.empty(0, requires_grad=True))


def _bytes(data: bytes) -> Tensor:
    return torch.frombuffer(bytearray(memoryview(data)), dtype=torch.uint8).clone()


def _view(base: Any, strides: Any, offset: int, name: str, shape: Any, steps: Any) -> Tensor:
    """Rebuild a tensor over the memory of `base`, which may be a NumPy array."""
    if not isinstance(dtype := vars(torch).get(name), torch.dtype) or min(steps, default=0) < 0:
        raise CorruptError("the checkpoint has a view that no tensor can be")
    size = dtype.itemsize
    if not isinstance(base, Tensor):
        span = sum((count - 1) * step for count, step in zip(shape, steps, strict=True)) + size
        array = _libraries.hook("numpy", "state").view(base, strides, offset, "u1", (span,), (1,))
        base, strides, offset = torch.from_numpy(array), (1,), 0
    if (whole := (kind_of_class(type(base)) or TENSOR).view(base)) is None:
        raise CorruptError("the checkpoint has a view of something that is no dense tensor")
    address, nbytes = whole.address + offset, size * torch.Size(shape).numel()
    check_within(View(None, "torch", name, address, shape, steps, nbytes), whole, strides)
    start = (address - whole.storage.data_ptr()) // size
    made = torch.empty(0, dtype=dtype, device=base.device)
    return made.set_(whole.storage, start, shape, [step // size for step in steps])


REBUILDERS = {"bytes": _bytes, "cut": _cut, "view": _view}
