"""Removes the packs that nothing refers to."""

import os
from contextlib import suppress

from achar._checkpoints import pack_notices
from achar._checkpoints.pack_pool import Pool

_PUT_OFF = ".put-off-"


def clean(pool: Pool, *, is_urgent: bool = False, has_freed: bool = False) -> None:
    """Remove the packs that neither a step nor a save in flight names, whoever wrote them.

    That takes the start of every step. Unless it `is_urgent`, several calls share those reads.
    One that `has_freed` packs and puts this off leaves a mark, so that short jobs clean up too.
    """
    if not (names := pool.folder.versions()) or pool.is_link():
        return
    pool.folder.prepare("")  # This removes killed writers' temporary files.
    pool.forget_listing()
    marks = [name for name in names if name.startswith(_PUT_OFF)]
    if not is_urgent and pool.catch_up() > len(marks):
        if has_freed:
            pool.folder.write(_PUT_OFF + os.urandom(8).hex(), b"")
        return
    for name in marks:
        pool.folder.remove(name)
    if not (unused := pool.listed().keys() - _in_use(pool)[1]):
        return
    notice = pack_notices.Notice(pool.folder, "removing", unused)
    try:
        steps, in_use = _in_use(pool)
        # Otherwise a power cut could bring back a step that was removed or replaced. If a file has
        # gone, another process has just rotated, and cleans up after itself.
        with suppress(FileNotFoundError):
            pool.root.sync(steps)
            for name in unused - in_use:
                pool.folder.remove(name)
    finally:
        notice.withdraw()


def _in_use(pool: Pool) -> tuple[list[str], set[str]]:
    """Return the steps that have packs, and the packs that are in use."""
    # A save withdraws its notice once its step is there, so the steps have to be listed second.
    claimed = pack_notices.listed_in(pool.folder, "saving")
    references = pool.references()
    return list(references), claimed.union(*references.values())
