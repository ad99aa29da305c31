"""Saving below the highest step: the later checkpoints are refused or set aside."""

import os
import time

from achar._checkpoints.catalog import Catalog, Place
from achar._checkpoints.folders import SET_ASIDE, Folder
from achar._errors import SaveError


def later_files(
    catalog: Catalog, place: Place, step: int, *, last_saved: int, rewind: bool
) -> list[str]:
    """The files above `step` that this rank is to set aside, newest first."""
    names = []
    for checkpoint in catalog.checkpoints():
        # Other ranks may be ahead of this one, and see to their own files.
        files = list(checkpoint.files.values())
        if checkpoint.ranks == place.ranks:
            files = [checkpoint.files[place.rank]] if place.rank in checkpoint.files else []
        if checkpoint.step <= step or not files:
            continue
        # A step that is damaged or lacks a rank is no reason to stop the run that passed it.
        awaits_others = checkpoint.step == last_saved and len(checkpoint.files) < (place.ranks or 1)
        counts = awaits_others or catalog.is_whole(checkpoint)
        if counts and not rewind:
            raise SaveError(
                f"{catalog.folder} already has step {checkpoint.step}, so a resume would pass "
                f"over step {step}. Resume from it, use another folder, or pass rewind=True "
                f"to move the later checkpoints to {SET_ASIDE}/."
            )
        names += [file.name for file in files if counts or file.is_ours]
    return names


def new_subfolder() -> str:
    return f"{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}-{os.urandom(2).hex()}"


def set_aside(folder: Folder, names: list[str]) -> None:
    subfolder = new_subfolder()
    for name in names:
        folder.set_aside(name, subfolder)
    if names:
        folder.sync([])
