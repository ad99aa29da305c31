"""Saves a slice of an Arrow array without the rest of the buffers that it points into."""

from typing import TYPE_CHECKING, Any

import pyarrow as pa

if TYPE_CHECKING:
    from achar._objects import Reducer
    from achar._objects.walk.session import Session


def reducer_for(cls: type) -> "Reducer | None":
    # Tables, record batches and chunked arrays are pickled as their arrays.
    return _reduce_array if issubclass(cls, pa.Array) else None


def _reduce_array(array: Any, session: "Session") -> Any:
    if not session.is_archive:
        return NotImplemented
    # An array of views counts every buffer that it points into as its own.
    if array.type in (pa.string_view(), pa.binary_view()):
        return array.cast(pa.large_binary()).cast(array.type).__reduce__()
    if array.nbytes >= array.get_total_buffer_size():
        return NotImplemented
    return pa.concat_arrays([array]).__reduce__()
