"""Reads flax's checkpoints with msgpack. flax/serialization.py defines the format."""

import math
from bisect import bisect_right
from contextlib import suppress
from itertools import accumulate
from typing import Any

import ml_dtypes  # noqa: F401  It teaches NumPy the names of JAX's types.
import msgpack
import numpy as np

from achar._errors import CorruptError, LoadError
from achar._formats.contents import Contents, Tensor, stored_at, text_of
from achar._formats.source import Source, check_limit

_ARRAY, _COMPLEX, _SCALAR = 1, 2, 3
_DEEPEST = 256  # Python's stack has room for it.


def read(source: Source, contents: Contents) -> None:
    stream = msgpack.Unpacker(source, max_buffer_size=0, read_size=1 << 20, raw=True)
    tree = _node(source, stream, 0)
    if stream.tell() != source.size:
        raise CorruptError(f"the flax checkpoint ends at byte {stream.tell()} of {source.size}")
    _add(contents, [], tree)
    if not len(contents):
        raise LoadError("not a checkpoint that achar reads: it is msgpack without flax's arrays")


def _node(source: Source, stream: Any, depth: int) -> Any:
    """Unpack one leaf at a time, and keep only where each array lies."""
    if depth > _DEEPEST:
        raise LoadError(f"it has too many levels of nesting; the limit is {_DEEPEST}")
    for kind, read_header in (list, stream.read_array_header), (dict, stream.read_map_header):
        count = None
        with suppress(ValueError):  # It is of another type, and nothing was consumed.
            count = read_header()
        if count is not None:
            check_limit(count, "tensors", "items in a container")
            items = [_node(source, stream, depth + 1) for _ in range(count * (1 + (kind is dict)))]
            node = items if kind is list else dict(zip(items[::2], items[1::2], strict=True))
            if len(node) < count:
                raise CorruptError(f"the map that ends at byte {stream.tell()} repeats a key")
            return node
    leaf = stream.unpack()
    if not isinstance(leaf, msgpack.ExtType):
        return leaf
    if leaf.code == _COMPLEX:
        return complex(*msgpack.unpackb(leaf.data))
    if leaf.code not in (_ARRAY, _SCALAR):
        raise LoadError(f"it has msgpack's extension {leaf.code}, which flax does not write")
    shape, name, data = msgpack.unpackb(leaf.data)
    dtype = np.dtype(name)
    if dtype.hasobject or dtype.shape or len(data) != math.prod(shape) * dtype.itemsize:
        raise CorruptError(f"an array of {name} and shape {shape} has {len(data)} bytes")
    if leaf.code == _SCALAR:
        return np.frombuffer(data, dtype)[0].item()
    return stored_at(source, stream.tell() - len(data), dtype, tuple(shape))


def _add(contents: Contents, path: list[str], node: Any) -> None:
    name = ".".join(path)
    if isinstance(node, dict) and b"__msgpack_chunked_array__" in node:
        node = _joined(node[b"shape"], node[b"chunks"])
    if isinstance(node, Tensor):
        contents.add(name if path else "arr_0", node)
    elif isinstance(node, dict) or (isinstance(node, list) and any(map(_is_branch, node))):
        for key, child in node.items() if isinstance(node, dict) else enumerate(node):
            _add(contents, [*path, text_of(key)], child)
    else:
        contents.add_value(name, node)


def _is_branch(node: Any) -> bool:
    return isinstance(node, dict | list | Tensor)


def _joined(shape: dict[bytes, int], chunks: dict[bytes, Tensor]) -> Tensor:
    """flax cuts an array of more than 1 GiB into flat chunks."""
    sizes = [shape[b"%d" % i] for i in range(len(shape))]
    parts = [chunks[b"%d" % i] for i in range(len(chunks))]
    starts = [0, *accumulate(math.prod(part.shape) for part in parts)]
    if starts[-1] != math.prod(sizes) or len({part.dtype for part in parts}) != 1:
        raise CorruptError(f"the chunks of an array do not make up its shape {sizes}")

    def read(start: int, stop: int) -> Any:
        pieces = []
        while start < stop:
            index = bisect_right(starts, start) - 1
            end = min(stop, starts[index + 1])
            pieces.append(parts[index].read(start - starts[index], end - starts[index]))
            start = end
        return np.concatenate(pieces)

    return Tensor(parts[0].dtype, tuple(sizes), read)
