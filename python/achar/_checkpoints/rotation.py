"""Deletes old checkpoints after a save."""

import math
from functools import partial
from typing import Literal

from achar._checkpoints.catalog import Catalog, Checkpoint, retrying
from achar._checkpoints.divergence import INFINITY, NAN
from achar._checkpoints.origins import is_foreign

Direction = Literal["min", "max"]
DEFAULT_KEEP = 3


@retrying
def rotate(
    catalog: Catalog, step: int, origin: str, keep: int, best: Direction, *, has_own_keep: bool
) -> None:
    """Keep the `keep` newest intact checkpoints up to `step` and the best, and delete the rest.

    The newest finite one stays too, as do those of other runs, and the steps on the `route` of a
    kept checkpoint, since `Run` resumes through them.
    """
    checkpoints = [each for each in catalog.checkpoints() if each.step <= step]
    if len(checkpoints) <= keep or not catalog.is_complete(checkpoints[0]):
        return
    checkpoints = [each for each in checkpoints if not is_foreign(catalog, each, origin)]
    kept: list[Checkpoint] = []
    while checkpoints and len(kept) < keep:
        if catalog.is_intact(candidate := checkpoints.pop(0)):
            kept.append(candidate)
    # An array may be a parameter although its name does not say so, and one more file is cheap.
    flaws = partial(_flaws, catalog)
    fewest = min(map(flaws, filter(catalog.is_finite, kept + checkpoints)), default=(0, 0))
    for is_sound in catalog.is_finite, lambda each: flaws(each) == fewest:
        sound = filter(catalog.is_intact, filter(is_sound, checkpoints))
        if not any(map(is_sound, kept)) and (last := next(sound, None)):
            checkpoints.remove(last)
            kept.append(last)
    # Release 0.1.0 recorded neither its settings nor which steps were finite.
    old = [each for each in kept + checkpoints if _is_unscanned(catalog, each)]
    if (kept and any(flaws(kept[0]))) or (not has_own_keep and len(old) > DEFAULT_KEEP):
        checkpoints = [each for each in checkpoints if each not in old]
    routes = [catalog.notes(file).get("route", ()) for each in kept for file in each.files.values()]
    best_one = best_of(catalog, kept + checkpoints, best)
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
            return
    for file in reversed(obsolete):
        catalog.notes(file)
        if file.is_ours:
            catalog.folder.remove(file.name)


def _flaws(catalog: Catalog, checkpoint: Checkpoint) -> tuple[int, int]:
    """Count the scanned arrays that have a NaN, and those that have an infinity."""
    scan = "".join(str(catalog.notes(file).get("scan", "")) for file in checkpoint.files.values())
    return scan.count(NAN), scan.count(INFINITY)


def _is_unscanned(catalog: Catalog, checkpoint: Checkpoint) -> bool:
    notes = map(catalog.notes, checkpoint.files.values())
    return any(each and "scan" not in each for each in notes)


@retrying
def best_step(catalog: Catalog, best: Direction) -> int | None:
    found = best_of(catalog, catalog.complete(), best)
    return None if found is None else found.step


@retrying
def remembered(catalog: Catalog, origin: str | None) -> tuple[int | None, Direction]:
    """Return the `keep` and `best` of the newest readable checkpoint of a run, or of any run."""
    for checkpoint in catalog.checkpoints():
        for file in checkpoint.files.values():
            if "keep" in (notes := catalog.notes(file)) and origin in (None, notes.get("origin")):
                keep, best = notes["keep"], notes.get("best")
                is_valid = type(keep) is int and keep > 0
                return keep if is_valid else None, "max" if best == "max" else "min"
            catalog.check_if_unreadable(file)
    return DEFAULT_KEEP, "min"


def best_of(catalog: Catalog, checkpoints: list[Checkpoint], best: Direction) -> Checkpoint | None:
    """Return the intact, finite checkpoint with the best metric. The earliest wins a tie."""
    sign = 1 if best == "min" else -1
    rated = [(_metric_of(catalog, each), each) for each in checkpoints if catalog.is_finite(each)]
    ranking = sorted(
        ((sign * metric, each) for metric, each in rated if not math.isnan(metric)),
        key=lambda pair: (pair[0], pair[1].step),
    )
    return next((each for _, each in ranking if catalog.is_intact(each)), None)


def _metric_of(catalog: Catalog, checkpoint: Checkpoint) -> float:
    """Return the metric of the lowest rank that gave one, or NaN."""
    for _, file in sorted(checkpoint.files.items()):
        if "metric" in (notes := catalog.notes(file)):
            return float(notes["metric"])
        catalog.check_if_unreadable(file)
    return math.nan
