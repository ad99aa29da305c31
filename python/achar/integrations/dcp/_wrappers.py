"""Stores a tensor whose class wraps other tensors, as torchao's do.

Its inner tensors are stored like any other, and the rest as a small archive that leaves them out.
"""

import io
from collections.abc import Iterator
from enum import Enum
from typing import Any

import numpy as np
import torch

from achar._load.api import load
from achar._save.api import save
from achar._trust.trust import trusted_names


def is_plain(tensor: Any) -> bool:
    """Whether torch, and not the tensor's class, gives its values."""
    return type(tensor).__torch_dispatch__ is torch.Tensor.__torch_dispatch__


def _attributes_of(tensor: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in vars(tensor).items():
        yield prefix + key, value
        if isinstance(value, torch.Tensor) and not is_plain(value):
            yield from _attributes_of(value, f"{prefix}{key}.")


def _classes_of(tensor: Any) -> list[type]:
    return [type(tensor), *(type(value) for _, value in _attributes_of(tensor))]


def _script_classes_of(tensor: Any) -> dict[str, type]:
    """These would be saved as code. The loading program has them, in the tensor that it fills."""
    return {
        f"class {cls.__qualname__}": cls
        for cls in _classes_of(tensor)
        if cls.__module__ in ("__main__", "__mp_main__") or "<locals>" in cls.__qualname__
    }


def split(tensor: Any) -> tuple[Any, dict[str, Any]]:
    """Return the bytes of the small archive, and the inner tensors by their attributes' paths."""
    inner = {
        path: value
        for path, value in _attributes_of(tensor)
        if type(value) is torch.Tensor and value.layout == torch.strided and not value.is_quantized
    }
    archive = io.BytesIO()
    save(tensor, archive, external=inner | _script_classes_of(tensor))
    return np.frombuffer(archive.getvalue(), np.uint8), inner


def join(archive: io.BytesIO, inner: dict[str, Any], target: Any, trust: Any) -> Any:
    """Undo `split`. It trusts the tensors' classes and enums in `target`, and torch's safe list."""
    if trust is not True:
        allowed = torch.serialization.get_safe_globals()
        names = [each[1] if isinstance(each, tuple) else each for each in allowed]
        own = [cls for cls in _classes_of(target) if issubclass(cls, torch.Tensor | Enum)]
        trust = [*trusted_names(trust), *own, *names]
    return load(archive, trust=trust, external=inner | _script_classes_of(target), device="cpu")
