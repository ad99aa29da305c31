"""pandas' frames, series, indexes and arrays, made by its public constructors, which check them.

Each copies its values. pandas lets tables share memory only while it knows that they do.
"""

from typing import Any

import numpy as np
import pandas as pd

from achar._errors import LoadError

__all__ = [
    "frame_annotate",
    "frame_categorical",
    "frame_columns",
    "frame_index",
    "frame_levels",
    "frame_masked",
    "frame_matrix",
    "frame_range",
    "frame_series",
    "frame_strings",
    "frame_text",
    "frame_zoned",
]
UNTRUSTED = frozenset(__all__)

_VALUES = np.ndarray, pd.api.extensions.ExtensionArray
_MASKED = {
    "b": pd.arrays.BooleanArray,
    "f": pd.arrays.FloatingArray,
    "i": pd.arrays.IntegerArray,
    "u": pd.arrays.IntegerArray,
}


def frame_columns(index: Any, labels: Any, *columns: Any) -> Any:
    # Without its dtype, pandas would infer a narrower one for a column of objects.
    series = (pd.Series(_checked(_VALUES, values), dtype=values.dtype, copy=False) for values in columns)
    frame = pd.DataFrame(dict(enumerate(series)), None if columns else index, copy=True)
    frame.index, frame.columns = _checked(pd.Index, index), _checked(pd.Index, labels)
    return frame


def frame_matrix(index: Any, labels: Any, values: Any) -> Any:
    axes = _checked(pd.Index, index), _checked(pd.Index, labels)
    return pd.DataFrame(_checked(np.ndarray, values), *axes, dtype=values.dtype, copy=True)


def frame_series(index: Any, name: Any, values: Any) -> Any:
    return pd.Series(_checked(_VALUES, values), _checked(pd.Index, index), values.dtype, name, copy=True)


def frame_annotate(table: Any, notes: tuple[dict[Any, Any], bool]) -> None:
    _checked((pd.DataFrame, pd.Series), table).attrs, table.flags.allows_duplicate_labels = notes


def frame_index(values: Any, name: Any, frequency: Any) -> Any:
    index = pd.Index(_checked(_VALUES, values), values.dtype, True, name, tupleize_cols=False)
    if frequency is not None:
        _checked((pd.DatetimeIndex, pd.TimedeltaIndex), index).freq = frequency
    return index


def frame_range(start: int, stop: int, step: int, name: Any) -> Any:
    return pd.RangeIndex(start, stop, step, name=name)


def frame_levels(levels: list[Any], codes: list[Any], names: list[Any]) -> Any:
    return pd.MultiIndex(levels, codes, names=names, copy=True, verify_integrity=True)


def frame_masked(data: Any, mask: Any) -> Any:
    return _MASKED[_checked(np.ndarray, data).dtype.kind](data, mask, copy=True)


def frame_categorical(codes: Any, categories: Any, ordered: bool) -> Any:
    return pd.Categorical.from_codes(np.array(codes), _checked(pd.Index, categories), ordered)


def frame_zoned(utc: Any, zone: Any) -> Any:
    return pd.DatetimeIndex(_checked(np.ndarray, utc), copy=True).tz_localize("UTC").tz_convert(zone).array


def frame_strings(strings: list[str | None], storage: str, has_na: bool) -> Any:
    """Missing strings are `pd.NA` if `has_na`, and otherwise NaN."""
    return pd.array(_checked(list, strings), _string_type(storage, has_na))


def frame_text(text: Any, offsets: Any, mask: Any, has_na: bool) -> Any:
    """Strings in Arrow's layout: UTF-8, where each starts and the last ends, and which are missing."""
    import pyarrow

    present = np.packbits(~_checked(np.ndarray, mask), bitorder="little")
    buffers = (pyarrow.py_buffer(_checked(np.ndarray, part).tobytes()) for part in (offsets, text, present))
    strings = pyarrow.LargeStringArray.from_buffers(len(mask), *buffers)
    strings.validate(full=True)
    return _string_type("pyarrow", has_na).__from_arrow__(strings)


def _string_type(storage: str, has_na: bool) -> Any:
    return pd.StringDtype(storage) if has_na else pd.StringDtype(storage, np.nan)


def _checked(cls: Any, part: Any) -> Any:
    if not isinstance(part, cls):
        raise LoadError(f"a pandas object cannot have a {type(part).__name__} for this part")
    return part
