"""Implements `export`, which writes the weights alone to a file for sharing."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from achar import _libraries
from achar._arrays.view import View, relocate
from achar._errors import ArgumentError, SaveError, listing, warn
from achar._io import files
from achar._io.progress import quiet_report
from achar._native.archive import export_tensors
from achar._save import manifest, pending


def export(module_or_mapping: Any, file: files.File, *, dtype: Any = None) -> None:
    """Writes a module's `state_dict` tensors, or a mapping's, with no wrapper's prefix and no code.

    The suffix of `file` names the format: `.safetensors`, `.npz` or `.pt`. A path or a URL is
    replaced atomically. `dtype` is a floating-point type, or its name, for all floating-point
    tensors but an optimizer's state and those that would overflow. Names within nested containers
    are joined by dots. Any other value but `None` is a `SaveError`, as is a module's extra state
    unless it is one tensor.
    """
    if not (isinstance(module_or_mapping, Mapping) or _is_module(module_or_mapping)):
        kind = type(module_or_mapping).__name__
        raise TypeError(f"export takes a torch.nn.Module or a mapping of tensors, not {kind}")
    named = _named_views(module_or_mapping)
    views, memories = relocate(list(named.values()))
    # transformers reads a safetensors file only if it says whose tensors these are.
    metadata = {"format": "pt" if any(view.kind == "torch" for view in views) else "np"}
    pending.wait(file)
    with files.writing(file, sum(view.nbytes for view in views), durable=True) as target:
        overflows = export_tensors(
            views,
            [((name,), 0) for name in named],
            memories,
            target,
            files.label_of(file),
            _name_of_dtype(dtype),
            manifest.encode(metadata),
            quiet_report(),
        )
    if wide := [name for name, flag in zip(named, overflows, strict=True) if flag]:
        warn(f"export kept the type of what would overflow: {listing(wide)}")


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
