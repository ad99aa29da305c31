"""Reads the position of a DataLoader's iterator from its sampler's running generator."""

import gc
import inspect
import itertools
import pickle
import random
import sys
from collections.abc import Iterator, Sized
from types import GeneratorType
from typing import Any

import numpy as np
import torch
from torch.utils.data import BatchSampler, DistributedSampler, IterableDataset, RandomSampler

from achar._errors import SaveError
from achar._libraries.torch.internals import inherits, relies_on_internals
from achar._libraries.torch.internals.samplers import sampler_batches, sampler_draws, sampler_start
from achar._state.frames import locals_of, users_frames

INDICES = "_sampler_iter"
WORKERS = "_iterator"
SET_BY_USE = ("_IterableDataset_len_called",)
RESUMABLE = {step.__code__: step for step in (sampler_batches, sampler_draws, sampler_start)}

USE_RUN = "Save between epochs, or loop over it with achar.Run, which resumes it exactly."

_REPLACEMENT_CHUNK = 32


def is_iterator(cls: type) -> bool:
    return inherits(cls, "torch.utils.data", "_BaseDataLoaderIter")


def is_torchs(cls: type) -> bool:
    return is_in_process(cls) or inherits(cls, "torch.utils.data", "_MultiProcessingDataLoaderIter")


def is_in_process(cls: type) -> bool:
    return inherits(cls, "torch.utils.data", "_SingleProcessDataLoaderIter")


@relies_on_internals(SaveError, "find a DataLoader's sampler")
def distributed_sampler_of(iterator: Any) -> DistributedSampler | None:
    samplers = (iterator._index_sampler, getattr(iterator._index_sampler, "sampler", None))
    return next((sampler for sampler in samplers if isinstance(sampler, DistributedSampler)), None)


@relies_on_internals(SaveError, "find a DataLoader's iterators")
def running_iterators(loader: Any) -> list[Any]:
    """List the loader's iterators that have begun an epoch and not finished it."""
    sampler = loader._index_sampler
    # Only the loader, this variable and getrefcount hold an idle one. That spares a heap search.
    if sys.getrefcount(sampler) <= 3:
        return []
    holders = gc.get_referrers(sampler)
    tables = [holder for holder in holders if type(holder) is dict and INDICES in holder]
    holders += gc.get_referrers(*tables) if tables else ()
    found = [one for one in holders if is_iterator(type(one)) and one._index_sampler is sampler]
    return [one for one in found if _is_running(one, loader)]


def _is_running(iterator: Any, loader: Any) -> bool:
    count, indices = iterator._num_yielded, iterator._sampler_iter
    if count <= 1:  # A script may keep the iterator with which it has looked at a first batch.
        variables = (locals_of(frame).values() for frame in users_frames(sys._getframe()))
        return count == 1 and not any(iterator is one for each in variables for one in each)
    if isinstance(loader.dataset, IterableDataset) or not isinstance(loader.sampler, Sized):
        fetcher = getattr(iterator, "_dataset_fetcher", None)
        return not (getattr(iterator, "_shutdown", False) or getattr(fetcher, "ended", False))
    # After its last index, a sampler draws once more from the generator that it was given.
    has_yet_to_draw = loader.generator is not None and getattr(indices, "gi_frame", None)
    return count < len(iterator) or bool(has_yet_to_draw)


@relies_on_internals(SaveError, "find how far a DataLoader has come")
def resumable(indices: Iterator[Any]) -> Iterator[Any]:
    """Return a saveable replacement for `indices`, which must not be used afterwards.

    It draws the same random numbers at the same moments, since others may share the generator.
    """
    if type(indices) is not GeneratorType:
        return indices
    if indices.gi_frame is None:
        return iter(())
    variables = indices.gi_frame.f_locals
    if indices.gi_code is sampler_start.__code__ and "indices" in variables:
        return resumable(variables["indices"])
    if indices.gi_code is sampler_batches.__code__:
        inner = resumable(variables["indices"])
        return sampler_batches(inner, variables["size"], variables["drop_last"])
    sampler = variables.get("self")
    if sampler is None or getattr(type(sampler).__iter__, "__code__", None) is not indices.gi_code:
        return indices
    is_endless = type(sampler).__name__ == "_InfiniteConstantSampler"
    if is_endless or inspect.getgeneratorstate(indices) == inspect.GEN_CREATED:
        return sampler_start(sampler)
    if indices.gi_code is BatchSampler.__iter__.__code__:
        inner = resumable(variables["sampler_iter"])
        return sampler_batches(inner, sampler.batch_size, sampler.drop_last)
    if indices.gi_code is RandomSampler.__iter__.__code__:
        return _remaining_draws(indices, sampler, variables)
    return _drained(indices, sampler) if isinstance(sampler, Sized) else indices


def _remaining_draws(indices: Any, sampler: RandomSampler, variables: Any) -> Iterator[int]:
    pending, population = indices.gi_yieldfrom, variables["n"]
    chunk = _REPLACEMENT_CHUNK if sampler.replacement else population
    (drawn,) = gc.get_referents(pending)
    # Full chunks come first, and the last is always shorter, possibly empty.
    is_last = len(drawn) < chunk
    remaining = None if is_last else sampler.num_samples - (variables["_"] + 1) * chunk
    generator = variables["generator"]
    return sampler_draws(pending, remaining, chunk, population, sampler.replacement, generator)


def _drained(indices: Iterator[Any], sampler: Any) -> Iterator[Any]:
    """List the remaining indices. If listing has side effects, return an unsaveable generator."""
    before = _snapshot(sampler)
    rest = list(itertools.islice(indices, len(sampler) + 1))
    if len(rest) > len(sampler) or _snapshot(sampler) != before:
        return (index for index in itertools.chain(rest, indices))
    return iter(rest)


def _snapshot(sampler: Any) -> list[Any]:
    states: list[Any] = [random.getstate(), pickle.dumps(np.random.get_state())]
    for value in (torch.default_generator, *vars(sampler).values()):
        if isinstance(value, torch.Generator):
            states.append(value.get_state().numpy().tobytes())
        elif isinstance(value, random.Random | np.random.Generator | np.random.RandomState):
            states.append(pickle.dumps(value))
        else:
            states.append((id(value), len(value) if type(value) in (list, dict, set) else None))
    return states
