"""Handles a save below the highest step: refuses it, or sets the later checkpoints aside."""

import os
import time

from achar._checkpoints.catalog import Catalog, RankInfo, retrying
from achar._checkpoints.folders import SET_ASIDE, Folder
from achar._checkpoints.pack_pool import set_aside_with_packs
from achar._checkpoints.precedence import is_of_higher_rank
from achar._errors import SaveError


@retrying
def later_files(
    catalog: Catalog, me: RankInfo, step: int, *, last_saved: int, rewind: bool
) -> list[str]:
    """List the files above `step` that this rank has to set aside, newest first."""
    names = []
    for checkpoint in catalog.checkpoints():
        # Other ranks may be ahead of this one, and move their own files.
        files = list(checkpoint.files.values())
        if checkpoint.ranks == me.ranks:
            files = [checkpoint.files[me.rank]] if me.rank in checkpoint.files else []
        if checkpoint.step <= step or not files:
            continue
        # A resume skips a step that is damaged, incomplete or diverged, so it blocks no save.
        awaits_others = checkpoint.step == last_saved and len(checkpoint.files) < (me.ranks or 1)
        is_valid = catalog.is_finite(checkpoint) and (awaits_others or catalog.is_valid(checkpoint))
        if is_valid and not rewind and not is_of_higher_rank(catalog, checkpoint):
            raise SaveError(
                f"{catalog.folder} already has step {checkpoint.step}, so a resume would pass "
                f"over step {step}. Resume from it, use another folder, or pass rewind=True "
                f"to move the later checkpoints to {SET_ASIDE}/."
            )
        names += [file.name for file in files if is_valid or file.is_ours]
    return names


def new_subfolder() -> str:
    return f"{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}-{os.urandom(2).hex()}"


def set_aside(folder: Folder, names: list[str], subfolder: str) -> None:
    set_aside_with_packs(folder, names, subfolder)
    if names:
        folder.sync([])
