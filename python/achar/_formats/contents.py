"""Collects what a library finds in a file, and serves the tensors' bytes to C."""

import json
import math
import os
import threading
import warnings
import weakref
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from typing import Any, NamedTuple

import numpy as np

from achar._arrays.view import ML_DTYPES
from achar._errors import CorruptError
from achar._formats.source import Source, check_expansion, check_limit, translating

_PART_BYTES = 4 << 20


class Tensor(NamedTuple):
    dtype: Any
    shape: tuple[int, ...]
    read: Callable[[int, int], Any]
    """`read(start, stop)` gives an array of those elements, counted in C order."""
    step: int = 1
    """Each `start` is a multiple of it, and so is each `stop` but the last."""
    stored_as: str | None = None
    is_checked: bool = False
    """Whether `read` checks the values against a checksum."""


def stored_at(source: Source, offset: int, dtype: Any, shape: tuple[int, ...]) -> Tensor:
    """Describe a tensor whose elements lie in the file as they do in memory."""
    size = dtype.itemsize
    source.require(offset, math.prod(shape) * size)

    def read(start: int, stop: int) -> Any:
        return np.frombuffer(source.read_at(offset + start * size, (stop - start) * size), dtype)

    return Tensor(dtype, shape, read)


class Contents:
    """A file's tensors and its other values. Threads may share it."""

    def __init__(self, source: Source, format: str) -> None:
        self._source, self._format = source, format
        self._tensors: list[tuple[str, Tensor]] = []
        self._values: list[tuple[str, Any]] = []
        self._locks: dict[int, threading.Lock] = {}
        """One for each process, since another thread may hold the parent's during a fork."""
        self._parts: dict[int, tuple[int, int, memoryview]] = {}
        """For each thread, the row, the number and the bytes of the part that it read last."""
        self.resources = ExitStack()
        # This also runs at exit, while a library can still call Python to close its file.
        self.close = weakref.finalize(self, self.resources.close)

    def add(self, name: str, tensor: Tensor) -> None:
        """Add a tensor. Adding the same object again gives it another name."""
        if not all(type(size) is int and 0 <= size < 2**63 for size in tensor.shape):
            raise CorruptError(f"tensor {name!r} has the shape {tensor.shape}")
        self._tensors.append((name, tensor))
        check_limit(len(self._tensors), "tensors", "tensors")

    def add_value(self, name: str, value: Any) -> None:
        """Add to the metadata."""
        self._values.append((name, _plain(value)))

    def __len__(self) -> int:
        return len(self._tensors)

    def listing(self) -> tuple[list[tuple[Any, ...]], str]:
        """Return the rows for C's table, and the metadata as JSON."""
        rows, size = [], 0
        first_rows: dict[int, int] = {}
        for row, (name, tensor) in enumerate(_named_apart(self._tensors)):
            dtype, first = _presented(tensor.dtype), first_rows.setdefault(id(tensor), row)
            size += math.prod(tensor.shape) * dtype.itemsize if first == row else 0
            is_widened = dtype.name != tensor.dtype.name
            stored_as = tensor.dtype.name if is_widened else tensor.stored_as
            rows.append((name, _descr(dtype), tensor.shape, stored_as, tensor.is_checked, first))
        others = self._source.host.others.values()
        check_expansion(size, self._source.size + sum(size for _, size in others))
        return rows, json.dumps(dict(_named_apart(self._values)), ensure_ascii=False)

    def read(self, row: int, offset: int) -> memoryview:
        """Return some of a tensor's bytes from `offset` on. C asks for less than a part at once."""
        tensor = self._tensors[row][1]
        dtype = _presented(tensor.dtype)
        count = tensor.step * max(_PART_BYTES // (tensor.step * dtype.itemsize), 1)
        number, within = divmod(offset, count * dtype.itemsize)
        with self._locks.setdefault(os.getpid(), threading.Lock()):
            part = next((part for part in self._parts.values() if part[:2] == (row, number)), None)
            if part is None:
                self._parts.pop(threading.get_ident(), None)
                start, stop = number * count, min((number + 1) * count, math.prod(tensor.shape))
                with translating(self._format):
                    values = np.ascontiguousarray(tensor.read(start, stop), dtype)
                    part = row, number, values.reshape(stop - start).view(np.uint8).data
            self._parts[threading.get_ident()] = part
        return part[2][within:]


def _presented(dtype: Any) -> Any:
    """Return the type in little-endian order, or one that holds its values if achar lacks it."""
    if dtype.type.__module__ == "ml_dtypes" and dtype.name not in ML_DTYPES:
        wider = {"int": "int8", "uin": "uint8", "flo": "float32"}
        return np.dtype(wider.get(dtype.name[:3], "complex64"))
    return dtype.newbyteorder("<") if dtype.byteorder == ">" else dtype


def _descr(dtype: Any) -> str:
    if dtype.name in ML_DTYPES:
        return repr([(dtype.name, f"|V{dtype.itemsize}")])
    if dtype.names is None:
        return repr(dtype.str)
    with warnings.catch_warnings(action="ignore"):  # that h5py's notes on the fields are dropped
        return repr(np.lib.format.dtype_to_descr(dtype))


def _named_apart(pairs: list[tuple[str, Any]]) -> Iterable[tuple[str, Any]]:
    """Give a repeated name the suffix ~2, ~3 and so on, as in a torch file."""
    names = [text_of(name).replace("\0", "\\x00") for name, _ in pairs]
    taken = set(names)
    counts: dict[str, int] = {}
    for name, (_, value) in zip(names, pairs, strict=True):
        unique, count = name, counts.get(name, 1)
        while name in counts and unique in taken:
            count += 1
            unique = f"{name}~{count}"
        counts[name] = count
        taken.add(unique)
        yield unique, value


def text_of(text: Any) -> str:
    """Return valid Unicode, with an escape for each byte that is no UTF-8."""
    data = text if isinstance(text, bytes) else str(text).encode(errors="surrogateescape")
    return data.decode(errors="backslashreplace")


def _plain(value: Any) -> Any:
    """Return what JSON can hold. Anything else, such as NaN, becomes text."""
    if type(value) is int:
        return value
    if isinstance(value, bytes):
        return text_of(value)
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, dict):
        return dict(_named_apart([(key, _plain(item)) for key, item in value.items()]))
    if value is None or isinstance(value, int) or (type(value) is float and math.isfinite(value)):
        return value
    return text_of(value)
