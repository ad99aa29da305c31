"""Reduces pandas objects by column, since their blocks and chunks depend on how they were built."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from achar._native.walk import Global, Named, Recipe

if TYPE_CHECKING:
    from achar._objects import Reducer
    from achar._objects.walk.session import Session

_ANNOTATE = Global("achar._rebuild", "frame_annotate")
_CATEGORICAL = Global("achar._rebuild", "frame_categorical")
_COLUMNS = Global("achar._rebuild", "frame_columns")
_INDEX = Global("achar._rebuild", "frame_index")
_LEVELS = Global("achar._rebuild", "frame_levels")
_MASKED = Global("achar._rebuild", "frame_masked")
_MATRIX = Global("achar._rebuild", "frame_matrix")
_RANGE = Global("achar._rebuild", "frame_range")
_SERIES = Global("achar._rebuild", "frame_series")
_STRINGS = Global("achar._rebuild", "frame_strings")
_TEXT = Global("achar._rebuild", "frame_text")
_ZONED = Global("achar._rebuild", "frame_zoned")

_MASKED_ARRAYS = (pd.arrays.BooleanArray, pd.arrays.FloatingArray, pd.arrays.IntegerArray)
# A wider frame of one type is a matrix with labels, and is stored as one.
_MOST_COLUMNS = 256
# Fewer strings than this, such as column labels, stay in the pickle stream.
_FEWEST_ARROW_STRINGS = 1024


def reducer_for(cls: type) -> "Reducer | None":
    if issubclass(cls, pd.DataFrame | pd.Series):
        return _reduce_table
    if issubclass(cls, pd.Index) and getattr(pd, cls.__name__, None) is cls:
        return _reduce_index
    return _reduce_array if issubclass(cls, pd.api.extensions.ExtensionArray) else None


def _reduce_table(table: Any, session: "Session") -> Any:
    cls, hashing = type(table), session.is_fingerprint
    is_plain = cls in (pd.DataFrame, pd.Series)
    if session.is_pickle or not (is_plain or hashing):
        return _reduce_unshared(table)
    index = Named("index", _index(table.index, hashing))
    if isinstance(table, pd.Series):
        make = _SERIES
        parts = [index, Named("name", table.name), Named(None, _data(table, hashing))]
    else:
        make, values = _cells(table, hashing)
        parts = [index, Named("columns", _index(table.columns, hashing)), *values]
    if not is_plain:
        metadata = {name: getattr(table, name, None) for name in table._metadata}
        parts += [Named("__class__", cls), Named(None, metadata)]
    if hashing and (added := _added_to(table, session)):
        parts.append(Named(None, added))
    if not table.attrs and table.flags.allows_duplicate_labels:
        return Recipe(make, tuple(parts))
    notes = Named("attrs", dict(table.attrs)), table.flags.allows_duplicate_labels
    return Recipe(make, tuple(parts), notes, setter=_ANNOTATE)


def _added_to(table: Any, session: Any) -> dict[str, Any]:
    """Return attributes such as a frame's `name`, which no pickle of pandas holds."""
    public = (name for name in vars(table) if name[0] != "_" and not hasattr(type(table), name))
    return {} if session.is_stored else {name: vars(table)[name] for name in public}


def _reduce_unshared(table: Any) -> Any:
    """Use pandas' own pickling, but copy the blocks that are shared copy-on-write: the walk would
    keep them shared, and the loaded tables would not know it."""
    if not any(block.refs.has_reference() for block in table._mgr.blocks):
        return NotImplemented
    answer = table.__reduce_ex__(5)
    if len(answer) < 3 or not isinstance(answer[2], dict) or "_mgr" not in answer[2]:
        return answer
    return *answer[:2], {**answer[2], "_mgr": table._mgr.copy(deep=True)}, *answer[3:]


def _cells(frame: Any, hashing: bool) -> tuple[Global, list[Named]]:
    if len(frame.columns) > _MOST_COLUMNS:
        dtype, *others = set(frame.dtypes)
        if isinstance(dtype, np.dtype) and not others:
            return _MATRIX, [Named("values", frame.to_numpy())]
    return _COLUMNS, [
        Named(_name_of(label, position), _data(column, hashing))
        for position, (label, column) in enumerate(frame.items())
    ]


def _name_of(label: object, position: int) -> str:
    words = label if isinstance(label, tuple) else (label,)
    is_readable = all(isinstance(word, str | int | np.integer) for word in words)
    return ".".join(map(str, words)) if is_readable else str(position)


def _reduce_index(index: Any, session: "Session") -> Any:
    if session.is_pickle:
        return NotImplemented
    return _index(index, session.is_fingerprint)


def _index(index: Any, hashing: bool) -> Recipe:
    if isinstance(index, pd.MultiIndex) and hashing:
        levels = (_index(index.get_level_values(i), True) for i in range(index.nlevels))
        return Recipe(_LEVELS, tuple(levels))
    if isinstance(index, pd.MultiIndex):
        levels = (_index(level, False) for level in index.levels)
        parts = Named("levels", list(levels)), Named("codes", list(index.codes)), list(index.names)
        return Recipe(_LEVELS, parts)
    if isinstance(index, pd.RangeIndex) and not hashing:
        return Recipe(_RANGE, (int(index.start), int(index.stop), int(index.step), index.name))
    parts = Named(None, _data(index, hashing)), Named("name", index.name), _frequency(index)
    return Recipe(_INDEX, parts)


def _frequency(index: Any) -> Any:
    """Return the frequency, as a string if that is exact: pandas' pickles name private modules."""
    if not isinstance(index, pd.DatetimeIndex | pd.TimedeltaIndex) or index.freq is None:
        return None
    try:
        is_exact = pd.tseries.frequencies.to_offset(index.freqstr) == index.freq
    except ValueError:
        is_exact = False
    return index.freqstr if is_exact else index.freq


def _data(holder: Any, hashing: bool) -> Any:
    """Return what to save for the values of a series or an index."""
    if isinstance(holder.dtype, np.dtype):
        values = np.asarray(holder)
        # Before pandas 3 this may be the caller's own array, which a load must see as shared.
        return values if hashing else values.view()
    return _extension(holder.array, hashing) or holder.array


def _reduce_array(array: Any, session: "Session") -> Any:
    answer = not session.is_pickle and _extension(array, session.is_fingerprint)
    return answer or NotImplemented


def _extension(array: Any, hashing: bool) -> Recipe | None:
    """Reduce an extension array, or return `None` to leave it to its own pickling."""
    if type(array) in _MASKED_ARRAYS:
        # The values under the mask are arbitrary, so replace them with zeros.
        data = array.to_numpy(array.dtype.numpy_dtype, na_value=array.dtype.type(0))
        return Recipe(_MASKED, (Named("data", data), Named("mask", array.isna())))
    if type(array) is pd.Categorical:
        categories = Named("categories", _index(array.categories, hashing))
        return Recipe(_CATEGORICAL, (Named("codes", array.codes), categories, array.ordered))
    if isinstance(array.dtype, pd.DatetimeTZDtype):
        return Recipe(_ZONED, (Named(None, array.tz_convert(None).to_numpy()), array.tz))
    if isinstance(array.dtype, pd.StringDtype):
        return _strings(array, hashing)
    if hashing:
        return Recipe(pd.array, (Named(None, array.tolist()), Named("dtype", str(array.dtype))))
    return None


def _strings(array: Any, hashing: bool) -> Recipe:
    dtype = array.dtype
    # The storage depends on what is installed.
    kind = None if hashing else dtype.storage, dtype.na_value is pd.NA
    if hashing or dtype.storage != "pyarrow" or len(array) < _FEWEST_ARROW_STRINGS:
        return Recipe(
            _STRINGS, (Named(None, array.to_numpy(object, na_value=None).tolist()), *kind)
        )

    import pyarrow

    whole = pyarrow.chunked_array(array.__arrow_array__()).cast("large_string").combine_chunks()
    _, offsets, text = whole.buffers()
    offsets = np.frombuffer(offsets, np.int64)[whole.offset :][: len(whole) + 1]
    text = np.frombuffer(text or b"", np.uint8)[offsets[0] : offsets[-1]]
    parts = Named("text", text), Named("offsets", offsets - offsets[0]), Named("mask", array.isna())
    return Recipe(_TEXT, (*parts, kind[1]))
