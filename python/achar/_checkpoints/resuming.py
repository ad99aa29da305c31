"""Loads the newest valid checkpoint, and restores the global random generators from it."""

from collections.abc import Callable, Iterable
from typing import Any

from achar._checkpoints import generators, origins
from achar._checkpoints.catalog import (
    MANIFEST_KEY,
    Catalog,
    ChangedError,
    Checkpoint,
    RankInfo,
    retrying,
)
from achar._errors import CorruptError, LoadError, listing, warn
from achar._io import files, ranks
from achar._native.archive import Reader
from achar._state.settings import changes_since, restore_settings

Use = Callable[[Reader], Any]
"""Loads or restores from the chosen file. On damage it raises before changing anything."""


@retrying
def resume(
    catalog: Catalog, me: RankInfo, step: int | None, use: Use, *, rereads: bool = False
) -> tuple[Any, int] | None:
    """Apply `use` to the newest valid, finite checkpoint, or to `step`, and continue its run."""
    folder, problems, diverged = catalog.folder, [], []
    for checkpoint in _candidates(catalog, step):
        if checkpoint.ranks != me.ranks:
            raise LoadError(
                f"step {checkpoint.step} in {folder} was saved {_layout(checkpoint.ranks)} "
                f"and cannot be resumed {_layout(me.ranks)}. achar.load reads a single file, "
                "and achar.integrations.dcp serves jobs whose size changes."
            )
        own = checkpoint.files[me.rank]
        # This also reads the manifests. Our own file's data is verified as it is loaded.
        if not catalog.is_finite(checkpoint) and step is None:
            diverged.append(checkpoint.step)
            continue
        unverified = (file for file in checkpoint.files.values() if file is not own or own.damage)
        if not (damage := next(filter(None, map(catalog.damage, unverified)), None)):
            if diverged:
                warn(skipping(diverged))
            try:
                resumed = resume_from(folder.path(own.name), use, rereads=rereads)
            except Exception:
                catalog.check_unchanged(own)
                # Damage can cause any error, and a CorruptError may be about another file.
                if not (damage := catalog.damage(own, recheck=True)):
                    raise
            else:
                origins.adopt(catalog, catalog.origin(own) or "")
                return resumed, checkpoint.step
        problems.append(damage)
        if step is None:
            warn(f"step {checkpoint.step} is damaged: {damage}")
    if diverged:
        raise none_finite(catalog, diverged, f"call resume({diverged[0]}) to take that step anyway")
    if problems:
        which = "every checkpoint" if step is None else f"step {step}"
        raise CorruptError(
            f"{which} in {folder} is damaged; `achar repair` recovers the valid parts.\n"
            + "\n".join(problems)
        )
    _check_nothing_is_saved(catalog)
    return None


def skipping(diverged: list[int]) -> str:
    return f"skipping the steps whose parameters are not finite: {listing(map(str, diverged))}"


def none_finite(catalog: Catalog, diverged: list[int], way_out: str) -> LoadError:
    return LoadError(
        f"the run in {catalog.folder} has diverged, and no valid step has finite parameters (see "
        f"{listing(map(str, diverged))}). Use another folder, or {way_out}."
    )


def _check_nothing_is_saved(catalog: Catalog) -> None:
    """List the folder again, since a listing can miss files that are renamed while it is made."""
    found = catalog.checkpoints()
    if any(map(catalog.is_complete, found)):
        raise ChangedError(f"another process keeps adding checkpoints to {catalog.folder}")
    # A job that dies in its first save leaves one incomplete step, and faster ranks leave more.
    job = ranks.job_token() if len(found) > 1 else None
    jobs = (catalog.notes(file).get("job") for each in found for file in each.files.values())
    if len(found) > 1 and (job is None or set(jobs) != {job}):
        raise LoadError(
            f"each of the {len(found)} steps in {catalog.folder} lacks some rank's file. With "
            "per_rank=True, every rank has to save, to a shared folder. achar.load reads a single "
            "file; to start again, use another folder."
        )


def _candidates(catalog: Catalog, step: int | None) -> Iterable[Checkpoint]:
    found = catalog.checkpoints()
    if step is None:
        return filter(catalog.is_complete, found)
    if not (chosen := [each for each in found if each.step == step and catalog.is_complete(each)]):
        steps = sorted({each.step for each in filter(catalog.is_complete, found)})
        raise LoadError(f"{catalog.folder} has no step {step}; it has {steps or 'none'}")
    return chosen


def _layout(ranks: int | None) -> str:
    return "with per_rank=False" if ranks is None else f"with per_rank=True by {ranks} rank(s)"


def resume_from(file: files.File, use: Use, *, rereads: bool = False) -> Any:
    """Return what `use` does. The global generators are restored last, since loading may draw."""
    with files.reading(file, rereads=rereads) as reader:
        saved = reader.attachment(generators.ATTACHMENT)
        notes = reader.manifest().get(MANIFEST_KEY, {})
        obj = use(reader)
    restore_settings(notes.get("settings", {}))
    if changes := changes_since(notes.get("settings", {})):
        warn(f"results may round differently from an unbroken run's: {'; '.join(changes)}")
    if saved is not None:
        generators.restore(saved, notes.get("step"), files.label_of(file))
    return obj
