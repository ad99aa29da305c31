"""Finds the route: the checkpoints that a restart restores in turn to reach the newest one."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

from xxhash import xxh3_64_intdigest

from achar._checkpoints.catalog import Catalog, Checkpoint, RankInfo, retrying
from achar._checkpoints.resuming import none_finite, skipping
from achar._errors import CorruptError, LoadError, warn
from achar._run.sites import Site

Path = tuple[int, ...]
"""Two numbers for each loop, outermost first: its index among its siblings, and its item count."""
Ending = Literal["exhausted", "break"] | None
Highest = Callable[..., list[int]]
"""`Peers.highest`, which gives each number's maximum over the ranks."""

_UNKNOWN = -(1 << 62)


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
def newest_route(catalog: Catalog, me: RankInfo, highest: Highest) -> list[Stop]:
    """Return the newest valid route that ends in a finite checkpoint, or `[]` for a new run.

    Each rank reads only its own files, and tells the others what it has found.
    """
    found = [each for each in catalog.checkpoints() if len(each.files) == (each.ranks or 1)]
    written = {each.step: each for each in found if each.ranks == me.ranks}
    problems: list[str] = []
    diverged: list[int] = []
    for checkpoint in found:
        if checkpoint.ranks != me.ranks:
            if not catalog.is_complete(checkpoint):
                continue
            raise LoadError(
                f"step {checkpoint.step} in {catalog.folder} was saved by {checkpoint.ranks or 1} "
                f"rank(s), and cannot be resumed exactly by {me.ranks or 1}"
            )
        if not _is_of_one_job(catalog, checkpoint, me, highest):
            continue
        notes = catalog.notes(checkpoint.files[me.rank])
        if any(highest((checkpoint.step,), not notes.get("finite", True))):
            diverged.append(checkpoint.step)
            continue
        steps = [*notes.get("route", ()), checkpoint.step]
        # The last step comes first, since a rank whose file of it is damaged knows no others.
        damages = (_damage_of(catalog, written.get(s), s, me, highest) for s in reversed(steps))
        if not (damage := next(filter(None, damages), None)):
            route = [_stop_of(catalog, written[step], me) for step in steps]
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
        heading = f"every checkpoint in {catalog.folder} is damaged"
        advice = "`achar repair` recovers the valid parts"
        raise CorruptError("\n".join([f"{heading}; {advice}.", *problems]))
    return []


def _is_of_one_job(
    catalog: Catalog, checkpoint: Checkpoint, me: RankInfo, highest: Highest
) -> bool:
    """A kill may leave a step that only some ranks have replaced. A damaged file names no job."""
    job = catalog.notes(checkpoint.files[me.rank]).get("job")
    mark = xxh3_64_intdigest(ascii(job).encode()) >> 2
    bounds = (_UNKNOWN, _UNKNOWN) if job is None else (mark, -mark)
    most, least = highest((checkpoint.step,), *bounds)
    return most <= -least


def _damage_of(
    catalog: Catalog, checkpoint: Checkpoint | None, step: int, me: RankInfo, highest: Highest
) -> str | None:
    if checkpoint is None or not _is_of_one_job(catalog, checkpoint, me, highest):
        return (
            f"it needs step {step}, from the start of its epoch or an earlier loop, which is gone"
        )
    damage = catalog.damage(checkpoint.files[me.rank])
    (rank,) = highest((step,), me.rank if damage else _UNKNOWN)
    return None if rank == _UNKNOWN else damage or f"{checkpoint.files[rank].name} is damaged"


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
