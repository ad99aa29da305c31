"""Fingerprints Arrow's arrays and tables by type and cells, however they are sliced or chunked."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types
from xxhash import xxh3_128

from achar._fingerprint.values import value_of
from achar._native.walk import Named

if TYPE_CHECKING:
    from achar._objects import Reducer
    from achar._objects.walk.session import Session

_BYTES = (
    *(pa.string(), pa.large_string(), pa.string_view()),
    *(pa.binary(), pa.large_binary(), pa.binary_view()),
)
_LISTS = pa.ListType, pa.LargeListType, pa.FixedSizeListType, pa.ListViewType, pa.LargeListViewType


def reducer_for(cls: type) -> "Reducer | None":
    if issubclass(cls, pa.Table | pa.RecordBatch):
        return _reduce_table
    return _reduce_array if issubclass(cls, pa.Array | pa.ChunkedArray) else None


def _reduce_table(table: Any, session: "Session") -> Any:
    columns = map(Named, table.column_names, table.columns)
    schema = Named("schema", table.schema.serialize().to_pybytes())
    return value_of(type(table), schema, table.num_rows, *columns)


def _reduce_array(array: Any, session: "Session") -> Any:
    kind = Named("type", pa.schema([("", array.type)]).serialize().to_pybytes())
    chunks = array.chunks if isinstance(array, pa.ChunkedArray) else [array]
    return value_of(type(array), kind, Named(None, _cells(chunks, array.type)))


def _cells(chunks: list[Any], kind: Any) -> tuple[Any, ...]:
    """Return the count of cells, which of them are null, and what is in the others."""
    chunks = [chunk for chunk in chunks if len(chunk)]
    count = sum(map(len, chunks))
    if isinstance(kind, pa.BaseExtensionType):
        return type(kind), _cells([chunk.storage for chunk in chunks], kind.storage_type)
    if not count or types.is_null(kind):
        return (count,)
    if types.is_dictionary(kind):
        # The dictionary counts with its unused entries, since they become a frame's categories.
        if not all(chunk.dictionary.equals(chunks[0].dictionary) for chunk in chunks[1:]):
            return _unified(chunks, kind)
        indices = _cells([chunk.indices for chunk in chunks], kind.index_type)
        return indices, _cells([chunks[0].dictionary], kind.value_type)
    if types.is_run_end_encoded(kind):
        return _cells([pc.run_end_decode(chunk) for chunk in chunks], kind.value_type)
    if types.is_union(kind):
        return _union_parts(chunks, kind)
    nulls = None
    if any(chunk.null_count for chunk in chunks):
        nulls = _digest(_bytes_of(chunk.is_null()) for chunk in chunks)
    return count, nulls, _contents(chunks, kind)


def _unified(chunks: list[Any], kind: Any) -> tuple[Any, ...]:
    try:
        return _cells(pa.chunked_array(chunks).unify_dictionaries().chunks, kind)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):  # It has null or nested entries.
        return tuple(_cells([chunk], kind) for chunk in chunks)


def _union_parts(chunks: list[Any], kind: Any) -> tuple[Any, ...]:
    cells = [cell for chunk in chunks for cell in chunk]
    members: dict[int, list[Any]] = {code: [] for code in kind.type_codes}
    for cell in cells:
        if cell.is_valid:
            members[cell.type_code].append(pa.repeat(cell.value, 1))
    codes = tuple(cell.type_code for cell in cells), tuple(cell.is_valid for cell in cells)
    return codes, *map(_cells, members.values(), (field.type for field in kind))


def _contents(chunks: list[Any], kind: Any) -> Any:
    """Describe the cells that are not null. The memory under a null is arbitrary."""
    if types.is_struct(kind):
        # `flatten` makes each field null wherever the struct is.
        fields = zip(*(chunk.flatten() for chunk in chunks), strict=True)
        return tuple(_cells(list(parts), parts[0].type) for parts in fields)
    if types.is_map(kind):
        kind = pa.list_(pa.struct([kind.key_field, kind.item_field]))
        chunks = [chunk.cast(kind) for chunk in chunks]
    if isinstance(kind, _LISTS):
        sizes = (_bytes_of(pc.list_value_length(chunk).drop_null()) for chunk in chunks)
        return _digest(sizes), _cells([chunk.flatten() for chunk in chunks], kind.value_type)
    if kind in _BYTES:
        lengths, text = xxh3_128(), xxh3_128()
        for chunk in chunks:
            valid = chunk.cast(pa.large_binary()).drop_null()
            lengths.update(_bytes_of(pc.binary_length(valid)))
            text.update(_text_of(valid))
        return lengths.hexdigest(), text.hexdigest()
    return _digest(_bytes_of(chunk.drop_null()) for chunk in chunks)


def _bytes_of(array: Any) -> Any:
    """Return the memory of an array that has cells of one width, and no nulls."""
    if types.is_boolean(array.type):
        array = array.cast(pa.uint8())
    width = array.type.byte_width
    return (
        array.buffers()[1].slice(array.offset * width, len(array) * width)
        if len(array) * width
        else b""
    )


def _text_of(array: Any) -> Any:
    _, offsets, text = array.buffers()
    if not len(array) or not text:
        return b""
    bounds = pa.Array.from_buffers(pa.int64(), len(array) + 1, [None, offsets], 0, array.offset)
    return text[bounds[0].as_py() : bounds[-1].as_py()]


def _digest(pieces: Iterable[Any]) -> str:
    hasher = xxh3_128()
    for piece in pieces:
        hasher.update(piece)
    return hasher.hexdigest()
