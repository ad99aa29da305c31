"""Stores small arrays and scalars inside a `Run`'s pickle of changes, and hashes them.

Each form of array has one template, to which C adds an array's bytes. On a restore, the template
gives a *maker*, which has checked the form once and is then called for each array.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from achar._errors import CorruptError
from achar._fingerprint import values
from achar._libraries.numpy.reducers import plain_view, scalar_recipe
from achar._native.walk import Global, Named, Recipe, digest_array, reduce_array, reduce_scalar
from achar._state.inlining import SMALL_BYTES, Inlining
from achar._state.session import REBUILD

NUMBERS = "biufc"

_SCALARS = {np.dtype(code).type for code in np.typecodes["All"] if np.dtype(code).kind in NUMBERS}
_ARRAY_MAKER = Global(f"{REBUILD}.numpy", "array_maker")
_SCALAR_MAKER = Global(f"{REBUILD}.numpy", "scalar_maker")
_VIEW_MAKER = Global(f"{REBUILD}.numpy", "view_maker")
_DIGESTED = Global("", "array")


def is_small(array: Any) -> bool:
    return bool(array.nbytes <= SMALL_BYTES and array.dtype.kind in NUMBERS)


def _template_of(array: Any, is_view: bool) -> Recipe | None:
    if not (array.size and is_small(array) and (is_view or array.flags.forc)):
        return None
    form = array.dtype, array.shape, array.strides, plain_view(array).read_only
    return Recipe(Recipe(_VIEW_MAKER if is_view else _ARRAY_MAKER, form))


def reduce_view(view: Any, owner: Any, inlining: Inlining) -> Any:
    """Reduce one of many small views of an array that is in the tensor table."""
    is_plain = type(view) is type(owner) is np.ndarray and owner.dtype.kind in NUMBERS
    if not (is_plain and view.size and owner.flags.forc and owner.flags.writeable):
        return NotImplemented
    start = owner.ctypes.data
    block = start, owner.nbytes
    whole = inlining.whole_for(view.nbytes, block, owner.nbytes, partial(_bytes_of, owner))
    if not whole or view.dtype.metadata:
        return NotImplemented
    form = view.dtype.char, view.dtype.str, view.shape, view.strides, view.flags.writeable
    if form not in inlining.templates:
        inlining.templates[form] = _template_of(view, is_view=True)
    return Recipe(inlining.templates[form].make, (whole, view.ctypes.data - start))


def _bytes_of(owner: Any) -> Recipe:
    form = np.dtype("u1"), (owner.nbytes,), (1,), False
    return Recipe(Recipe(_VIEW_MAKER, form), (Named("base", plain_view(owner)), 0))


def _inliner_of(cls: type) -> Any:
    return partial(reduce_scalar, Recipe(Recipe(_SCALAR_MAKER, (np.dtype(cls),))))


INLINERS = {cls: _inliner_of(cls) for cls in _SCALARS}
INLINERS[np.ndarray] = partial(reduce_array, _template_of)


def _digest_template_of(array: Any, is_view: bool) -> Recipe | None:
    is_plain = is_small(array) and array.flags.c_contiguous
    return Recipe(_DIGESTED, (array.dtype.str, array.shape)) if is_plain else None


def _digest_small(array: Any, session: object) -> Any:
    """Hash what C leaves, such as an array with gaps. The digest is the same."""
    if not is_small(array):
        return NotImplemented
    return Recipe(_DIGESTED, (array.dtype.str, array.shape, array.tobytes()))


def _digester_of(cls: type) -> Any:
    """Return a reducer that gives the same answer as a fingerprint's."""
    call = scalar_recipe(cls())
    return partial(reduce_scalar, Named(None, (Global("", values.MARK), call.make, call.args[0])))


DIGESTERS: dict[type, tuple[Any, ...]] = {cls: (_digester_of(cls),) for cls in _SCALARS}
DIGESTERS[np.ndarray] = partial(digest_array, _digest_template_of), _digest_small


def array_maker(dtype: Any, shape: Any, strides: Any, read_only: bool) -> Callable[[bytes], Any]:
    """Return a function that makes an array, which owns its memory, from that memory's bytes."""
    low, size = _reach_of(dtype, shape, strides)
    _check(size <= SMALL_BYTES)
    _check(low == 0 and np.ndarray(shape, dtype, bytes(size), 0, strides).flags.forc)
    ndarray: Any = np.ndarray

    def make(data: bytes) -> Any:
        if type(data) is not bytes or len(data) != size:
            raise _misfit()
        array = ndarray(shape, dtype, None, 0, strides)
        array[...] = ndarray(shape, dtype, data, 0, strides)
        if read_only:
            array.flags.writeable = False
        return array

    return make


def view_maker(dtype: Any, shape: Any, strides: Any, read_only: bool) -> Callable[[Any, int], Any]:
    """Return a function that makes a view at an offset in the memory of another array."""
    low, high = _reach_of(dtype, shape, strides)
    ndarray: Any = np.ndarray

    def make(owner: Any, offset: int) -> Any:
        is_array = type(owner) is ndarray and owner.dtype.kind in NUMBERS
        if not (is_array and type(offset) is int and -low <= offset <= owner.nbytes - high):
            raise _misfit()
        if not read_only and not owner.flags.writeable:  # It was locked after the view was taken.
            owner.flags.writeable = True
            view = make(owner, offset)
            owner.flags.writeable = False
            return view
        view = ndarray(shape, dtype, owner, offset, strides)
        if read_only:
            view.flags.writeable = False
        return view

    return make


def scalar_maker(dtype: Any) -> Callable[[bytes], Any]:
    """Return the function that NumPy's own pickles call, which checks the length of the bytes."""
    _check(isinstance(dtype, np.dtype) and dtype.kind in NUMBERS)
    return partial(dtype.type().__reduce__()[0], dtype)


def _reach_of(dtype: Any, shape: Any, strides: Any) -> tuple[int, int]:
    """Check a form. Return the offsets of its lowest byte and just past its highest."""
    _check(isinstance(dtype, np.dtype) and dtype.kind in NUMBERS)
    _check(type(shape) is type(strides) is tuple and len(shape) == len(strides) <= 64)
    _check(all(type(n) is int for n in (*shape, *strides)) and min(shape, default=1) > 0)
    reach = [(count - 1) * stride for count, stride in zip(shape, strides, strict=True)]
    low = sum(step for step in reach if step < 0)
    high = sum(step for step in reach if step > 0) + dtype.itemsize
    return low, high


def _check(condition: object) -> None:
    if not condition:
        raise _misfit()


def _misfit() -> CorruptError:
    return CorruptError("the checkpoint has a small array that does not fit its description")
