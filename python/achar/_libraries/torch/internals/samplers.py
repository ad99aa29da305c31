"""Defines saveable replacements for running samplers, and guards against loading on another rank.

The three generators keep all their state in their arguments, so a running one can be saved as a
call with the values that its arguments have now.
"""

import itertools
import operator
from collections.abc import Iterable, Iterator
from typing import Any

import torch

from achar._errors import LoadError, warn
from achar._io.ranks import place


def sampler_start(sampler: Iterable[Any]) -> Iterator[Any]:
    """Yield the indices of an epoch that has not begun."""
    indices = iter(sampler)
    # Not `yield from`, which would close `indices` when a save takes it over and drops this.
    for index in indices:  # noqa: UP028
        yield index


def sampler_batches(indices: Iterator[Any], size: int, drop_last: bool) -> Iterator[list[Any]]:
    while batch := list(itertools.islice(indices, size)):
        if len(batch) == size or not drop_last:
            yield batch


def sampler_draws(
    pending: Iterator[int],
    remaining: int | None,
    chunk: int,
    population: int,
    replacement: bool,
    generator: torch.Generator,
) -> Iterator[int]:
    """Yield the rest of a `RandomSampler`'s epoch. `remaining` is `None` after the last draw."""
    yield from pending
    while remaining is not None:
        size = min(chunk, remaining)
        remaining = remaining - chunk if size == chunk else None
        if replacement:
            drawn = torch.randint(population, (size,), dtype=torch.int64, generator=generator)
        else:
            drawn = torch.randperm(population, generator=generator)[:size]
        pending = iter(drawn.tolist())
        yield from pending


def sampler_workers() -> None:
    """Stand for a DataLoader's persistent workers, in a file of version 0.1.0."""
    warn(
        "a DataLoader's persistent workers were not saved and start afresh, so the order of its "
        "data may differ from an unbroken run's."
    )


def sampler_rank(rank: int, replicas: int, saved_at: tuple[int, int] | None) -> "int | ForeignRank":
    """Rebuild a `DistributedSampler`'s rank. `saved_at` is the saver's (rank, world size)."""
    foreign = ForeignRank(rank, replicas, saved_at)
    return rank if foreign.fits() else foreign


def sampler_ranked(rank: "int | ForeignRank", indices: Iterator[Any]) -> Iterator[Any]:
    """Return the rest of a `DistributedSampler`'s epoch, guarded if another rank saved it."""
    return ForeignIndices(rank, indices) if isinstance(rank, ForeignRank) else indices


class ForeignRank:
    """A rank that another process saved. It raises when a sampler uses it on the wrong rank."""

    __module__ = "achar._rebuild"

    def __init__(self, rank: int, replicas: int, saved_at: tuple[int, int] | None) -> None:
        self.rank, self.replicas, self.saved_at = rank, replicas, saved_at

    def fits(self) -> bool:
        here = place()
        if self.saved_at is None:
            return here in (None, (0, 1), (self.rank, self.replicas))
        return (here or (0, 1)) == self.saved_at

    def __index__(self) -> int:
        if self.fits():
            return self.rank
        saved, here = self.saved_at or (self.rank, self.replicas), place() or (0, 1)
        raise LoadError(
            f"this DistributedSampler was saved on rank {saved[0]} of {saved[1]}, and on rank "
            f"{here[0]} of {here[1]} it would give that rank's data. Save one file for each rank, "
            "as Checkpoints(per_rank=True) does, or make a new sampler."
        )

    def __repr__(self) -> str:
        return f"<rank {self.rank} of another process>"


class ForeignIndices:
    """The rest of another process's epoch. It raises when iterated on the wrong rank."""

    __module__ = "achar._rebuild"

    def __init__(self, rank: ForeignRank, indices: Iterator[Any]) -> None:
        self.rank, self.indices = rank, indices

    def __iter__(self) -> "ForeignIndices":
        return self

    def __next__(self) -> Any:
        operator.index(self.rank)
        return next(self.indices)
