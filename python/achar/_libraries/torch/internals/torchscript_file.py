"""Removes from `torch.jit.save`'s ZIP what the user did not mean to save."""

import io
import pickle
import zipfile
from typing import Any

import numpy as np

from achar._arrays.view import View
from achar._errors import SaveError
from achar._libraries.torch.internals import relies_on_internals
from achar._native.archive import covered_bytes

# The offset, shape and strides of a tensor, in elements, and how many its storage has.
_Layout = tuple[int, tuple[int, ...], tuple[int, ...], int]


@relies_on_internals(SaveError, "save TorchScript code")
def publishable(saved: bytes) -> bytes:
    """Drop the debug records, which quote source files with their paths and comments, and the
    inputs of a trace. Zero the parts of a constant's storage that lie outside its tensors."""
    result = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(saved)) as old, zipfile.ZipFile(result, "w") as new:
        layouts: dict[str, list[_Layout]] = {}
        for path in old.namelist():
            if path.partition("/")[2] in ("data.pkl", "constants.pkl"):
                _TensorFinder(old.read(path), path.removesuffix(".pkl"), layouts).load()
        for member in old.infolist():
            path = member.filename
            if (
                not path.endswith(".debug_pkl")
                and path.split("/")[1].partition(".")[0] != "traced_inputs"
            ):
                data = _covered(old.read(member), layouts.get(path))
                new.writestr(zipfile.ZipInfo(path), data, member.compress_type)
    return result.getvalue()


class _Ignored(dict[Any, Any]):
    """Stands for any class or function in a pickle, and for its result."""

    def __init__(self, *arguments: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        pass

    __hash__ = object.__hash__  # type: ignore[assignment]


class _TensorFinder(pickle.Unpickler):
    """Adds the layout of each tensor in a pickle to `layouts`, under its storage's member."""

    def __init__(self, stream: bytes, folder: str, layouts: dict[str, list[_Layout]]) -> None:
        super().__init__(io.BytesIO(stream))
        self._folder, self._layouts = folder, layouts

    def persistent_load(self, pid: Any) -> Any:
        return pid

    def find_class(self, module: str, name: str) -> Any:
        return self._note if name in ("_rebuild_tensor_v2", "_rebuild_qtensor") else _Ignored

    def _note(self, storage: Any, offset: int, shape: Any, strides: Any, *rest: Any) -> _Ignored:
        _, _, key, _, count = storage
        self._layouts.setdefault(f"{self._folder}/{key}", []).append(
            (offset, shape, strides, count)
        )
        return _Ignored()


def _covered(data: bytes, layouts: list[_Layout] | None) -> bytes | bytearray:
    if not layouts or not data:
        return data
    start, views = np.frombuffer(data, np.uint8).ctypes.data, []
    for offset, shape, strides, count in layouts:
        size = len(data) // count
        end = offset + 1 + sum((n - 1) * step for n, step in zip(shape, strides, strict=True))
        if not size or (all(shape) and end > count):  # a sub-byte type
            return data
        steps = tuple(stride * size for stride in strides)
        views.append(View(data, "torch", f"'|V{size}'", start + offset * size, shape, steps, 0))
    return covered_bytes(views, start, len(data)) or data
