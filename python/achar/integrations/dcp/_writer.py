"""Saves a distributed checkpoint. Each rank writes an archive, and the coordinator commits."""

import io
import math
import re
from typing import Any

import numpy as np
import torch
from torch.distributed.checkpoint import StorageWriter
from torch.distributed.checkpoint.storage import WriteResult

from achar._errors import SaveError
from achar._save.api import Compress, checked_compress, save
from achar.integrations.dcp import _folder, _wrappers

_LONGEST_INDEXED_TEXT = 1000


class Writer(_folder.InFolder, StorageWriter):  # type: ignore[misc]
    """Pass as `storage_writer=`. The folder keeps its checkpoint until all ranks have written."""

    __module__ = "achar.integrations.dcp"

    def __init__(self, folder: _folder.Location, *, compress: Compress = False) -> None:
        self._folder = _folder.path_of(folder)
        self._compress = checked_compress(compress)
        self._rank = 0

    def set_up_storage_writer(self, is_coordinator: bool, *args: Any, **kwargs: Any) -> None:
        if not kwargs.get("use_collectives", True):
            raise ValueError("without collectives, no rank could know that all have written")
        self._rank = kwargs.get("rank", 0)

    def prepare_local_plan(self, plan: Any) -> Any:
        self._folder.mkdir(parents=True, exist_ok=True)
        return plan

    def prepare_global_plan(self, plans: list[Any]) -> list[Any]:
        return plans

    def write_data(self, plan: Any, planner: Any) -> Any:
        file = _folder.new_archive_name(self._rank)
        contents: dict[str, Any] = {}
        results = []
        for item in plan.items:
            size, location = _add_item(contents, item, planner)
            results.append(WriteResult(item.index, size, {**location, "file": file}))
        if results:
            save(contents, self._folder / file, compress=self._compress)
        done = torch.futures.Future()
        done.set_result(results)
        return done

    def finish(self, metadata: Any, results: list[list[Any]]) -> None:
        files: dict[str, int] = {}
        described = metadata.state_dict_metadata
        tensors = {
            name: _described(description.size, description.properties.dtype, [])
            for name, description in described.items()
            if hasattr(description, "chunks")
        }
        scalars, values = {}, {}
        for result in (result for of_rank in results for result in of_rank):
            name, location = result.index.fqn, result.storage_data
            location = {**location, "file": files.setdefault(location["file"], len(files))}
            if name in tensors:
                tensors[name]["parts"].append(location)
            elif "scalar" in location:
                scalars[name] = location["scalar"]
            else:
                values[name] = location
        values |= _move_wrappers(tensors)
        _folder.commit(
            self._folder,
            list(files),
            tensors=tensors,
            metadata=scalars,
            values=values,
            paths=metadata.planner_data,
        )


def _described(shape: Any, dtype: Any, parts: list[Any]) -> dict[str, Any]:
    return {"shape": list(shape), "dtype": str(dtype).removeprefix("torch."), "parts": parts}


def _move_wrappers(tensors: dict[str, Any]) -> dict[str, Any]:
    """Take out the tensors that only their classes can join, and list their inner ones instead."""
    wrappers = {
        name: tensor
        for name, tensor in tensors.items()
        if any("inner" in part for part in tensor["parts"])
    }
    for name, wrapper in wrappers.items():
        del tensors[name]
        for part in wrapper["parts"]:
            stem = name if part["shape"] == wrapper["shape"] else _part_name(name, part["offsets"])
            for path, inner in part.get("inner", {}).items():
                whole = {**inner, "file": part["file"], "offsets": [0] * len(inner["shape"])}
                listed = f"{stem}.{path}"
                while listed in tensors:
                    listed += "+"
                tensors[listed] = {"shape": inner["shape"], "inner_of": name, "parts": [whole]}
    return wrappers


def _add(contents: dict[str, Any], wanted: str, value: object) -> str:
    """Add `value` under a unique name like `wanted` that needs no escaping, and return it."""
    name = re.sub(r"[^\w.@,-]", "_", wanted, flags=re.ASCII)[-500:]
    if name in contents:
        name = f"{name}+{len(contents)}"
    contents[name] = value
    return name


def _add_item(contents: dict[str, Any], item: Any, planner: Any) -> tuple[int, dict[str, Any]]:
    """Return the item's size, and its place for the index."""
    data = planner.resolve_data(item)
    try:
        if item.tensor_data is None:
            return data.getbuffer().nbytes, _add_value(contents, item.index.fqn, data)
        if data.layout != torch.strided or data.is_quantized:
            raise SaveError(
                "torch's planner cannot load into a sparse, nested or quantized tensor; "
                "save its dense parts"
            )
        # All parts are kept until the save, so a planner's copies must not pile up on the device.
        if not data.is_cpu and not _is_live(data, item, planner):
            data = data.cpu()
        return data.numel() * data.element_size(), _add_part(contents, item, data.detach())
    except SaveError as error:
        error.add_note(f"while saving {item.index.fqn!r} of the state dict")
        raise


def _is_live(tensor: Any, item: Any, planner: Any) -> bool:
    """Whether the tensor is known to be the state's own memory, and not a copy such as a cast."""
    try:
        live = planner.lookup_object(item.index)
    except (AttributeError, LookupError, ValueError):  # The planner has its own way to find it.
        return False
    return (
        _wrappers.is_plain(tensor)
        and _wrappers.is_plain(live)
        and tensor.data_ptr() == live.data_ptr()
    )


def _part_name(name: str, offsets: list[int]) -> str:
    return f"{name}@{','.join(map(str, offsets))}"


def _add_dense(contents: dict[str, Any], wanted: str, tensor: Any) -> dict[str, Any]:
    # A subclass would make the whole archive need trust.
    name = _add(contents, wanted, tensor.detach().as_subclass(torch.Tensor))
    return {"name": name, "shape": list(tensor.shape)}


def _add_part(contents: dict[str, Any], item: Any, tensor: Any) -> dict[str, Any]:
    offsets = list(item.tensor_data.chunk.offsets)
    wanted = _part_name(item.index.fqn, offsets)
    if _wrappers.is_plain(tensor):
        return {**_add_dense(contents, wanted, tensor), "offsets": offsets}
    archive, inner = _wrappers.split(tensor)
    return {
        "name": _add(contents, wanted, archive),
        "shape": list(tensor.shape),
        "offsets": offsets,
        "inner": {
            path: _add_dense(contents, f"{wanted}.{path}", each) for path, each in inner.items()
        },
    }


def _add_value(contents: dict[str, Any], name: str, pickled: io.BytesIO) -> dict[str, Any]:
    """Undo the planner's `torch.save` here, where the data is trusted, so no load has to."""
    value = torch.load(io.BytesIO(pickled.getvalue()), weights_only=False)
    if _is_json_scalar(value):
        return {"scalar": value}
    # In an archive of its own, a value that needs trust does not block loading the others.
    archive = io.BytesIO()
    save(value, archive)
    location = {"name": _add(contents, f"{name}@", archive.getvalue())}
    # A merged file's metadata gets this form of a number whose type or value JSON lacks.
    if isinstance(value, float | np.bool_ | np.integer | np.float16 | np.float32):
        number = np.asarray(value).item()
        return {**location, "number": number if math.isfinite(number) else str(number)}
    return location


def _is_json_scalar(value: Any) -> bool:
    if type(value) is str:
        # In the metadata, these three stand for numbers.
        return len(value) <= _LONGEST_INDEXED_TEXT and value not in ("inf", "-inf", "nan")
    if type(value) is float:
        return math.isfinite(value)
    return value is None or (type(value) in (bool, int) and value.bit_length() <= 64)
