"""Reduces data loaders, their iterators and their samplers."""

import inspect
from collections.abc import Iterator
from functools import partial
from types import GeneratorType
from typing import TYPE_CHECKING, Any

from torch.utils.data import DataLoader, DistributedSampler

from achar._errors import SaveError
from achar._io.ranks import place
from achar._libraries.torch.internals import data as internals
from achar._libraries.torch.internals.samplers import ForeignIndices, ForeignRank
from achar._libraries.torch.reducers import blank
from achar._native.walk import Global, Recipe, Walker
from achar._objects.attributes import definer
from achar._objects.walk.session import ArchiveSession

if TYPE_CHECKING:
    from achar._objects import Reducer
    from achar._objects.walk.session import Session

_RANK = Global("achar._rebuild", "sampler_rank")
_RANKED = Global("achar._rebuild", "sampler_ranked")


def reducer_for(cls: type) -> "Reducer | None":
    if internals.is_in_process(cls):
        return _reduce_iterator
    if internals.is_iterator(cls):
        return _refuse_workers if internals.is_torchs(cls) else _refuse_foreign
    methods = ("__reduce_ex__", "__reduce__", "__getstate__")
    if any(definer(cls, method) is not object for method in methods):
        return None
    if issubclass(cls, DataLoader):
        return _reduce_loader
    return _reduce_distributed_sampler if issubclass(cls, DistributedSampler) else None


def _reduce_loader(loader: Any, session: "Session") -> Recipe:
    state = dict(vars(loader))
    if session.is_fingerprint:
        state.update(dict.fromkeys((internals.WORKERS, *internals.SET_BY_USE)))
    elif state.get(internals.WORKERS) is not None:
        if session.is_archive and not internals.is_torchs(type(state[internals.WORKERS])):
            _refuse_foreign(state[internals.WORKERS], session)
        if session.is_archive:
            raise SaveError(
                "this DataLoader's persistent workers hold state that cannot be saved, so its "
                "order would differ after a load. Loop over it with achar.Run, which resumes it "
                "exactly; or pass it as external=, or use persistent_workers=False."
            )
        state[internals.WORKERS] = None
    if session.is_checkpoint and isinstance(session, ArchiveSession):
        session.after_walk.append(partial(_check_between_epochs, loader))
    return Recipe(*blank(type(loader)), state)


def _check_between_epochs(loader: Any, walker: Walker) -> None:
    """Refuse a loader whose running iterator is not saved with it, as in `for batch in loader`."""
    if not all(map(walker.has_met, internals.running_iterators(loader))):
        raise SaveError(
            f"the {type(loader).__name__} {walker.name_of(loader) or 'that is saved'} is in the "
            "middle of an epoch, which a resume would start again. Save iter(loader) with it and "
            "loop over that, or leave it out with external=; or loop over it with achar.Run, which "
            "resumes it exactly."
        )


def _refuse_workers(iterator: object, session: "Session") -> Any:
    raise SaveError(
        "a DataLoader with workers cannot be saved in the middle of an epoch, since they hold "
        f"part of its position. {internals.USE_RUN}"
    )


def _refuse_foreign(iterator: object, session: "Session") -> Any:
    raise SaveError(
        f"the position of a {type(iterator).__name__} cannot be saved, since it is not one of "
        "torch's own iterators. Save its loader's state_dict() instead, or use torch's DataLoader."
    )


def _reduce_iterator(iterator: Any, session: "Session") -> Recipe:
    state = vars(iterator)
    if isinstance(foreign := state[internals.INDICES], ForeignIndices):
        indices = foreign.indices = internals.resumable(foreign.indices)
    else:
        indices = state[internals.INDICES] = internals.resumable(state[internals.INDICES])
    position = _position(indices)
    sampler = internals.distributed_sampler_of(iterator)
    if sampler is not None and isinstance(rank := _rank(sampler, session), Recipe):
        position = Recipe(_RANKED, (rank, position))
    return Recipe(*blank(type(iterator)), {**state, internals.INDICES: position})


def _position(indices: Iterator[Any]) -> Any:
    if type(indices) is not GeneratorType:
        return indices
    if indices.gi_frame is None:
        return iter(())
    if indices.gi_code not in internals.RESUMABLE:
        raise SaveError(
            "this DataLoader's sampler is a generator that has no length or that changes state as "
            f"it runs, so its position cannot be saved. {internals.USE_RUN}"
        )
    step = internals.RESUMABLE[indices.gi_code]
    values = [indices.gi_frame.f_locals[name] for name in inspect.signature(step).parameters]
    arguments = [_position(value) if type(value) is GeneratorType else value for value in values]
    return Recipe(Global("achar._rebuild", step.__name__), tuple(arguments))


def _reduce_distributed_sampler(sampler: Any, session: "Session") -> Any:
    if (rank := _rank(sampler, session)) is None:
        return NotImplemented
    return Recipe(*blank(type(sampler)), {**vars(sampler), "rank": rank})


def _rank(sampler: Any, session: "Session") -> Recipe | int | None:
    rank = vars(sampler).get("rank")
    if isinstance(rank, ForeignRank):
        arguments = (rank.rank, rank.replicas, rank.saved_at)
    elif type(rank) is int:
        arguments = (rank, sampler.num_replicas, place())
    else:
        return None
    # A pickle made outside a process group is usually being sent to the rank that it is for.
    guarded = session.is_archive or (session.is_pickle and arguments[2])
    return Recipe(_RANK, arguments) if guarded else arguments[0]
