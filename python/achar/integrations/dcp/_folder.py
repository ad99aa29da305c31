"""The files of a distributed checkpoint. Replacing the index is what commits one."""

import os
import re
import secrets
from pathlib import Path
from typing import Any

from achar._io.files import is_url, location_of
from achar._io.index import write_index
from achar._native.archive import sync_path

Location = str | os.PathLike[str]

INDEX = "achar.index.json"
# Whatever a save of ours may leave behind, a rank's temporary file included.
_OURS = re.compile(r"\.?(rank-\d+|index)-[0-9a-f]{16}\.(npz|json)(\..*)?")


def is_local(location: Location) -> bool:
    return not is_url(str(location_of(location)))


def path_of(location: Location) -> Path:
    if not is_local(location):
        raise ValueError(
            f"{location}: a distributed checkpoint needs a folder that all ranks share"
        )
    return Path(str(location_of(location))).absolute()


class InFolder:
    """The methods by which torch points a reader or a writer at a folder."""

    _folder: Path

    @classmethod
    def validate_checkpoint_id(cls, checkpoint_id: Location) -> bool:
        return is_local(checkpoint_id)

    def reset(self, checkpoint_id: Location | None = None) -> None:
        if checkpoint_id is not None:
            self._folder = path_of(checkpoint_id)


def new_archive_name(rank: int) -> str:
    """Never a name that the committed checkpoint uses."""
    return f"rank-{rank:05}-{secrets.token_hex(8)}.npz"


def commit(folder: Path, files: list[str], **contents: Any) -> None:
    """Makes `files` the folder's checkpoint, and removes those of earlier and unfinished saves."""
    write_index(folder / INDEX, files, **contents)
    sync_path(str(folder))
    for name in set(os.listdir(folder)).difference(files):
        if _OURS.fullmatch(name):
            (folder / name).unlink(missing_ok=True)
