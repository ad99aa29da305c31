"""Labels tensors that are one rank's shard, so that no reader mistakes one for the full tensor."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

from achar import _libraries
from achar._arrays.view import View

Names = list[tuple[tuple[str, ...], int]]


class Shard(NamedTuple):
    shape: list[int]
    """The shape of the full tensor."""
    offsets: list[int] | None
    """The index of the shard's first element; `None` if the shard is empty or a partial sum."""
    first_rank: int
    """The lowest rank that shares the tensor. Another group of ranks may use the same name."""


@contextmanager
def showing_shards() -> Iterator[None]:
    """Make sharded models expose their shards, not their gathered copies, while state is read."""
    with ExitStack() as stack:
        for hook in _libraries.imported("state").values():
            if hasattr(hook, "showing_shards"):
                stack.enter_context(hook.showing_shards())
        yield


def marked(views: list[View], names: Names) -> tuple[Names, dict[str, Any]]:
    """Append `@OFFSETS` to each shard's names. Return all names and the manifest's `shards`."""
    readers = [h.shard_of for h in _libraries.imported("state").values() if hasattr(h, "shard_of")]
    names, rows = list(names), []
    for at, view in enumerate(views):
        if shard := next(filter(None, (read(view) for read in readers)), None):
            own, rank = names[at]
            suffix = "part" if shard.offsets is None else ",".join(map(str, shard.offsets))
            names[at] = tuple(f"{name}@{suffix}" for name in own), rank
            rows.append({"tensor": at, **shard._asdict()})
    return names, {"shards": rows} if rows else {}
