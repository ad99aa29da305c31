"""Writes Lightning's checkpoint files atomically, and chooses a valid one to resume from."""

import io
import sys
import zipfile
from functools import partial
from pathlib import Path
from typing import Any

import torch
from fsspec.core import url_to_fs

from achar._errors import CorruptError, LoadError, warn
from achar._io import files, remote
from achar._io.progress import quiet_report
from achar._state.frames import frames_from
from achar.integrations._trainers import disk
from achar.integrations._trainers.hooks import base_names


def _writer_of(trainer: Any) -> Any:
    writer = trainer.strategy.checkpoint_io
    while getattr(writer, "checkpoint_io", None):
        writer = writer.checkpoint_io
    return writer


def make_atomic(trainer: Any) -> None:
    """Make saves atomic. Lightning moves a temporary file, which is a copy across file systems."""
    if type(writer := _writer_of(trainer)).__name__ == "TorchCheckpointIO":
        writer.save_checkpoint = partial(_save, writer)


def _save(writer: Any, checkpoint: Any, path: Any, storage_options: Any = None) -> None:
    if files.is_url(str(path)) or storage_options is not None:
        type(writer).save_checkpoint(writer, checkpoint, path, storage_options)
        return
    torch.save(checkpoint, buffer := io.BytesIO())
    disk.write(Path(str(files.location_of(path))), buffer.getvalue())


def _is_last_asked_for() -> bool:
    """Search the stack for `ckpt_path="last"`, which Lightning resolves before any hook runs."""
    callers = ("_call_and_handle_interrupt", "_wrapping_function")
    frames = (each for each in frames_from(sys._getframe()) if each.f_code.co_name in callers)
    given = (value for frame in frames for value in frame.f_locals.get("args", ()))
    return any(type(value) is str and value == "last" for value in given)


def valid_choice(trainer: Any, path: Any) -> Any:
    """Return `path` if valid. Otherwise raise or, for "last", return the newest valid file."""
    writer = _writer_of(trainer)
    if "TorchCheckpointIO" not in base_names(writer) and "achar" not in type(writer).__module__:
        return path
    if _is_last_asked_for():
        return _newest_valid(trainer, path)
    if path and (damage := _damage_of(str(path))):
        raise CorruptError(
            f"{files.label_of(path)} is damaged ({damage}). ckpt_path='last' takes the newest "
            "valid checkpoint."
        )
    return path


def _newest_valid(trainer: Any, chosen: str | None) -> str | None:
    if chosen and _is_valid(chosen):
        return chosen
    times = {}
    for saver in trainer.checkpoint_callbacks:
        # A kill can leave the symlink of `save_last="link"` missing or dangling.
        if getattr(saver, "dirpath", None) and (chosen or saver.save_last):
            system, folder = url_to_fs(str(saver.dirpath))
            for path in filter(system.exists, system.find(folder)):
                if path.endswith(saver.FILE_EXTENSION):
                    name = system.unstrip_protocol(path).removeprefix("file://")
                    times[name] = system.modified(path)
    for path in sorted(times, key=times.__getitem__, reverse=True):
        if path != chosen and _is_valid(path):
            return path
    if chosen or times:
        raise CorruptError(
            f"{files.label_of(chosen or max(times))} is damaged, and so is any other checkpoint "
            "beside it. Start again without ckpt_path."
        )
    return None


def _is_valid(path: str) -> bool:
    if damage := _damage_of(path):
        warn(f"passing over {files.label_of(path)}, which is damaged ({damage})")
    return not damage


def _damage_of(path: str) -> str | None:
    """Verify the file's ZIP checksums, which `torch.load` ignores. Return the error, if any."""
    with remote.filesystem_of(path) as (system, place), system.open(place, "rb") as file:
        try:
            member = zipfile.ZipFile(file).testzip()
        except NotImplementedError:  # zipfile lacks the float codec.
            return _damage_found_by_achar(path)
        except Exception as error:  # A damaged directory raises errors of many types.
            return repr(error) if not files.is_url(path) else type(error).__name__
    return member and f"{member} has changed"


def _damage_found_by_achar(path: str) -> str | None:
    try:
        with files.reading(path) as reader:
            reader.verify(quiet_report())
    except LoadError as error:
        return str(error)
    return None
