"""Rebuilds arrays, scalars and dtypes. Every function checks its arguments and makes only data."""

import math
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np

from achar._errors import LoadError
from achar._objects.attributes import set_attributes

_Array: TypeAlias = np.ndarray[Any, Any]

# A spec may share its parts, so a few bytes can describe a tree that takes forever to visit.
_MOST_DTYPE_PARTS = 1_000_000
# NumPy repeats one item across a subarray field, so a few bytes can fill all memory.
_LARGEST_OBJECT_RECORD = 1 << 20


def array_dtype(spec: Any) -> np.dtype[Any]:
    """Return the dtype for a type code, or for a dict that describes a compound or foreign type."""
    remaining = _MOST_DTYPE_PARTS

    def build(spec: Any) -> np.dtype[Any]:
        nonlocal remaining
        remaining -= 1
        _check(remaining >= 0, "a dtype has too many parts")
        if type(spec) is str:
            return _coded_dtype(spec)
        _check(type(spec) is dict, "a dtype is described by neither a code nor a dict")
        if "string" in spec:
            return np.dtypes.StringDType(**spec["string"])
        if "fields" in spec:
            dtype = record_dtype(spec, [build(field[1]) for field in spec["fields"]])
        elif "ml_dtypes" in spec:
            dtype = _ml_dtype(spec["ml_dtypes"], spec["order"])
        else:
            dtype = build(spec["base"])
            if "shape" in spec:
                _check(all(type(n) is int for n in spec["shape"]), "a dtype has an invalid shape")
                dtype = np.dtype((dtype, tuple(spec["shape"])))
        return np.dtype(dtype, metadata=spec["metadata"]) if "metadata" in spec else dtype

    return build(spec)


@lru_cache(maxsize=256)
def _coded_dtype(code: str) -> np.dtype[Any]:
    _check(len(code) < 32 and "," not in code, f"{code[:32]!r} is not a type code")
    return np.dtype(code)


def record_dtype(spec: dict[str, Any], formats: list[np.dtype[Any]]) -> np.dtype[Any]:
    fields = spec["fields"]
    layout: Any = {
        "names": [field[0] for field in fields],
        "formats": formats,
        "offsets": [field[2] for field in fields],
        "titles": [field[3] if len(field) > 3 else None for field in fields],
        "itemsize": spec["itemsize"],
    }
    dtype = np.dtype(layout, align=bool(spec["aligned"]))
    return np.dtype((np.record, dtype)) if spec["record"] else dtype


def _ml_dtype(name: str, order: Any) -> np.dtype[Any]:
    try:
        import ml_dtypes
    except ImportError:
        raise LoadError(f"an array of {name} needs the ml_dtypes package; install it") from None
    cls = vars(ml_dtypes).get(name)
    if not (isinstance(cls, type) and issubclass(cls, np.generic)):
        raise LoadError(f"ml_dtypes {ml_dtypes.__version__} has no type {name!r}")
    dtype = np.dtype(cls)
    return dtype if dtype.str[0] == order else dtype.newbyteorder(order)


def array_scalar(spec: Any, data: bytes) -> np.generic:
    dtype = _coded_dtype(spec) if type(spec) is str else array_dtype(spec)
    _check(type(data) is bytes and len(data) == dtype.itemsize, "a scalar has the wrong size")
    return np.frombuffer(data, dtype)[0]


def array_view(array: _Array, dtype: np.dtype[Any] | None, cls: type[_Array] | None) -> _Array:
    """View the same memory as another dtype of the same size, as a subclass, or both."""
    _check(type(array) is np.ndarray, "a view's base is not an array")
    if dtype is not None:
        fits = isinstance(dtype, np.dtype) and dtype.itemsize == array.itemsize
        _check(fits and not dtype.hasobject, "a view's dtype does not fit its base")
        array = array.view(dtype)
    return array if cls is None else array.view(_subclass(cls, np.ndarray))


def array_attributes(array: _Array, attributes: dict[str, Any]) -> None:
    is_subclass = isinstance(array, np.ndarray) and type(array) is not np.ndarray
    _check(is_subclass, "only a subclass of ndarray takes attributes")
    set_attributes(array, attributes)


def array_blank() -> _Array:
    """Return an empty array for `array_fill`."""
    return np.empty(0, object)


def array_fill(array: _Array, state: tuple[Any, ...]) -> None:
    """Give a blank array its dtype, shape, order, write flag and items (listed in C order)."""
    dtype, shape, fortran, read_only, items = state
    # Filling frees the old memory, which is safe only if no view can read any of it.
    blank = type(array) is np.ndarray and array.size == 0 and array.base is None
    _check(blank, "only a blank array can be filled")
    _check(isinstance(dtype, np.dtype) and dtype.hasobject, "a filled array must hold objects")
    _check(dtype.itemsize <= _LARGEST_OBJECT_RECORD, "a record that holds objects is too large")
    is_shape = type(shape) is tuple and all(type(n) is int and n >= 0 for n in shape)
    _check(is_shape and len(shape) <= 64 and not dtype.shape, "an array has an invalid shape")
    _check(type(items) is list and len(items) == math.prod(shape), "an array lacks items")
    array.__setstate__((1, shape, dtype, bool(fortran), items))
    array.flags.writeable = not read_only


def array_masked(
    data: _Array, mask: _Array | None, fill_value: Any, hard: bool, cls: type[_Array] | None
) -> _Array:
    _check(isinstance(data, np.ndarray), "a masked array's data is not an array")
    fits = mask is None or (type(mask) is np.ndarray and mask.shape == data.shape)
    _check(fits, "a masked array's mask does not fit its data")
    masked: Any = np.ma.MaskedArray(
        data, np.ma.nomask if mask is None else mask, hard_mask=bool(hard), shrink=False
    )
    if mask is None:
        masked.shrink_mask()
    # Setting the default would cast it: 999999 is the fill value even of int8.
    if repr(masked.fill_value) != repr(fill_value):
        masked.fill_value = fill_value
    return masked if cls is None else masked.view(_subclass(cls, np.ma.MaskedArray))


def _subclass(cls: Any, base: type) -> Any:
    _check(isinstance(cls, type) and issubclass(cls, base), f"expected a class of {base.__name__}")
    return cls


def _check(condition: object, fault: str) -> None:
    if not condition:
        raise LoadError(fault)
