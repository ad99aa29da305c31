"""`achar.load`."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal

from achar import _files, _loading, _tensors
from achar._native.archive import Reader
from achar._native.loader import run
from achar._unpickling import Host


def load(file: _files.File, **options: Any) -> Any:
    with _files.reading(file) as reader:
        return load_from(reader, **options)


def load_from(
    reader: Reader,
    *,
    trust: bool | Iterable[str] = False,
    code: Literal["auto", "current", "saved"] = "auto",
    external: Mapping[str, Any] | None = None,
    mmap: bool = False,
    device: Any = None,
    rename: Mapping[str, str] | None = None,
    missing: Literal["error", "placeholder"] = "error",
    progress: bool = False,
) -> Any:
    """`load`, for a file that is already open."""
    tensors = _tensors.materialize(reader, mmap=mmap, device=device, progress=progress)
    stream = reader.pickle()
    if stream is None:
        return {name: tensors[index] for name, index in reader.names().items()}
    loading = _loading.Loading()
    loading.code, loading.device, loading.external = code, device, external or {}
    loading.manifest, loading.attachment = reader.manifest(), reader.attachment
    if trust is True and "compile_cache" in loading.manifest:
        from achar._compile_cache import unpack

        unpack(reader)
    token = _loading.active.set(loading)
    try:
        return run(stream, Host(), tensors)
    finally:
        _loading.active.reset(token)


def load_data(stream: bytes, label: str, tensors: list[Any] | None = None) -> Any:
    """The object of a pickle that a file carries beside its main one, loaded without trust."""
    return run(stream, Host(), tensors or [])
