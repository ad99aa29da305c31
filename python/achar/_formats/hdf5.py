"""Reads HDF5 files and Keras's models with h5py."""

import json
import math
import shutil
import tempfile
import zipfile
import zlib
from collections import deque
from collections.abc import Callable
from contextlib import nullcontext, suppress
from functools import cache
from typing import Any

import h5py
import numpy as np

from achar._errors import CorruptError, LoadError
from achar._formats.contents import Contents, Tensor, text_of
from achar._formats.source import Source, check_expansion, check_limit

_WEIGHTS = "model.weights.h5"
_Check = Callable[[], None] | None


def read(source: Any, contents: Contents, check: _Check = None) -> Any:
    """Add every dataset, and return the open file. `check()` raises if a checksum is wrong."""
    # Every open dataset would keep a cache of chunks.
    file = contents.resources.enter_context(h5py.File(source, "r", rdcc_nbytes=0))
    for key, value in file.attrs.items():
        contents.add_value(key, value)
    tensors: dict[int, Tensor] = {}
    items = 0
    for name, dataset in _datasets(file):
        if dataset.external or dataset.is_virtual:
            raise LoadError(
                f"dataset {name!r} keeps its values in other files, which achar never reads"
            )
        if dataset.shape is None:
            contents.add_value(name, None)
        elif dataset.dtype.hasobject:  # strings, and other items of variable length
            check_limit(items := items + dataset.size, "tensors", "items of variable length")
            contents.add_value(name, dataset[()])
        else:
            contents.add(name, tensors.setdefault(_address(dataset), _tensor(dataset, check)))
    return file


def _address(item: Any) -> Any:
    return h5py.h5o.get_info(item.id).addr


def _datasets(file: Any) -> list[tuple[str, Any]]:
    """Enter each group once, so that cycles end. A link to a dataset is another name for it."""
    datasets, soft_links = [], []
    pending, seen = deque([("", file, 0)]), {_address(file)}
    while pending:
        prefix, group, depth = pending.pop()
        check_limit(depth, "depth", "levels of groups")
        inner = []
        for key in group.id:
            name, kind = prefix + text_of(key), group.id.links.get_info(key).type
            if kind == h5py.h5l.TYPE_SOFT:
                soft_links.append((name, group, key))
            elif kind != h5py.h5l.TYPE_HARD:
                raise LoadError(f"{name!r} is a link to another file, which achar never follows")
            elif isinstance(item := group[key], h5py.Dataset):
                datasets.append((name, item))
            elif isinstance(item, h5py.Group) and _address(item) not in seen:
                seen.add(_address(item))
                inner.append((f"{name}.", item, depth + 1))
        pending += reversed(inner)
    # By now it is known that no soft link leads through a link to another file.
    for name, group, key in soft_links:
        with suppress(KeyError, RuntimeError):  # It leads nowhere, or to itself.
            if isinstance(item := group[key], h5py.Dataset):
                datasets.append((name, item))
    return datasets


def _tensor(dataset: Any, check: _Check) -> Tensor:
    dtype, shape = dataset.dtype.base, dataset.shape + dataset.dtype.shape
    if dtype == "V2" and text_of(dataset.attrs.get("dtype")) == "bfloat16":  # as Keras marks it
        import ml_dtypes

        dtype = np.dtype(ml_dtypes.bfloat16)
    row = math.prod(shape[1:] if dataset.shape else shape)

    def read(start: int, stop: int) -> Any:
        if check:
            check()
        try:
            values = dataset[start // row : stop // row] if dataset.shape else dataset[...]
        except OSError:
            _check_filters(dataset)
            raise
        return values.view(dtype)

    # A part is made of whole chunks, so that each is decompressed once.
    step = row * (dataset.chunks[0] if dataset.chunks else 1)
    return Tensor(dtype, shape, read, step, is_checked=bool(check or dataset.fletcher32))


def _check_filters(dataset: Any) -> None:
    pipeline = dataset.id.get_create_plist()
    for code, *_ in map(pipeline.get_filter, range(pipeline.get_nfilters())):
        if not h5py.h5z.filter_avail(code):
            raise LoadError(f"it is compressed with HDF5's filter {code}, which h5py lacks here")


def read_keras(source: Source, contents: Contents) -> None:
    # A repair has checked each member already, and has noted the damaged ones as lost.
    is_salvaging = source.host.is_salvaging
    archive = zipfile.ZipFile(source)
    for member in archive.infolist():
        check_expansion(member.file_size, source.size)
        if member.filename in ("config.json", "metadata.json"):
            check_limit(member.file_size, "header", f"bytes in {member.filename}")
            with suppress(zipfile.BadZipFile, zlib.error) if is_salvaging else nullcontext():
                value = json.loads(archive.read(member))
                contents.add_value(member.filename.removesuffix(".json"), value)
    member = archive.getinfo(_WEIGHTS)
    with archive.open(member) as stream:
        if member.compress_type == zipfile.ZIP_STORED:
            weights: Any = source.window(source.tell(), member.file_size)
        else:
            weights = contents.resources.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
            shutil.copyfileobj(stream, weights)
    find_damage = cache(lambda: zipfile.ZipFile(source).testzip())  # A ZipFile has a lock.

    def check() -> None:
        if not is_salvaging and (damaged := find_damage()):
            raise CorruptError(f"member {damaged!r} is damaged: its checksum does not match")

    read(weights, contents, check)


def read_keras_shards(source: Source, contents: Contents) -> None:
    check_limit(source.size, "header", "bytes in its index")
    groups = json.loads(source.read_at(0, source.size))["weight_map"]
    files = {}
    for group, names in groups.items():
        for name in [names] if isinstance(names, str) else names:
            if name not in files:
                files[name] = read(source.beside(name), contents)
            if group not in files[name]:
                raise CorruptError(f"the index places {group!r} in shard {name!r}, which lacks it")
