"""Patches DataLoader to record each iterator from its start, and moves iterators to a position."""

from functools import cache, wraps
from typing import Any
from weakref import WeakKeyDictionary

from torch.utils.data import DataLoader, IterableDataset, dataloader

from achar._errors import LoadError, SaveError
from achar._libraries.torch.internals import prefetching, relies_on_internals, workers
from achar._libraries.torch.internals.passes import Pass
from achar._libraries.torch.internals.prefetching import Prefetching
from achar._positions.place import Position, expect

# Kept outside the iterators, since one without workers can itself be pickled.
_passes: WeakKeyDictionary[Any, Pass] = WeakKeyDictionary()


@cache
@relies_on_internals(SaveError, "follow DataLoaders")
def watch() -> None:
    in_process = dataloader._SingleProcessDataLoaderIter
    get_iterator, next_index = DataLoader._get_iterator, in_process._next_index

    @wraps(get_iterator)
    def get_followed_iterator(loader: Any) -> Any:
        if loader.num_workers == 0:
            current = Pass(loader)
            iterator = current.tape.call(lambda: get_iterator(loader))
            _passes[iterator] = current
            return iterator
        if not workers.is_supported():
            return get_iterator(loader)
        loader.check_worker_number_rationality()
        return Prefetching(loader)

    @wraps(next_index)
    def next_followed_index(iterator: Any) -> Any:
        current = _passes.get(iterator)
        return current.next_index(iterator._sampler_iter) if current else next_index(iterator)

    DataLoader._get_iterator, in_process._next_index = get_followed_iterator, next_followed_index


def find_pass(iterator: Any) -> Pass | None:
    return iterator.current if isinstance(iterator, Prefetching) else _passes.get(iterator)


def pass_of(iterator: Any) -> Pass:
    if current := find_pass(iterator):
        return current
    if type(iterator).__module__ != dataloader.__name__ or not workers.is_supported():
        raise SaveError(
            f"the state of a {type(iterator).__module__}.{type(iterator).__name__} cannot be "
            "restored exactly. Use torch's own DataLoader, which achar resumes in mid-epoch."
        )
    raise SaveError(
        "this DataLoader was started before achar could follow it. Make the Run after importing "
        "torch, and before the loader is first iterated."
    )


@relies_on_internals(SaveError, "find a DataLoader's dataset")
def dataset_of(iterator: Any) -> Any:
    return iterator._dataset


@relies_on_internals(SaveError, "find how far a DataLoader has come")
def position_of(iterator: Any) -> Position:
    current = pass_of(iterator)
    if isinstance(iterator, Prefetching):
        return {"workers": iterator._num_workers, **iterator.position(), **current.position()}
    progress = {"count": current.indices, "has_ended": current.has_run_out, "outcome": ""}
    return {"workers": 0, **progress, **current.position()}


@relies_on_internals(LoadError, "move a DataLoader to its place")
def advance(iterator: Any, position: Position, count: int) -> None:
    """Move to where `count` batches had been handed out: the position's count, or one fewer."""
    try:
        current = pass_of(iterator)
    except SaveError as error:
        raise LoadError(str(error)) from None
    expect("its number of workers", position["workers"], iterator._num_workers)
    if isinstance(iterator, Prefetching):
        iterator.advance(position, count)
        return
    has_same_history = current.tape.leads_to(position["tape"]) and current.indices <= count
    current.tape.load(position["tape"])
    if not has_same_history:
        current.rewind()
        current.tape.call(lambda: iterator.__init__(current.loader))
    if isinstance(iterator._dataset, IterableDataset):
        while current.indices < count:
            next(iterator)
    else:
        current.skip(iterator._sampler_iter, count)
        iterator._num_yielded = count


@relies_on_internals(SaveError, "read the state of a DataLoader's workers")
def workers_state(loader: Any) -> Position | None:
    """Return the state in which persistent workers would begin their next pass, or `None`.

    It waits for the batches that are being prefetched.
    """
    if loader in prefetching.restored:
        return prefetching.with_drift(*prefetching.restored[loader])
    if loader._iterator is None:
        return None
    pass_of(loader._iterator)
    return loader._iterator.state()


def set_workers_state(loader: Any, state: Position | None) -> None:
    """Set the workers' state for the next `iter(loader)`. Continuing a pass first discards it."""
    watch()
    if not isinstance(loader._iterator, Prefetching):
        loader._iterator = None
    prefetching.restored[loader] = state, prefetching.dataset_state_of(loader)
