"""`export`: the weights alone, in a file to share."""

import sys
import warnings
from collections.abc import Iterator, Mapping
from operator import attrgetter
from typing import Any

import numpy as np

from achar import _accelerators, _files, _manifest, _pending
from achar._errors import ArgumentError, SaveError
from achar._native.archive import export_tensors
from achar._progress import quiet_report
from achar._reducers.numpy import plain_view
from achar._view import View
from achar._weight_names import listing


def export(module_or_mapping: Any, file: _files.File, *, dtype: Any = None) -> None:
    """Writes a module's `state_dict` tensors, or a mapping's, with no wrapper's prefix and no code.

    The suffix of `file` names the format: `.safetensors`, `.npz` or `.pt`. A path or a URL is
    replaced atomically. `dtype` is a floating-point type, or its name, for all floating-point
    tensors. Names within nested containers are joined by dots, and what is not a tensor is left
    out with a warning.
    """
    if not (isinstance(module_or_mapping, Mapping) or _is_torch(module_or_mapping, "nn.Module")):
        kind = type(module_or_mapping).__name__
        raise TypeError(f"export takes a torch.nn.Module or a mapping of tensors, not {kind}")
    named, left_out = _named_views(module_or_mapping)
    views, memories = _accelerators.relocate(list(named.values()))
    # transformers reads a safetensors file only if it says whose tensors these are.
    metadata = {"format": "pt" if any(view.kind == "torch" for view in views) else "np"}
    _pending.wait(file)
    with _files.writing(file, sum(view.nbytes for view in views), durable=True) as target:
        export_tensors(
            views,
            [((name,), 0) for name in named],
            memories,
            target,
            _files.label_of(file),
            _name_of_dtype(dtype),
            _manifest.encode(metadata),
            quiet_report(),
        )
    if left_out:
        warnings.warn(f"export left out what is not a tensor: {listing(left_out)}", stacklevel=2)


def _named_views(source: Any) -> tuple[dict[str, View], list[str]]:
    views, left_out = {}, []
    for name, value in _leaves(source, ""):
        if not hasattr(value, "__array__"):
            left_out.append(name)
        elif name in views:
            raise ArgumentError(f"two tensors would both be named {name!r}")
        else:
            views[name] = _view_of(value, name)
    return views, left_out


def _leaves(container: Any, prefix: str) -> Iterator[tuple[str, Any]]:
    if _is_torch(container, "nn.Module") or _is_state_dict(container):
        from achar._torch.state_dicts import unwrapped_state_dict

        container = unwrapped_state_dict(container)
    for key, value in container.items() if isinstance(container, Mapping) else enumerate(container):
        if isinstance(value, Mapping | list | tuple) or _is_torch(value, "nn.Module"):
            yield from _leaves(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def _is_torch(value: object, class_name: str) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, attrgetter(class_name)(torch))


def _is_state_dict(value: object) -> bool:
    return isinstance(value, Mapping) and any(_is_torch(item, "Tensor") for item in value.values())


def _view_of(value: Any, name: str) -> View:
    if _is_torch(value, "Tensor"):
        view = _view_of_tensor(value)
    else:
        array = np.asarray(value)
        view = None if array.dtype.hasobject or np.ma.isMA(value) else plain_view(array)
    if view is None:
        raise SaveError(
            f"{name!r} is not a dense array of values, which is all that an exported file holds. "
            "Make it one (dequantize it, call to_dense() or gather its shards), or use achar.save."
        )
    return view


def _view_of_tensor(tensor: Any) -> View | None:
    from achar._reducers.torch.layouts import dense_view
    from achar._torch import tensors as internals

    if internals.is_shard(type(tensor)) or internals.is_wrapper(tensor) or tensor.is_meta:
        return None
    data = internals.plain_alias(tensor)
    return dense_view(data) or dense_view(data.to_dense() if data.is_mkldnn else data.cpu())


def _name_of_dtype(dtype: Any) -> str | None:
    if dtype is None or isinstance(dtype, str) or _is_torch(dtype, "dtype"):
        return dtype and str(dtype).removeprefix("torch.")
    return np.dtype(dtype).name
