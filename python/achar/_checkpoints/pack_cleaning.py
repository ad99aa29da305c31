"""Removes the packs that nothing refers to."""

from contextlib import suppress

from achar._checkpoints import pack_notices
from achar._checkpoints.pack_pool import Pool


def clean(pool: Pool, *, is_urgent: bool = True) -> None:
    """Remove the packs that neither a step nor a save in flight names, whoever wrote them.

    That takes the start of every step. Unless it `is_urgent`, several calls share those reads.
    """
    if not pool.folder.versions() or pool.is_link():
        return
    pool.folder.prepare("")  # This removes killed writers' temporary files.
    pool.forget_listing()
    if not (is_urgent or pool.catch_up()):
        return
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
