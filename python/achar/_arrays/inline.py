"""Arrays and tensors inside a pickle stream, which has no tensor table.

The recipes use only NumPy's and torch's own public functions, so they load without achar.
"""

from collections.abc import Iterator
from itertools import combinations
from pickle import PickleBuffer
from types import SimpleNamespace
from typing import Any

import numpy as np

from achar import _libraries
from achar._arrays.view import View
from achar._native.walk import Global, Recipe

_NDARRAY = Global("numpy", "ndarray")
_SET_WRITEABLE = Global("numpy", "ndarray.setflags")
_BYTE = Recipe(Global("numpy", "dtype"), ("u1",))

# Up to this many interleaved views are compared pair by pair; more are taken to overlap.
_MOST_COMPARED = 32
_MOST_WORK: Any = 10_000  # NumPy documents any number here, but types only two.


def inline_views(items: list[Any], protocol: int) -> list[Any]:
    """`items` with a recipe in place of each view. Views that share memory still will."""
    recipes: dict[int, Recipe] = {}
    for group in _overlapping([item for item in items if type(item) is View]):
        recipes.update(zip(map(id, group), _recipes_for(group, protocol), strict=True))
    return [recipes.get(id(item), item) for item in items]


def _item_size(view: View) -> int:
    return view.owner.itemsize


def _extent(view: View) -> tuple[int, int]:
    """The lowest address of the view's bytes, and the one past its highest."""
    if view.nbytes == 0:
        return view.address, view.address
    reaches = [
        (length - 1) * stride for length, stride in zip(view.shape, view.strides, strict=True)
    ]
    low = view.address + sum(reach for reach in reaches if reach < 0)
    return low, view.address + sum(reach for reach in reaches if reach > 0) + _item_size(view)


def _memory(owner: object, address: int, shape: Any, strides: Any, size: int, frozen: bool) -> Any:
    """An array of opaque items over memory that `owner` keeps alive."""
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
        view.owner, view.address, view.shape, view.strides, _item_size(view), view.read_only
    )


def _overlapping(views: list[View]) -> Iterator[list[View]]:
    """The views in groups, such that no byte belongs to two groups."""
    yield from ([view] for view in views if view.nbytes == 0)
    run: list[View] = []
    end = 0
    extents = [(view.device, *_extent(view), view) for view in views if view.nbytes]
    for device, low, high, view in sorted(extents, key=lambda extent: extent[:2]):
        if run and (device != run[0].device or low >= end):
            yield from _apart_if_interleaved(run)
            run = []
        end = max(end, high) if run else high
        run.append(view)
    if run:
        yield from _apart_if_interleaved(run)


def _apart_if_interleaved(run: list[View]) -> list[list[View]]:
    """Columns of one matrix lie among each other, yet share nothing."""
    if len(run) == 1 or len(run) > _MOST_COMPARED:
        return [run]
    pairs = combinations(map(_items, run), 2)
    shared = any(np.may_share_memory(a, b, _MOST_WORK) for a, b in pairs)
    return [run] if shared else [[view] for view in run]


def _overlaps_itself(view: View) -> bool:
    """May also say so of an exotic layout that does not."""
    covered = _item_size(view)
    for stride, length in sorted(zip(map(abs, view.strides), view.shape, strict=True)):
        if length > 1 and stride < covered:
            return True
        covered += (length - 1) * stride
    return False


def _compacted(view: View) -> tuple[Any, tuple[int, ...]]:
    """The view's bytes without gaps, in its own order of dimensions, and their strides."""
    order = sorted(range(len(view.shape)), key=lambda axis: -abs(view.strides[axis]))
    strides = [0] * len(order)
    covered = _item_size(view)
    for axis in reversed(order):
        strides[axis] = covered
        covered *= max(view.shape[axis], 1)
    if view.nbytes == 0:
        return np.empty(0, np.uint8), tuple(strides)
    dense = np.ascontiguousarray(_items(view).transpose(order)).reshape(-1).view(np.uint8)
    dense.flags.writeable = not view.read_only
    return dense, tuple(strides)


def _span(group: list[View]) -> tuple[Any, int]:
    """The bytes from the group's lowest to its highest, and the address where they start."""
    low = min(_extent(view)[0] for view in group)
    size = max(_extent(view)[1] for view in group) - low
    first = group[0]
    if first.device == "cpu":
        # torch counts offsets in items, so the start must suit the widest. Alignment rules keep
        # that within the tensor's own storage.
        widest = max((v for v in group if v.kind == "torch"), key=_item_size, default=None)
        before = (low - widest.address) % _item_size(widest) if widest else 0
        frozen = all(view.read_only for view in group)
        span = _memory(group, low - before, (size + before,), None, 1, frozen)
        return span.view(np.uint8), low - before
    return _libraries.hook("torch", "inline").device_span(first, low, size)


def _recipes_for(group: list[View], protocol: int) -> list[Recipe]:
    first = group[0]
    if first.nbytes == 0 or (
        len(group) == 1 and first.device == "cpu" and not _overlaps_itself(first)
    ):
        data, strides = _compacted(first)
        places = [(0, strides)]
    else:
        data, start = _span(group)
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
