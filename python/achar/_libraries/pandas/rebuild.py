"""Rebuilds pandas objects with its public constructors, which validate their arguments.

Values are copied unless the load knows that nothing else has them, since copy-on-write is wrong for
shared memory that pandas did not track.
"""

from typing import Any

import numpy as np
import pandas as pd

from achar._objects import load_context

_MASKED = {
    "b": pd.arrays.BooleanArray,
    "f": pd.arrays.FloatingArray,
    "i": pd.arrays.IntegerArray,
    "u": pd.arrays.IntegerArray,
}
# A column that is not copied is a block of its own, and pandas warns once a frame has 100 blocks.
_MOST_BLOCKS = 50


def frame_columns(index: Any, labels: Any, *columns: Any) -> Any:
    is_split = len(columns) <= _MOST_BLOCKS and any(map(_claim, columns))
    # Without its dtype, pandas would infer a narrower one for a column of objects.
    series = (
        pd.Series(values, dtype=values.dtype, copy=is_split and not _claim(values))
        for values in columns
    )
    frame = pd.DataFrame(dict(enumerate(series)), None if columns else index, copy=not is_split)
    frame.index, frame.columns = index, labels
    return frame


def frame_matrix(index: Any, labels: Any, values: Any) -> Any:
    return pd.DataFrame(values, index, labels, dtype=values.dtype, copy=not _claim(values))


def frame_series(index: Any, name: Any, values: Any) -> Any:
    return pd.Series(values, index, values.dtype, name, copy=not _claim(values))


def _claim(values: Any) -> bool:
    """If pandas may have this array to itself, make it writable and return true."""
    if is_unshared := id(values) in load_context.current().unshared:
        values.flags.writeable = True
    return is_unshared


def frame_annotate(table: Any, notes: tuple[dict[Any, Any], bool]) -> None:
    table.attrs, table.flags.allows_duplicate_labels = notes


def frame_index(values: Any, name: Any, frequency: Any) -> Any:
    index = pd.Index(values, values.dtype, True, name, tupleize_cols=False)
    if frequency is not None:
        index.freq = frequency
    return index


def frame_range(start: int, stop: int, step: int, name: Any) -> Any:
    return pd.RangeIndex(start, stop, step, name=name)


def frame_levels(levels: list[Any], codes: list[Any], names: list[Any]) -> Any:
    return pd.MultiIndex(levels, codes, names=names, copy=True, verify_integrity=True)


def frame_masked(data: Any, mask: Any) -> Any:
    return _MASKED[data.dtype.kind](data, mask, copy=True)


def frame_categorical(codes: Any, categories: Any, ordered: bool) -> Any:
    return pd.Categorical.from_codes(np.array(codes), categories, ordered)


def frame_zoned(utc: Any, zone: Any) -> Any:
    return pd.DatetimeIndex(utc, copy=True).tz_localize("UTC").tz_convert(zone).array


def frame_strings(strings: list[str | None], storage: str, has_na: bool) -> Any:
    """Rebuild a string array. Missing strings are `pd.NA` if `has_na`, and otherwise NaN."""
    return pd.array(strings, _string_type(storage, has_na))


def frame_text(text: Any, offsets: Any, mask: Any, has_na: bool) -> Any:
    """Rebuild a string array from Arrow's layout: UTF-8 bytes, offsets and a missing-value mask."""
    import pyarrow

    present = np.packbits(~mask, bitorder="little")
    buffers = (pyarrow.py_buffer(part.tobytes()) for part in (offsets, text, present))
    strings = pyarrow.LargeStringArray.from_buffers(len(mask), *buffers)
    strings.validate(full=True)
    return _string_type("pyarrow", has_na).__from_arrow__(strings)


def _string_type(storage: str, has_na: bool) -> Any:
    return pd.StringDtype(storage) if has_na else pd.StringDtype(storage, np.nan)
