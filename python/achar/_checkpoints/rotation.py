"""Deletes old checkpoints after a save."""

import math
from typing import Literal

from achar._checkpoints.catalog import Catalog, Checkpoint

Direction = Literal["min", "max"]


def rotate(catalog: Catalog, step: int, keep: int, best: Direction) -> None:
    """Keep the `keep` newest intact checkpoints up to `step` and the best, and delete the rest.

    The steps on the `route` of a kept checkpoint stay too, since `Run` resumes through them.
    """
    checkpoints = [each for each in catalog.checkpoints() if each.step <= step]
    if len(checkpoints) <= keep or not catalog.is_complete(checkpoints[0]):
        return
    kept: list[Checkpoint] = []
    while checkpoints and len(kept) < keep:
        if catalog.is_intact(candidate := checkpoints.pop(0)):
            kept.append(candidate)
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
        catalog.folder.sync(file.name for file in kept[0].files.values())
    for file in reversed(obsolete):
        catalog.notes(file)
        if file.is_ours:
            catalog.folder.remove(file.name)


def best_of(catalog: Catalog, checkpoints: list[Checkpoint], best: Direction) -> Checkpoint | None:
    """Return the intact checkpoint with the best metric. The earliest wins a tie."""
    sign = 1 if best == "min" else -1
    rated = [(_metric_of(catalog, each), each) for each in checkpoints]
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
    return math.nan
