"""Arrays and tensors inside a pickle stream, which has no tensor table.

The recipes use only NumPy's and torch's own public functions, so they load without achar.
"""

from pickle import PickleBuffer
from types import SimpleNamespace
from typing import Any

import numpy as np

from achar import _libraries
from achar._arrays.view import View, relocate
from achar._native.archive import covered_bytes, group_views
from achar._native.walk import Global, Recipe

_NDARRAY = Global("numpy", "ndarray")
_SET_WRITEABLE = Global("numpy", "ndarray.setflags")
_BYTE = Recipe(Global("numpy", "dtype"), ("u1",))


def inline_views(items: list[Any], protocol: int) -> list[Any]:
    """Replace each view in `items` with a recipe. Views that share memory still do after a load."""
    views = [item for item in items if type(item) is View]
    groups: dict[int, list[View]] = {}
    overlapping = set()
    shares = group_views([*map(_opaque, relocate(views)[0])])
    for view, (number, is_own) in zip(views, shares, strict=True):
        if number in groups or not is_own:
            overlapping.add(number)
        groups.setdefault(number, []).append(view)
    recipes: dict[int, Recipe] = {}
    for number, group in groups.items():
        made = _recipes_for(group, number in overlapping, protocol)
        recipes.update(zip(map(id, group), made, strict=True))
    return [recipes.get(id(item), item) for item in items]


def _opaque(view: View) -> View:
    """Replace a record type with bytes, since a stream may hold types past an archive's limits."""
    return view._replace(dtype=f"'|V{view.owner.itemsize}'") if view.dtype[0] == "[" else view


def _has_padding(view: View) -> bool:
    return "('', '|V" in view.dtype


def _extent(view: View) -> tuple[int, int]:
    """Return the address of the view's lowest byte, and the one past its highest."""
    reaches = [
        (length - 1) * stride for length, stride in zip(view.shape, view.strides, strict=True)
    ]
    low = view.address + sum(reach for reach in reaches if reach < 0)
    return low, view.address + sum(reach for reach in reaches if reach > 0) + view.owner.itemsize


def _memory(owner: object, address: int, shape: Any, strides: Any, size: int, frozen: bool) -> Any:
    """Return an array of opaque items over memory that `owner` keeps alive."""
    interface = {
        "version": 3,
        "data": (address, frozen),
        "shape": shape,
        "strides": strides,
        "typestr": f"|V{size}",
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=owner))


def _items(view: View) -> Any:
    return _memory(
        view.owner, view.address, view.shape, view.strides, view.owner.itemsize, view.read_only
    )


def _compacted(view: View) -> tuple[Any, tuple[int, ...]]:
    """Return the view's bytes without gaps, in its own order of dimensions, and their strides."""
    order = sorted(range(len(view.shape)), key=lambda axis: -abs(view.strides[axis]))
    strides = [0] * len(order)
    covered = view.owner.itemsize
    for axis in reversed(order):
        strides[axis] = covered
        covered *= max(view.shape[axis], 1)
    if view.nbytes == 0:
        return np.empty(0, np.uint8), tuple(strides)
    dense = np.ascontiguousarray(_items(view).transpose(order)).reshape(-1).view(np.uint8)
    if _has_padding(view):
        mask = _libraries.hook("numpy", "arrays").bytes_in_use(view.owner.dtype)
        dense = (dense.reshape(-1, len(mask)) & mask).reshape(-1)
    dense.flags.writeable = not view.read_only
    return dense, tuple(strides)


def _span(group: list[View]) -> tuple[Any, int]:
    """Return the bytes from the group's lowest to its highest, and their starting address."""
    first = min(group, key=_extent)
    low = _extent(first)[0]
    size = max(_extent(view)[1] for view in group) - low
    if first.device == "cpu":
        # torch counts offsets in items, so the start must suit the widest. Alignment rules keep
        # that within the tensor's own storage.
        tensors = (view for view in group if view.kind == "torch")
        widest = max(tensors, key=lambda view: view.owner.itemsize, default=None)
        before = (low - widest.address) % widest.owner.itemsize if widest else 0
        frozen = all(view.read_only for view in group)
        span = _memory(group, low - before, (size + before,), None, 1, frozen)
        return span.view(np.uint8), low - before
    return _libraries.hook("torch", "inline").device_span(first, low, size)


def _without_gaps(span: Any, start: int, group: list[View]) -> Any:
    """Return `span`, or a copy of it with zeros where no view has a value."""
    shift = span.ctypes.data - start
    views = [
        (view if _has_padding(view) else _opaque(view))._replace(
            address=view.address + shift, device="cpu"
        )
        for view in group
    ]
    covered = covered_bytes(views, span.ctypes.data, len(span))
    if covered is None:
        return span
    copy = np.frombuffer(covered, np.uint8)
    copy.flags.writeable = span.flags.writeable
    return copy


def _recipes_for(group: list[View], overlaps: bool, protocol: int) -> list[Recipe]:
    first = group[0]
    if first.nbytes == 0 or (first.device == "cpu" and not overlaps):
        data, strides = _compacted(first)
        places = [(0, strides)]
    else:
        data, start = _span(group)
        data = _without_gaps(data, start, group)
        places = [(view.address - start, view.strides) for view in group]

    buffer: Any = PickleBuffer(data) if protocol >= 5 else bytearray(data)
    if any(view.kind == "torch" for view in group):
        tensors = _libraries.hook("torch", "inline")
        storage, buffer = tensors.storage_of(
            Recipe(_NDARRAY, (data.shape, _BYTE, buffer)), first.device
        )
    return [
        tensors.tensor_over(view, storage, *place)
        if view.kind == "torch"
        else _array(view, buffer, *place)
        for view, place in zip(group, places, strict=True)
    ]


def _array(view: View, buffer: Any, offset: int, strides: tuple[int, ...]) -> Recipe:
    arguments = (view.shape, view.owner.dtype, buffer, offset, strides)
    if view.read_only:
        return Recipe(_NDARRAY, arguments, False, setter=_SET_WRITEABLE)
    return Recipe(_NDARRAY, arguments)
