"""Defines `CheckpointIO`. It is outside the public module because defining it imports Lightning."""

import os
from collections.abc import Iterable, Mapping
from typing import Any, Unpack

from achar._io import files, remote
from achar._load.api import load
from achar._save.api import SaveOptions, save
from achar.integrations._lightning import command_line
from achar.integrations._lightning.packages import base_for_both
from achar.integrations._trainers import disk

command_line.read_archives()


class CheckpointIO(base_for_both("plugins", "CheckpointIO")):  # type: ignore[misc]
    """Pass as `Trainer(plugins=[...])`. `trust` is that of `achar.load`; `options` go to `save`."""

    __module__ = "achar.integrations.lightning"

    def __init__(
        self, *, trust: bool | Iterable[Any] = False, **options: Unpack[SaveOptions]
    ) -> None:
        super().__init__()
        self._trust = trust if isinstance(trust, bool | str) else list(trust)
        self._options: Mapping[str, Any] = options

    def save_checkpoint(
        self,
        checkpoint: dict[str, Any],
        path: Any,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        """`storage_options` are further options of `achar.save`."""
        with remote.filesystem_of(str(path)) as (system, place):
            remote.make_folder(system, os.path.dirname(place))
        disk.drop_link(str(files.location_of(path)))
        save(checkpoint, path, **{**self._options, **(storage_options or {})})

    def load_checkpoint(
        self, path: Any, map_location: Any = None, weights_only: bool | None = None
    ) -> dict[str, Any]:
        """`weights_only`, when it is given, overrides `trust`."""
        if callable(map_location):
            raise TypeError("map_location has to be a device, or a mapping between devices")
        trust = self._trust if weights_only is None else not weights_only
        # Lightning expects a checkpoint on the CPU, and moves the weights itself.
        return load(path, trust=trust, device="cpu" if map_location is None else map_location)

    def remove_checkpoint(self, path: Any) -> None:
        with remote.filesystem_of(str(path)) as (system, place):
            if system.exists(place):
                system.rm(place, recursive=True)
