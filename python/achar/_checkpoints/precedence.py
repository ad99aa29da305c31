"""Lets the lowest rank win where several save to a store that has one file for each step.

No rank waits for another, and each may have a folder of its own. So a rank finds out from the files
whether a lower one shares its folder.
"""

from typing import Literal

from achar._checkpoints.catalog import Catalog, Checkpoint
from achar._io import ranks

Standing = Literal["owner", "unsure", "outranked"]


def standing(catalog: Catalog, step: int, resumed: int | None) -> Standing:
    """Return whether this rank may save `step`. Files up to `resumed` may be another job's."""
    if not (rank := ranks.rank_and_size()[0]):
        return "owner"
    shared = [each for each in catalog.checkpoints() if not each.ranks]
    recent = (e for e in shared if resumed is None or e.step > resumed or e.step >= step)
    if any(_saver(catalog, each) in range(rank) for each in recent):
        return "outranked"
    return "owner" if shared and _saver(catalog, shared[0]) == rank else "unsure"


def is_of_higher_rank(catalog: Catalog, checkpoint: Checkpoint) -> bool:
    rank, size = ranks.rank_and_size()
    return not checkpoint.ranks and rank < (_saver(catalog, checkpoint) or 0) < size


def _saver(catalog: Catalog, checkpoint: Checkpoint) -> int | None:
    return catalog.saver(checkpoint.files[0])
