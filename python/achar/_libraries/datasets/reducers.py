"""Saves a dataset on the disk as a checked reference, where its own pickle has only the path."""

import copyreg
from pathlib import Path
from typing import TYPE_CHECKING, Any

from datasets import config
from datasets.table import InMemoryTable, MemoryMappedTable

from achar._io import references
from achar._native.walk import Recipe

if TYPE_CHECKING:
    from achar._objects import Reducer
    from achar._objects.walk.session import Session


def reducer_for(cls: type) -> "Reducer | None":
    return _reduce_table if issubclass(cls, MemoryMappedTable) else None


def _reduce_table(table: Any, session: "Session") -> Any:
    if not session.is_archive:
        return NotImplemented
    # With caching turned off, datasets keeps results in a folder that it deletes at exit.
    is_temporary = Path(table.path).parent.name.startswith(config.TEMP_CACHE_DIR_PREFIX)
    mapped = session.scratch.get(references.MappedFiles, references.MappedFiles)
    columns = (column for column in table.table.columns if column.num_chunks)
    buffers = (buffer for column in columns for buffer in column.chunk(0).buffers() if buffer)
    is_there = mapped.has(table.path) or any(mapped.has(table.path, b.address) for b in buffers)
    if is_temporary or not is_there:
        return Recipe(InMemoryTable, (table.table,))
    state = table.__getstate__() | {"path": session.refer_to(table.path)}
    return Recipe(copyreg.__newobj__, (type(table),), state)  # type: ignore[attr-defined]
