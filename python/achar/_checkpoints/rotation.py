"""Deletes old checkpoints after a save."""

import math
from collections.abc import Callable
from functools import partial
from itertools import islice
from typing import Literal

from achar._checkpoints.catalog import Catalog, Checkpoint, retrying
from achar._checkpoints.divergence import INFINITY, NAN
from achar._checkpoints.origins import is_foreign
from achar._io import ranks

Direction = Literal["min", "max"]
DEFAULT_KEEP = 3
# With a larger `keep`, the older checkpoints are counted without being read.
_MOST_VERIFIED = 5
_MOST_OPENED = 8


@retrying
def rotate(
    catalog: Catalog, step: int, origin: str, keep: int, best: Direction, *, has_own_keep: bool
) -> bool:
    """Keep the `keep` newest valid checkpoints up to `step` and the best, and delete the rest.

    The newest finite one stays too, as do those of other runs, and the steps on the `route` of a
    kept checkpoint, since `Run` resumes through them. Returns whether any was deleted.
    """
    checkpoints = [each for each in catalog.checkpoints() if each.step <= step]
    if len(checkpoints) <= keep or not catalog.is_complete(newest := checkpoints[0]):
        return False
    kept = _take_kept(catalog, checkpoints, origin, keep)
    checkpoints = [each for each in checkpoints if not is_foreign(catalog, each, origin)]
    if not checkpoints:
        return False

    def is_valid(each: Checkpoint) -> bool:
        return _seems_valid(catalog, each) if each is newest else catalog.is_valid(each)

    # An array may be a parameter although its name does not say so, and one more file is cheap.
    flaws = partial(_flaws, catalog)
    fewest = min(map(flaws, filter(catalog.is_finite, kept + checkpoints)), default=(0, 0))
    for is_sound in catalog.is_finite, lambda each: flaws(each) == fewest:
        last = next(filter(is_valid, filter(is_sound, kept + checkpoints)), None)
        if last and last in checkpoints:
            checkpoints.remove(last)
            kept.append(last)
    # Release 0.1.0 recorded neither its settings nor which steps were finite.
    old = [each for each in kept + checkpoints if _is_unscanned(catalog, each)]
    if (kept and any(flaws(kept[0]))) or (not has_own_keep and len(old) > DEFAULT_KEEP):
        checkpoints = [each for each in checkpoints if each not in old]
    routes = [catalog.notes(file).get("route", ()) for each in kept for file in each.files.values()]
    best_one = best_of(catalog, kept + checkpoints, best, partial(_seems_valid, catalog))
    obsolete = [
        file
        for each in checkpoints
        if each is not best_one and not any(each.step in route for route in routes)
        for file in each.files.values()
    ]
    if obsolete:
        # The newest may have been saved with durable=False, by this rank or by another.
        try:
            catalog.folder.sync(file.name for file in kept[0].files.values())
        except FileNotFoundError:  # Another process has saved a later step, and rotates for it.
            return False
    for file in reversed(obsolete):
        catalog.notes(file)
        if file.is_ours:
            catalog.folder.remove(file.name)
    return bool(obsolete)


def _take_kept(
    catalog: Catalog, checkpoints: list[Checkpoint], origin: str, keep: int
) -> list[Checkpoint]:
    """Take the `keep` newest of this run off the list, and return those that have been opened.

    What an unopened one holds is no reason to delete another, so the doubt can only keep more.
    """
    kept: list[Checkpoint] = []
    unopened: list[Checkpoint] = []
    opened = 0
    while checkpoints and len(kept) + len(unopened) < keep:
        each = checkpoints.pop(0)
        opened += (is_new := each.own_first()[0].notes is None)
        is_verified = len(kept) < _MOST_VERIFIED
        if is_new and opened > _MOST_OPENED and not is_verified:
            unopened += [each] if len(each.files) == (each.ranks or 1) else []
        elif not is_foreign(catalog, each, origin) and _seems_valid(catalog, each, is_verified):
            kept.append(each)
    # A step that has left the route never returns, so the oldest names all that any of them need.
    oldest = (each for each in reversed(unopened) if not is_foreign(catalog, each, origin))
    kept += islice((each for each in oldest if _seems_valid(catalog, each, False)), 1)
    return kept


def _seems_valid(catalog: Catalog, checkpoint: Checkpoint, verify: bool = True) -> bool:
    """Read no data but this rank's own. Of the other ranks' files, only the manifest is read."""
    if not catalog.is_complete(checkpoint):
        return False
    for file in (files := checkpoint.own_first()):
        catalog.notes(file)
        catalog.check_if_unreadable(file)
    return not any(file.damage for file in files) and not (verify and catalog.damage(files[0]))


def _flaws(catalog: Catalog, checkpoint: Checkpoint) -> tuple[int, int]:
    """Count the scanned arrays that have a NaN, and those that have an infinity."""
    scan = "".join(str(catalog.notes(file).get("scan", "")) for file in checkpoint.files.values())
    return scan.count(NAN), scan.count(INFINITY)


def _is_unscanned(catalog: Catalog, checkpoint: Checkpoint) -> bool:
    notes = map(catalog.notes, checkpoint.files.values())
    return any(each and "scan" not in each for each in notes)


@retrying
def best_step(catalog: Catalog, best: Direction) -> int | None:
    found = best_of(catalog, catalog.complete(), best, catalog.is_valid)
    return None if found is None else found.step


@retrying
def remembered(catalog: Catalog, origin: str | None) -> tuple[int | None, Direction]:
    """Return the `keep` and `best` of the newest readable checkpoint of a run, or of any run."""
    rank = ranks.rank_and_size()[0]
    # A step that only other ranks have reached comes last, so that their files stay unopened.
    for checkpoint in sorted(
        catalog.checkpoints(), key=lambda e: rank not in e.files and bool(e.ranks)
    ):
        for file in checkpoint.own_first():
            if "keep" in (notes := catalog.notes(file)) and origin in (None, notes.get("origin")):
                keep, best = notes["keep"], notes.get("best")
                is_valid = type(keep) is int and keep > 0
                return keep if is_valid else None, "max" if best == "max" else "min"
            catalog.check_if_unreadable(file)
    return DEFAULT_KEEP, "min"


def best_of(
    catalog: Catalog,
    checkpoints: list[Checkpoint],
    best: Direction,
    is_valid: Callable[[Checkpoint], bool],
) -> Checkpoint | None:
    """Return the valid, finite checkpoint with the best metric. The earliest wins a tie."""
    sign = 1 if best == "min" else -1
    rated = [(_metric_of(catalog, each), each) for each in checkpoints if catalog.is_finite(each)]
    ranking = sorted(
        ((sign * metric, each) for metric, each in rated if not math.isnan(metric)),
        key=lambda pair: (pair[0], pair[1].step),
    )
    return next((each for _, each in ranking if is_valid(each)), None)


def _metric_of(catalog: Catalog, checkpoint: Checkpoint) -> float:
    """Return the metric of the lowest rank that gave one, or NaN."""
    for _, file in sorted(checkpoint.files.items()):
        if "metric" in (notes := catalog.notes(file)):
            return float(notes["metric"])
        catalog.check_if_unreadable(file)
    return math.nan
