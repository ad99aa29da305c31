"""Saves a distributed checkpoint. Each rank writes an archive, and the coordinator commits."""

import io
import math
import re
from typing import Any

import torch
from torch.distributed.checkpoint import StorageWriter
from torch.distributed.checkpoint.storage import WriteResult

from achar._errors import SaveError
from achar._save.api import Compress, checked_compress, save
from achar.integrations.dcp import _folder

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
            data = planner.resolve_data(item)
            if item.tensor_data is None:
                size, location = data.getbuffer().nbytes, _add_value(contents, item.index.fqn, data)
            else:
                size, location = data.nbytes, _add_part(contents, item, data)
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
            name: {"shape": list(description.size), "parts": []}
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
        _folder.commit(
            self._folder,
            list(files),
            tensors=tensors,
            metadata=scalars,
            values=values,
            paths=metadata.planner_data,
        )


def _add(contents: dict[str, Any], wanted: str, value: object) -> str:
    """Add `value` under a unique name like `wanted` that needs no escaping, and return it."""
    name = re.sub(r"[^\w.@,-]", "_", wanted, flags=re.ASCII)[-500:]
    if name in contents:
        name = f"{name}+{len(contents)}"
    contents[name] = value
    return name


def _add_part(contents: dict[str, Any], item: Any, tensor: Any) -> dict[str, Any]:
    offsets = list(item.tensor_data.chunk.offsets)
    wanted = f"{item.index.fqn}@{','.join(map(str, offsets))}"
    return {"name": _add(contents, wanted, tensor.detach()), "offsets": offsets}


def _add_value(contents: dict[str, Any], name: str, pickled: io.BytesIO) -> dict[str, Any]:
    """Undo the planner's `torch.save` here, where the data is trusted, so no load has to."""
    value = torch.load(io.BytesIO(pickled.getvalue()), weights_only=False)
    if _is_json_scalar(value):
        return {"scalar": value}
    # In an archive of its own, a value that needs trust does not block loading the others.
    archive = io.BytesIO()
    try:
        save(value, archive)
    except SaveError as error:
        error.add_note(f"while saving {name!r} of the state dict")
        raise
    return {"name": _add(contents, f"{name}@", archive.getvalue())}


def _is_json_scalar(value: Any) -> bool:
    if type(value) is str:
        return len(value) <= _LONGEST_INDEXED_TEXT
    if type(value) is float:
        return math.isfinite(value)
    return value is None or (type(value) in (bool, int) and value.bit_length() <= 64)
