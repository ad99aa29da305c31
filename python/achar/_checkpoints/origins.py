"""Tells this run's checkpoints from those of another run that used the same folder.

Each checkpoint's notes have an `origin`: a random token that a new run draws, and that a resumed
run inherits. Release 0.1.0 wrote none, which counts as the token "".
"""

import os
from collections.abc import Hashable

from achar._checkpoints import indexes
from achar._checkpoints.catalog import Catalog, Checkpoint, RankInfo
from achar._io import files, ranks

# Kept for the process, since a program may make a new `Checkpoints` for each save.
_by_folder: dict[Hashable, str] = {}


def known(catalog: Catalog) -> str | None:
    return _by_folder.get(files.identity_of(catalog.folder.location))


def adopt(catalog: Catalog, origin: str) -> str:
    _by_folder[files.identity_of(catalog.folder.location)] = origin
    return origin


def release(catalog: Catalog) -> None:
    """Make the next new store of this folder start a run of its own."""
    _by_folder.pop(files.identity_of(catalog.folder.location), None)


def choose(catalog: Catalog) -> str:
    """Return the origin for a new store. Loading a checkpoint by its path resumes it."""
    own = {
        files.identity_of(catalog.folder.path(file.name)): file
        for checkpoint in (catalog.checkpoints() if files.recently_read else ())
        for file in checkpoint.files.values()
    }
    for location in reversed(files.recently_read.copy()) if own else ():
        file = own.get(files.identity_of(location))
        if file and (origin := catalog.origin(file)) is not None:
            return adopt(catalog, origin)
    if (origin := known(catalog)) is None:
        shared = ranks.job_token() if ranks.rank_and_size()[1] > 1 else None
        origin = adopt(catalog, shared or os.urandom(8).hex())
    return origin


def is_foreign(catalog: Catalog, checkpoint: Checkpoint, origin: str) -> bool:
    """Ranks without a process group draw a token each, so one matching file makes a step ours."""
    theirs = checkpoint.own_first()
    return origin not in map(catalog.origin, theirs) and any(
        catalog.origin(file) is not None for file in theirs
    )


def foreign_files(catalog: Catalog, me: RankInfo, step: int, origin: str) -> list[str]:
    """List the files of other runs that a save of `step` has to set aside."""
    # A step that this rank has no file of is another rank's to judge.
    earlier = [
        each
        for each in catalog.checkpoints()
        if each.step <= step and (each.ranks != me.ranks or me.rank in each.files)
        if (each.step, each.ranks) != (step, me.ranks)
    ]
    # Another run's steps are the latest or the oldest, so a long run need not open every file.
    if not any(is_foreign(catalog, each, origin) for each in earlier[:2] + earlier[-1:]):
        return []
    foreign = [each for each in earlier if is_foreign(catalog, each, origin)]
    names = [file.name for each in foreign for file in each.files.values()]
    return [*names, *catalog.versions().keys() & {indexes.name_of(e.step) for e in foreign}]
