"""Finds the route: the checkpoints that a restart restores in turn to reach the newest one."""

from typing import Any, Literal, NamedTuple

from achar._checkpoints.catalog import Catalog, Checkpoint, RankInfo, retrying
from achar._checkpoints.resuming import none_finite, skipping
from achar._errors import CorruptError, LoadError, warn
from achar._run.sites import Site

Path = tuple[int, ...]
"""Two numbers for each loop, outermost first: its index among its siblings, and its item count."""
Ending = Literal["exhausted", "break"] | None


class Stop(NamedTuple):
    """One checkpoint on a route, as stored in its manifest under `checkpoint.run`."""

    step: int
    path: Path
    since: int
    """The number of items consumed when the loop's baseline was taken."""
    ending: Ending
    site: Site
    line: str
    command: str | None
    """A digest of the script's arguments."""
    modules: list[str]
    """The user's modules that were first imported inside the loop."""
    omitted: list[str]
    files: dict[str, Any]

    @property
    def loop(self) -> Path:
        return self.path[:-1]


def extended(route: list[Stop], stop: Stop) -> list[Stop]:
    """Append `stop`, dropping the earlier checkpoints of its loop and of the loops inside it.

    A checkpoint at a `break` drops none, since with other settings the loop may have to continue.
    """
    return [
        each
        for each in route
        if each.step != stop.step
        and (stop.ending == "break" or each.path[: len(stop.loop)] != stop.loop)
    ] + [stop]


@retrying
def newest_route(catalog: Catalog, me: RankInfo) -> list[Stop]:
    """Return the newest intact route that ends in a finite checkpoint, or `[]` for a new run."""
    complete = {checkpoint.step: checkpoint for checkpoint in catalog.complete()}
    problems: list[str] = []
    diverged: list[int] = []
    for checkpoint in complete.values():
        if checkpoint.ranks != me.ranks:
            raise LoadError(
                f"step {checkpoint.step} in {catalog.folder} was saved by {checkpoint.ranks or 1} "
                f"rank(s), and cannot be resumed exactly by {me.ranks or 1}"
            )
        if not catalog.is_finite(checkpoint):
            diverged.append(checkpoint.step)
            continue
        steps = [*catalog.notes(checkpoint.files[me.rank]).get("route", ()), checkpoint.step]
        damage = next(filter(None, (_damage_of(catalog, complete.get(s), s) for s in steps)), None)
        if not damage:
            route = [_stop_of(catalog, complete[step], me) for step in steps]
            problems += [skipping(diverged)] if diverged else []
            # Step 0 only serves to reach a later checkpoint. Alone, it counts as a new run.
            if checkpoint.step == 0 and not problems:
                return []
            for each in problems:
                warn(each)
            return route
        problems.append(f"step {checkpoint.step} cannot be resumed: {damage}")
    if diverged:
        raise none_finite(catalog, diverged, "start again with resume='never'")
    if problems:
        heading = f"every checkpoint in {catalog.folder} is damaged; `achar repair` recovers what"
        raise CorruptError("\n".join([f"{heading} is intact.", *problems]))
    return []


def _damage_of(catalog: Catalog, checkpoint: Checkpoint | None, step: int) -> str | None:
    if checkpoint is None:
        return (
            f"it needs step {step}, from the start of its epoch or an earlier loop, which is gone"
        )
    return next(filter(None, map(catalog.damage, checkpoint.files.values())), None)


def _stop_of(catalog: Catalog, checkpoint: Checkpoint, me: RankInfo) -> Stop:
    file = checkpoint.files[me.rank]
    if "run" not in (notes := catalog.notes(file)):
        raise LoadError(
            f"{file.name} in {catalog.folder} was not saved by a Run of this version of achar. "
            "Use another folder, or start again with resume='never'."
        )
    try:
        stop = Stop(**notes["run"])
        return stop._replace(step=checkpoint.step, path=tuple(stop.path), site=Site(*stop.site))
    except TypeError as error:
        raise CorruptError(f"{file.name} describes its loops wrongly ({error})") from error
