"""Reads the formats that C only recognizes, each through its own library. C calls `open_file`."""

import os
from collections.abc import Callable
from importlib import import_module

from achar._formats import compressed
from achar._formats.contents import Contents
from achar._formats.source import Host, Source, translating

# For each format: the module here, its function that fills a `Contents`, and achar's extra.
_READERS = {
    "flax": ("flax", "read", "flax"),
    "gguf": ("gguf", "read", "gguf"),
    "hdf5": ("hdf5", "read", "hdf5"),
    "keras": ("hdf5", "read_keras", "hdf5"),
    "keras-shards": ("hdf5", "read_keras_shards", "hdf5"),
    "onnx": ("onnx", "read", "onnx"),
}


def open_file(
    format: str,
    path: bytes | None,
    size: int,
    is_salvaging: bool,
    read: Callable[[int, int, memoryview], None],
    add: Callable[[str], tuple[int, int]],
) -> Contents | tuple[int, int]:
    """List a file's tensors; or decompress it, and give the new file's descriptor and size."""
    source = Source(Host(read, add, is_salvaging), 0, size, os.fsdecode(path) if path else None)
    if format not in _READERS:
        with translating(format):
            return compressed.unpack(source, format)
    module, function, extra = _READERS[format]
    contents = Contents(source, format)
    try:
        with translating(format, extra):
            getattr(import_module(f"achar._formats.{module}"), function)(source, contents)
    except BaseException:
        contents.close()
        raise
    return contents
