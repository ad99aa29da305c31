"""The trust gate's rules for NumPy's own pickles, and for the `array_` rebuild functions.

NumPy's `__setstate__` methods do not validate their input. So dtypes and arrays are made with its
public constructors instead, and replace the blank objects.
"""

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from achar._libraries.numpy import rebuild, trust_random
from achar._trust.rule import NONE, VALUE, Rule, expect, is_sizes, raw, shaped, unchecked

if TYPE_CHECKING:
    from achar._trust.gate import Gate

_ALIGNED_STRUCT = 0x80
# A masked array copies these attributes, and takes the class, for each array derived from it.
_INHERITED = frozenset({"_baseclass", "_basedict", "_optinfo"})


def _dtype(gate: "Gate", cls: Any, code: Any, align: Any = False, copy: Any = True) -> Any:
    if isinstance(code, type) and issubclass(code, np.generic):
        return np.dtype(code)
    expect(type(code) is str and code.isalnum())
    return np.dtype("O" if code.startswith("O") else code)


def _dtype_state(gate: "Gate", blank: Any, state: Any) -> Any:
    gate.budget.weigh((state,))
    expect(type(state) is tuple and len(state) in (8, 9) and state[1] in ("<", ">", "|", "="))
    _, order, subarray, names, fields, size, _, flags = state[:8]
    metadata: Any = state[8] if len(state) == 9 else None
    if subarray is not None:
        expect(isinstance(subarray[0], np.dtype) and is_sizes(subarray[1]))
        dtype = np.dtype((subarray[0], subarray[1]))
    elif names is not None:
        expect(type(names) is tuple and type(fields) is dict)
        dtype = _record(blank, names, [fields[name] for name in names], size, flags)
    elif blank.kind in "mM":
        metadata, (unit, count, *_) = metadata
        expect(
            type(raw(unit)) is bytes and raw(unit).isalpha() and type(count) is int and count > 0
        )
        span = "" if raw(unit) == b"generic" else f"[{count}{raw(unit).decode()}]"
        dtype = np.dtype(f"{order}{blank.kind}8{span}")
    else:
        dtype = blank if order == blank.str[0] else blank.newbyteorder(order)
    return np.dtype(dtype, metadata=metadata) if metadata else dtype


def _record(blank: Any, names: tuple[Any, ...], fields: list[Any], size: Any, flags: Any) -> Any:
    expect(all(isinstance(field[0], np.dtype) for field in fields))
    spec = {
        "fields": [(name, *field) for name, field in zip(names, fields, strict=True)],
        "itemsize": size,
        "aligned": flags & _ALIGNED_STRUCT,
        "record": blank.type is np.record,
    }
    return rebuild.record_dtype(spec, [field[0] for field in fields])


def _scalar(gate: "Gate", function: Any, dtype: Any, data: Any) -> Any:
    expect(isinstance(dtype, np.dtype) and not dtype.hasobject, "a scalar that holds objects")
    # An empty string is stored as one NUL character.
    expect(type(raw(data)) is bytes and len(data) >= dtype.itemsize and not dtype.shape)
    return function(dtype, raw(data))


def _blank(gate: "Gate", function: Any, cls: Any, shape: Any, code: Any) -> Any:
    expect(isinstance(cls, type) and issubclass(cls, np.ndarray) and shape == (0,))
    return np.ndarray.__new__(cls, 0, np.int8)


def _array_state(gate: "Gate", blank: Any, state: Any) -> Any:
    expect(type(state) is tuple and len(state) == 5)
    _, shape, dtype, fortran, data = state
    expect(isinstance(dtype, np.dtype) and is_sizes(shape) and type(fortran) in (bool, int))
    if dtype.hasobject:
        array = rebuild.array_blank()
        _fill(gate, rebuild.array_fill, array, (dtype, shape, fortran, False, data))
    else:
        gate.budget.weigh((data,))
        array = _from_buffer(gate, None, bytearray(_bytes(data)), dtype, shape, "CF"[bool(fortran)])
        # As NumPy does.
        array = array if dtype.isnative or dtype.names else array.astype(dtype.newbyteorder("="))
    return array if type(blank) is np.ndarray else array.view(type(blank))


def _bytes(data: Any) -> Any:
    expect(type(data) in (bytes, bytearray, str))
    return raw(data)


def _from_buffer(
    gate: "Gate", function: Any, data: Any, dtype: Any, shape: Any, order: Any, axes: Any = None
) -> Any:
    expect(isinstance(dtype, np.dtype) and not dtype.hasobject, "objects that come from bytes")
    expect(is_sizes(shape) and not dtype.shape and order in ("C", "F", "K"))
    expect(len(_bytes(data)) == math.prod(shape) * dtype.itemsize, "an array of the wrong size")
    # A memoryview keeps a bytearray from being resized under the array.
    array = np.ndarray(shape, dtype, memoryview(raw(data)), order="F" if order == "F" else "C")
    expect(axes is None or is_sizes(axes))
    return array.transpose(axes) if order == "K" and axes is not None else array


def _fill(gate: "Gate", function: Any, array: Any, state: Any) -> None:
    gate.check_made(array)
    expect(type(state) is tuple and len(state) == 5 and shaped(state[4:], list))
    dtype, *_, items = state
    expect(isinstance(dtype, np.dtype))
    gate.budget.spend(len(items) * (1 + dtype.itemsize // 8))
    if dtype.kind != "O":
        _check_converted(gate, dtype, items)
    function(array, state)
    gate.watch(array)


def _check_converted(gate: "Gate", dtype: Any, items: list[Any]) -> None:
    """Charge the budget for the items that NumPy will convert rather than hold by reference."""
    if dtype.names is None:
        if dtype.kind != "O":
            gate.budget.weigh(items)
        return
    expect(all(type(item) is tuple and len(item) == len(dtype.names) for item in items))
    for at, name in enumerate(dtype.names):
        _check_converted(gate, dtype[name], [item[at] for item in items])


def _attributes(gate: "Gate", function: Any, array: Any, attributes: Any) -> Any:
    gate.check_attributes(array, attributes)
    expect(_INHERITED.isdisjoint(attributes), "an attribute that NumPy passes on")
    return function(array, attributes)


def _masked(gate: "Gate", function: Any, data: Any, *rest: Any) -> Any:
    # The result would share a masked array's fill value, and takes over any array's attributes.
    expect(isinstance(data, np.ndarray) and not isinstance(data, np.ma.MaskedArray))
    if attributes := getattr(data, "__dict__", None):
        gate.check_attributes(np.ma.array(()), attributes)
    # The fill value takes the memory of one item, even if the array is empty.
    gate.budget.spend(data.itemsize // 8)
    return function(data, *rest)


def _blank_masked(gate: "Gate", function: Any, cls: Any, base: Any, shape: Any, code: Any) -> Any:
    expect(isinstance(cls, type) and issubclass(cls, np.ma.MaskedArray))
    return np.ma.MaskedArray(_blank(gate, None, base, shape, code)).view(cls)


def _masked_state(gate: "Gate", blank: Any, state: Any) -> Any:
    expect(type(state) is tuple and len(state) == 7)
    version, shape, dtype, fortran, _, bits, fill_value = state
    gate.budget.weigh((dtype, fill_value))
    data = _array_state(gate, blank.data, state[:5])
    mask_state = version, shape, np.ma.make_mask_descr(dtype), fortran, bits
    mask = _array_state(gate, np.empty(0), mask_state)
    return _masked(gate, rebuild.array_masked, data, mask, fill_value, False, None)


REBUILDERS = {
    "array_attributes": Rule(_attributes, weighed=NONE),
    "array_fill": Rule(_fill, weighed=NONE),
    "array_masked": Rule(_masked, weighed=slice(2, None)),
    "array_view": Rule(unchecked, weighed=slice(1, None)),
}

_MULTIARRAY = {"_reconstruct": Rule(_blank), "scalar": Rule(_scalar)}
_NUMERIC = {"_frombuffer": Rule(_from_buffer, weighed=slice(2, None))}
_ARRAY = Rule(build=_array_state)
_MASKED = Rule(build=_masked_state)
_SCALAR_TYPES = {
    cls.__name__
    for concrete in np.sctypeDict.values()
    for cls in concrete.__mro__
    if cls.__module__ == "numpy"
}

RULES: dict[str, dict[str, Rule]] = {
    "numpy": {
        **dict.fromkeys((*_SCALAR_TYPES, "bool_", "record"), VALUE),
        **dict.fromkeys(("matrix", "ndarray", "recarray"), _ARRAY),
        "dtype": Rule(_dtype, build=_dtype_state),
    },
    "numpy.ma": {"MaskedArray": _MASKED},
    "numpy.ma.core": {"MaskedArray": _MASKED, "_mareconstruct": Rule(_blank_masked)},
    **trust_random.RULES,
    "numpy.rec": {"recarray": _ARRAY},
    **{f"numpy.{core}.multiarray": _MULTIARRAY for core in ("core", "_core")},
    **{f"numpy.{core}.numeric": _NUMERIC for core in ("core", "_core")},
}
