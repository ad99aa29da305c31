"""Reduces NumPy's arrays, scalars and dtypes."""

import sys
from functools import lru_cache
from itertools import groupby
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.lib.format import descr_to_dtype, dtype_to_descr

from achar._arrays.view import ML_DTYPES, View
from achar._libraries.numpy import functions, mapped
from achar._libraries.numpy.arrays import bytes_in_use
from achar._native.walk import Global, Named, Recipe
from achar._objects.attributes import attributes_of, definer
from achar._objects.stdlib.fresh import remade

if TYPE_CHECKING:
    from achar._objects import Reducer
    from achar._objects.walk.session import Session

_Array: TypeAlias = np.ndarray[Any, Any]

_ATTRIBUTES = Global("achar._rebuild", "array_attributes")
_BLANK = Global("achar._rebuild", "array_blank")
_DTYPE = Global("achar._rebuild", "array_dtype")
_FILL = Global("achar._rebuild", "array_fill")
_MASKED = Global("achar._rebuild", "array_masked")
_SCALAR = Global("achar._rebuild", "array_scalar")
_VIEW = Global("achar._rebuild", "array_view")

# The tensor table's names for NumPy's types. "longlong" equals int64 but is a distinct type.
_NAMES = {
    np.dtype(name).type: name
    for name in (
        *("bool", "float16", "float32", "float64", "complex64", "complex128"),
        *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)),
    )
}
_PICKLING_METHODS = ("__reduce_ex__", "__reduce__", "__getstate__", "__setstate__")
_MASKED_INTERNALS = frozenset(
    {
        "_baseclass",
        "_basedict",
        "_fill_value",
        "_hardmask",
        "_isfield",
        "_mask",
        "_optinfo",
        "_sharedmask",
    }
)


def reducer_for(cls: type) -> "Reducer | None":
    if cls is np.ndarray:
        return _reduce_array
    if issubclass(cls, np.dtype):
        return _reduce_dtype
    if issubclass(cls, np.generic):
        if cls in (np.void, np.record):
            return _reduce_record
        if _is_builtin_scalar(cls):
            return _reduce_scalar
        return _reduce_scalar_subclass if _is_scalar_subclass(cls) else None
    if str(cls.__module__).startswith("numpy.random."):
        return _reduce_generator
    if not issubclass(cls, np.ndarray):
        return functions.reduce_vectorized if issubclass(cls, np.vectorize) else None
    if cls is np.memmap:
        return _reduce_memmap
    masked = getattr(sys.modules.get("numpy.ma"), "MaskedArray", None)
    definers = {definer(cls, method) for method in _PICKLING_METHODS}
    if not definers <= {object, np.ndarray, masked}:
        return None
    return _reduce_masked if masked in definers else _reduce_subclass


def rescue(obj: object) -> Recipe | None:
    return functions.reduce_ufunc(obj) if isinstance(obj, np.ufunc) else None


def _reduce_generator(generator: object, session: "Session") -> Any:
    """Refer to the global generator, which SciPy and scikit-learn keep where they get no seed."""
    if generator is np.random.mtrand._rand:
        return Global("numpy.random.mtrand", "_rand")
    if generator is np.random.get_bit_generator():
        return Global("numpy.random.mtrand", "_rand._bit_generator")
    return NotImplemented


def _is_builtin_scalar(cls: type) -> bool:
    return cls.__module__ in ("numpy", "ml_dtypes") and not issubclass(cls, np.flexible)


def _is_scalar_subclass(cls: type) -> bool:
    homes = {getattr(definer(cls, method), "__module__", None) for method in _PICKLING_METHODS}
    is_left_to_numpy = homes <= {None, "builtins", "numpy"}
    return is_left_to_numpy and cls.__module__ != "numpy" and not issubclass(cls, np.void)


def _reduce_scalar_subclass(scalar: Any, session: "Session") -> Any:
    """Keep the class and the attributes, which NumPy's own `__reduce__` drops."""
    base = next(cls for cls in type(scalar).__mro__ if cls.__module__ == "numpy")
    make, arguments = scalar.__reduce__()
    return remade(scalar, base, (make(*arguments),))


def _reduce_memmap(array: _Array, session: "Session") -> Any:
    if session.is_pickle:  # As with pickle, it keeps its methods and loses its file.
        return Recipe(np.ndarray.view, (_reduce_base(array, session), np.memmap))
    reference = session.is_checkpoint and mapped.reduce(array, session)
    return reference or _reduce_array(np.asarray(array), session)


def _reduce_array(array: _Array, session: "Session") -> Any:
    is_view = session.is_checkpoint and array.base is not None
    if is_view and (reference := mapped.reduce(array, session)):
        return reference
    dtype = array.dtype
    name = _NAMES.get(dtype.type)
    if name and dtype.isbuiltin == 1:
        return _view(array, name)
    if dtype.hasobject:
        return _reduce_objects(array, session)
    stored, exact = _stored_type(dtype, marks_padding=not session.is_fingerprint)
    if session.is_pickle and not exact:
        return _reduce_inexact_for_pickle(array)
    view = _view(array, stored)
    return view if exact else Recipe(_VIEW, (view, dtype, None))


def plain_view(array: _Array) -> View:
    """Return the view of an array that holds no objects, ignoring dtype metadata and the like."""
    return _view(array, _stored_type(array.dtype)[0])


def _view(array: _Array, dtype: str) -> View:
    address, read_only = array.__array_interface__["data"]
    return View(
        array,
        "numpy",
        dtype,
        address,
        array.shape,
        array.strides,
        array.nbytes,
        read_only=read_only,
    )


def _reduce_inexact_for_pickle(array: _Array) -> Any:
    """Reduce to raw bytes viewed as the array's dtype, so that loading needs only NumPy."""
    if not array.itemsize:
        return NotImplemented
    opaque = array.view(descr_to_dtype(_opaque_descr(array.dtype)))
    return Recipe(np.ndarray.view, (opaque, array.dtype))


def _stored_type(dtype: np.dtype[Any], *, marks_padding: bool = True) -> tuple[str, bool]:
    """Return the tensor table's name for `dtype`, and whether that name describes it exactly."""
    if dtype.isbuiltin == 2 or (dtype.names is None and not issubclass(dtype.type, _NUMPY_TYPES)):
        return _stored_foreign_type(dtype)
    if dtype.names is None:
        name = dtype.name if dtype.isnative and dtype.name in _NAMES.values() else repr(dtype.str)
        return name, dtype.metadata is None and np.dtype(dtype.str).type is dtype.type
    descr = _record_descr(dtype)
    if descr is None:
        return repr(_opaque_descr(dtype) if marks_padding else f"|V{dtype.itemsize}"), False
    # The table uses a single opaque field to write the types that NPY lacks, so avoid that form.
    if len(descr) == 1 and str(descr[0][1]).startswith("|V"):
        return repr(f"|V{dtype.itemsize}"), False
    return repr(descr), _spec(dtype) == _spec(descr_to_dtype(descr))


def _opaque_descr(dtype: np.dtype[Any]) -> Any:
    """Describe `dtype` as plain bytes, marking a record's padding so that it is not written."""
    if dtype.names is None or (mask := bytes_in_use(dtype)).all():
        return f"|V{dtype.itemsize}"
    runs = enumerate(groupby(mask.tobytes()))
    return [(f"f{i}" if used else "", f"|V{len(list(run))}") for i, (used, run) in runs]


_NUMPY_TYPES = tuple({np.dtype(code).type for code in np.typecodes["All"]})


def _stored_foreign_type(dtype: np.dtype[Any]) -> tuple[str, bool]:
    name = dtype.type.__name__
    if dtype.type.__module__ == "ml_dtypes" and name in ML_DTYPES and dtype.isnative:
        return name, dtype.metadata is None
    # Qualified, since torch has types of the same names with other encodings.
    return repr([(f"{dtype.type.__module__}.{name}", f"|V{dtype.itemsize}")]), False


def _record_descr(dtype: np.dtype[Any]) -> Any:
    """Return a record type's NPY descr, or `None` if its fields overlap or are not all NumPy's."""
    bare = _without_metadata(dtype)
    if bare is None:
        return None
    try:
        bare.descr  # noqa: B018
    except ValueError:
        return None
    return dtype_to_descr(bare) or None


def _without_metadata(dtype: np.dtype[Any]) -> np.dtype[Any] | None:
    """Return the layout without metadata or titles, or `None` if it holds a foreign type."""
    if dtype.subdtype:
        base = _without_metadata(dtype.base)
        return None if base is None else np.dtype((base, dtype.shape))
    if dtype.names is None or dtype.fields is None:
        return np.dtype(dtype.str) if issubclass(dtype.type, _NUMPY_TYPES) else None
    fields = [dtype.fields[name] for name in dtype.names]
    formats = [_without_metadata(field[0]) for field in fields]
    if any(format is None for format in formats):
        return None
    layout: Any = {
        "names": dtype.names,
        "formats": formats,
        "offsets": [field[1] for field in fields],
        "itemsize": dtype.itemsize,
    }
    return np.dtype(layout)


def _spec(dtype: np.dtype[Any]) -> Any:
    """Describe `dtype` as plain data for `array_dtype`. Return `None` for an unknown type."""
    spec: dict[str, Any]
    if dtype.subdtype:
        spec = {"base": _spec(dtype.base), "shape": dtype.shape}
        if spec["base"] is None:
            return None
    elif dtype.names is not None and dtype.fields is not None:
        fields = [(name, *dtype.fields[name]) for name in dtype.names]
        fields = [(name, _spec(kind), *rest) for name, kind, *rest in fields]
        if dtype.type not in (np.void, np.record) or any(field[1] is None for field in fields):
            return None
        spec = {
            "fields": fields,
            "itemsize": dtype.itemsize,
            "aligned": dtype.isalignedstruct,
            "record": dtype.type is np.record,
        }
    elif dtype.kind == "T":
        absent = {"na_object": dtype.na_object} if hasattr(dtype, "na_object") else {}
        return {"string": {"coerce": dtype.coerce, **absent}}
    elif dtype.type.__module__ == "ml_dtypes":
        spec = {"ml_dtypes": dtype.type.__name__, "order": dtype.str[0]}
    elif dtype.type in _NUMPY_TYPES:
        is_usual = np.dtype(dtype.str).type is dtype.type
        code = dtype.str if is_usual else dtype.str[0] + dtype.char
        return code if dtype.metadata is None else {"base": code, "metadata": dict(dtype.metadata)}
    else:
        return None
    if dtype.metadata is not None:
        spec["metadata"] = dict(dtype.metadata)
    return spec


def _reduce_dtype(dtype: np.dtype[Any], session: "Session") -> Any:
    spec = None if session.is_pickle else _spec(dtype)
    return NotImplemented if spec is None else Recipe(_DTYPE, (spec,))


_scalar_spec = lru_cache(maxsize=256, typed=True)(_spec)


def _reduce_scalar(scalar: np.generic, session: "Session") -> Any:
    return NotImplemented if session.is_pickle else scalar_recipe(scalar)


def scalar_recipe(scalar: np.generic) -> Recipe:
    return Recipe(_SCALAR, (_scalar_spec(scalar.dtype), scalar.tobytes()))


def _reduce_record(record: Any, session: "Session") -> Any:
    """Reduce as NumPy does, but zero the padding, which may hold omitted fields."""
    if session.is_fingerprint or record.dtype.hasobject:
        return NotImplemented
    make, (dtype, data) = record.__reduce__()
    return Recipe(make, (dtype, (np.frombuffer(data, np.uint8) & bytes_in_use(dtype)).tobytes()))


def _reduce_objects(array: _Array, session: "Session") -> Any:
    """Keep an object array in the stream. It is filled after it is made, so it may hold itself."""
    read_only = not array.flags.writeable
    if session.is_pickle and not read_only:
        return NotImplemented
    fortran = array.flags.fnc and not session.is_fingerprint
    items = Named(None, array.ravel().tolist())
    state = (Named(None, array.dtype), array.shape, fortran, read_only, items)
    return Recipe(_BLANK, (), state, setter=_FILL)


def _reduce_subclass(array: _Array, session: "Session") -> Any:
    attributes = attributes_of(array)
    data = _reduce_base(array, session)
    if session.is_pickle and not attributes:
        return Recipe(np.ndarray.view, (data, type(array)))
    return Recipe(_VIEW, (data, None, type(array)), attributes or None, setter=_ATTRIBUTES)


def _reduce_base(array: _Array, session: "Session") -> Any:
    return Named(None, _answer_or_itself(np.ndarray.view(array, np.ndarray), session))


def _answer_or_itself(array: _Array, session: "Session") -> Any:
    answer = _reduce_array(array, session) if type(array) is np.ndarray else NotImplemented
    return array if answer is NotImplemented else answer


def _reduce_masked(array: Any, session: "Session") -> Any:
    attributes = {k: v for k, v in attributes_of(array).items() if k not in _MASKED_INTERNALS}
    if session.is_pickle and not attributes and not array.hardmask:
        return NotImplemented
    mask = None if array.mask is np.ma.nomask else _answer_or_itself(array.mask, session)
    # Reading `fill_value` stores the default in the array, so read it from a temporary view.
    fill_value = np.ma.MaskedArray(array, copy=False).fill_value
    arguments = (
        Named("data", _answer_or_itself(array.data, session), "part"),
        Named("mask", mask, "part"),
        fill_value.item() if isinstance(fill_value, np.flexible) else fill_value,
        bool(array.hardmask),
        None if type(array) is np.ma.MaskedArray else type(array),
    )
    return Recipe(_MASKED, arguments, attributes or None, setter=_ATTRIBUTES)
