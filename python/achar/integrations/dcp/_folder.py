"""Names and commits the files of a distributed checkpoint. Replacing the index commits it."""

import os
import re
import secrets
from pathlib import Path
from typing import Any

from achar._io.files import is_url, label_of, location_of
from achar._io.index import write_index
from achar._native.archive import sync_path

Location = str | os.PathLike[str]

INDEX = "achar.index.json"
# Matches every file that a save may leave behind, including temporary ones.
_OURS = re.compile(r"\.?(rank-\d+|index)-[0-9a-f]{16}\.(npz|json)(\..*)?")


def path_of(location: Location) -> Path:
    if is_url(path := str(location_of(location))):
        raise ValueError(
            f"{label_of(path)}: a distributed checkpoint needs a folder that all ranks share"
        )
    return Path(path).absolute()


class InFolder:
    """The methods by which torch points a reader or a writer at a folder."""

    _folder: Path

    @classmethod
    def validate_checkpoint_id(cls, checkpoint_id: Location) -> bool:
        return not is_url(str(location_of(checkpoint_id)))

    def reset(self, checkpoint_id: Location | None = None) -> None:
        if checkpoint_id is not None:
            self._folder = path_of(checkpoint_id)


def new_archive_name(rank: int) -> str:
    """Return a random name, so that no file of the committed checkpoint is overwritten."""
    return f"rank-{rank:05}-{secrets.token_hex(8)}.npz"


def commit(folder: Path, files: list[str], **contents: Any) -> None:
    """Make `files` the folder's checkpoint, and remove those of earlier and unfinished saves."""
    write_index(folder / INDEX, files, **contents)
    sync_path(str(folder))
    for name in set(os.listdir(folder)).difference(files):
        if _OURS.fullmatch(name):
            (folder / name).unlink(missing_ok=True)
