"""Implements `export`, which writes the weights alone to a file or a model's folder."""

import math
import os
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np

from achar import _libraries
from achar._arrays.view import View, relocate
from achar._errors import ArgumentError, SaveError, listing, warn
from achar._io import files
from achar._io.progress import quiet_report
from achar._native.archive import export_tensors
from achar._save import manifest, pending


class _Companions(NamedTuple):
    """What a model's folder gets besides the weights."""

    files: tuple[tuple[str, bytes], ...] = ()
    stem: str | None = None
    """The name of the weights' file without its suffix, where a library has chosen it."""
    is_exact: bool = False
    """Whether a library has chosen the weights' names, so that all of them are written."""


def export(
    module_or_mapping: Any,
    file: files.File,
    *,
    dtype: Any = None,
    shard_size: int | str | None = None,
    metadata: Mapping[str, Any] | None = None,
) -> None:
    """Writes a module's `state_dict` tensors, or a mapping's, with no wrapper's prefix and no code.

    A `file` that ends in a slash or is a folder gets what `from_pretrained` opens: safetensors
    with each tied weight once, and the model's configuration. Any other names one file, in the
    format of its suffix: `.safetensors`, `.npz` or `.pt`. Nothing is replaced until all is written.

    `dtype` is a floating-point type, or its name, for all floating-point tensors but an optimizer's
    state and those that would overflow. `shard_size` is a number of bytes, or text such as `"2GB"`.
    `metadata` is JSON. Names within nested containers are joined by dots. Any other value but
    `None` is a `SaveError`, as is a module's extra state unless it is one tensor.
    """
    if not (isinstance(module_or_mapping, Mapping) or _is_module(module_or_mapping)):
        kind = type(module_or_mapping).__name__
        raise TypeError(f"export takes a torch.nn.Module or a mapping of tensors, not {kind}")
    notes = manifest.checked_metadata(metadata)
    location = files.location_of(file) or ""
    is_folder = location.endswith("/") or os.path.isdir(location)
    if (is_folder or shard_size is not None) and (not location or files.is_url(location)):
        raise ArgumentError(
            f"shards and a model's folder need a local path, which {files.label_of(file)} is not"
        )
    pending.wait(None if is_folder else file)
    with ExitStack() as stack:
        weights, companions = module_or_mapping, None
        if is_folder:
            weights, companions = _published(module_or_mapping, stack)
        named = _named_views(weights)
        views, memories = relocate(list(named.values()))
        # transformers reads a safetensors file only if it says whose tensors these are.
        kind = "pt" if any(view.kind == "torch" for view in views) else "np"
        if companions:
            written = dict(companions.files).keys() | {"config.json"}
            for pattern in ("*.safetensors", "*.safetensors.index.json", *written):
                sys.audit("achar.write", *Path(location).glob(pattern))
        # A store's parts are sized from this, and `dtype` may widen an element to 8 bytes.
        widest = 0 if dtype is None else 8
        size = sum(max(view.nbytes, widest * math.prod(view.shape)) for view in views)
        overflows = export_tensors(
            views,
            [((name,), 0) for name in named],
            memories,
            stack.enter_context(files.writing(file, size, durable=True)),
            files.label_of(file),
            _name_of_dtype(dtype),
            None if shard_size is None else str(shard_size),
            manifest.encode({"format": kind, **notes}),
            bool(notes),
            companions,
            quiet_report(),
        )
    if wide := [name for name, flag in zip(named, overflows, strict=True) if flag]:
        warn(f"export kept the type of what would overflow: {listing(wide)}")


def _published(source: Any, stack: ExitStack) -> tuple[Any, _Companions]:
    """Return the weights for a model's folder, and what goes with them."""
    tree = _libraries.ask("export", "modules_of", source)
    if not tree or not hasattr(type(model := tree[0][1]), "save_pretrained"):
        return source, _Companions()
    for hook in _libraries.of_class(type(model), "publishing"):
        state = _libraries.ask("export", "state_dict_of", source)
        try:
            described = hook.describe(model, state)
        except SaveError as error:
            advice = "Export the PeftModel for its adapter, or its merge_and_unload()."
            raise SaveError(
                f"cannot export this {type(model).__name__}: {error}. {advice}"
            ) from None
        if described:
            names, texts = described
            weights = hook.in_original_format(model, {name: state[name] for name in names})
            contents = tuple((name, text.encode()) for name, text in texts.items())
            return weights, _Companions(contents, is_exact=True)
    return _saved_by_library(model, Path(stack.enter_context(TemporaryDirectory())))


def _saved_by_library(model: Any, scratch: Path) -> tuple[Any, _Companions]:
    """Take what the model's own `save_pretrained` writes, but for its blank model card."""
    from achar._load.api import load

    model.save_pretrained(scratch)
    paths = sorted(scratch.iterdir())
    pattern = r"(.+?)(?:-\d+-of-\d+)?\.safetensors(?:\.index\.json)?"
    stems = {path: found[1] for path in paths if (found := re.fullmatch(pattern, path.name))}
    if len(set(stems.values())) != 1 or any(path.is_dir() for path in paths):
        raise SaveError(
            f"this {type(model).__name__} is not one set of safetensors, but "
            f"{listing(path.name for path in paths)}. Use its own save_pretrained."
        )
    others = [path for path in paths if path not in stems and path.name != "README.md"]
    contents = tuple((path.name, path.read_bytes()) for path in others)
    return load(scratch, mmap=True), _Companions(contents, stems.popitem()[1], is_exact=True)


def _named_views(source: Any) -> dict[str, View]:
    views, others = {}, []
    for name, value in _leaves(source, ""):
        if not hasattr(value, "__array__"):
            others.append(name)
        elif name in views:
            raise ArgumentError(f"two tensors would both be named {name!r}")
        else:
            views[name] = _view_of(value, name)
    if others:
        raise SaveError(
            f"an exported file holds only tensors, and would lose {listing(others)}. Export a "
            "mapping without these, make each one a tensor, or use achar.save."
        )
    return views


def _leaves(container: Any, prefix: str) -> Iterator[tuple[str, Any]]:
    if (state := _libraries.ask("export", "state_dict_of", container)) is not None:
        container = state
    for key, value in container.items() if isinstance(container, Mapping) else enumerate(container):
        # A module takes its extra state back as one value, so its parts cannot have names.
        is_extra_state = str(key).rpartition(".")[2] == "_extra_state"
        if not is_extra_state and (isinstance(value, Mapping | list | tuple) or _is_module(value)):
            yield from _leaves(value, f"{prefix}{key}.")
        elif value is not None:
            yield f"{prefix}{key}", value


def _is_module(value: object) -> bool:
    return any(hook.is_module(value) for hook in _libraries.imported("export").values())


def _view_of(value: Any, name: str) -> View:
    if hooks := _libraries.of_class(type(value), "export"):
        view = hooks[0].view_of(value)
    else:
        array = np.asarray(value)
        plain_view = _libraries.hook("numpy", "reducers").plain_view
        view = None if array.dtype.hasobject or np.ma.isMA(value) else plain_view(array)
    if view is None:
        raise SaveError(
            f"{name!r} is not a dense array of values, which is all that an exported file holds. "
            "Make it one (dequantize it, call to_dense() or gather its shards), or use achar.save."
        )
    return view


def _name_of_dtype(dtype: Any) -> str | None:
    if dtype is None or isinstance(dtype, str) or type(dtype).__module__ == "torch":
        return dtype and str(dtype).removeprefix("torch.")
    return np.dtype(dtype).name
